"""The data that the shell learns from: which kind a file holds, and how each kind is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ptheta.api.jobs import tables
from ptheta.api.jobs.clusters import placing
from ptheta.api.jobs.images import Opening
from ptheta.api.jobs.refusing import refuse_others
from ptheta.api.jobs.settings import parse_types
from ptheta.api.names import model_named
from ptheta.core.errors import SettingError, UnsupportedError
from ptheta.core.progress import tell
from ptheta.data.documents.corpus import Corpus
from ptheta.data.documents.files import read_corpus
from ptheta.data.formats import ending_of
from ptheta.data.images.opening import holds_images
from ptheta.data.parts.files import scan_as_wished, stay, table_files
from ptheta.data.parts.on_dask import DaskParts
from ptheta.data.reading import Wishes, read_text
from ptheta.data.sequences.files import read_sequences, text_format
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name

GRAMMARS = (".pcfg", ".cfg")
TREEBANKS = (".mrg", ".ptb")


@dataclass(frozen=True, kw_only=True)
class Training:
    """What the options say about the data at `path`."""

    path: str
    encoding: str
    opening: Opening = field(default_factory=Opening)
    types: Sequence[str] | None = None
    weights: str | None = None
    target: str | None = None
    sequence_by: str | None = None
    order_by: str | None = None
    sequences: bool = False
    text: str | None = None
    stop_words: str | None = None
    grammar: str | None = None
    scheduler: str | None = None

    @property
    def column_types(self) -> dict[Name, str] | None:
        return parse_types(self.types or ())

    def kind(self, models: Sequence[str] = ()) -> str:
        """The kind of data, given the models that were named. Options of others are refused."""
        if self.path.endswith(".ptheta"):
            raise SettingError(f"{self.path} is a model, and this command starts from data.")
        kind = self._kind(models)
        has_columns = kind in ("table", "sequences")
        refuse_others(kind, kind == "table", weights=self.weights)
        refuse_others(kind, has_columns, target=self.target)
        refuse_others(kind, has_columns or kind == "images", type=self.types)
        refuse_others(
            kind,
            kind == "sequences",
            sequence_by=self.sequence_by,
            order_by=self.order_by,
            sequences=self.sequences or None,
        )
        refuse_others(kind, kind in ("documents", "sentences"), text=self.text)
        refuse_others(kind, kind == "documents", stop_words=self.stop_words)
        refuse_others(kind, kind == "sentences", grammar=self.grammar)
        refuse_others(kind, has_columns or kind == "documents", scheduler=self.scheduler)
        refuse_others(kind, kind == "images", **self.opening.options())
        return kind

    def _kind(self, models: Sequence[str]) -> str:
        families = [model_named(name) for name in models]
        are_images, is_fasta = holds_images(self.path), text_format(self.path) == "fasta"
        for family in families:
            if (are_images and family.abilities.images is None) or (
                is_fasta and family.abilities.data != "sequences"
            ):
                raise UnsupportedError(
                    f"{family.__name__} does not take {'images' if are_images else 'sequences'}, "
                    f"which {self.path} holds. `ptheta models` lists those that do."
                )
        if are_images:
            return "images"
        if len(kinds := {family.abilities.data for family in families}) > 1:
            raise SettingError(
                f"These are models of different data: {' and '.join(sorted(kinds))}. "
                "`ptheta models` says what each takes."
            )
        if kinds:
            return kinds.pop()
        if self.grammar or ending_of(self.path) in GRAMMARS + TREEBANKS:
            return "sentences"
        if self.text or self.stop_words or _holds_texts(self.path):
            return "documents"
        is_asked = self.sequences or self.sequence_by or self.order_by
        return "sequences" if is_asked or is_fasta else "table"

    def at(self, path: str) -> "Training":
        return replace(self, path=path)

    def read(self, kind: str) -> tuple[Any, Any]:
        """A table, sequences, documents or images; and their weights."""
        if kind == "table":
            return self._table()
        if kind == "images":
            return self.opening.open(self.path, self.encoding), None
        if kind == "sentences":
            raise UnsupportedError(
                "Grammars are neither ranked nor evaluated. Fit each, and judge it by "
                "`ptheta score` on other sentences."
            )
        return self._sequences() if kind == "sequences" else self._corpus(), None

    def _table(self) -> tuple[Any, Any]:
        source = self.path, self.encoding, self.column_types
        if placed := placing(self.path, self.scheduler):
            return tables.training_parts(*source, self.target, placed), self.weights
        rows, weights = tables.read_training(*source, self.weights, self.target)
        if ending_of(self.path) == ".txt" and rows.shape[1] == 1:
            tell(
                f"{self.path} is read as a table of one column. If each line is a document, give "
                "--model lda; a sentence, --model pcfg; a sequence, --sequences."
            )
        return rows, weights

    def _sequences(self) -> Sequences:
        by, order = self.sequence_by, self.order_by
        kinds: dict[Name, str] = {by: "categorical"} if by else {}
        source = self.path, self.encoding, kinds | (self.column_types or {})
        if self.scheduler or (Path(self.path).is_dir() and by):
            if not by:
                raise SettingError("To share out sequences, name their column with --sequence-by.")
            placed = placing(self.path, self.scheduler) or stay
            return Sequences(tables.training_parts(*source, self.target, placed), by, order)
        if text_format(self.path) and not (by or order):
            return read_sequences(self.path, encoding=self.encoding)
        rows = tables.read_training(*source, None, self.target, keeps_blanks=not (by or order))[0]
        return Sequences(rows, by, order)

    def _corpus(self) -> Corpus:
        path, text, encoding = self.path, self.text, self.encoding
        words: Any = (
            "auto" if self.stop_words is None else read_text(self.stop_words, encoding).split()
        )
        if not (self.scheduler or (text and Path(path).is_dir() and table_files(path))):
            return read_corpus(path, text, encoding=encoding, stop_words=words)
        if not text:
            raise SettingError("To share out documents, give a table and name its --text column.")
        parts = scan_as_wished(path, encoding, Wishes([text]))
        return Corpus(DaskParts.of(parts) if self.scheduler else parts, text, stop_words=words)


def _holds_texts(path: str) -> bool:
    """Whether it is a folder with more documents than tables."""
    return Path(path).is_dir() and len(list(Path(path).rglob("*.txt"))) >= len(table_files(path))
