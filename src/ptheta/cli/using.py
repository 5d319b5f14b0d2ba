"""The commands that start from a saved model. Each imports only what its kind of data needs."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

import ptheta
from ptheta.api.jobs.refusing import refuse_others
from ptheta.cli.options import (
    Data,
    Encoding,
    Given,
    ModelFile,
    Opening,
    Output,
    Scheduler,
    Seed,
    Text,
    check_image_target,
    check_target,
    opened,
    opens_images,
    say_saved,
)
from ptheta.cli.process import connect
from ptheta.core.atomic import check_writable, refuse_inside
from ptheta.core.errors import SettingError

_MOST_STATES_SHOWN = 30


def sample(
    model_file: ModelFile,
    n: Annotated[
        int | None, typer.Option("-n", "--rows", metavar="N", help="How many; 10 by default.")
    ] = None,
    given: Given = None,
    given_rows: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A table of some of the columns, to complete row by row."
        ),
    ] = None,
    balance: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give its levels equally many rows.")
    ] = None,
    length: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The length of each sequence or document; the most words of a sentence.",
        ),
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="FILE", help="Sequences to continue.")
    ] = None,
    trees: Annotated[
        bool, typer.Option("--trees", help="A grammar's trees, not their words.")
    ] = False,
    temperature: Annotated[
        float | None,
        typer.Option(metavar="T", help="Images: below 1 they are cleaner, and vary less."),
    ] = None,
    missing: Annotated[bool, typer.Option(help="Put gaps where real rows have them.")] = True,
    seed: Seed = None,
    scheduler: Scheduler = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Draw new rows, sequences, text or images.

    Images go to samples.png, unless -o names another sheet, a folder or a .npz file.
    """
    from ptheta.api.jobs import tables
    from ptheta.data.conditions import parse_conditions

    model, kind = opened(model_file)
    has_columns = kind in ("table", "images")
    refuse_others(kind, kind == "sequences", prefix=prefix)
    refuse_others(kind, has_columns, given_rows=given_rows, balance=balance)
    refuse_others(kind, not has_columns, length=length)
    refuse_others(kind, has_columns or kind == "documents", given=given)
    refuse_others(kind, kind == "sentences", trees=trees or None)
    refuse_others(kind, kind == "images", temperature=temperature)
    refuse_others(kind, kind == "table", scheduler=scheduler)
    if given and given_rows:
        raise SettingError("Give --given or --given-rows, not both.")
    count = 10 if n is None and not given_rows else n
    if kind == "images":
        from ptheta.api.jobs import images as image_jobs

        check_image_target(
            output := "samples.png" if output == "-" else output, model_file, given_rows
        )
        wanted = (
            ptheta.read(given_rows, encoding=encoding)
            if given_rows
            else image_jobs.model_conditions(given or (), model)
        )
        heat = 1.0 if temperature is None else temperature
        drawn = model.sample(
            count, given=wanted, balance=balance, temperature=heat, random_state=seed
        )
        (drawn if isinstance(drawn, ptheta.Images) else ptheta.Images(drawn)).save(output)
        say_saved(output)
        return
    _check_output(output, kind, model_file, given_rows, prefix)
    if kind in ("documents", "sentences"):
        from ptheta.api.jobs import text as text_jobs

        text_jobs.write_sample(
            model, 10 if n is None else n, length, given or [], trees, seed, output
        )
        return
    if kind == "sequences":
        from ptheta.api.jobs import sequences

        past = sequences.read_for(model, prefix, encoding) if prefix else None
        sequences.write_sample(model, n, length, past, missing, seed, output)
        return
    conditions = (
        tables.read_for(model, given_rows, encoding).known
        if given_rows
        else parse_conditions(given or (), model.schema_)
    )
    options = {"given": conditions, "missing": missing, "balance": balance, "random_state": seed}
    if given_rows or not (scheduler or (count or 0) > model._part_size()):
        ptheta.write(model.sample(count, **options), output)
        return
    connect(scheduler)
    ptheta.write(model.sample_in_parts(count, dask=bool(scheduler), **options), output)


