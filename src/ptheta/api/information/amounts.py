"""An amount of information, with how it was found."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.errors import SettingError


def nats_in(base: float | None) -> float:
    """The nats in one unit of this base."""
    if base is None:
        return 1.0
    if not isinstance(base, Real) or not 1 < base < math.inf:
        raise SettingError(f"base must be a number above 1, such as 2 for bits, not {base!r}.")
    return math.log(base)


class Amount(float):
    """A float that also has a `standard_error`, which is 0 if it is exact, and a `method`."""

    standard_error: float
    method: str

    def __new__(cls, value: float, standard_error: float = 0.0, method: str = "exact") -> Self:
        amount = super().__new__(cls, value + 0.0)
        amount.standard_error, amount.method = float(standard_error), method
        return amount

    @classmethod
    def mean_of(cls, terms: Floats, method: str) -> Self:
        if not np.isfinite(terms).all():
            return cls(terms.max(), 0.0, method)
        return cls(terms.mean(), terms.std(ddof=1) / math.sqrt(len(terms)), method)

    def averaged_with(self, other: "Amount") -> "Amount":
        """Of two independent amounts."""
        error = math.hypot(self.standard_error, other.standard_error) / 2
        return Amount((self + other) / 2, error, (self if self.standard_error else other).method)

    def within(self, low: float, high: float = math.inf) -> "Amount":
        """Rounding and sampling error can take an amount past what is possible."""
        if low <= self <= high:
            return self
        return Amount(min(max(self, low), high), self.standard_error, self.method)

    def in_base(self, base: float | None) -> "Amount":
        if base is None:
            return self
        unit = nats_in(base)
        return Amount(self / unit, self.standard_error / unit, self.method)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (float(self), self.standard_error, self.method)

    def __repr__(self) -> str:
        if not self.standard_error:
            return repr(float(f"{self:.15g}"))
        decimals = min(max(0, 1 - math.floor(math.log10(self.standard_error))), 12)
        return f"{self:.{decimals}f} ± {self.standard_error:.{decimals}f}"

    __str__ = float.__repr__
