"""Estimates of log p(x) / q(x) from a sample of each."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.threads import thread_count
from ptheta.measures.boosting import has_values

_NEIGHBOURS = 10
_FOLDS = 4
_MOST_CROSSED = 12
_MOST_INDICATORS = 30
_FARTHEST = 8.0
_PRICE_OF_TREES = 4.0


def _log_density(queries: Floats, points: Floats, k: int, holds_queries: bool) -> Floats:
    """Up to a constant, from the distance to the kth nearest point."""
    distances = KDTree(points).query(queries, [k + holds_queries], workers=thread_count())[0][:, 0]
    return digamma(k) - np.log(len(points) - holds_queries) - points.shape[1] * np.log(distances)


def by_neighbours(own: Floats, other: Floats, holds_own: bool = False) -> Floats:
    """At each row of `own` (Wang, Kulkarni and Verdú 2009). No two rows may be equal."""
    k = min(_NEIGHBOURS, len(own) // 4, len(other) // 4)
    return _log_density(own, own, k, True) - _log_density(own, other, k, holds_own)


def _quadratic_terms(rows: Floats, is_level: Bools) -> Floats:
    """The terms in which the log ratio of two normals is linear, and indicators of levels."""
    numbers = rows[:, ~is_level]
    gaps = np.isnan(numbers)
    numbers = np.where(gaps, 0.0, numbers)
    counts = np.maximum((~gaps).sum(axis=0), 1)
    numbers = np.where(gaps, 0.0, numbers - numbers.sum(axis=0) / counts)
    numbers /= np.maximum(np.sqrt((numbers**2).sum(axis=0) / counts), 1e-300)
    numbers, d = np.clip(numbers, -_FARTHEST, _FARTHEST), numbers.shape[1]
    pairs = combinations_with_replacement(range(d), 2)
    products = [numbers[:, a] * numbers[:, b] for a, b in pairs if a == b or d <= _MOST_CROSSED]
    codes = np.minimum(np.nan_to_num(rows[:, is_level], nan=-1), _MOST_INDICATORS).T
    indicators = [own[:, None] == np.unique(own) for own in codes]
    return np.column_stack([numbers, *products, gaps[:, gaps.any(axis=0)], *indicators])


def by_classifier(
    first: Floats, second: Floats, is_level: Bools, seed: int
) -> tuple[Floats, Floats]:
    """At the rows of both, each from classifiers that did not see it. NaN is a gap.

    Quadratic logistic regression and boosted trees both try, and a last regression weighs the two.
    """
    rows, labels = np.r_[first, second], np.repeat([1, 0], [len(first), len(second)])
    # Equal rows share a fold: else a row's twin in the other sample would vote against it.
    twins = np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_inverse=True)[1]
    folds = _folds(twins, np.random.default_rng(seed))
    terms, log_odds = _quadratic_terms(rows, is_level), np.zeros((len(rows), 2))
    for fold in range(_FOLDS):
        training, test = folds != fold, folds == fold
        sizes = np.bincount(labels[training], minlength=2)
        if not (test.any() and sizes.min() > 1):
            continue
        used = has_values(rows[training])
        trees = HistGradientBoostingClassifier(
            learning_rate=0.15,
            max_iter=300 if sizes.min() >= 100 else 30,
            min_samples_leaf=int(np.clip(sizes.sum() // 10, 2, 20)),
            l2_regularization=1.0,
            early_stopping=bool(sizes.min() >= 100),
            validation_fraction=0.15,
            categorical_features=is_level[used],
            random_state=seed,
        )
        entrants = (_regression(), terms), (trees, rows[:, used])
        for at, (model, inputs) in enumerate(entrants):
            model.fit(inputs[training], labels[training])
            log_odds[test, at] = model.decision_function(inputs[test]) - np.log(sizes[1] / sizes[0])
    ratios = _weighed(log_odds, labels)
    return ratios[: len(first)], ratios[len(first) :]


def _regression() -> Any:
    return LogisticRegression(C=1000.0, solver="newton-cholesky", tol=1e-6)


def _weighed(log_odds: Floats, labels: Ints) -> Floats:
    """The trees count only where they clearly add something, since they flatten far tails.

    A classifier that did worse than chance gets no weight; it is not turned round.
    """
    best, least = np.zeros(len(labels)), np.inf
    for kept, price in ([0], 0.0), ([1], _PRICE_OF_TREES), ([0, 1], _PRICE_OF_TREES):
        blend = _regression().set_params(class_weight="balanced").fit(log_odds[:, kept], labels)
        ratios = blend.decision_function(log_odds[:, kept])
        losses = np.logaddexp(0.0, np.where(labels, -ratios, ratios))
        loss = (np.bincount(labels, losses) / np.bincount(labels)).sum() * np.bincount(labels).min()
        if (blend.coef_ >= 0).all() and loss + price < least:
            best, least = ratios, loss + price
    return best


def _folds(twins: Ints, rng: np.random.Generator) -> Ints:
    """Rows that repeat only a few times keep together. Common ones are a distribution to learn."""
    by_row = rng.permutation(len(twins)) % _FOLDS
    by_value = (rng.permutation(twins.max() + 1) % _FOLDS)[twins]
    return np.where(np.bincount(twins)[twins] <= 2, by_value, by_row)
