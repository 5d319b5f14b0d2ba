"""Every operation on text, and amounts of information, from one document to many."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from bitarray.util import huffman_code
from scipy import stats
from scipy.spatial.distance import jensenshannon
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import mutual_info_score

import ptheta
from benchmarks.harness import Row, race, shown, timed
from benchmarks.text import by_tomotopy, count_pairs
from ptheta import LDA, PCFG, Corpus
from ptheta import information as info

_TOPICS = 30
_MOST_FOR_TOMOTOPY = 5000
_GRAMMAR = """
S -> NP VP [0.9] | VP [0.1]
NP -> Det N [0.5] | NP PP [0.2] | 'she' [0.2] | Det 'big' N [0.1]
VP -> V NP [0.5] | V NP PP [0.2] | VP PP [0.1] | V [0.2]
PP -> 'with' NP [1.0]
Det -> 'a' [0.4] | 'the' [0.6]
N -> 'fork' [0.3] | 'fish' [0.7]
V -> 'eats' [0.8] | 'fish' [0.2]
"""


def made_up_texts(n: int, length: int = 60, n_words: int = 20_000) -> list[str]:
    """Each is of two topics, each a shuffled Zipf law, with capitals and punctuation."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list(ascii_lowercase), (n_words, 9))
    words = np.array(["".join(own[: 4 + at % 6]) for at, own in enumerate(letters)], object)
    spellings = np.array([words] * 5 + [words + ",", words + ".", list(map(str.title, words))])
    orders = rng.permuted(np.tile(np.arange(n_words), (_TOPICS, 1)), axis=1)
    mixed = np.repeat(rng.integers(_TOPICS, size=(n, 2)), length // 2, axis=1)
    tokens = orders[mixed, (n_words ** rng.random(mixed.shape)).astype(int) - 1]
    return list(map(" ".join, spellings[rng.integers(8, size=mixed.shape), tokens]))


def _alone(job: str, work: Callable[[], Any]) -> Row:
    return Row(job, shown(timed(work)[0]))


def _equally_long(ours: Any, theirs: Any) -> bool:
    return len(ours) == len(theirs)


def _close(ours: Any, theirs: Any) -> bool:
    return bool(np.allclose(ours, theirs))


def corpora(data: Path | None, sizes: tuple[int, ...] = (1, 20, 10_000, 100_000)) -> Iterator[Row]:
    for n in sizes:
        texts = made_up_texts(n)
        peer = CountVectorizer(stop_words=list(Corpus(["a"]).stop_words))
        for kind, given in (
            ("list", texts),
            ("pandas", pd.Series(texts)),
            ("polars", pl.Series(texts)),
        ):
            yield race(
                f"Corpus of {n:,} texts, {kind}",
                partial(Corpus, given),
                {"CountVectorizer": partial(peer.fit_transform, given)},
                lambda ours, theirs: not (ours.counts != theirs).nnz,
                1,
            )


def topic_operations(
    data: Path | None, sizes: tuple[int, ...] = (1, 20, 5_000, 50_000)
) -> Iterator[Row]:
    from gensim.models import LdaModel

    texts = made_up_texts(max(*sizes, 2000))
    model = LDA(_TOPICS, random_state=0).fit(texts[:2000])
    vectorizer = CountVectorizer(vocabulary=model.vocabulary_)
    counts = vectorizer.transform(texts)
    peer = LatentDirichletAllocation(_TOPICS, max_iter=3, random_state=0).fit(counts[:2000])
    other = LdaModel(count_pairs(counts[:2000]), _TOPICS, random_state=0)
    for n in sizes:
        own, matrix, pairs = texts[:n], counts[:n], count_pairs(counts[:n])
        peers = {
            "scikit-learn": partial(peer.transform, matrix),
            "gensim": lambda pairs=pairs: other.inference(pairs)[0],
        }
        job = f"LDA, {n:,} documents"
        yield race(f"{job}: transform", partial(model.transform, matrix), peers, _equally_long, 1)
        peers = {"scikit-learn": lambda own=own: peer.transform(vectorizer.transform(own))}
        yield race(
            f"{job}: the same of texts", partial(model.transform, own), peers, _equally_long, 1
        )
        peers = {"scikit-learn, a bound": partial(peer.score, matrix)}
        yield race(
            f"{job}: score", partial(model.score, matrix), peers, lambda *both: max(both) < 0, 1
        )
        yield _fitting(f"{job}: fit", matrix[:, np.flatnonzero(matrix.sum(axis=0))])
        yield _alone(f"{job}: sample", partial(model.sample, n))
    yield from _files("LDA", model)
    pair = pickle.dumps((vectorizer, peer))
    yield _alone("scikit-learn's pair, unpickled from memory", partial(pickle.loads, pair))


def _fitting(job: str, counts: Any) -> Row:
    ours = timed(partial(LDA(_TOPICS, random_state=0).fit, counts))[0]
    if not 1 < counts.shape[0] <= _MOST_FOR_TOMOTOPY:
        return Row(job, shown(ours))
    theirs = by_tomotopy(counts, _TOPICS, learns=True)[0]
    return Row(job, shown(ours), f"tomotopy {shown(theirs)}", theirs / ours, "1x", theirs >= ours)


def _files(name: str, model: Any) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield _alone(f"{name}: save", partial(model.save, path := Path(folder) / "model"))
        yield _alone(f"{name}: load", partial(ptheta.load, path))


def grammar_operations(
    data: Path | None, sizes: tuple[int, ...] = (1, 20, 1000, 10_000)
) -> Iterator[Row]:
    import nltk

    model, parser = PCFG.from_string(_GRAMMAR), nltk.ViterbiParser(nltk.PCFG.fromstring(_GRAMMAR))
    yield race(
        "PCFG of 16 rules: read",
        partial(PCFG.from_string, _GRAMMAR),
        {"NLTK": partial(nltk.PCFG.fromstring, _GRAMMAR)},
        lambda ours, theirs: len(ours.rules_) == len(theirs.productions()),
        1,
    )

    def induced(texts: list[str]) -> Any:
        rules = [rule for own in texts for rule in nltk.Tree.fromstring(own).productions()]
        return nltk.induce_pcfg(nltk.Nonterminal("S"), rules)

    for n in sizes:
        trees, job = (
            model.sample(n, trees=True, max_length=15, random_state=0),
            f"PCFG, {n:,} sentences",
        )
        sentences, texts = [own.leaves() for own in trees], list(map(str, trees))
        yield race(
            f"{job}: parse",
            partial(model.parse, sentences),
            {"NLTK": lambda own=sentences: [next(parser.parse(words)).prob() for words in own]},
            lambda ours, theirs: _close([own.log_prob for own in ours], np.log(theirs)),
            1,
        )
        yield race(
            f"{job}: count their trees",
            partial(PCFG(parents=0, siblings=None, smoothing=False).fit, texts),
            {"NLTK": partial(induced, texts)},
            lambda ours, theirs: len(ours.rules_) == len(theirs.productions()),
            1,
        )
        yield _alone(f"{job}: score", partial(model.score_samples, sentences))
        yield _alone(f"{job}: sample", partial(model.sample, n))
        yield _alone(
            f"{job}: 10 steps of EM", partial(PCFG(_GRAMMAR, max_iter=10, tol=0).fit, sentences)
        )
    yield from _files("PCFG", model)


def amounts(data: Path | None, sizes: tuple[int, ...] = (20, 100_000, 1_000_000)) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for n in sizes:
        p, q = rng.random((2, n))
        x, y = rng.integers(int(n**0.4) + 1, size=(2, n))
        words, table = [f"w{own}" for own in x], rng.integers(1, 99, (int(n**0.5),) * 2)
        frame = pd.DataFrame({"x": words, "y": y})
        jobs: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
            "entropy": (partial(info.entropy, p), partial(stats.entropy, p)),
            "entropy of words": (
                partial(info.entropy, words),
                lambda words=words: stats.entropy(list(Counter(words).values())),
            ),
            "KL": (partial(info.kl_divergence, p, q), partial(stats.entropy, p, q)),
            "Jensen-Shannon": (
                partial(info.js_divergence, p, q),
                lambda p=p, q=q: jensenshannon(p, q) ** 2,
            ),
            "mutual information": (
                partial(info.mutual_information, x, y),
                partial(mutual_info_score, x, y),
            ),
            "mutual information, frame": (
                partial(info.mutual_information, frame, "x", "y"),
                partial(mutual_info_score, frame["x"], frame["y"]),
            ),
            "mutual information, cross table": (
                partial(info.mutual_information, table),
                partial(mutual_info_score, None, None, contingency=table),
            ),
        }
        for job, (ours, theirs) in jobs.items():
            peer = "scikit-learn" if job.startswith("mutual") else "SciPy"
            yield race(f"{job}, {n:,}", ours, {peer: theirs}, _close, 1)
        shares = dict(
            enumerate((own := p[: max(n // 10, 20)] / p[: max(n // 10, 20)].sum()).tolist())
        )
        yield race(
            f"Huffman code, {len(shares):,} symbols",
            partial(info.HuffmanCode, shares),
            {"bitarray": partial(huffman_code, shares)},
            lambda ours, theirs, own=own: _close(
                ours.mean_length, sum(own[at] * len(bits) for at, bits in theirs.items())
            ),
            1,
        )


SUITES = {
    "corpora": corpora,
    "topic-operations": topic_operations,
    "grammar-operations": grammar_operations,
    "information": amounts,
}
