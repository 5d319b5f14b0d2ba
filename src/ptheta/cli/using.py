"""The commands that start from a saved model."""

from typing import Annotated, Any

import typer

import ptheta
from ptheta.cli.options import (
    Data,
    Encoding,
    ModelFile,
    Output,
    Seed,
    check_target,
)
from ptheta.core.errors import SettingError

_MOST_STATES_SHOWN = 30


def sample(
    model_file: ModelFile,
    n: Annotated[
        int | None, typer.Option("-n", "--rows", help="How many rows or sequences; 10 by default.")
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="sex=Female, race=Black,Other or age=30..40."),
    ] = None,
    given_rows: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Some of the columns; each row gets a new row."),
    ] = None,
    balance: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give its levels equally many rows.")
    ] = None,
    length: Annotated[
        int | None, typer.Option(help="The steps of each sequence; by default, as in training.")
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="FILE", help="Sequences to continue.")
    ] = None,
    missing: Annotated[bool, typer.Option(help="Put gaps where real rows have them.")] = True,
    seed: Seed = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Draw new rows or sequences."""
    from ptheta.api import files, sequence_files
    from ptheta.data.conditions import parse_conditions

    model, is_sequential = _opened(model_file, output)
    _refuse_others(model, is_sequential, length=length, prefix=prefix)
    _refuse_others(model, not is_sequential, given=given, given_rows=given_rows, balance=balance)
    if is_sequential:
        past = sequence_files.read_for(model, prefix, encoding) if prefix else None
        sequence_files.write_sample(model, n, length, past, missing, seed, output)
        return
    if given and given_rows:
        raise SettingError("Give --given or --given-rows, not both.")
    conditions = (
        files.read_for(model, given_rows, encoding).known
        if given_rows
        else parse_conditions(given or (), model.schema_)
    )
    count = 10 if n is None and not given_rows else n
    rows = model.sample(
        count, given=conditions, missing=missing, balance=balance, random_state=seed
    )
    ptheta.write(rows, output)


def score(
    model_file: ModelFile,
    data: Data,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain",
            help="Also add each cell's surprise, and the oddest column; or score each step.",
        ),
    ] = False,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Add a log_prob column: the log probability of each row or sequence, in nats."""
    from ptheta.api import files, sequence_files

    model, is_sequential = _opened(model_file, output)
    if is_sequential:
        result = sequence_files.scored(
            model, sequence_files.read_for(model, data, encoding, output), explain
        )
    else:
        result = files.scored(model, files.read_for(model, data, encoding, output), explain)
    files.write_back(result, output, data)


def impute(
    model_file: ModelFile,
    data: Data,
    draw: Annotated[
        bool, typer.Option("--draw", help="Sample the gaps, in place of the mean or mode.")
    ] = False,
    seed: Seed = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Fill in the gaps of a table or of sequences."""
    from ptheta.api import files, sequence_files

    model, is_sequential = _opened(model_file, output)
    if is_sequential:
        given = sequence_files.read_for(model, data, encoding, output)
        sequence_files.write_imputed(model, given, draw, seed, output, data)
        return
    rows = files.read_for(model, data, encoding, output)
    files.write_back(model.impute(rows.known, draw=draw, random_state=seed), output, data)


def predict(
    model_file: ModelFile,
    data: Data,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="By default, the one that the model was fitted for."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also add each cell's evidence for the prediction.")
    ] = False,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Add each row's most probable class, or each step's hidden state, with probabilities."""
    from ptheta.api import files, sequence_files

    model, is_sequential = _opened(model_file, output)
    _refuse_others(model, not is_sequential, target=target, explain=explain or None)
    if is_sequential:
        result = sequence_files.predicted(
            model, sequence_files.read_for(model, data, encoding, output)
        )
    else:
        result = files.predicted(
            model, files.read_for(model, data, encoding, output), target, explain
        )
    files.write_back(result, output, data)


def forecast(
    model_file: ModelFile,
    data: Data,
    steps: Annotated[int, typer.Option("--steps", "-n", help="How many steps ahead.")] = 10,
    level: Annotated[float, typer.Option(help="The probability inside each interval.")] = 0.95,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Forecast the next steps of each sequence, with intervals."""
    from ptheta.api import sequence_files

    model, is_sequential = _opened(model_file, output)
    if not is_sequential:
        raise SettingError(
            f"{model_file} is a model of a table. Fit one with --order-by or --sequences."
        )
    past = sequence_files.read_for(model, data, encoding).sequences
    ptheta.write(model.forecast(past, steps).to_frame(level), output)


def inspect(model_file: ModelFile) -> None:
    """Show a saved model, and what it took each column for."""
    from ptheta.cli.display import show, show_table
    from ptheta.models.summary import column_records

    model = ptheta.load(model_file)
    show(model.headline() + "\n")
    show_table(column_records(model.schema_, model.gaps_.rates))
    transitions = model._transitions() if model.abilities.data == "sequences" else None
    if transitions is not None and len(transitions) <= _MOST_STATES_SHOWN:
        show()
        cells = transitions.map("{:.3f}".format).rename(columns="to {}".format)
        show_table(cells.reset_index(names="from").to_dict("records"))


def _opened(model_file: str, output: str) -> tuple[Any, bool]:
    """The model, and whether it is of sequences, once the output is known to be writable."""
    from ptheta.api.sequence_files import check_sequence_output
    from ptheta.data.writing import check_output

    check_target(output, model_file)
    model = ptheta.load(model_file)
    is_sequential = model.abilities.data == "sequences"
    (check_sequence_output if is_sequential else check_output)(output)
    return model, is_sequential


def _refuse_others(model: Any, do_apply: bool, **options: Any) -> None:
    for name, value in () if do_apply else options.items():
        if value is not None:
            option = name.replace("_", "-")
            raise SettingError(f"--{option} does not apply to a model of {model.abilities.data}.")
