"""Topics beside tomotopy, gensim and scikit-learn, and parsing beside NLTK."""

import gzip
import math
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import ptheta
from benchmarks.harness import Row, shown, timed
from ptheta import LDA, PCFG, Corpus, Tree
from ptheta.core.threads import thread_count
from ptheta.measures.coherence import npmi
from ptheta.models.topics.topics import Topics

_ALPHA, _ETA = 0.1, 0.01
_PUNCTUATION = {",", ":", "``", "''", "."}


def _lines(path: Path) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return file.read().splitlines()


def _ldac(path: Path, n_words: int) -> Any:
    lines = _lines(path)
    cells = [(row, *pair.split(":")) for row, own in enumerate(lines) for pair in own.split()[1:]]
    rows, words, counts = np.array(cells, int).T
    return scipy.sparse.csr_array((counts, (rows, words)), (len(lines), n_words))


def corpus_counts(data: Path, name: str) -> tuple[Any, Any]:
    """Training and test counts, over the words that occur in training."""
    folder = data / "text" / name
    if name == "ap":
        n_words = len(_lines(folder / "vocab.txt.gz"))
        train, test = (_ldac(folder / f"{part}.ldac.txt.gz", n_words) for part in ("train", "test"))
    else:
        corpora = [
            ptheta.read_corpus(folder / f"{own}.csv.gz", "text") for own in ("train", "test")
        ]
        words = LDA(1).fit(corpora[0]).words_
        train, test = map(words.counts, corpora)
    seen = np.flatnonzero(train.sum(axis=0))
    return train[:, seen], test[:, seen]


def quality(topics: Topics, train: Any, test: Any) -> tuple[float, float]:
    """Perplexity and coherence, by the same code for every library."""
    scores, sizes = topics.completion(test, None)
    top = np.argsort(-topics.probabilities, axis=1, kind="stable")[:, :10]
    return float(np.exp(-scores.sum() / sizes.sum())), float(npmi(train, top).mean())


def count_pairs(counts: Any) -> list[list[tuple[int, int]]]:
    parts = (
        np.split(own.astype(int), counts.indptr[1:-1]) for own in (counts.indices, counts.data)
    )
    return [
        list(zip(words.tolist(), amounts.tolist(), strict=True))
        for words, amounts in zip(*parts, strict=True)
    ]


def by_tomotopy(train: Any, k: int, learns: bool) -> tuple[float, Topics]:
    import tomotopy

    model = tomotopy.LDAModel(k=k, alpha=_ALPHA, eta=_ETA, seed=0)
    model.optim_interval = 10 if learns else 0
    for pairs in filter(None, count_pairs(train)):
        model.add_doc([str(word) for word, count in pairs for _ in range(count)])
    started = time.perf_counter()
    model.train(500, workers=thread_count())
    seconds = time.perf_counter() - started
    smoothed = np.array([model.get_topic_word_dist(at, normalize=False) for at in range(k)])
    counts = np.zeros((train.shape[1], k), np.float32)
    counts[list(map(int, model.used_vocabs))] = np.maximum(smoothed.T - _ETA, 0)
    return seconds, Topics(counts, np.array(model.alpha, float), _ETA)


def _by_gensim(train: Any, k: int) -> tuple[float, Topics]:
    from gensim.models import LdaModel

    pairs, started = count_pairs(train), time.perf_counter()
    model = LdaModel(pairs, k, passes=10, alpha=_ALPHA, eta=_ETA, eval_every=None, random_state=0)
    seconds = time.perf_counter() - started
    return seconds, Topics(model.state.sstats.T.copy(), np.full(k, _ALPHA), _ETA)


def _by_scikit_learn(train: Any, k: int) -> tuple[float, Topics]:
    from sklearn.decomposition import LatentDirichletAllocation

    priors = {"doc_topic_prior": _ALPHA, "topic_word_prior": _ETA}
    model = LatentDirichletAllocation(k, **priors, n_jobs=thread_count(), random_state=0)
    model.fit(train[:50])
    started = time.perf_counter()
    model.fit(train)
    seconds = time.perf_counter() - started
    counts = np.maximum(model.components_.T - _ETA, 0).astype(np.float32)
    return seconds, Topics(counts, np.full(k, _ALPHA), _ETA)