@opens_images(has_model=True)
def score(
    model_file: ModelFile,
    data: Data,
    opening: Opening,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain",
            help="Also add each cell's surprise, and the oddest column; or score each step.",
        ),
    ] = False,
    text: Text = None,
    scheduler: Scheduler = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Say how likely each example is.

    It adds a column log_prob, in nats. The lowest are the oddest.
    """
    from ptheta.api.jobs import tables

    model, kind = _opened(model_file, data, output)
    is_text = kind in ("documents", "sentences")
    refuse_others(kind, is_text, text=text)
    refuse_others(kind, kind == "table", scheduler=scheduler)
    refuse_others(kind, kind in ("table", "sequences"), explain=explain or None)
    refuse_others(kind, kind == "images", **opening.options())
    if kind == "images":
        from ptheta.api.jobs import images as image_jobs

        images = opening.open(data, encoding, model)
        ptheta.write(
            image_jobs.listed_with(images, {"log_prob": model.score_samples(images)}), output
        )
        return
    if is_text:
        from ptheta.api.jobs import text as text_jobs

        ptheta.write(text_jobs.scored(model, data, text, encoding), output)
        return
    if kind == "sequences":
        from ptheta.api.jobs import sequences

        result = sequences.scored(model, sequences.read_for(model, data, encoding, output), explain)
    else:
        result = _by_rows(
            partial(tables.scored, model, explain=explain), model, data, encoding, output, scheduler
        )
    tables.write_back(result, output, data)


@opens_images(has_model=True)
def impute(
    model_file: ModelFile,
    data: Data,
    opening: Opening,
    mask: Annotated[
        str | None,
        typer.Option(
            metavar="WHERE",
            help="Images: top, bottom, left, right, centre, or a picture, white there.",
        ),
    ] = None,
    draw: Annotated[
        bool, typer.Option("--draw", help="Sample the gaps, in place of the mean or mode.")
    ] = False,
    seed: Seed = None,
    scheduler: Scheduler = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Fill in gaps, or restore part of some images."""
    model, kind = opened(model_file, "table", "sequences", "images")
    refuse_others(kind, kind == "images", mask=mask, **opening.options())
    refuse_others(kind, kind == "table", scheduler=scheduler)
    if kind == "images":
        from ptheta.api.jobs import images as image_jobs

        check_image_target(
            output := "restored.png" if output == "-" else output, data, mask, model_file
        )
        hidden, images = image_jobs.mask_of(mask, model), opening.open(data, encoding, model)
        restored = model.impute(images, mask=hidden, draw=draw, random_state=seed)
        image_jobs.save_changed(
            image_jobs.masked(images, hidden), restored, ("masked", "restored"), output
        )
        say_saved(output)
        return
    _check_output(output, kind, model_file)
    if kind == "sequences":
        from ptheta.api.jobs import sequences

        given = sequences.read_for(model, data, encoding, output)
        sequences.write_imputed(model, given, draw, seed, output, data)
        return
    from ptheta.api.jobs import tables

    if (parts := _parts(model, data, encoding, output, scheduler)) is not None:
        result = tables.imputed(model, parts, draw, seed)
    else:
        rows = tables.read_for(model, data, encoding, output)
        result = model.impute(rows.known, draw=draw, random_state=seed)
    tables.write_back(result, output, data)


@opens_images(has_model=True)
def predict(
    model_file: ModelFile,
    data: Data,
    opening: Opening,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The column to predict; by default, the model's own label."
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also add each cell's evidence for the prediction.")
    ] = False,
    scheduler: Scheduler = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Add each row's class, cluster or hidden state.

    Probabilities come beside it. With --target, any model of a table predicts that column.
    """
    from ptheta.api.jobs import tables

    model, kind = _opened(model_file, data, output, "table", "sequences", "images")
    refuse_others(kind, kind != "sequences", target=target)
    refuse_others(kind, kind == "table", explain=explain or None, scheduler=scheduler)
    refuse_others(kind, kind == "images", **opening.options())
    if kind == "images":
        from ptheta.api.jobs import images as image_jobs

        ptheta.write(
            image_jobs.predicted(model, opening.open(data, encoding, model), target), output
        )
        return
    if kind == "sequences":
        from ptheta.api.jobs import sequences

        result = sequences.predicted(model, sequences.read_for(model, data, encoding, output))
    else:
        work = partial(tables.predicted, model, target=target, explain=explain)
        result = _by_rows(work, model, data, encoding, output, scheduler)
    tables.write_back(result, output, data)


def forecast(
    model_file: ModelFile,
    data: Data,
    steps: Annotated[
        int, typer.Option("--steps", "-n", metavar="N", help="How many steps ahead.")
    ] = 10,
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability inside each interval.")
    ] = 0.95,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Forecast the next steps of each sequence."""
    from ptheta.api.jobs import sequences

    model = _opened(model_file, data, output, "sequences")[0]
    past = sequences.read_for(model, data, encoding).sequences
    ptheta.write(model.forecast(past, steps).to_frame(level), output)


