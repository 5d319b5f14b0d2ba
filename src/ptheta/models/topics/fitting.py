"""From a user's documents, in memory or in parts, to fitted topics, with their checkpoint."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import task
from ptheta.core.settings import check_weights
from ptheta.data.documents.corpus import Corpus
from ptheta.data.parts.parts import Parts, drawn_rows
from ptheta.fitting.em import Executor, Run, run_em
from ptheta.fitting.journal import Journal
from ptheta.models.topics import in_parts
from ptheta.models.topics.topics import Topics, check_size
from ptheta.models.topics.training import Training
from ptheta.models.topics.vocabulary import Vocabulary


class Documents(NamedTuple):
    """Counts and weights to fit in memory. If those are a sample, `every` passes over all."""

    words: Vocabulary
    counts: Any
    weights: Floats
    every: Executor | None = None

    @classmethod
    def of(cls, corpus: Any, sample_weight: Any, has_checkpoint: bool) -> "Documents":
        if isinstance(corpus, Parts):
            if sample_weight is not None:
                raise SettingError("Documents in parts take no weights.")
            words, counts, matrices = in_parts.sampled(corpus)
            every = in_parts.spread_of(matrices) if matrices else None
            return cls(words, counts, np.ones(counts.shape[0]), every)
        corpus, weights = weighted(corpus, sample_weight)
        counts = (words := Vocabulary.of(corpus)).counts(corpus)
        if not has_checkpoint or counts.nnz <= in_parts.MOST_ENTRIES:
            return cls(words, counts, weights)
        # What the other methods hold between passes is too large for a checkpoint.
        some = drawn_rows(len(weights), len(weights) * in_parts.MOST_ENTRIES // counts.nnz + 1, 0)
        return cls(words, counts[some], weights[some], in_parts.executor_of(counts, weights))


def weighted(corpus: Corpus, sample_weight: Any) -> tuple[Corpus, Floats]:
    """Without the documents of zero weight."""
    weights = check_weights(sample_weight, len(corpus))
    if weights is None:
        return corpus, np.ones(len(corpus))
    return (corpus, weights) if weights.all() else (corpus[weights > 0], weights[weights > 0])


def fit_topics(
    documents: Documents,
    training: Training,
    k: int | None,
    rng: np.random.Generator,
    journal_of: Callable[[Iterable[Array]], Journal],
) -> tuple[Topics, Run[Any]]:
    """With no `k`, it is chosen."""
    _, counts, weights, every = documents
    if not counts.nnz:
        raise DataError(
            "There are no words to learn from: the documents are empty, or hold only stop "
            "words and words outside min_df and max_df."
        )
    check_size(counts.shape[1], k or 1)
    journal = journal_of([counts.data, counts.indices, counts.indptr, weights])
    if journal.run:
        topics, run = journal.run.parameters, replace(journal.run, converged=True)
    else:
        with task("Choosing the number of topics") as advance:
            k = k or training.best_size(counts, weights, rng, advance)
        with task("Fitting", None if training.tol else training.max_iter) as advance:
            topics, run = training.fit(counts, weights, k, rng, advance)
        if keep := journal.keeper():
            keep(Run(topics, () if every else run.history, True))
    if not every:
        return topics, run
    history = journal.run.history if journal.run else ()
    start = Run(in_parts.Refolding(topics, training.n_jobs), history)
    keep = journal.keeper(lambda parameters: parameters.topics)
    with task("Passing over all the documents") as advance:
        run = run_em(start, every, training.max_iter, 3 * training.tol, advance, keep)
    return run.parameters.topics, run
