"""The commands that start from data. Each imports what it needs when it runs, so help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ptheta
from ptheta.cli.options import (
    AsSequences,
    Data,
    Encoding,
    Opening,
    OrderBy,
    ReportFile,
    Scheduler,
    Seed,
    SequenceBy,
    ShowData,
    Target,
    Text,
    Types,
    Weights,
    check_target,
    connect,
    opens_images,
    refuse_others,
)
from ptheta.core.errors import SettingError
from ptheta.core.ranks import n_ranks, rank


@opens_images(has_model=False)
def fit(
    data: Data,
    opening: Opening,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="By default, the data's name with .ptheta.")
    ] = None,
    model: Annotated[
        str, typer.Option(help="One of `ptheta models`; auto takes the best on held-out rows.")
    ] = "auto",
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="An argument of the model, such as n_components=8."
        ),
    ] = None,
    target: Target = None,
    sequence_by: SequenceBy = None,
    order_by: OrderBy = None,
    sequences: AsSequences = False,
    text: Text = None,
    stop_words: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Words to leave out, in place of the usual ones."),
    ] = None,
    grammar: Annotated[
        str | None, typer.Option(metavar="FILE", help="The grammar to train on plain sentences.")
    ] = None,
    types: Types = None,
    weights: Weights = None,
    report: ReportFile = None,
    show_data: ShowData = False,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Keep the fit's state here, and resume from it."),
    ] = None,
    scheduler: Scheduler = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Learn the distribution of a table, sequences, text or images, and save the model."""
    from ptheta.api import choosing, files
    from ptheta.api.sequence_files import Layout
    from ptheta.api.text_files import Wording
    from ptheta.cli.display import say
    from ptheta.data.images.opening import holds_images

    output = (
        output
        or f"{Path(Path(data).name.removesuffix('.gz')).stem if data != '-' else 'model'}.ptheta"
    )
    check_target(output, data)
    check_target(report, data, output)
    check_target(checkpoint, data, output, report)
    column_types = files.parse_types(types or ())
    wording = Wording(text, stop_words, grammar, scheduler)
    are_images = holds_images(data)
    model = model if are_images else wording.model_name(data, model)
    if model == "auto" and (setting or checkpoint):
        raise SettingError(
            f"{'--set' if setting else '--checkpoint'} needs --model, since each model has its own."
        )
    setting = [*(setting or ()), *([f"checkpoint={checkpoint!r}"] if checkpoint else ())]
    common = {"column_types": column_types, "random_state": seed}
    named = (
        None if model == "auto" else files.configured_model(model, setting or (), target, **common)
    )
    is_sequential = named is not None and named.abilities.data == "sequences"
    if n_ranks() > 1 and not (named and named.abilities.neural):
        raise SettingError(
            "Under torchrun, give a neural --model. For the others, see --scheduler."
        )
    layout = Layout(sequence_by, order_by, sequences or is_sequential, scheduler)
    maker: object
    kind = "images" if are_images else "table" if named is None else named.abilities.data
    refuse_others(kind, kind == "images", **opening.options())
    refuse_others(kind, kind in ("documents", "sentences"), text=text)
    refuse_others(kind, kind == "documents", stop_words=stop_words)
    refuse_others(kind, kind == "sentences", grammar=grammar)
    refuse_others(kind, kind != "sentences", report=report)
    refuse_others(kind, kind not in ("sentences", "images"), scheduler=scheduler)
    connect(scheduler)
    rows: Any
    if named is not None and kind in ("documents", "sentences"):
        refuse_others(
            kind, False, weights=weights, type=types, sequence_by=sequence_by, order_by=order_by
        )
        named, rows = wording.fitted(named, data, encoding)
        maker = named
    else:
        if kind == "images":
            refuse_others(
                kind,
                False,
                weights=weights,
                target=target,
                sequence_by=sequence_by,
                order_by=order_by,
            )
            if named is not None and named.abilities.images is None:
                named._fit_images(None, None, None)
            rows, sample_weight = opening.open(data, encoding), None
        else:
            rows, sample_weight = layout.read_training(
                data, encoding, column_types, weights, target
            )
        if named is None:
            board = choosing.rank(
                rows, None, target, sample_weight, column_types, seed, is_thorough=False
            )
            named, maker = board.best, board
        else:
            maker = named.fit(rows, target if is_sequential else None, sample_weight)
    if rank():
        return
    named.save(output)
    say(f"{named.headline()}. Saved to {output}.")
    if report:
        rows = files.thinned(rows, sample_weight) if weights else rows
        evaluation = ptheta.evaluate(rows, maker, show_data=show_data, random_state=seed)
        evaluation.save(report)
        verdict = (
            f"Its synthetic data {evaluation.verdict}." if kind != "documents" else repr(evaluation)
        )
        say(f"{verdict} See {report}.")