def _until(perplexity: float, train: Any, test: Any, k: int) -> float:
    """The seconds of the fewest sweeps, in steps of a fifth, that reach a perplexity."""
    for sweeps in np.unique(np.ceil(1.2 ** np.arange(31)).astype(int)).tolist():
        model = LDA(k, alpha=_ALPHA, eta=_ETA, max_iter=sweeps, tol=0, random_state=0)
        if quality(model.fit(train).topics_, train, test)[0] <= perplexity:
            return timed(lambda model=model: model.fit(train))[0]
    return math.inf


def _described(seconds: float, perplexity: float, coherence: float) -> str:
    return f"{shown(seconds)}: {perplexity:,.0f}, NPMI {coherence:.3f}"


def _jobs(data: Path | None) -> Iterator[tuple[str, Any, Any, int]]:
    if data:
        for name in "ap", "state_of_the_union":
            train, test = corpus_counts(data, name)
            yield from ((f"{name}, {k} topics", train, test, k) for k in (20, 100))


def _reaching(job: str, peer: str, outcome: Any, train: Any, test: Any, target: int) -> Row:
    theirs, topics = outcome
    figures = quality(topics, train, test)
    ours = _until(figures[0], train, test, len(topics.alpha))
    described, ratio = f"{peer} {_described(theirs, *figures)}", theirs / ours
    job = f"{job}, until the peer's perplexity"
    return Row(job, shown(ours), described, ratio, f"{target}x", ratio >= target)


def topics(data: Path | None) -> Iterator[Row]:
    for job, train, test, k in _jobs(data):
        outcome = by_tomotopy(train, k, learns=False)
        yield _reaching(job, "tomotopy", outcome, train, test, 10)
        for kind, priors, (theirs, found) in (
            ("equal", {"alpha": _ALPHA, "eta": _ETA}, outcome),
            ("learned", {}, by_tomotopy(train, k, learns=True)),
        ):
            model = LDA(k, **priors, random_state=0)
            ours = timed(lambda model=model, train=train: model.fit(train))[0]
            own, other = quality(model.topics_, train, test), quality(found, train, test)
            met = theirs / ours >= 10 and own[0] <= other[0] and own[1] >= other[1]
            peer = f"tomotopy {_described(theirs, *other)}"
            name = f"{job}, whole fit, {kind} priors"
            yield Row(name, _described(ours, *own), peer, theirs / ours, "10x, no worse", met)


def variational(data: Path | None) -> Iterator[Row]:
    peers: dict[str, Callable[[Any, int], Any]] = {
        "gensim": _by_gensim,
        "scikit-learn": _by_scikit_learn,
    }
    for job, train, test, k in _jobs(data):
        for peer, fit in peers.items():
            yield _reaching(job, peer, fit(train, k), train, test, 20)


