"""Averaged one-dependence estimators (Webb, Boughton and Wang 2005)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.errors import DataError
from ptheta.core.progress import tell
from ptheta.core.settings import Seed
from ptheta.core.threads import map_items, row_slices
from ptheta.data.columns import UNSEEN, Column, Levels, Numbers
from ptheta.data.conditions import Allowed
from ptheta.data.inference import ColumnTypes
from ptheta.data.scale import LOG_UNSEEN
from ptheta.data.schema import Schema, Values, take_rows
from ptheta.data.storage import Name
from ptheta.data.tally import Tally
from ptheta.distributions.bank import add_statistics, draw_indices
from ptheta.distributions.binning import Binning, Restriction
from ptheta.distributions.categorical import draw_from_tables
from ptheta.models.binned_conditional import conditional_of
from ptheta.models.classifiers import in_parts, labels
from ptheta.models.classifiers.base import Classifier, Visit
from ptheta.models.classifiers.discretising import Intervals
from ptheta.models.classifiers.examples import Examples
from ptheta.models.classifiers.pairs import PairTables, pair_counts, table_bytes
from ptheta.models.conditional import Conditional, Tabulated
from ptheta.models.contract import Abilities
from ptheta.models.features import Features, as_histogram
from ptheta.models.mixtures.drawing import require_possible

_MOST_CODES = 24
_FEW_CODES = 7
_ROWS_A_PAIR = 10
_MOST_STATES = 2**15 - 1
_BLOCK_ROWS = 4096
_BLOCK_CELLS = 2**20


class AODE(Classifier):
    """The mean, over parent columns i, of P(y, x_i) times the product of each P(x_j | y, x_i).

    Numbers are cut into bins that tell the classes apart. A prediction leaves out parents that are
    gaps or rare, and is that of naive Bayes if none is left. Scores and samples come from the mean
    over all parents, with gaps summed out; on complete rows of common values the two agree.

    Args:
        frequency_limit: the training rows that a value needs to be a parent.
        m: the imaginary rows of each m-estimate, spread evenly over its outcomes.
        priors: "empirical", "balanced", or a share for each class, as a list or a mapping.
        max_memory: the gigabytes that the tables may take. A larger model is refused.
        target: the column of X that holds the label, where `fit` gets no y.

    >>> rows = {"a": list("0011") * 5, "b": list("0101") * 5}
    >>> AODE().fit(rows, [0, 1, 1, 0] * 5).predict({"a": ["0", "1"], "b": ["1", "1"]}).tolist()
    [1, 0]
    """

    abilities = Abilities(
        summary="a classifier that also learns how each pair of columns depends on the class",
        data="table",
        columns="any",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
        supervised=True,
    )
    intervals_: Intervals
    tables_: PairTables

    def __init__(
        self,
        *,
        frequency_limit: float = 1,
        m: float = 1.0,
        priors: labels.Priors = "empirical",
        max_memory: float = 2.0,
        target: Name = None,
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.frequency_limit = frequency_limit
        self.m = m
        self.priors = priors
        self.max_memory = max_memory
        self.target = target
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _learn_examples(self, examples: Examples, rng: np.random.Generator) -> None:
        m, classes, weights = settings.check_amount("m", self.m), examples.codes(), examples.weights
        settings.check_amount("frequency_limit", self.frequency_limit)
        k, known = len(examples.label.levels), classes >= 0
        if not known.all():
            tell(
                f"AODE leaves out the {(~known).sum():,} rows with no label; NaiveBayes uses them."
            )
        shares = np.ones(len(classes)) if weights is None else weights.copy()
        # Cuts chosen one column at a time hide interactions, so values stay apart if rows allow.
        kept_apart = np.clip(np.sqrt(shares.sum() / (_ROWS_A_PAIR * k)), _FEW_CODES, _MOST_CODES)

        def revise(column: Numbers, tally: Callable[[], Tally], declared: str | None) -> Column:
            is_open = declared or not column.scale.step
            most = min(kept_apart, shares.sum() / _ROWS_A_PAIR)
            return column if is_open else as_histogram(column, tally(), most)

        features = Features.infer(examples.rows, examples.kinds, weights, revise, self.n_jobs)
        levels = [own for own in features.schema.columns if isinstance(own, Levels)]
        self._check_size([len(own.levels) for own in levels], [own.name for own in levels], k)
        intervals, groups = Intervals.fit(
            features.schema, features.pooled, classes, shares, kept_apart, self.n_jobs
        )
        names = [features.schema.names[j] for j in intervals.binning.modelled]
        self._check_size(intervals.sizes, names, k)
        if examples.whole:
            found = examples.whole.map(partial(in_parts.aode_counts, intervals, self.n_jobs))
            pairs, counts = found.reduce(add_statistics)
        else:
            pairs = pair_counts(intervals.sizes, groups, classes, shares, k, self.n_jobs)
            counts = labels.class_counts(examples.label, classes, weights)
        self._adopt_label(intervals.binning.encoding.schema, examples, counts)
        self.intervals_ = intervals
        self.tables_ = PairTables.fit(
            intervals.sizes,
            pairs,
            self.class_prior_,
            isinstance(self.priors, str) and self.priors == "empirical",
            m,
        )
        self.gaps_ = self._fit_gaps(features, classes, weights)

    def _check_size(self, sizes: list[int], names: list[Name], n_classes: int) -> None:
        needed = table_bytes(sizes, n_classes) / 1e9
        is_within = needed <= settings.check_amount("max_memory", self.max_memory)
        if is_within and max(sizes, default=0) <= _MOST_STATES:
            return
        largest = np.argsort(-np.array(sizes), kind="stable")[:5]
        named = ", ".join(f"{names[at]!r} ({sizes[at]:,})" for at in largest)
        raise DataError(
            f"AODE would need {needed:,.1f} GB for the pairs of {sum(sizes):,} values in "
            f"{len(sizes):,} columns and {n_classes:,} classes, and max_memory is "
            f"{self.max_memory}. The columns with the most values are {named}. Drop or coarsen "
            "them, or use NaiveBayes."
        )

    @property
    def _binning(self) -> Binning:
        return self.intervals_.binning

    @property
    def _feature_schema(self) -> Schema:
        return self._binning.encoding.schema

    @property
    def n_parameters_(self) -> int:
        self._require_fitted()
        return self.tables_.n_parameters + self.intervals_.n_parameters

    def _visit(self, features: Any, visit: Visit) -> None:
        states = self.intervals_.of(features.values, self.n_jobs)
        map_items(
            lambda rows: visit(rows, self.tables_.votes(states[rows], self.frequency_limit)),
            row_slices(len(states), _BLOCK_ROWS),
            self.n_jobs,
        )

    def _log_given(self, given: Array) -> Floats:
        """(n, K): 0 for each class that a row's label allows, and otherwise minus infinity."""
        is_other = given[:, None] != np.arange(len(self.class_prior_))
        return np.where(is_other & (given >= 0)[:, None], -np.inf, 0.0)

    def _log_prob(self, values: Values) -> Floats:
        def score(rows: slice) -> Floats:
            own = take_rows(values, rows)
            states, offset = self.intervals_.encode(self._without_label(own))
            log_joint = self.tables_.log_joint(states) + self._log_given(own[self._position])
            return (
                logsumexp(log_joint, axis=1) + offset + LOG_UNSEEN * (own[self._position] == UNSEEN)
            )

        return np.concatenate(
            map_items(score, row_slices(len(values[0]), _BLOCK_ROWS), self.n_jobs)
        )

    def _map_terms(self, values: Values, use: Callable[[Floats], Array]) -> Array:
        """Apply `use` to the posteriors (rows, flat terms) of each block."""
        states, results = self.intervals_.of(self._without_label(values), self.n_jobs), []
        for rows in row_slices(len(states), 1 + _BLOCK_CELLS // self.tables_.priors.size):
            terms = self.tables_.log_terms(states[rows])
            terms += self._log_given(values[self._position][rows])[:, None]
            results.append(use(_posterior(terms.reshape(len(terms), self.tables_.priors.size))))
        return np.concatenate(results)

    def _draw(self, n: int, rng: np.random.Generator) -> Values:
        return self._draw_allowed({}, n, rng)

    def _draw_allowed(self, allowed: Allowed, n: int, rng: np.random.Generator) -> Values:
        binning, position = self._binning, self._position
        own = {j - (j > position): intervals for j, intervals in allowed.items() if j != position}
        within = {j: binning.restriction(j, own[j]) for j in own if j in binning.modelled}
        chances = {binning.modelled.index(j): part.chances for j, part in within.items()}
        terms = self.tables_.log_chances([self._child(at) @ own for at, own in chances.items()])
        if position in allowed:
            terms[:, ~np.isin(np.arange(terms.shape[1]), allowed[position])] = -np.inf
        chosen = draw_from_tables(_posterior(terms.reshape(1, -1)), np.zeros(n, np.intp), rng)
        return self._draw_from(chosen, within, rng)

    def _child(self, at: int) -> Floats:
        """(flat terms, states of a column)"""
        return self.intervals_.spread(at, self.tables_.child(at))

    def _draw_from(
        self, terms: Ints, within: dict[int, Restriction], rng: np.random.Generator
    ) -> Values:
        binning = self._binning
        states = np.empty((len(terms), len(binning.modelled)), np.int16)
        for at, j in enumerate(binning.modelled):
            odds = self._child(at) * (within[j].chances if j in within else 1.0)
            states[:, at] = draw_from_tables(odds, terms, rng)
        classes = (terms % len(self.class_prior_)).astype(np.float32)
        return self._with_label(binning.decode(states, rng, within), classes)

    def _draw_gaps(self, values: Values, rng: np.random.Generator) -> Values:
        chosen = self._map_terms(values, lambda shares: draw_indices(shares, rng))
        return self._draw_from(chosen, {}, rng)

    def _conditional(self, values: Values, column: int) -> Conditional:
        binning, j = self._binning, column - (column > self._position)
        if column == self._position:
            states = self.intervals_.of(self._without_label(values), self.n_jobs)
            codes = np.arange(len(self.class_prior_), dtype=float)
            return Tabulated(self._label, codes, _posterior(self.tables_.log_joint(states)))
        probabilities = np.ones((len(values[0]), 1))
        if j in binning.modelled:
            table = self._child(binning.modelled.index(j))
            probabilities = self._map_terms(values, lambda shares: shares @ table)
        return conditional_of(binning, self.schema_.columns[column], j, probabilities)


def _posterior(log_terms: Floats) -> Floats:
    largest = log_terms.max(axis=1, keepdims=True)
    require_possible(largest)
    # Most terms are impossible, and exp is slow for minus infinity.
    shares = np.exp(log_terms - largest, where=log_terms > -np.inf, out=np.zeros(log_terms.shape))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
