"""The arguments that commands share, and the check of where they write."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ptheta
from ptheta.api.jobs.refusing import refuse_table
from ptheta.cli.process import Command
from ptheta.core.atomic import check_writable, refuse_inside
from ptheta.core.errors import SettingError

if TYPE_CHECKING:
    from ptheta.api.jobs.images import Opening as Opening
else:
    Opening = Any


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A table, a FASTA or text file, a folder of texts, or images; - for standard input.",
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A file that `ptheta fit` wrote.")]
Output = Annotated[
    str,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        show_default=False,
        help="A .csv, .tsv, .jsonl, .parquet or .npy file; by default, standard output.",
    ),
]
Seed = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="The same seed gives the same result.")
]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of text files.")]
Types = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        metavar="COLUMN=TYPE",
        help="Overrule a guess with real, integer, count, binary, categorical, date, constant or "
        "identifier. Repeat it for more columns.",
    ),
]
Given = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=VALUE",
        help="Such as sex=Female, race=Black,Other, age=30..40 or age=65.. ; repeat it for more.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Work on a trusted Dask cluster that sees the same files."
    ),
]
Weights = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column that holds each row's weight.")
]

Target = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column to classify by, or an HMM's known states."),
]
ReportFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write an HTML report on its samples.")
]
ShowData = Annotated[
    bool, typer.Option("--show-data", help="Let the report show real data, not only row numbers.")
]


Text = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of documents or sentences.")
]
StopWords = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Documents: words to leave out, in place of the usual ones."),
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
    if output and output != "-":
        check_writable(output)
        _refuse_replacing(output, sources)


def check_model_target(output: str | None, *sources: str | None) -> None:
    refuse_table(output, "-o names the model file. `ptheta sample` writes rows")
    check_target(output, *sources)


def check_report_target(output: str | None, *sources: str | None) -> None:
    refuse_table(output, "the report is an HTML page")
    check_target(output, *sources)


def _refuse_replacing(output: str, sources: Sequence[str | None]) -> None:
    for source in filter(None, sources):
        if Path(output).resolve() == Path(source).resolve():
            raise SettingError(f"The output would replace {source}. Give it another name.")


def check_image_target(output: str, *sources: str | None) -> None:
    from ptheta.data.images.saving import check_destination

    check_destination(output)
    _refuse_replacing(output, sources)
    refuse_inside(output, *sources)


def say_saved(output: str) -> None:
    from ptheta.cli.display import say

    say(f"Saved to {output}.")


def opened(model_file: str, *kinds: str) -> tuple[Any, str]:
    """The model, which must be of one of any `kinds` of data, and its kind."""
    refuse_table(model_file, "the model comes first: a file that `ptheta fit` wrote")
    model = ptheta.load(model_file)
    if kinds and model.data_kind_ not in kinds:
        own, *wanted = (
            "tables" if kind == "table" else kind for kind in (model.data_kind_, *kinds)
        )
        raise SettingError(
            f"{model_file} is a model of {own}, and this command is for {' or '.join(wanted)}."
        )
    return model, model.data_kind_


def _image_option(kind: Any, text: str, metavar: str) -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=f"Images: {text}")]


_OPENING = {
    "attributes": _image_option(str, "a table with a column that names the files.", "FILE"),
    "where": _image_option(list[str], "take only those that match.", "ATTRIBUTE=VALUE"),
    "array": _image_option(str, "the array of a .npz file that holds them.", "NAME"),
    "skip_broken": Annotated[
        bool | None, typer.Option("--skip-broken", help="Images: leave out broken files.")
    ],
}
_SHAPING = {
    "use": _image_option(list[str], "the attributes to learn, or none; by default all.", "A,B"),
    "size": _image_option(str, "scale and cut them to this.", "HEIGHTxWIDTH"),
    "mode": _image_option(str, "binary, grey or colour.", "MODE"),
}


def opens_images(has_model: bool) -> Callable[[Command], Command]:
    """Give a command the options for opening images, which reach it together as `opening`."""
    options = _OPENING if has_model else _OPENING | _SHAPING

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            from ptheta.api.jobs.images import Opening

            opening = Opening(**{name: given.pop(name) for name in options})
            command(opening=opening, **given)

        own = [each for each in signature(command).parameters.values() if each.name != "opening"]
        own += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        vars(with_options)["__signature__"] = Signature(own)
        with_options.__annotations__ = {each.name: each.annotation for each in own}
        return with_options

    return decorate