def _fit_many_tokens(n_documents: int, length: int, n_words: int, k: int) -> tuple[float, int]:
    """Each document is of three topics, each a shuffled Zipf law."""
    rng, step = np.random.default_rng(0), 2000
    orders = rng.permuted(np.tile(np.arange(n_words, dtype=np.int32), (k, 1)), axis=1)
    words, counts = np.empty(n_documents * length, np.int32), np.empty(n_documents * length, "f4")
    bounds = [np.zeros(1, np.int32)]
    for _ in range(n_documents // step):
        mixed = np.repeat(rng.integers(k, size=(step, 3)), -(-length // 3), axis=1)[:, :length]
        tokens = orders[mixed, (n_words ** rng.random((step, length))).astype(int) - 1]
        owners = np.repeat(np.arange(step), length)
        part = scipy.sparse.csr_array((np.ones(tokens.size), (owners, tokens.ravel())))
        own = slice(bounds[-1][-1], bounds[-1][-1] + part.nnz)
        words[own], counts[own] = part.indices, part.data
        bounds.append((own.start + part.indptr[1:]).astype(np.int32))
    entries = counts[: own.stop], words[: own.stop], np.concatenate(bounds)
    matrix, started = scipy.sparse.csr_array(entries, (n_documents, n_words)), time.perf_counter()
    LDA(k, random_state=0).fit(Corpus(matrix))
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def many_tokens(data: Path | None) -> Iterator[Row]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, kilobytes = pool.submit(_fit_many_tokens, 400_000, 250, 50_000, 100).result()
    peak = kilobytes * 1024 / 1e9
    job = "100 million tokens, 100 topics: the process's peak, with the data"
    yield Row(job, f"{peak:.2f} GB, {shown(seconds)}", target="2 GB", met=peak <= 2)


def _brackets(tree: Tree, is_counted: list[bool]) -> Counter[Any]:
    """As evalb counts them: without the root, tags, punctuation and function tags."""
    places, starts, seen, found = np.r_[0, np.cumsum(is_counted)], [], 0, Counter[Any]()
    for node, opens in tree.walk():
        if isinstance(node, str):
            seen += 1
        elif opens:
            starts.append(places[seen])
        elif (start := starts.pop()) < places[seen] and starts and not _is_tag(node):
            found[node.label.split("-")[0].replace("PRT", "ADVP"), start, places[seen]] += 1
    return found


def _is_tag(node: Any) -> bool:
    return isinstance(node, Tree) and isinstance(node.children[0], str)


def bracket_f1(truths: list[Tree], guesses: list[Tree]) -> float:
    matched = total = 0
    for truth, guess in zip(truths, guesses, strict=True):
        tags = [node.label for node, opens in truth.walk() if opens and _is_tag(node)]
        right, found = (
            _brackets(own, [t not in _PUNCTUATION for t in tags]) for own in (truth, guess)
        )
        matched, total = matched + (right & found).total(), total + right.total() + found.total()
    return 200 * matched / total


def treebank(data: Path, part: str) -> list[Tree]:
    return list(map(Tree.from_string, _lines(data / f"text/gum_treebank/{part}.txt.gz")))


def parsing(data: Path | None) -> Iterator[Row]:
    if not data:
        return
    import nltk

    train, test = treebank(data, "train"), treebank(data, "test")
    seconds, model = timed(lambda: PCFG().fit(train))
    yield Row(f"fit to {len(train):,} trees", shown(seconds))
    seconds, trees = timed(lambda: model.parse([own.leaves() for own in test]))
    n_parsed = sum(own is not None for own in trees)
    described, met = f"{shown(seconds)}, {n_parsed} trees", seconds < 30 and n_parsed == len(test)
    yield Row(f"parse the {len(test)} test sentences", described, target="30 s", met=met)
    short = [at for at, own in enumerate(test) if len(own.leaves()) <= 40]
    f1 = bracket_f1([test[at] for at in short], [trees[at] for at in short])
    yield Row("labelled bracket F1, up to 40 words", f"{f1:.1f}", target="70", met=f1 >= 70)

    plain = PCFG(parents=0, siblings=None, smoothing=False, function_tags=True).fit(train)
    rules = [rule for own in train for rule in nltk.Tree.fromstring(str(own)).productions()]
    parser = nltk.ViterbiParser(nltk.induce_pcfg(nltk.Nonterminal("ROOT"), rules), max_time=None)
    words = next(own.leaves() for own in train if len(own.leaves()) == 15)
    theirs, best = timed(lambda: next(parser.parse(words)), once_if_slow=True)
    ours, tree = timed(lambda: plain.parse([words])[0])
    agrees, ratio = math.isclose(tree.log_prob, math.log(best.prob())), theirs / ours
    job, peer = "one sentence of 15 words, the plain grammar", f"NLTK {shown(theirs)}"
    yield Row(job, shown(ours), peer, ratio, "1,000x", ratio >= 1000, agrees)


SUITES = {
    "topics": topics,
    "variational-topics": variational,
    "many-tokens": many_tokens,
    "parsing": parsing,
}
