"""The commands. Each imports what it needs when it runs, so that help is quick."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import ptheta
from ptheta.core.errors import PthetaError, SettingError, first_line

app = typer.Typer(
    help="Learn the distribution of a table, then sample, score and fill it in.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str,
    typer.Argument(
        help="A CSV, TSV, Parquet, JSON Lines, xlsx or .npy file; - for standard input."
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `ptheta fit` wrote.")]
Output = Annotated[
    str,
    typer.Option("--output", "-o", help="Its ending sets the format; - is CSV on standard output."),
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same result.")]
Encoding = Annotated[str, typer.Option(help="The encoding of text files.")]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="COLUMN=TYPE",
        help="real, integer, count, binary, categorical, date, constant or identifier.",
    ),
]
Weights = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that holds each row's weight.")
]

Target = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of class labels to predict.")
]
ReportFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write an HTML report on its samples.")
]
ShowData = Annotated[
    bool, typer.Option("--show-data", help="Let the report show real rows, not only their numbers.")
]


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        typer.echo(f"ptheta {ptheta.__version__}" if version else context.get_help())
        return
    from ptheta.cli.display import reporting

    context.with_resource(reporting())


@app.command()
def demo(
    report: Annotated[
        str, typer.Option(metavar="FILE", help="Where to write the report.")
    ] = "penguins.html",
) -> None:
    """Show what ptheta is for, on the Palmer penguins."""
    from ptheta.cli.demo import run

    _check_other_output(report)
    run(report)


@app.command()
def fit(
    data: Data,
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
    types: Types = None,
    weights: Weights = None,
    report: ReportFile = None,
    show_data: ShowData = False,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Learn a table's distribution and save the model."""
    from ptheta.api import choosing, files
    from ptheta.cli.display import say

    output = (
        output
        or f"{Path(Path(data).name.removesuffix('.gz')).stem if data != '-' else 'model'}.ptheta"
    )
    _check_other_output(output, data)
    _check_other_output(report, data, output)
    column_types = files.parse_types(types or ())
    if model == "auto" and setting:
        raise SettingError("--set needs --model, since each model has its own settings.")
    common = {"column_types": column_types, "random_state": seed}
    named = (
        None if model == "auto" else files.configured_model(model, setting or (), target, **common)
    )
    rows, sample_weight = files.read_training(data, encoding, column_types, weights, target)
    maker: object
    if named is None:
        board = choosing.choose(rows, target, sample_weight, column_types, seed)
        named, maker = board.best, board
    else:
        maker = named.fit(rows, sample_weight=sample_weight)
    named.save(output)
    say(f"{named.headline()}. Saved to {output}.")
    if report:
        evaluation = ptheta.evaluate(rows, maker, show_data=show_data, random_state=seed)
        evaluation.save(report)
        say(f"Its synthetic data {evaluation.verdict}. See {report}.")