@opens_images(has_model=False)
def compare(
    data: Data,
    opening: Opening,
    model: Annotated[
        list[str] | None, typer.Option(help="A model to include; by default, all that suit.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Save the best model here.")
    ] = None,
    target: Target = None,
    sequence_by: SequenceBy = None,
    order_by: OrderBy = None,
    sequences: AsSequences = False,
    text: Text = None,
    types: Types = None,
    weights: Weights = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Rank models by the bits they need for a held-out row, or for its label."""
    from ptheta.api import files
    from ptheta.api.catalogue import model_named
    from ptheta.api.sequence_files import Layout
    from ptheta.api.text_files import holds_texts
    from ptheta.cli.display import show_table
    from ptheta.data.images.opening import holds_images

    check_target(output, data)
    column_types = files.parse_types(types or ())
    kinds = {model_named(name).abilities.data for name in model or ()}
    layout = Layout(sequence_by, order_by, sequences or "sequences" in kinds)
    are_images = holds_images(data)
    refuse_others("anything but images", are_images, **opening.options())
    rows: Any
    if are_images:
        refuse_others(
            "images", False, weights=weights, text=text, sequence_by=sequence_by, order_by=order_by
        )
        rows, sample_weight = opening.open(data, encoding), None
    elif text or holds_texts(data) or "documents" in kinds:
        refuse_others(
            "documents", False, weights=weights, sequence_by=sequence_by, order_by=order_by
        )
        rows, sample_weight = ptheta.read_corpus(data, text, encoding=encoding), None
    else:
        rows, sample_weight = layout.read_training(data, encoding, column_types, weights, target)
    board = ptheta.compare(
        rows,
        model or None,
        target=target,
        sample_weight=sample_weight,
        column_types=column_types,
        random_state=seed,
    )
    show_table(board.as_text().to_dict("records"))
    if output:
        board.best.save(output)


@opens_images(has_model=False)
def evaluate(
    real: Data,
    opening: Opening,
    synthetic: Annotated[
        str, typer.Argument(help="Data from any tool, or a .ptheta model to sample.")
    ],
    holdout: Annotated[
        str | None, typer.Option(metavar="FILE", help="Real rows that the maker never saw.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Predict it after training on the synthetic rows."),
    ] = None,
    report: Annotated[
        str | None,
        typer.Option("--report", "--output", "-o", metavar="FILE", help="Write an HTML report."),
    ] = None,
    show_data: ShowData = False,
    sequence_by: SequenceBy = None,
    order_by: OrderBy = None,
    sequences: AsSequences = False,
    text: Text = None,
    types: Types = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Judge synthetic rows: fidelity, diversity and copying."""
    from ptheta.api import files
    from ptheta.api.sequence_files import Layout, read_for
    from ptheta.api.text_files import Wording
    from ptheta.cli.display import show
    from ptheta.data.images.opening import holds_images

    check_target(report, real, synthetic, holdout)
    column_types = files.parse_types(types or ())
    maker = ptheta.load(synthetic) if synthetic.endswith(".ptheta") else None
    layout = Layout(sequence_by, order_by, sequences)

    are_images = holds_images(real)
    refuse_others("anything but images", are_images, **opening.options())
    like = maker if maker is not None and maker.data_kind_ == "images" else None
    images = opening.open(real, encoding, like) if are_images else None

    def table(path: str) -> object:
        if images is not None:
            # The options describe the real images, and may describe the held-out ones.
            own = opening._replace(where=None, use=None, array=None)
            own = own._replace(attributes=None) if path == synthetic else own
            return images if path is real else own.open(path, encoding, images)
        if maker is not None and maker.abilities.data == "documents":
            return Wording(text).documents(path, encoding, maker)[0]
        if maker is not None and maker.abilities.data == "sentences":
            return ptheta.read_corpus(path, text, encoding=encoding, stop_words=None)
        if maker is not None and maker.abilities.data == "sequences":
            return read_for(maker, path, encoding).sequences
        return layout.read_training(path, encoding, column_types)[0]

    evaluation = ptheta.evaluate(
        table(real),
        table(synthetic) if maker is None else maker,
        holdout=table(holdout) if holdout else None,
        target=target,
        column_types=column_types,
        show_data=show_data,
        random_state=seed,
    )
    show(repr(evaluation))
    if report:
        evaluation.save(report)


def divergence(
    first: Annotated[str, typer.Argument(help="A table, or a .ptheta model: the reference.")],
    second: Annotated[str, typer.Argument(help="A table or a model with the same columns.")],
    check: Annotated[
        bool, typer.Option("--check", help="End with status 3 if they differ beyond chance.")
    ] = False,
    types: Types = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Measure how far two tables or models differ, and in which columns: a drift check."""
    from ptheta.api import files
    from ptheta.api.information.drift import drift
    from ptheta.cli.display import show

    column_types = files.parse_types(types or ())
    sources = (files.model_or_table(path, encoding, column_types) for path in (first, second))
    result = drift(*sources, column_types=column_types, random_state=seed)
    show(repr(result))
    if check and result.has_drifted:
        raise typer.Exit(3)
