"""What naive Bayes does once it is fitted, to the columns of a table or to word counts."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import UnsupportedError
from ptheta.core.settings import Seed
from ptheta.core.threads import map_items, row_slices
from ptheta.data.columns import UNSEEN, Numbers
from ptheta.data.encoding import Encoding
from ptheta.data.scale import LOG_UNSEEN
from ptheta.data.schema import Schema
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.distributions.categorical import Categorical
from ptheta.distributions.product import Product
from ptheta.models.classifiers import word_tables
from ptheta.models.classifiers.base import OverJoint, Visit, odds_between
from ptheta.models.classifiers.columns import NaiveColumns
from ptheta.models.classifiers.naive import Naive
from ptheta.models.classifiers.words import NaiveWords
from ptheta.models.features import (
    Features,
)
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.mixture import Mixture


class FittedNaive(OverJoint):
    naive_: Naive
    gap_counts_: Floats
    n_jobs: int | None

    @property
    def _words(self) -> NaiveWords | None:
        self._require_fitted()
        return self.naive_ if isinstance(self.naive_, NaiveWords) else None

    @property
    def _columns(self) -> NaiveColumns:
        if self._words:
            raise UnsupportedError(
                "A model of word counts predicts, scores and samples, but has no columns to fill "
                "in or describe. Fit a dense table with distribution='auto' for that."
            )
        assert isinstance(self.naive_, NaiveColumns)
        return self.naive_

    @property
    def _feature_schema(self) -> Schema:
        return self._columns.encoding.schema

    @property
    def _joint(self) -> Mixture:
        if self._words:
            encoding, shares = Encoding(self.schema_, {}), self.class_prior_
            levels = Categorical(shares) if len(shares) > 1 else None
            density = MixtureDensity(np.ones(1), Product(levels, None, None))
        else:
            encoding, bank = self._columns.with_label(self._position, self._label)
            density = MixtureDensity(self.class_prior_, bank)
        joint = Mixture(len(density.weights), covariance_type="diag", n_jobs=self.n_jobs)
        joint._adopt(encoding, density, self.gaps_)
        joint.shape_ = "smooth"
        return joint

    def _require_columns(self) -> None:
        _ = self._columns

    def _locate(self, table: Table, optional: Any = ()) -> list[int | None]:
        self._require_columns()
        return super()._locate(table, optional)

    def _label_in(self, table: Table, name: Name) -> int | None:
        if self._words and name is None:
            return word_tables.label_position(self._words, table, self.target_)
        return super()._label_in(table, name)

    def _features(self, X: Any) -> Any:
        return word_tables.documents(self._words, X) if self._words else super()._features(X)

    def _visit(self, features: Any, visit: Visit) -> None:
        log_prior = self._log_prior[:, None]

        def work(rows: slice) -> None:
            log_joint = self.naive_.log_likelihoods(features, rows)
            log_joint += log_prior
            visit(rows, log_joint)

        map_items(work, row_slices(features.n_rows, self.naive_.block_size(features)), self.n_jobs)

    def score_samples(self, X: Any, y: Any = None) -> Floats:
        """log p(x, y) where a row has a label, in `y` or else in X; otherwise log p(x)."""
        if not (words := self._words):
            return super().score_samples(X, y)
        documents = word_tables.documents(words, X)
        given, scores = self._given_labels(X, y, documents.n_rows), words.log_shared(documents)

        def visit(rows: slice, log_joint: Floats) -> None:
            log_joint, own = log_joint[:, : rows.stop - rows.start], given[rows]
            chosen = log_joint[np.fmax(own, 0).astype(int), np.arange(len(own))]
            either = logsumexp(log_joint, axis=0) + LOG_UNSEEN * (own == UNSEEN)
            scores[rows] += np.where(own >= 0, chosen, either)

        self._visit(documents, visit)
        return scores

    def sample(
        self,
        n: int | None = None,
        *,
        given: Any = None,
        missing: bool = True,
        balance: Name = None,
        random_state: Seed = None,
    ) -> Any:
        """New rows with their labels; see `TableModel.sample`.

        Documents can be given only their class. In a sparse matrix the label is the last column:
        the class itself if it is a number, and otherwise its position in `classes_`.
        """
        if not (words := self._words):
            return super().sample(
                n, given=given, missing=missing, balance=balance, random_state=random_state
            )
        rng = settings.generator(random_state)
        if not isinstance(given or {}, dict):
            raise UnsupportedError(f"Documents take one condition: {{{self.target_!r}: class}}.")
        classes = self._sampled_values(n, given, False, balance, rng)[0].astype(np.intp)
        return word_tables.assembled(words, words.draw(classes, rng), self._label, classes)

    @property
    def _log_blank(self) -> Floats:
        return self._log_prior + (self._words.log_empty if self._words else 0.0)

    def _evidence(self, features: Any, first: Ints, second: Ints) -> Any:
        if self._words:
            return word_tables.evidence(self._words, self._words.odds(features, first, second))
        return super()._evidence(features, first, second)

    def _column_odds(self, features: Features, first: Ints, second: Ints) -> list[Floats]:
        return [
            odds_between(self._columns.column_log_likelihoods(features, j), first, second)
            for j in range(len(features.values))
        ]

    def _moments(self) -> Floats:
        model = self._columns
        known = model.statistics.weights[:, None] - self.gap_counts_
        columns = model.encoding.schema.columns
        found = [
            model.raw_moments(j, known[:, j])
            for j, column in enumerate(columns)
            if isinstance(column, Numbers) and not column.clock
        ]
        return np.stack(found, axis=-1) if found else np.empty((3, model.n_classes, 0))

    @property
    def theta_(self) -> Floats:
        """(classes, numeric columns): the means, in the data's units. Dates are left out."""
        return self._moments()[1]

    @property
    def var_(self) -> Floats:
        """The variances, likewise, before any smoothing."""
        counts, _, scatter = self._moments()
        return scatter / np.maximum(counts, 1e-300)

    @property
    def feature_log_prob_(self) -> Floats:
        """(classes, words): log p(word | class), for a model of word counts."""
        if not self._words:
            raise AttributeError("Only a model of word counts has feature_log_prob_.")
        return np.log(self._words.probabilities.T)

    @property
    def class_count_(self) -> Floats:
        self._require_fitted()
        return self.naive_.statistics.weights

    @property
    def n_features_in_(self) -> int:
        return self._words.n_words if self._words else super().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        if self._words and not self._words.names:
            raise AttributeError("The training data had no column names.")
        return np.array(self._words.names, object) if self._words else super().feature_names_in_

    @property
    def n_parameters_(self) -> int:
        own = self._words or self._columns.bank
        warps = 0 if self._words else self._columns.encoding.n_parameters
        return len(self.class_prior_) - 1 + own.n_parameters + warps
