"""The jobs of the shell for documents and grammars."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.api import files
from ptheta.core.atomic import STANDARD_STREAM
from ptheta.core.errors import SettingError
from ptheta.core.settings import Seed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.documents.files import (
    is_plain_text,
    read_corpus,
    read_documents,
    text_files,
)
from ptheta.data.documents.trees import parse_trees
from ptheta.data.formats import ending_of
from ptheta.data.parts.files import scan_as_wished, table_files
from ptheta.data.parts.on_dask import DaskParts
from ptheta.data.reading import Wishes, read, read_lines, read_text
from ptheta.data.schema import find_column
from ptheta.data.writing import write, write_lines
from ptheta.models.contract import Model
from ptheta.models.grammars.notation import parse_grammar
from ptheta.models.grammars.pcfg import PCFG
from ptheta.models.grammars.sentences import are_trees
from ptheta.models.topics.lda import LDA

_GRAMMARS = (".pcfg", ".cfg")
_TREEBANKS = (".mrg", ".ptb")


def holds_texts(path: str) -> bool:
    """Whether it is a folder with more documents than tables."""
    return Path(path).is_dir() and len(list(Path(path).rglob("*.txt"))) >= len(table_files(path))


class Wording(NamedTuple):
    """What the options say about a file of text."""

    text: str | None
    stop_words: str | None = None
    grammar: str | None = None
    scheduler: str | None = None

    def model_name(self, path: str, name: str) -> str:
        """In place of "auto", where the file or the options settle it."""
        if name == "auto" and (self.grammar or ending_of(path) in _GRAMMARS + _TREEBANKS):
            return "pcfg"
        if name == "auto" and (self.text or self.stop_words or holds_texts(path)):
            return "lda"
        return name

    def corpus(self, path: str, encoding: str) -> Corpus:
        words: Any = (
            "auto" if self.stop_words is None else read_text(self.stop_words, encoding).split()
        )
        if self.scheduler or (self.text and Path(path).is_dir() and table_files(path)):
            if not self.text:
                raise SettingError(
                    "To share out documents, give a table and name its --text column."
                )
            parts = scan_as_wished(path, encoding, Wishes([self.text]))
            return Corpus(
                DaskParts.of(parts) if self.scheduler else parts, self.text, stop_words=words
            )
        return read_corpus(path, self.text, encoding=encoding, stop_words=words)

    def fitted(self, model: Model, path: str, encoding: str) -> tuple[Model, Any]:
        """The model, and what it was fitted to."""
        if isinstance(model, LDA):
            return model.fit(corpus := self.corpus(path, encoding)), corpus
        is_grammar = ending_of(path) in _GRAMMARS
        if source := path if is_grammar else self.grammar:
            # So that errors name the file.
            parse_grammar(written := read_text(source, encoding), source)
            model = PCFG.from_string(
                written,
                **{name: own for name, own in model.get_params().items() if name != "grammar"},
            )
        if is_grammar:
            return model, None
        sentences = self.sentences(path, encoding, None)
        return model.fit(sentences), sentences

    def sentences(self, path: str, encoding: str, fitted: PCFG | None) -> list[Any]:
        """Trees, or a sentence on each line. In training, blank lines are skipped."""
        labels = fitted.language_.labels if fitted else None
        if self.text is not None:
            rows = read(path, encoding=encoding, text_columns=True)
            found = rows.iloc[:, find_column(self.text, list(rows))].fillna("").astype(str).tolist()
        else:
            found = []
            for source in (
                text_files(Path(path), _TREEBANKS) if Path(path).is_dir() else [Path(path)]
            ):
                lines = read_lines(source, encoding)
                is_treebank = ending_of(source) in _TREEBANKS or are_trees(lines, labels)
                found += parse_trees("\n".join(lines), str(source)) if is_treebank else lines
        return [own for own in found if fitted or not isinstance(own, str) or own.strip()]

    def documents(self, path: str, encoding: str, model: LDA) -> tuple[Corpus, pd.DataFrame]:
        """For a fitted model: the corpus, and the rows to add results to."""
        documents, names = read_documents(path, self.text, encoding)
        corpus = model.words_.corpus(documents, None, self.text)
        corpus.ids = names or corpus.ids
        return corpus, documents if isinstance(documents, pd.DataFrame) else pd.DataFrame(
            {"document": corpus.ids}
        )


def write_sample(
    model: Any, n: int, length: int | None, given: list[str], trees: bool, seed: Seed, path: str
) -> None:
    if isinstance(model, PCFG):
        drawn = model.sample(n, given=given, trees=trees, max_length=length, random_state=seed)
    else:
        pairs = [text.partition("=") for text in given]
        if not all(
            name == "topic" and topics.replace(",", "").isdecimal() for name, _, topics in pairs
        ):
            raise SettingError("A topic model takes --given topic=3, or topic=3,7.")
        chosen = [int(own) for _, _, topics in pairs for own in filter(None, topics.split(","))]
        drawn = model.sample(
            n, length=length, given={"topic": chosen} if chosen else None, random_state=seed
        )
        if not isinstance(drawn, list):
            drawn = [
                np.repeat(model.vocabulary_, row).tolist()
                for row in (drawn if isinstance(drawn, np.ndarray) else drawn.toarray())
            ]
    _write_texts([" ".join(own) if isinstance(own, list) else str(own) for own in drawn], path)


def _write_texts(lines: list[str], path: str) -> None:
    if path == STANDARD_STREAM or is_plain_text(path):
        write_lines(lines, path)
    else:
        write({"text": lines}, path)


def scored(model: Any, wording: Wording, path: str, encoding: str) -> pd.DataFrame:
    if isinstance(model, LDA):
        corpus, rows = wording.documents(path, encoding, model)
        return files.with_columns(rows, {"log_prob": model.score_samples(corpus)})
    sentences = wording.sentences(path, encoding, model)
    texts = [own if isinstance(own, str) else " ".join(own.leaves()) for own in sentences]
    return pd.DataFrame({"sentence": texts, "log_prob": model.score_samples(sentences)})


def with_topics(model: LDA, wording: Wording, path: str, encoding: str) -> pd.DataFrame:
    """Each document's main topic, and its shares of all."""
    corpus, rows = wording.documents(path, encoding, model)
    shares = model.transform(corpus)
    added = dict(zip(model.get_feature_names_out(), shares.round(4).T, strict=True))
    return files.with_columns(rows, {"topic": shares.argmax(axis=1)} | added)


def write_parses(model: PCFG, sentences: list[Any], k: int | None, path: str) -> int:
    """A tree on each line, blank where there is none; or a table. Gives how many have none."""
    found = model.parse(sentences, 1 if k is None else k)
    if not k and (path == STANDARD_STREAM or is_plain_text(path)):
        write_lines([str(trees[0]) if trees else "" for trees in found], path)
    else:
        rows = [
            (number, rank, tree.log_prob if tree else -np.inf, tree and str(tree))
            for number, trees in enumerate(found, 1)
            for rank, tree in enumerate(trees or [None], 1)
        ]
        write(pd.DataFrame(rows, columns=["sentence", "rank", "log_prob", "tree"]), path)
    return sum(not trees for trees in found)
