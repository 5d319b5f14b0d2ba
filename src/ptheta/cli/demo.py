"""The main job, on data that ships with the package."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ptheta
from ptheta.api.examples import digits, penguins
from ptheta.api.jobs.images import mask_of
from ptheta.cli.display import show, show_table
from ptheta.core.optional import has_torch
from ptheta.core.progress import muted
from ptheta.data.images.saving import save_sheet


def _step(title: str, code: str) -> None:
    show(f"\n{title}", style="bold")
    show(f">>> {code}", style="cyan")


def _show_rows(rows: pd.DataFrame) -> None:
    short = rows.drop(columns="year").rename(
        columns=lambda name: name.removesuffix("_mm").removesuffix("_g")
    )
    show_table(short.astype(object).fillna("?").to_dict("records"))


def on_penguins(report: str) -> None:
    real = penguins()
    show(
        f"{len(real)} Palmer penguins (Gorman, Williams and Fraser 2014; Horst, Hill and "
        "Gorman 2020; CC0)."
    )

    names = ["independent", "mixture", *["nade"] * has_torch()]
    _step("Learn their distribution", f"model = ptheta.compare(penguins, {names}).best")
    board = ptheta.compare(real, names, random_state=0)
    model = board.best
    show_table(board.as_text().query("note == ''").iloc[:, :-2].to_dict("records"))

    _step("Make new penguins", "model.sample(3)")
    _show_rows(model.sample(3, random_state=0))

    _step(
        "Make the kind you ask for",
        'model.sample(3, given={"species": "Gentoo", "body_mass_g": ptheta.between(5500, 6000)})',
    )
    heavy = {"species": "Gentoo", "body_mass_g": ptheta.between(5500, 6000)}
    _show_rows(model.sample(3, given=heavy, random_state=0))

    _step("Fill in gaps", "model.impute(rows)")
    rows = real.iloc[[0, 200]].mask(
        np.isin(real.columns, ["species", "body_mass_g", "sex"]) & np.ones((2, 1), bool)
    )
    _show_rows(pd.concat([rows, model.impute(rows)]))

    _step("Find the oddest real penguin", "model.score_samples(penguins).argmin()")
    scores = model.score_samples(real)
    _show_rows(real.iloc[[scores.argmin()]].assign(log_prob=round(scores.min(), 1)))
    show(f"A typical penguin scores {np.median(scores):.1f}.")

    _step("Check the result", f"ptheta.evaluate(penguins, board).save({report!r})")
    evaluation = ptheta.evaluate(real, board, random_state=0)
    evaluation.save(report)
    show(f"The synthetic data {evaluation.verdict}. Open {report} for the details.")

    show(
        "\nNow your own table: ptheta fit data.csv -o data.ptheta, then ptheta sample "
        "data.ptheta -n 1000"
    )


def on_digits(report: str) -> None:
    images = digits()
    show(f"{len(images):,} handwritten digits of 8 x 8 (Alpaydin and Kaynak 1998; CC BY 4.0).")
    test, training = images[:297], images[297:]
    every, rows = pd.DataFrame({"digit": range(10)}), {}

    _step("Average each digit", 'images.where({"digit": 3}).mean()')
    with muted():
        rows["mean"] = np.rint([training.where({"digit": own}).mean() for own in range(10)])

    model: Any = ptheta.VAE(max_steps=1200) if has_torch() else ptheta.PixelGaussian()
    _step("Learn their distribution", f"model = ptheta.{model}.fit(images)")
    show(model.set_params(random_state=0).fit(training).headline())

    _step("Draw the digits you ask for", 'model.sample(given=pd.DataFrame({"digit": range(10)}))')
    rows["new"] = model.sample(given=every, temperature=0, random_state=0)

    _step("Restore unseen digits", "model.impute(test, mask=lower_half)")
    first, hidden = test[:10], mask_of("bottom", model)
    rows |= {"unseen": first, "masked": np.where(hidden, 128, first)}
    rows["restored"] = model.impute(first, mask=hidden)

    _step("Make each an eight", 'model.edit(test, {"digit": 8})')
    rows["made 8"] = model.edit(first, {"digit": 8})

    _step("Turn a zero into a seven", "model.interpolate(test[0], test[7], steps=10)")
    rows["0 to 7"] = model.interpolate(test[:1], test[7:8], steps=10)

    _step("Read them", 'model.conditional(test, "digit").mode()')
    share = np.mean(model.conditional(test[:100], "digit").mode() == test.attributes["digit"][:100])
    show(f"It reads {share:.0%} of 100 unseen digits right.")

    _step("Check the result", f"ptheta.evaluate(images, model, holdout=test).save({report!r})")
    evaluation = ptheta.evaluate(training, model, holdout=test, show_data=True, random_state=0)
    evaluation.save(report)
    pictures = ptheta.Images(np.concatenate(list(rows.values())).astype(np.uint8))
    sheet = Path(report).with_suffix(".png")
    save_sheet(pictures.sheet([title for title in rows for _ in range(10)]), sheet)
    show(f"The synthetic data {evaluation.verdict}. Open {sheet} and {report} to see it all.")
    show(
        "\nNow your own: ptheta fit photos/ --size 64 --model vae, then ptheta sample photos.ptheta"
    )


DEMOS = {"table": (on_penguins, "penguins.html"), "images": (on_digits, "digits.html")}
