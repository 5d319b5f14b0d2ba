"""How much some columns say about others."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ptheta.api.information.amounts import Amount
from ptheta.api.information.counts import Shares, as_counts, as_pandas, normalised
from ptheta.api.information.divergences import SAMPLES
from ptheta.api.information.laws import Law, law_of
from ptheta.api.information.tables import NO_ROWS, Cells, Columns, names_in
from ptheta.core.arrays import Array, Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed, check_count, check_weights, generator
from ptheta.data.schema import find_column
from ptheta.data.storage import Name
from ptheta.measures import information

# Entropies of sets of columns, each with the sign that it is summed with.
Terms = list[tuple[int, list[Name]]]

_LEAST_REPEATS = 2
_FEW_ROWS = 50


def mutual_information(
    data: Any,
    x: Any = None,
    y: Columns = None,
    *,
    given: Columns = None,
    base: float | None = None,
    sample_weight: Any = None,
    n_samples: int = SAMPLES,
    random_state: Seed = None,
) -> Amount:
    """I(x; y), or I(x; y | given): what knowing one saves in describing the other.

    Give a two-way table of counts or probabilities alone; two vectors of labels; or what
    `joint_table` takes and the names of columns, one or a list for each of `x` and `y`.
    """
    if x is not None and y is None:
        data = _side_by_side([data, x] if given is None else [data, x, given], sample_weight)
        x, y, given = 0, 1, None if given is None else 2
    elif x is None:
        if len(names := _all_names(data)) != 2:
            raise SettingError(f"There are {len(names)} columns, not 2. Name x and y.")
        x, y = ([name] for name in names)
    first, second, known = names_in(x), names_in(y), names_in(given)
    terms = [(1, first + known), (1, second + known), (-1, first + second + known), (-1, known)]
    return _sum(data, terms, sample_weight, n_samples, random_state).within(0.0).in_base(base)


def conditional_entropy(
    data: Any,
    columns: Columns,
    given: Columns,
    *,
    base: float | None = None,
    sample_weight: Any = None,
    n_samples: int = SAMPLES,
    random_state: Seed = None,
) -> Amount:
    """H(columns | given), of what `joint_table` takes."""
    terms = [(1, names_in(columns) + names_in(given)), (-1, names_in(given))]
    return _sum(data, terms, sample_weight, n_samples, random_state).in_base(base)


def _all_names(data: Any) -> list[Name]:
    if law := law_of(data):
        return list(law.names)
    if isinstance(data, np.ndarray):
        return list(range(data.ndim))
    if isinstance(data, pd.DataFrame) and as_counts(data) is None:
        Shares.of(data)  # Refuses numbers that could be rows or counts.
    return Cells.of(data, [], None).names


def _side_by_side(given: list[Any], sample_weight: Any) -> Cells:
    vectors = [as_pandas(list(own) if isinstance(own, str) else own) for own in given]
    vectors = [
        np.array(own, object) if isinstance(own, list | tuple | range) else own for own in vectors
    ]
    if any(np.ndim(own) != 1 for own in vectors) or len(set(map(len, vectors))) > 1:
        raise DataError("Give vectors of labels of one length, or a table and two of its columns.")
    return Cells(list(range(len(vectors))), vectors, check_weights(sample_weight, len(vectors[0])))


def _sum(data: Any, terms: Terms, sample_weight: Any, n_samples: int, random_state: Seed) -> Amount:
    terms = [(sign, list(dict.fromkeys(names))) for sign, names in terms if names]
    every = list(dict.fromkeys(name for _, names in terms for name in names))
    if not every:
        raise SettingError("Name at least one column.")
    if law := law_of(data):
        if not (listing := law.shares([find_column(name, law.names) for name in every])):
            count = check_count("n_samples", n_samples, 2)
            return _of_model(law, terms, count, generator(random_state))
        columns = [listing.index.get_level_values(at) for at in range(len(every))]
        data = Cells(every, columns, listing.values)
    if isinstance(data, np.ndarray):
        entropy_of = _entropies_of_axes(normalised(data, None))
    else:
        if not isinstance(data, Cells):
            data = Cells.of(data, every, sample_weight)._replace(names=every)
        entropy_of = _entropies_of_rows(data, are_observed=not law)
    return Amount(sum(sign * entropy_of(names) for sign, names in terms)).within(0.0)


def _entropies_of_axes(shares: Floats) -> Callable[[list[Name]], float]:
    def entropy_of(names: list[Name]) -> float:
        axes = range(shares.ndim)
        others = set(axes) - {find_column(name, axes) for name in names}
        return information.entropy(shares.sum(axis=tuple(others)))

    return entropy_of


def _entropies_of_rows(cells: Cells, are_observed: bool) -> Callable[[list[Name]], float]:
    codes = {}
    for name, column in zip(cells.names, cells.columns, strict=True):
        codes[name], levels = pd.factorize(column)
        is_varied = len(levels) > max(_FEW_ROWS, len(column) / _LEAST_REPEATS)
        if are_observed and is_varied and _has_fractions(np.asarray(levels)):
            raise DataError(
                f"Column {name!r} holds real numbers that hardly repeat, so counting them says "
                "nothing. Cut it into bins, or give a fitted model, such as Mixture().fit(data)."
            )
    weights = cells.weights
    if not (is_whole := np.logical_and.reduce([own >= 0 for own in codes.values()])).all():
        codes = {name: own[is_whole] for name, own in codes.items()}
        weights = None if weights is None else weights[is_whole]
    if not (is_whole if weights is None else weights).any():
        raise DataError(NO_ROWS)
    return lambda names: information.joint_entropy([codes[name] for name in names], weights)


def _has_fractions(levels: Array) -> bool:
    is_real = pd.api.types.infer_dtype(levels) in ("floating", "mixed-integer-float")
    return is_real and bool((levels % 1).any())


def _of_model(law: Law, terms: Terms, n_samples: int, rng: np.random.Generator) -> Amount:
    sets = [(sign, [find_column(name, law.names) for name in names]) for sign, names in terms]
    if normal := law.normal():
        covariance = normal.matrix(0)
        parts = [sign * information.normal_entropy(covariance[np.ix_(at, at)]) for sign, at in sets]
        return Amount(sum(parts), method="closed form")
    points, total = law.draw(n_samples, rng), np.zeros(n_samples)
    for sign, kept in sets:
        total -= sign * law.log_prob(points.iloc[:, kept].reindex(columns=points.columns))
    is_exact = law.sums_gaps and not law.caveat
    return Amount.mean_of(total, "Monte Carlo" + ("" if is_exact else ", of approximate marginals"))
