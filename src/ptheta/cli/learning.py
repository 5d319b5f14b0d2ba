"""The commands that start from data. Each imports what it needs when it runs, so help is quick."""

from pathlib import Path
from typing import Annotated

import typer

import ptheta
from ptheta.api.jobs.refusing import refuse_others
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
    StopWords,
    Target,
    Text,
    Types,
    Weights,
    check_model_target,
    check_report_target,
    check_target,
    opens_images,
    say_saved,
)
from ptheta.cli.process import connect
from ptheta.core.ranks import rank


@opens_images(has_model=False)
def fit(
    data: Data,
    opening: Opening,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The model file; for data.csv, data.ptheta here."
        ),
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="One of `ptheta models`. auto tries several; mixture is quicker."
        ),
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
    stop_words: StopWords = None,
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
    """Learn a model of some data, and save it.

    \b
      ptheta fit census.csv --report report.html
      ptheta fit census.csv --target income
      ptheta fit visits.csv --sequence-by patient --order-by day
      ptheta fit speeches.csv --text body
      ptheta fit photos/ --size 64 --model vae
    """
    from ptheta.api.jobs import learning
    from ptheta.api.jobs.training import Training
    from ptheta.cli.display import say

    name = "model" if data == "-" else Path(Path(data).absolute().name.removesuffix(".gz")).stem
    output = output or f"{name}.ptheta"
    check_model_target(output, data, grammar, stop_words)
    check_report_target(report, data, output)
    check_target(checkpoint, data, output, report)
    training = Training(
        path=data,
        encoding=encoding,
        opening=opening,
        types=types,
        weights=weights,
        target=target,
        sequence_by=sequence_by,
        order_by=order_by,
        sequences=sequences,
        text=text,
        stop_words=stop_words,
        grammar=grammar,
        scheduler=scheduler,
    )
    kind = training.kind(() if model == "auto" else [model])
    refuse_others(kind, kind != "sentences", report=report)
    named = learning.model_for(training, kind, model, setting or (), checkpoint, seed)
    connect(scheduler)
    fitted = (
        learning.fit_best(training, kind, seed)
        if named is None
        else learning.fit_named(training, kind, named)
    )
    if rank():
        return
    fitted.model.save(output)
    say(f"{fitted.model.headline()}. Saved to {output}.")
    if report:
        evaluation = ptheta.evaluate(
            fitted.unweighted(), fitted.maker, show_data=show_data, random_state=seed
        )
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
        list[str] | None,
        typer.Option(metavar="A,B", help="The models to rank; by default, all that suit."),
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Save the best model here.")
    ] = None,
    target: Target = None,
    sequence_by: SequenceBy = None,
    order_by: OrderBy = None,
    sequences: AsSequences = False,
    text: Text = None,
    stop_words: StopWords = None,
    types: Types = None,
    weights: Weights = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Rank models on held-out data.

    The score is the bits that a model needs for a row, so lower is better. With --target it is the
    log loss of the label.
    """
    from ptheta.api.jobs.training import Training
    from ptheta.cli.display import show_table

    check_model_target(output, data, stop_words)
    training = Training(
        path=data,
        encoding=encoding,
        opening=opening,
        types=types,
        weights=weights,
        target=target,
        sequence_by=sequence_by,
        order_by=order_by,
        sequences=sequences,
        text=text,
        stop_words=stop_words,
    )
    names = [name for listed in model or () for name in listed.split(",") if name != "auto"]
    rows, sample_weight = training.read(training.kind(names))
    board = ptheta.compare(
        rows,
        names or None,
        target=target,
        sample_weight=sample_weight,
        column_types=training.column_types,
        random_state=seed,
    )
    show_table(board.as_text().to_dict("records"))
    if output:
        board.best.save(output)
        say_saved(output)


@opens_images(has_model=False)
def evaluate(
    real: Annotated[str, typer.Argument(metavar="REAL", help="The data that was learned from.")],
    opening: Opening,
    synthetic: Annotated[
        str,
        typer.Argument(
            metavar="SYNTHETIC", help="Data from any tool, or a .ptheta model to sample."
        ),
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
    """Judge synthetic data: fidelity, diversity and copying."""
    from ptheta.api.jobs.learning import to_judge
    from ptheta.api.jobs.training import Training
    from ptheta.cli.display import show

    check_report_target(report, real, synthetic, holdout)
    training = Training(
        path=real,
        encoding=encoding,
        opening=opening,
        types=types,
        sequence_by=sequence_by,
        order_by=order_by,
        sequences=sequences,
        text=text,
    )
    seen, made, unseen = to_judge(training, synthetic, holdout or None)
    evaluation = ptheta.evaluate(
        seen,
        made,
        holdout=unseen,
        target=target,
        column_types=training.column_types,
        show_data=show_data,
        random_state=seed,
    )
    show(repr(evaluation))
    if report:
        evaluation.save(report)
        say_saved(report)


def divergence(
    first: Annotated[
        str, typer.Argument(metavar="FIRST", help="A table, or a .ptheta model: the reference.")
    ],
    second: Annotated[
        str, typer.Argument(metavar="SECOND", help="A table or a model with the same columns.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="End with status 3 if they differ beyond chance.")
    ] = False,
    types: Types = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Check two tables or models for drift.

    It says how far they differ, whether that is beyond chance, and in which columns.
    """
    from ptheta.api.information.drift import drift
    from ptheta.api.jobs.learning import model_or_table
    from ptheta.api.jobs.settings import parse_types
    from ptheta.cli.display import show

    column_types = parse_types(types or ())
    sources = (model_or_table(path, encoding, column_types) for path in (first, second))
    result = drift(*sources, column_types=column_types, random_state=seed)
    show(repr(result))
    if check and result.has_drifted:
        raise typer.Exit(3)
