"""Probabilities and counts, in the forms that users hold them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, first_line, listed
from ptheta.measures import information

_COUNT_NAMES = ("count", "proportion", "probability")


class Shares(NamedTuple):
    """`values` sum to 1. They are of the `outcomes`, or of positions if those are None."""

    values: Floats
    outcomes: pd.Index | None

    @classmethod
    def of(cls, given: Any) -> "Shares":
        """Numbers are probabilities or counts. Text and other symbols are counted."""
        if type(given) is np.ndarray and given.dtype.kind in "iuf":
            return cls(normalised(given, None), None)
        if isinstance(given := as_pandas(given), pd.Series | pd.DataFrame):
            counts = as_counts(given)
            given = counts if counts is not None else _counted(given)
            if not given.index.is_unique:
                given = given.groupby(level=list(range(given.index.nlevels)), dropna=False).sum()
            return cls(normalised(given.to_numpy(), given.index), given.index)
        if isinstance(given, Mapping):
            outcomes = pd.Index(np.fromiter(given, object, len(given)), object, copy=False)
            return cls(normalised(list(given.values()), outcomes), outcomes)
        if isinstance(given, str | bytes):
            return cls.of(Counter(given))
        try:
            are_words = isinstance(given, list) and given and isinstance(given[0], str)
            is_numeric = not are_words and (numbers := np.asarray(given)).dtype.kind in "iufc"
            seen = Counter(() if is_numeric else given)
        except (TypeError, ValueError) as error:
            raise DataError(
                "Expected symbols, a model, or probabilities or counts in a rectangular array: "
                f"{first_line(error)}."
            ) from error
        if is_numeric:
            return cls(normalised(numbers, None), None)
        symbols = {own: count for own, count in seen.items() if pd.isna(own) is not True}
        return (
            cls(normalised(given, None), None) if all(map(_is_number, symbols)) else cls.of(symbols)
        )

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.values.size) if self.outcomes is None else self.outcomes


def as_pandas(data: Any) -> Any:
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def as_counts(data: Any) -> pd.Series | None:
    """A cross table, the result of `value_counts`, or a Series of shares; None for rows."""
    data = as_pandas(data)
    if isinstance(data, pd.Series):
        is_labelled = data.name in (None, *_COUNT_NAMES) or _has_labels(data.index)
        return (
            data
            if data.dtype.kind in "iuf" and (is_labelled or np.isclose(data.sum(), 1))
            else None
        )
    if not isinstance(data, pd.DataFrame):
        return None
    if (
        data.shape[1] > 1
        and data.columns[-1] in _COUNT_NAMES
        and data.dtypes.iloc[-1].kind in "iuf"
    ):
        outcomes = data.set_index(list(data.columns[:-1])).iloc[:, 0]
        return outcomes if outcomes.index.is_unique else None
    is_numeric = all(own.kind in "iuf" for own in data.dtypes)
    if not (is_numeric and _has_labels(data.index) and (data.columns.name or not data.index.name)):
        return None
    names = [data.index.name or 0, data.columns.name or 1]
    cells = pd.MultiIndex.from_product(
        [data.index.to_flat_index(), data.columns.to_flat_index()], names=names
    )
    return pd.Series(data.to_numpy().ravel(), cells)


def _has_labels(index: pd.Index) -> bool:
    return any(index.names) or index.dtype.kind not in "iuM"


def _counted(rows: Any) -> pd.Series:
    rows = pd.DataFrame(as_pandas(rows))
    if all(own.kind in "iuf" for own in rows.dtypes):
        raise DataError(
            "These numbers could be observations or counts. For observations give value_counts(); "
            "for counts, to_numpy()."
        )
    return (rows if rows.shape[1] > 1 else rows.iloc[:, 0]).value_counts()


def _is_number(value: Any) -> bool:
    return pd.api.types.is_number(value) and not pd.api.types.is_bool(value)


def normalised(counts: Any, outcomes: pd.Index | None) -> Floats:
    try:
        numbers = np.array(counts, dtype=float, order="C", ndmin=1)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Probabilities and counts must be numbers: {first_line(error)}."
        ) from error
    if information.normalise(numbers.ravel()):
        return numbers
    if (wrong := ~((numbers >= 0) & (numbers < np.inf))).any():
        at = int(wrong.argmax())
        where = f"entry {at + 1}" if outcomes is None else f"that of {outcomes.tolist()[at]!r}"
        raise DataError(
            f"Probabilities and counts cannot be negative, infinite or NaN, but {where} is "
            f"{numbers.flat[at]}."
        )
    raise DataError("There is no distribution here: no probability or count is above 0.")


def aligned(p: Shares, q: Shares, needs_all: bool) -> tuple[Floats, Floats]:
    """Both over the same outcomes. With `needs_all`, q must list every outcome that p can give."""
    if (p.outcomes is None) != (q.outcomes is None):
        raise DataError(
            "The supports do not match: one distribution names its outcomes and the other does "
            "not. Give two arrays, or two mappings."
        )
    if p.outcomes is None or q.outcomes is None:
        if p.values.shape != q.values.shape:
            raise DataError(
                f"The supports do not match: p has shape {p.values.shape} and q {q.values.shape}. "
                "Give a probability or count, if only 0, for every outcome of both."
            )
        return p.values.ravel(), q.values.ravel()
    places = q.outcomes.to_flat_index().get_indexer(p.outcomes.to_flat_index())
    absent = (places < 0) & (p.values > 0)
    if needs_all and absent.any():
        raise DataError(
            f"The supports do not match: q does not list {listed(p.outcomes[absent].tolist())}. "
            "Smooth q's counts, or list those with 0 to get infinity."
        )
    rest = np.delete(q.values, places[places >= 0]).sum()
    return np.r_[p.values, 0.0], np.r_[np.where(places < 0, 0.0, q.values[places]), rest]