def inspect(
    model_file: ModelFile,
    grammar: Annotated[
        bool, typer.Option("--grammar", help="Write all of a grammar's rules, and nothing else.")
    ] = False,
) -> None:
    """Show a model's columns, topics or first rules."""
    from ptheta.cli.display import show, show_table

    model = opened(model_file)[0]
    refuse_others(
        model.abilities.data, model.abilities.data == "sentences", grammar=grammar or None
    )
    if grammar:
        typer.echo(model.to_string(), nl=False)
        return
    show(model.headline() + "\n")
    show_table(model._records())
    transitions = model._transitions() if model.abilities.data == "sequences" else None
    if transitions is not None and len(transitions) <= _MOST_STATES_SHOWN:
        show()
        cells = transitions.map("{:.3f}".format).rename(columns="to {}".format)
        show_table(cells.reset_index(names="from").to_dict("records"))


def topics(
    model_file: ModelFile,
    data: Annotated[
        str | None,
        typer.Argument(metavar="DATA", help="Documents to give their shares of the topics."),
    ] = None,
    words: Annotated[
        int, typer.Option("--words", "-n", metavar="N", help="The top words to show.")
    ] = 10,
    text: Text = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """List a model's topics, or those of some documents."""
    from ptheta.api.jobs import text as text_jobs

    model = _opened(model_file, data, output, "documents")[0]
    if data:
        ptheta.write(text_jobs.with_topics(model, data, text, encoding), output)
    else:
        ptheta.write(model.topic_table(words).round(4), output)


def parse(
    model_file: ModelFile,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A sentence on each line; - for standard input.")
    ],
    k: Annotated[
        int | None,
        typer.Option("-k", "--best", metavar="N", help="List so many trees of each, in a table."),
    ] = None,
    text: Text = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Give each sentence its likeliest tree."""
    from ptheta.api.jobs import text as text_jobs
    from ptheta.cli.display import say

    model = _opened(model_file, data, output, "sentences")[0]
    sentences = text_jobs.sentences_in(data, text, encoding, model)
    if n_failed := text_jobs.write_parses(model, sentences, k, output):
        say(f"{n_failed:,} of {len(sentences):,} sentences have no parse.")


def _parts(model: Any, data: str, encoding: str, output: str, scheduler: str | None) -> Any:
    """A table's `Rows` in parts, or None if it is to be read whole."""
    from ptheta.api.jobs import clusters, tables

    if not (placed := clusters.placing(data, scheduler)):
        return None
    refuse_inside(output, data)
    connect(scheduler)
    return tables.parts_for(model, data, encoding, output, placed)


def _by_rows(
    work: Callable[[Any], Any],
    model: Any,
    data: str,
    encoding: str,
    output: str,
    scheduler: str | None,
) -> Any:
    """The work on a table's `Rows`: at once, or part by part."""
    from ptheta.api.jobs import tables

    parts = _parts(model, data, encoding, output, scheduler)
    return (
        work(tables.read_for(model, data, encoding, output)) if parts is None else parts.map(work)
    )


def _opened(model_file: str, data: str | None, output: str, *kinds: str) -> tuple[Any, str]:
    """As `opened`, for a command that writes a table or text. Checks the output."""
    model, kind = opened(model_file, *kinds)
    # A table comes back with all its cells, so it may take its own place.
    _check_output(output, kind, model_file, None if kind == "table" or data == "-" else data)
    return model, kind


def _check_output(output: str, kind: str, *sources: str | None) -> None:
    from ptheta.data.sequences.files import text_format
    from ptheta.data.writing import check_output

    check_target(output, *sources)
    is_text = kind not in ("table", "images") and text_format(output)
    (check_writable if is_text else check_output)(output)
