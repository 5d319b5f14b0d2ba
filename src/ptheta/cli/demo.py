"""The main job, on data that ships with the package."""

import numpy as np
import pandas as pd

import ptheta
from ptheta.api.files import penguins
from ptheta.cli.display import show, show_table
from ptheta.core.optional import has_torch


def _step(title: str, code: str) -> None:
    show(f"\n{title}", style="bold")
    show(f">>> {code}", style="cyan")


def _show_rows(rows: pd.DataFrame) -> None:
    short = rows.drop(columns="year").rename(
        columns=lambda name: name.removesuffix("_mm").removesuffix("_g")
    )
    show_table(short.astype(object).fillna("?").to_dict("records"))


def run(report: str) -> None:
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
