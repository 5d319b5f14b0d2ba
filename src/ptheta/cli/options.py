"""The arguments that commands share, and the check of where they write."""

from pathlib import Path
from typing import Annotated

import typer

from ptheta.core.errors import SettingError

Data = Annotated[
    str,
    typer.Argument(
        help="A table, a FASTA or text file, or a folder of texts; - for standard input."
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
    str | None,
    typer.Option(metavar="COLUMN", help="The column of class labels, or of known states."),
]
ReportFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write an HTML report on its samples.")
]
ShowData = Annotated[
    bool, typer.Option("--show-data", help="Let the report show real rows, not only their numbers.")
]


Text = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of documents or sentences.")
]
SequenceBy = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that names each row's sequence.")
]
OrderBy = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that orders a sequence's steps.")
]
AsSequences = Annotated[
    bool,
    typer.Option("--sequences", help="The rows are one series, or each line of a .txt file is."),
]


def check_target(output: str | None, *sources: str | None) -> None:
    from ptheta.core.atomic import check_writable

    if output and output != "-":
        check_writable(output)
        for source in filter(None, sources):
            if Path(output).resolve() == Path(source).resolve():
                raise SettingError(f"The output would replace {source}. Give it another name.")


def refuse_others(kind: str, do_apply: bool, **options: object) -> None:
    """Refuse any of these options that was given, unless they apply to this kind of data."""
    for name, value in () if do_apply else options.items():
        if value is not None:
            raise SettingError(f"--{name.replace('_', '-')} does not apply to a model of {kind}.")
