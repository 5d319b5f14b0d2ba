"""Latent Dirichlet allocation (Blei, Ng and Jordan 2003)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.atomic import PathLike
from ptheta.core.errors import ConditionError, DataError, SettingError
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.documents.counting import Tokenizer
from ptheta.data.parts.parts import Parts, drawn_rows
from ptheta.fitting.em import Executor, Run, run_em
from ptheta.measures.coherence import npmi
from ptheta.models.contract import Abilities, Model
from ptheta.models.lengths import drawn_lengths, length_quantiles
from ptheta.models.topics import in_parts
from ptheta.models.topics.stochastic import stepped
from ptheta.models.topics.topics import Topics, document_lengths
from ptheta.models.topics.training import Training
from ptheta.models.topics.vocabulary import Vocabulary

_MOST_TOPICS = 2000


class LDA(TransformerMixin, Model):
    """Each document mixes a few topics, and each topic is a distribution over words.

    Args:
        n_topics: "auto" is the fewest, up to 100, that complete held-out documents nearly as well
            as any.
        alpha, eta: the Dirichlet priors of a document's topics and of a topic's words. "auto"
            learns them; `alpha` then differs by topic.
        tol: it stops when a sweep gains less for a left-out token; 0 runs all of `max_iter`.
        method: "batch", "stochastic", or "auto" for the batch form if that takes under 512 MB.
        checkpoint: a file to keep the state of EM in, and to resume from if it is there.
        tokenizer: for bare strings, as in `Corpus`. It is not saved.

    >>> documents = [["ant", "bee"] * 5, ["cod", "eel"] * 5] * 5
    >>> sorted(map(sorted, LDA(2, random_state=0).fit(documents).top_words(2)))
    [['ant', 'bee'], ['cod', 'eel']]
    """

    abilities = Abilities(
        summary="the topics of documents",
        data="documents",
        columns="words",
        likelihood="estimate",
        conditions="exact",
        marginalises_gaps=True,
    )
    _unsaved_arguments = ("tokenizer",)
    _fitted_mark = "topics_"
    topics_: Topics
    words_: Vocabulary
    lengths_: Ints

    def __init__(
        self,
        n_topics: int | str = "auto",
        *,
        alpha: Any = "auto",
        eta: float | str = "auto",
        max_iter: int = 500,
        tol: float = 3e-4,
        method: str = "auto",
        tokenizer: Tokenizer | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.n_topics = n_topics
        self.alpha = alpha
        self.eta = eta
        self.max_iter = max_iter
        self.tol = tol
        self.method = method
        self.tokenizer = tokenizer
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint

    def _training(self) -> Training:
        alpha, eta = (
            None if isinstance(own, str) and own == "auto" else own
            for own in (self.alpha, self.eta)
        )
        for name, prior in ("alpha", alpha), ("eta", eta):
            if prior is not None and not all(
                settings.check_amount(name, own) >= 1e-8 for own in np.ravel(prior).tolist()
            ):
                raise SettingError(f'{name} must be above 0, or "auto".')
        return Training(
            alpha,
            None if eta is None else settings.check_amount("eta", eta),
            settings.check_count("max_iter", self.max_iter),
            settings.check_amount("tol", self.tol),
            settings.check_choice("method", self.method, ("auto", "batch", "stochastic")),
            self.n_jobs,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a `Corpus`, or what one is made of. A weight is of a whole document."""
        training, rng = self._training(), settings.generator(self.random_state)
        words, counts, weights, every = self._documents(
            Corpus(X, tokenizer=self.tokenizer), sample_weight
        )
        if not counts.nnz:
            raise DataError(
                "There are no words to learn from: the documents are empty, or hold only stop "
                "words and words outside min_df and max_df."
            )
        k = settings.check_count_or_auto("n_topics", self.n_topics) or (
            np.size(training.alpha) if np.ndim(training.alpha) else 0
        )
        if k > _MOST_TOPICS:
            raise SettingError(f"There can be at most {_MOST_TOPICS:,} topics, not {k:,}.")
        journal = self._journal([counts.data, counts.indices, counts.indptr, weights])
        if journal.run:
            topics, run = journal.run.parameters, replace(journal.run, converged=True)
        else:
            with task("Choosing the number of topics") as advance:
                k = k or training.best_size(counts, weights, rng, advance)
            with task("Fitting", None if training.tol else training.max_iter) as advance:
                topics, run = training.fit(counts, weights, k, rng, advance)
            if keep := journal.keeper():
                keep(Run(topics, () if every else run.history, True))
        if every:
            with task("Passing over all the documents") as advance:
                start = Run(
                    in_parts.Refolding(topics, self.n_jobs),
                    journal.run.history if journal.run else (),
                )
                keep = journal.keeper(lambda parameters: parameters.topics)
                run = run_em(start, every, training.max_iter, 3 * training.tol, advance, keep)
                topics = run.parameters.topics
        self.topics_ = topics
        self.words_, self.lengths_ = words, length_quantiles(document_lengths(counts), weights)
        self.converged_, self.n_iter_ = run.converged, len(run.history)
        run.warn_unless_converged(self, training.tol)
        return self

    def _documents(
        self, corpus: Any, sample_weight: Any
    ) -> tuple[Vocabulary, Any, Floats, Executor | None]:
        """The words; counts and weights to fit in memory; and, if those are a sample, all of them.

        What the other methods hold between passes is too large for a checkpoint.
        """
        if isinstance(corpus, Parts):
            if sample_weight is not None:
                raise SettingError("Documents in parts take no weights.")
            words, counts, matrices = in_parts.sampled(corpus)
            return (
                words,
                counts,
                np.ones(counts.shape[0]),
                in_parts.spread_of(matrices) if matrices else None,
            )
        corpus, weights = _weighted(corpus, sample_weight)
        counts = (words := Vocabulary.of(corpus)).counts(corpus)
        if self.checkpoint is None or counts.nnz <= in_parts.MOST_ENTRIES:
            return words, counts, weights, None
        some = drawn_rows(len(weights), len(weights) * in_parts.MOST_ENTRIES // counts.nnz + 1, 0)
        return words, counts[some], weights[some], in_parts.executor_of(counts, weights)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more documents, which may bring new words. The first batch is a `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        corpus, weights = _weighted(self.words_.corpus(X, self.tokenizer), sample_weight)
        words, topics = (
            self.words_.extended(corpus) if corpus.is_named else self.words_,
            self.topics_,
        )
        topics = replace(
            topics,
            counts=np.pad(topics.counts, ((0, len(words.words) - len(topics.counts)), (0, 0))),
        )
        if (counts := words.counts(corpus)).nnz:
            n_seen = float(topics.sizes.sum())
            n_all = n_seen + float(weights @ document_lengths(counts))
            self.topics_, self.words_ = (
                stepped(topics, counts, weights, n_seen, n_all, self.n_jobs)[0],
                words,
            )
        return self

    def _counts(self, X: Any) -> Any:
        self._require_fitted()
        return self.words_.counts(self.words_.corpus(X, self.tokenizer))

    def transform(self, X: Any) -> Floats:
        """(documents, topics): each one's shares. One with no known word gets the prior's."""
        counts = self._counts(X)
        return self.topics_.shares(counts, self.n_jobs)

    def score_samples(self, X: Any) -> Floats:
        """An estimate of log p of each document's words, in any one order, given their number.

        A word that the model lacks scores as if it had been seen half a time.
        """
        self._require_fitted()
        corpus = self.words_.corpus(X, self.tokenizer)
        log_unknown = -np.log(2 * self.topics_.sizes.sum() + len(self.words_.words))
        return self.topics_.log_prob(
            self.words_.counts(corpus), self.n_jobs
        ) + log_unknown * self.words_.n_unknown(corpus)

    def perplexity(self, X: Any) -> float:
        """Of every other known token of each document, given the rest. Lower is better."""
        counts = self._counts(X)
        scores, sizes = self.topics_.completion(counts, self.n_jobs)
        if not sizes.any():
            raise DataError("These documents hold no word that the model knows.")
        return float(np.exp(-scores.sum() / sizes.sum()))

    def coherence(self, X: Any, n: int = 10) -> Floats:
        """Each topic's NPMI in these documents, over the pairs of its `n` top words: -1 to 1."""
        return npmi(self._counts(X), self._top(n, 1.0))

    def _top(self, n: int, relevance: float) -> Ints:
        if not settings.check_amount("relevance", relevance) <= 1:
            raise SettingError(f"relevance must lie from 0 to 1, not {relevance}.")
        chances = self.components_
        merits = chances / (self.topic_shares_ @ chances) ** (1 - relevance)
        count = min(settings.check_count("n", n), chances.shape[1])
        best = np.sort(np.argpartition(-merits, count - 1, axis=1)[:, :count], axis=1)
        return np.take_along_axis(
            best, np.argsort(-np.take_along_axis(merits, best, 1), axis=1, kind="stable"), 1
        )

    def top_words(self, n: int = 10, relevance: float = 1.0) -> list[list[str]]:
        """Of each topic. A `relevance` below 1 favours words that other topics lack."""
        return self.vocabulary_[self._top(n, relevance)].tolist()

    def typical_documents(self, X: Any, n: int = 3) -> Ints:
        """(topics, n): the positions in X of the documents with the surest share of each topic."""
        counts = self._counts(X)
        lengths = document_lengths(counts)[:, None]
        # A few words can be all of one topic by chance.
        sureness = self.topics_.shares(counts, self.n_jobs) * lengths / (lengths + 20)
        return np.argsort(-sureness.T, axis=1, kind="stable")[:, : settings.check_count("n", n)]

    def topic_table(self, n: int = 10) -> pd.DataFrame:
        """Each topic's share of the training tokens, and its top words."""
        words = [" ".join(own) for own in self.top_words(n)]
        return pd.DataFrame(
            {"topic": range(len(words)), "share": self.topic_shares_, "words": words}
        )

    def sample(
        self,
        n: int | None = None,
        *,
        length: Any = None,
        given: Any = None,
        random_state: Seed = None,
    ) -> Any:
        """`n` documents, in the form of the training data. Their words are in no order.

        `length` is one number or one for each; by default, lengths are like those in training.
        `given` is `{"topic": 3}` or `{"topic": [3, 7]}`, to draw from those topics alone.
        """
        self._require_fitted()
        rng, alpha = settings.generator(random_state), self.alpha_.copy()
        lengths = drawn_lengths(self.lengths_, length, n, rng)
        if given:
            is_one = isinstance(given, Mapping) and list(given) == ["topic"]
            chosen = np.ravel(given["topic"]) if is_one else np.empty(0)
            if not (len(chosen) and np.isin(chosen, range(len(alpha))).all()):
                raise ConditionError(
                    f'given must be {{"topic": ...}}, with topics from 0 to {len(alpha) - 1}.'
                )
            alpha[~np.isin(range(len(alpha)), chosen)] = 0.0
        shares = rng.dirichlet(alpha, len(lengths))
        return self.words_.documents(self.topics_.draw(shares, lengths, rng), lengths)

    @property
    def components_(self) -> Floats:
        """(topics, words), with rows that sum to 1."""
        self._require_fitted()
        return self.topics_.probabilities

    @property
    def vocabulary_(self) -> Array:
        self._require_fitted()
        return np.array(self.words_.words, object)

    @property
    def alpha_(self) -> Floats:
        self._require_fitted()
        return self.topics_.alpha

    @property
    def eta_(self) -> float:
        self._require_fitted()
        return self.topics_.eta

    @property
    def topic_shares_(self) -> Floats:
        self._require_fitted()
        return self.topics_.sizes / self.topics_.sizes.sum()

    @property
    def n_topics_(self) -> int:
        return len(self.alpha_)

    @property
    def n_features_in_(self) -> int:
        return len(self.vocabulary_)

    @property
    def n_parameters_(self) -> int:
        return self.n_topics_ * self.n_features_in_

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([f"topic_{at}" for at in range(self.n_topics_)], object)

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"n_topics": self.n_topics_}

    def _extent(self) -> str:
        return f"{self.n_features_in_:,} words"

    def _records(self) -> list[dict[Any, Any]]:
        table = self.topic_table()
        return table.assign(share=table["share"].map("{:.1%}".format)).to_dict("records")


def _weighted(corpus: Corpus, sample_weight: Any) -> tuple[Corpus, Floats]:
    """Without the documents of zero weight."""
    weights = settings.check_weights(sample_weight, len(corpus))
    if weights is None:
        return corpus, np.ones(len(corpus))
    return (corpus, weights) if weights.all() else (corpus[weights > 0], weights[weights > 0])
