"""Latent Dirichlet allocation (Blei, Ng and Jordan 2003)."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.atomic import PathLike
from ptheta.core.errors import ConditionError, DataError, SettingError
from ptheta.core.settings import Seed
from ptheta.data.documents.corpus import Corpus
from ptheta.data.documents.counting import Tokenizer
from ptheta.measures.coherence import npmi
from ptheta.models.contract import Abilities, Model
from ptheta.models.lengths import drawn_lengths, length_quantiles
from ptheta.models.topics.fitting import Documents, fit_topics, weighted
from ptheta.models.topics.stochastic import grown
from ptheta.models.topics.topics import Topics, check_size, document_lengths
from ptheta.models.topics.training import Training
from ptheta.models.topics.vocabulary import Vocabulary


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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a `Corpus`, or what one is made of. A weight is of a whole document."""
        training, rng = Training.of(self), settings.generator(self.random_state)
        k = settings.check_count_or_auto("n_topics", self.n_topics) or (
            np.size(training.alpha) if np.ndim(training.alpha) else None
        )
        corpus = Corpus(X, tokenizer=self.tokenizer)
        documents = Documents.of(corpus, sample_weight, self.checkpoint is not None)
        self.topics_, run = fit_topics(documents, training, k, rng, self._journal)
        self.words_ = documents.words
        self.lengths_ = length_quantiles(document_lengths(documents.counts), documents.weights)
        self.converged_, self.n_iter_ = run.converged, len(run.history)
        run.warn_unless_converged(self, training.tol)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more documents, which may bring new words. The first batch is a `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        corpus, weights = weighted(self.words_.corpus(X, self.tokenizer), sample_weight)
        words = self.words_.extended(corpus) if corpus.is_named else self.words_
        check_size(len(words.words), self.n_topics_)
        if (counts := words.counts(corpus)).nnz:
            self.topics_, self.words_ = grown(self.topics_, counts, weights, self.n_jobs), words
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
        return npmi(self._counts(X), self.topics_.top_words(settings.check_count("n", n)))

    def top_words(self, n: int = 10, relevance: float = 1.0) -> list[list[str]]:
        """Of each topic. A `relevance` below 1 favours words that other topics lack."""
        if not settings.check_amount("relevance", relevance) <= 1:
            raise SettingError(f"relevance must lie from 0 to 1, not {relevance}.")
        count = settings.check_count("n", n)
        return self.vocabulary_[self.topics_.top_words(count, relevance)].tolist()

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
        return self.words_.array.copy()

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
        self._require_fitted()
        return len(self.words_.words)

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
