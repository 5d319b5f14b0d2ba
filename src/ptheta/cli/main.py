"""The command line: its commands, and how a failure is shown."""

import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import ptheta
from ptheta.cli import images, learning, using
from ptheta.cli.options import check_report_target
from ptheta.cli.process import surrounded
from ptheta.core.errors import PthetaError, first_line

app = typer.Typer(
    help="Learn the distribution of a table, sequences, text or images; then sample and score.",
    epilog="Start with `ptheta demo`. `ptheta COMMAND --help` says more.",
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


def demo(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="table, or images.")] = "table",
    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default, penguins.html or digits.html.")
    ] = None,
) -> None:
    """Show what ptheta is for, on penguins or on digits."""
    from ptheta.cli.demo import DEMOS
    from ptheta.core.settings import check_choice

    show, usual = DEMOS[check_choice("The demo", kind, DEMOS)]
    check_report_target(report or usual)
    show(report or usual)


def models() -> None:
    """List the models and what each can do."""
    from ptheta.api import describing
    from ptheta.cli.display import show_table

    show_table(describing.model_records())


for _command in (
    demo,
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
    models,
):
    app.command()(surrounded(_command))


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one line on standard error."""
    try:
        return app(args=arguments, prog_name="ptheta", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except PthetaError as error:
        message, status = str(error), 1
    except MemoryError:
        message, status = "There is not enough memory. Use fewer rows or a smaller model.", 1
    except OSError as error:
        message, status = f"{first_line(error)}.", 1
    except Exception as error:
        if not hasattr(error, "format_message"):
            raise
        command = getattr(getattr(error, "ctx", None), "command_path", "ptheta")
        message, status = f"{error.format_message()} See `{command} --help`.", 2
    typer.echo(f"ptheta: {' '.join(message.split())}", err=True)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run()
    # The collections at exit would only walk memory that is about to be given back.
    gc.freeze()
    sys.exit(status)
