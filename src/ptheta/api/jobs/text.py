"""The shell's jobs on documents and grammars."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ptheta.api.jobs import tables
from ptheta.api.jobs.refusing import refuse_table
from ptheta.api.jobs.training import TREEBANKS
from ptheta.core.atomic import STANDARD_STREAM
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.documents.files import (
    is_plain_text,
    read_documents,
    text_files,
)
from ptheta.data.documents.trees import parse_trees
from ptheta.data.formats import ending_of
from ptheta.data.reading import read, read_lines, read_text
from ptheta.data.schema import find_column
from ptheta.data.writing import write, write_lines
from ptheta.models.contract import Model
from ptheta.models.grammars.pcfg import PCFG
from ptheta.models.grammars.sentences import are_trees
from ptheta.models.topics.lda import LDA


def grammar_in(path: str, encoding: str, model: Model) -> PCFG:
    """The file's grammar, with the other arguments of the model."""
    written, arguments = read_text(path, encoding), model.get_params()
    del arguments["grammar"]
    try:
        return PCFG.from_string(written, **arguments)
    except DataError as error:
        raise DataError(f"In {path}: {error}") from error


def sentences_in(path: str, text: str | None, encoding: str, fitted: PCFG | None) -> list[Any]:
    """Trees, or a sentence on each line. In training, blank lines are skipped."""
    labels = fitted.language_.labels if fitted else None
    if text is not None:
        rows = read(path, encoding=encoding, text_columns=True)
        found = rows.iloc[:, find_column(text, list(rows))].fillna("").astype(str).tolist()
    else:
        refuse_table(path, "no --text names its column of sentences")
        found = []
        for source in text_files(Path(path), TREEBANKS) if Path(path).is_dir() else [Path(path)]:
            lines = read_lines(source, encoding)
            is_treebank = ending_of(source) in TREEBANKS or are_trees(lines, labels)
            found += parse_trees("\n".join(lines), str(source)) if is_treebank else lines
    return [own for own in found if fitted or not isinstance(own, str) or own.strip()]


def documents_in(
    path: str, text: str | None, encoding: str, model: LDA
) -> tuple[Corpus, pd.DataFrame]:
    """For a fitted model: the corpus, and the rows to add results to."""
    documents, names = read_documents(path, text, encoding)
    corpus = model.words_.corpus(documents, None, text)
    corpus.ids = names or corpus.ids
    is_table = isinstance(documents, pd.DataFrame)
    return corpus, documents if is_table else pd.DataFrame({"document": corpus.ids})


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


def scored(model: Any, path: str, text: str | None, encoding: str) -> pd.DataFrame:
    if isinstance(model, LDA):
        corpus, rows = documents_in(path, text, encoding, model)
        return tables.with_columns(rows, {"log_prob": model.score_samples(corpus)})
    sentences = sentences_in(path, text, encoding, model)
    texts = [own if isinstance(own, str) else " ".join(own.leaves()) for own in sentences]
    return pd.DataFrame({"sentence": texts, "log_prob": model.score_samples(sentences)})


def with_topics(model: LDA, path: str, text: str | None, encoding: str) -> pd.DataFrame:
    """Each document's main topic, and its shares of all."""
    corpus, rows = documents_in(path, text, encoding, model)
    shares = model.transform(corpus)
    added = dict(zip(model.get_feature_names_out(), shares.round(4).T, strict=True))
    return tables.with_columns(rows, {"topic": shares.argmax(axis=1)} | added)


def write_parses(model: PCFG, sentences: list[Any], k: int | None, path: str) -> int:
    """A tree on each line, blank where there is none; or a table. Gives how many have none."""
    found = model.parse(iter(sentences), 1 if k is None else k)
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