@app.command()
def compare(
    data: Data,
    model: Annotated[
        list[str] | None, typer.Option(help="A model to include; by default, all that suit.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Save the best model here.")
    ] = None,
    target: Target = None,
    types: Types = None,
    weights: Weights = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Rank models by the bits they need for a held-out row, or for its label."""
    from ptheta.api import files
    from ptheta.api.leaderboard import as_text
    from ptheta.cli.display import show_table

    _check_other_output(output, data)
    column_types = files.parse_types(types or ())
    rows, sample_weight = files.read_training(data, encoding, column_types, weights, target)
    board = ptheta.compare(
        rows,
        model or None,
        target=target,
        sample_weight=sample_weight,
        column_types=column_types,
        random_state=seed,
    )
    show_table(as_text(board.entries).to_dict("records"))
    if output:
        board.best.save(output)


@app.command()
def evaluate(
    real: Data,
    synthetic: Annotated[
        str, typer.Argument(help="A table from any tool, or a .ptheta model to sample.")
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
    types: Types = None,
    seed: Seed = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Judge synthetic rows: fidelity, diversity and copying."""
    from ptheta.api import files
    from ptheta.cli.display import show

    _check_other_output(report, real, synthetic, holdout)
    column_types = files.parse_types(types or ())

    def table(path: str) -> object:
        return files.read_training(path, encoding, column_types)[0]

    evaluation = ptheta.evaluate(
        table(real),
        files.model_or_table(synthetic, encoding, column_types),
        holdout=table(holdout) if holdout else None,
        target=target,
        column_types=column_types,
        show_data=show_data,
        random_state=seed,
    )
    show(repr(evaluation))
    if report:
        evaluation.save(report)


@app.command()
def sample(
    model_file: ModelFile,
    n: Annotated[
        int | None, typer.Option("-n", "--rows", help="How many rows; 10 by default.")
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
    missing: Annotated[bool, typer.Option(help="Put gaps where real rows have them.")] = True,
    seed: Seed = None,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Draw new rows."""
    from ptheta.api import files
    from ptheta.data.conditions import parse_conditions

    _check_output(output, model_file)
    model = ptheta.load(model_file)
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


@app.command()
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
    """Add each row's most probable class, and the probability of every class."""
    from ptheta.api import files

    _check_output(output, model_file)
    model = ptheta.load(model_file)
    rows = files.read_for(model, data, encoding, output)
    files.write_back(files.predicted(model, rows, target, explain), output, data)


@app.command()
def score(
    model_file: ModelFile,
    data: Data,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Also add each cell's surprise, and the oddest column."),
    ] = False,
    output: Output = "-",
    encoding: Encoding = "utf-8",
) -> None:
    """Add a log_prob column: each row's log probability, in nats."""
    from ptheta.api import files

    _check_output(output, model_file)
    model = ptheta.load(model_file)
    rows = files.read_for(model, data, encoding, output)
    files.write_back(files.scored(model, rows, explain), output, data)


@app.command()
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
    """Fill in the gaps of a table."""
    from ptheta.api import files

    _check_output(output, model_file)
    model = ptheta.load(model_file)
    rows = files.read_for(model, data, encoding, output)
    files.write_back(model.impute(rows.known, draw=draw, random_state=seed), output, data)


@app.command()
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


@app.command()
def inspect(model_file: ModelFile) -> None:
    """Show a saved model, and what it took each column for."""
    from ptheta.cli.display import show, show_table
    from ptheta.models.summary import column_records

    model = ptheta.load(model_file)
    show(model.headline() + "\n")
    show_table(column_records(model.schema_, model.gaps_.rates))


@app.command()
def models() -> None:
    """List the models and what each can do."""
    from ptheta.api import describing
    from ptheta.cli.display import show_table

    show_table(describing.model_records())


def _check_output(output: str, model_file: str) -> None:
    from ptheta.data.writing import check_output

    check_output(output)
    _check_other_output(output, model_file)


def _check_other_output(output: str | None, *sources: str | None) -> None:
    from ptheta.core.atomic import check_writable

    if output and output != "-":
        check_writable(output)
        for source in filter(None, sources):
            if Path(output).resolve() == Path(source).resolve():
                raise SettingError(f"The output would replace {source}. Give it another name.")


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one line on standard error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(
                f"ptheta: warning: {message}", err=True
            )
            return app(args=arguments, prog_name="ptheta", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except PthetaError as error:
        message, status = str(error), 1
    except MemoryError:
        message, status = "There is not enough memory. Use fewer rows or a smaller model.", 1
    except OSError as error:
        message, status = f"{first_line(error)}.", 1
    except Exception as error:
        if not hasattr(error, "format_message"):
            raise
        message, status = f"{error.format_message()} See `ptheta --help`.", 2
    typer.echo(f"ptheta: {' '.join(message.split())}", err=True)
    return status


def main() -> None:
    sys.exit(run())
