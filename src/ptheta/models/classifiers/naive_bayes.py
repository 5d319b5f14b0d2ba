"""Naive Bayes: p(x, y) = p(y) times the product over columns of p(x_j | y)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils import Tags

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed
from ptheta.data.columns import Column, Numbers
from ptheta.data.gaps import Gaps
from ptheta.data.inference import ColumnTypes
from ptheta.data.parts.parts import Parts
from ptheta.data.schema import Schema
from ptheta.data.storage import Name, Storage
from ptheta.data.table import Table
from ptheta.data.tally import Tally
from ptheta.data.text import is_text
from ptheta.distributions.bank import add_statistics
from ptheta.fitting.spread import Spread
from ptheta.models.classifiers import growing, in_parts, labels, streaming, word_tables
from ptheta.models.classifiers.columns import NaiveColumns, encoding_for
from ptheta.models.classifiers.examples import Examples
from ptheta.models.classifiers.naive import Lesson, Naive, guess
from ptheta.models.classifiers.naive_fitted import FittedNaive
from ptheta.models.classifiers.streaming import Ledgers
from ptheta.models.classifiers.words import NaiveWords
from ptheta.models.contract import Abilities
from ptheta.models.features import (
    Features,
    Revision,
    as_histogram,
    as_normal,
    without_fine_grid,
)

DISTRIBUTIONS = ("auto", "gaussian", "categorical", "bernoulli", "multinomial")

_MOST_CLASSES = 5000
# Weights whose mean is less are shares of a whole, not numbers of rows.
_LEAST_MEAN_WEIGHT = 0.1
# A grid of up to so many values is a histogram, given so many rows of a class for each value.
_HISTOGRAMS = ((24, 30), (256, 300))


class NaiveBayes(FittedNaive):
    """A classifier in which the columns are independent within each class.

    Args:
        distribution: "auto" gives each column the distribution that suits it, and takes a sparse
            matrix as word counts. "gaussian" makes every number a plain normal. "categorical"
            makes every column levels. "multinomial" and "bernoulli" take the rows as documents.
        alpha: the imaginary rows of each level, or occurrences of each word, in each class.
        var_smoothing: scikit-learn's share of the largest variance to add to all; a number also
            makes every number a plain normal. "auto" ignores units: it only gives some spread to
            a class that shows none.
        priors: "empirical", "balanced", or a share for each class, as a list or a mapping.
        unlabelled_weight: what a row with no label counts for in EM. "auto" is 1, or less if that
            predicts the labelled rows worse.
        target: the column of X that holds the label, where `fit` gets no y.

    >>> model = NaiveBayes().fit({"sky": ["sun", "sun", "rain"]}, ["out", "out", "in"])
    >>> model.predict_proba({"sky": ["sun", "fog"]}).round(2).tolist()
    [[0.18, 0.82], [0.33, 0.67]]
    """

    abilities = Abilities(
        summary="a classifier of columns or word counts that are independent in each class",
        data="table",
        columns="any",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
        supervised=True,
    )
    weight_unit_: float

    def __init__(
        self,
        distribution: str = "auto",
        *,
        alpha: float = 1.0,
        var_smoothing: float | str = "auto",
        priors: labels.Priors = "empirical",
        unlabelled_weight: float | str = "auto",
        tol: float = 1e-4,
        max_iter: int = 200,
        target: Name = None,
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.distribution = distribution
        self.alpha = alpha
        self.var_smoothing = var_smoothing
        self.priors = priors
        self.unlabelled_weight = unlabelled_weight
        self.tol = tol
        self.max_iter = max_iter
        self.target = target
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _rows(self, X: Any) -> Any:
        settings.check_choice("distribution", self.distribution, DISTRIBUTIONS)
        if not scipy.sparse.issparse(X):
            return super()._rows(X)
        if self.distribution in ("gaussian", "categorical"):
            raise SettingError(
                f"A sparse matrix is word counts, so it cannot be {self.distribution}. Use "
                'X.toarray(), or distribution="multinomial" or "bernoulli".'
            )
        return word_tables.checked_sparse(X)

    def _learn_examples(self, examples: Examples, rng: np.random.Generator) -> None:
        examples, unit = _in_rows(examples, None)
        self._take_in(examples, *self._begin(examples, is_last=True), rng, is_whole=True)
        self.weight_unit_ = unit
        self.__dict__.pop("_ledgers", None)

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from more rows. Classes and levels may first appear in any batch.

        One batch cannot show a number's bounds or heaps. So in a model that `partial_fit` began,
        a number is a plain normal, unless it takes only a few whole values.
        """
        examples = self._examples(X, y, sample_weight)
        is_begun = self.__sklearn_is_fitted__()
        label = self._label if is_begun else examples.label
        if classes is not None:
            listed = labels.label_table(classes)
            label = label if label.levels else labels.infer_label(listed, label.name)
            label = labels.with_more_classes(label, listed.column(0))
        if is_begun or classes is not None:
            examples = examples._replace(label=labels.with_more_classes(label, examples.cells))
        if is_begun:
            examples = examples._replace(
                position=self._position, is_inside=self.takes_target_column_
            )
        elif (examples.codes() < 0).all():
            raise DataError("The first batch needs a row with a label.")
        examples, unit = _in_rows(examples, self.weight_unit_ if is_begun else None)
        if is_begun:
            model, features, gaps, ledgers = self._resume(examples)
        else:
            model, features, gaps = self._begin(examples, is_last=False)
            ledgers = streaming.first_ledgers(
                features, examples._replace(kinds=self._kinds(examples))
            )
        self._take_in(
            examples, model, features, gaps, settings.generator(self.random_state), is_whole=False
        )
        self.weight_unit_, self._ledgers = unit, ledgers
        return self

    @property
    def _takes_plain_normals(self) -> bool:
        return self.distribution == "gaussian" or self.var_smoothing != "auto"

    def _revision(self, examples: Examples, is_last: bool) -> Revision:
        total = len(examples.cells) if examples.weights is None else examples.weights.sum()
        rows_a_class = total / len(examples.label.levels)

        def revise(column: Numbers, tally: Callable[[], Tally], declared: str | None) -> Column:
            if column.kind == "constant" or declared == "count":
                return column
            if self._takes_plain_normals:
                return as_normal(column)
            if not is_last:
                return growing.open_numbers(column, tally().values, declared is None)
            if not column.scale.step:
                return column
            most = (
                0 if declared else max(min(rows_a_class / rows, size) for size, rows in _HISTOGRAMS)
            )
            return without_fine_grid(as_histogram(column, tally(), most), tally())

        return revise

    def _kinds(self, examples: Examples) -> dict[Name, str]:
        """Text is levels anyway, and is left to the rules of privacy."""
        table = examples.rows
        if self.distribution != "categorical":
            return examples.kinds
        numbers = [
            name
            for at, name in enumerate(table.names)
            if not is_text(Storage.of(table.column(at)).type)
        ]
        return dict.fromkeys(numbers, "categorical") | examples.kinds

    def _begin(self, examples: Examples, is_last: bool) -> tuple[Naive, Any, Floats]:
        """A model that has seen no rows, these rows as it takes them, and its gaps so far."""
        k, alpha = len(examples.label.levels), settings.check_amount("alpha", self.alpha)
        if self.distribution in DISTRIBUTIONS[-2:] or not isinstance(examples.rows, Table):
            words = word_tables.blank(examples.rows, k, alpha, self.distribution == "bernoulli")
            return words, word_tables.documents(words, examples.rows), np.zeros((k, 0))
        if k > _MOST_CLASSES:
            raise DataError(
                f"The label {examples.label.name!r} has {k:,} classes; the most is "
                f"{_MOST_CLASSES:,}."
            )
        revise = self._revision(examples, is_last)
        features = Features.infer(
            examples.rows, self._kinds(examples), examples.weights, revise, self.n_jobs
        )
        smoothing = None
        if self.var_smoothing != "auto":
            smoothing = settings.check_amount("var_smoothing", self.var_smoothing)
        blank = NaiveColumns.blank(encoding_for(features, examples.weights), k, alpha, smoothing)
        return blank, features, np.zeros((k, len(features.schema.columns)))

    def _resume(self, examples: Examples) -> tuple[Naive, Any, Floats, Ledgers]:
        """As `_begin`, with room for whatever is new in these rows."""
        model, gaps = streaming.with_classes(
            self.naive_, self.gap_counts_, self._label, examples.label
        )
        if isinstance(model, NaiveWords):
            return model, word_tables.documents(model, examples.rows), gaps, {}
        assert isinstance(model, NaiveColumns)
        examples = examples._replace(rows=Table.of(examples.rows))
        return streaming.with_columns(
            model,
            gaps,
            getattr(self, "_ledgers", {}),
            examples._replace(kinds=self._kinds(examples)),
            self._revision(examples, is_last=False),
            may_be_codes=not self._takes_plain_normals,
        )

    def _take_in(
        self,
        examples: Examples,
        start: Naive,
        features: Any,
        gap_counts: Floats,
        rng: np.random.Generator,
        is_whole: bool,
    ) -> None:
        codes, weights = examples.codes(), examples.weights
        lesson = Lesson(features, codes, weights, self.n_jobs)
        model = lesson.supervised(start)
        weight = getattr(self, "unlabelled_weight_", 1.0) if not is_whole else 1.0
        if self.unlabelled_weight != "auto":
            weight = settings.check_amount("unlabelled_weight", self.unlabelled_weight)
        n_iter = 1
        if weight and (codes < 0).any():
            is_open = is_whole and self.unlabelled_weight == "auto"
            model, weight, n_iter = self._guess(
                lesson, model, weight, start if is_open else None, rng
            )
        if examples.whole:
            guessed = weight * (codes < 0).any()
            model, gap_counts, n_iter = self._from_parts(examples.whole, start, guessed)
        else:
            gap_counts = gap_counts + in_parts.gap_counts(features, codes, weights, len(gap_counts))
        schema = features.schema if isinstance(features, Features) else Schema((), "pandas")
        self._adopt_label(schema, examples, model.statistics.weights)
        if isinstance(features, Features) and features.with_gaps and is_whole:
            self.gaps_ = self._fit_gaps(features, codes, weights)
        else:
            rates = self._with_label(gap_counts.sum(axis=0) / model.statistics.weights.sum(), 0.0)
            own_rates = {j: float(rate) for j, rate in enumerate(rates) if rate}
            self.gaps_ = Gaps(dict(own_rates), own_rates)
        self.naive_, self.gap_counts_ = model, gap_counts
        self.unlabelled_weight_, self.n_iter_ = weight, n_iter

    def _from_parts(self, parts: Parts, blank: Naive, weight: float) -> tuple[Naive, Floats, int]:
        """The model of all the rows, its gaps, and the steps of EM."""
        statistics, gaps = parts.map(partial(in_parts.naive_counts, blank, self.n_jobs)).reduce(
            add_statistics
        )
        if not weight:
            return blank.having(statistics), gaps, 1
        unlabelled = parts.map(partial(in_parts.unlabelled_rows, blank, self.n_jobs)).kept()
        run = guess(blank.having(statistics), weight, Spread(unlabelled), self.max_iter, self.tol)
        run.warn_unless_converged(self, self.tol)
        return run.parameters.model, gaps, len(run.history)

    def _guess(
        self,
        lesson: Lesson,
        model: Naive,
        weight: float,
        blank: Naive | None,
        rng: np.random.Generator,
    ) -> tuple[Naive, float, int]:
        """The model after EM, the weight that it used, and its steps. `blank` lets that fall."""
        max_iter = settings.check_count("max_iter", self.max_iter)
        tol = settings.check_amount("tol", self.tol)
        for tried in lesson.weights_to_try(model) if blank else [weight]:
            run = guess(model, tried, lesson.unlabelled(model), max_iter, tol)
            # A fixed stream, so that a fit with no seed is as repeatable as one with every label.
            stream = np.random.default_rng(0) if self.random_state is None else rng
            if not (blank and lesson.is_worse(run.parameters.model, blank, stream)):
                run.warn_unless_converged(self, tol)
                return run.parameters.model, tried, len(run.history)
        return model, 0.0, 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.distribution in ("auto", *DISTRIBUTIONS[-2:])
        return tags


def _in_rows(examples: Examples, unit: float | None) -> tuple[Examples, float]:
    """Weights as they were given, so that batches add up; and the weight that counts as one row."""
    weights = examples.given_weights
    if weights is None:
        return examples, unit or 1.0
    unit = unit or (float(weights.mean()) if weights.mean() < _LEAST_MEAN_WEIGHT else 1.0)
    return examples._replace(weights=weights / unit), unit
