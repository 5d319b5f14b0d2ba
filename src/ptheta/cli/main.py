"""The command line: its commands, and how a failure is shown."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import ptheta
from ptheta.cli import images, learning, using
from ptheta.cli.options import check_target, disconnect
from ptheta.core.errors import PthetaError, first_line

app = typer.Typer(
    help="Learn the distribution of a table, sequences, text or images; then sample and score.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
    context.call_on_close(disconnect)


@app.command()
def demo(
    kind: Annotated[str, typer.Argument(help="table, or images.")] = "table",
    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="Where to write the report.")
    ] = None,
) -> None:
    """Show what ptheta is for, on the Palmer penguins or on small digits."""
    from ptheta.cli.demo import DEMOS
    from ptheta.core.settings import check_choice

    show, usual = DEMOS[check_choice("The demo", kind, DEMOS)]
    check_target(report or usual)
    show(report or usual)


for _command in (
    learning.fit,
    using.sample,
    using.score,
    using.impute,
    using.predict,
    using.forecast,
    using.topics,
    using.parse,
    images.average,
    images.edit,
    images.interpolate,
    images.style,
    using.inspect,
    learning.compare,
    learning.evaluate,
    learning.divergence,
):
    app.command()(_command)


@app.command()
def models() -> None:
    """List the models and what each can do."""
    from ptheta.api import describing
    from ptheta.cli.display import show_table

    show_table(describing.model_records())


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
