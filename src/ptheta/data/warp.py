"""Monotone maps from a column's body to the real line, where normals describe it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ptheta.core.arrays import Floats
from ptheta.core.lanes import padded
from ptheta.core.records import stored
from ptheta.data.scale import Scale
from ptheta.data.tally import Tally
from ptheta.data.warp_kernel import TILE_ROWS, WarpTables, unwarp_all, warp_all

SHAPES = ("quantile", "linear")

_PROBE_POINTS = 1024
_SOFTNESSES = (0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_KNOT_COUNTS = (3, 5, 9, 17, 33)
_ROWS_A_KNOT = 10
_GAIN_OF_KNOTS = 0.1
_TAIL_ROWS = 3


def _unit() -> Floats:
    return np.array([0.0, 1.0])


@stored("warp")
@dataclass(frozen=True, eq=False)
class Warp:
    """Two steps; the default is the identity.

    The first sends the bounds `low` and `high` to infinity. It is logarithmic within `softness` of
    a bound and linear farther off. The second is piecewise linear, from the knots `inner` to the
    knots `outer`, and carries on straight past the outermost.
    """

    low: float = -np.inf
    high: float = np.inf
    origin: float = 0.0
    softness: float = 1.0
    inner: Floats = field(default_factory=_unit)
    outer: Floats = field(default_factory=_unit)

    @property
    def n_parameters(self) -> int:
        """Beyond the location and scale that the normals have anyway."""
        return len(self.inner) - 2

    @property
    def is_affine(self) -> bool:
        return len(self.inner) == 2 and self.low == -np.inf and self.high == np.inf

    @cached_property
    def slopes(self) -> Floats:
        return (self.outer[1:] - self.outer[:-1]) / (self.inner[1:] - self.inner[:-1])

    @cached_property
    def tables(self) -> WarpTables:
        least = 1e-300 * max(1.0, self.softness)
        below, above = (
            max(4e-16 * abs(end), least) if abs(end) < np.inf else 0.0
            for end in (self.low, self.high)
        )
        ends = self.low, self.high, self.low + below, self.high - above, self.origin, self.softness
        log_slopes = np.log(self.slopes / self.softness)
        pieces = np.array([self.inner[:-1], self.outer[:-1], self.slopes, log_slopes], float)
        return WarpTables(np.array(ends, float), pieces)

    def _apply(self, positions: Floats, inside: bool) -> tuple[Floats, Floats]:
        out = np.empty((2, positions.size))
        warp_all(_flat(positions), *self.tables, inside, np.zeros((3, TILE_ROWS)), out)
        return out[0].reshape(positions.shape), out[1].reshape(positions.shape)

    def forward(self, positions: Floats) -> Floats:
        return self._apply(positions, inside=False)[0]

    def forward_inside(self, positions: Floats) -> tuple[Floats, Floats]:
        """The images of points and the log derivatives there, finite even on a bound."""
        return self._apply(positions, inside=True)

    def inverse(self, images: Floats) -> Floats:
        out = np.zeros(padded(images.size))
        unwarp_all(_flat(images), *self.tables, out)
        return out[: images.size].reshape(images.shape)


def _flat(array: Floats) -> Floats:
    flat = np.ascontiguousarray(array, float).ravel()
    # A read-only array would be one more signature to compile.
    return flat if flat.flags.writeable else flat.copy()


def fit_warps(body: Tally, scale: Scale, shapes: Sequence[str]) -> dict[str, Warp]:
    """A warp of each shape, from a tally of positions.

    "linear" bends only close to a bound, so clusters keep their shapes. "quantile" brings the
    column near a standard normal, with as many knots as pay for themselves by BIC. "smooth" is the
    same with no knots: it removes skew, and leaves the stretches between clusters open. "frugal"
    has knots only where they gain much, since they also bend the relations between columns.
    """
    total, cell = body.counts.sum(), 1.0 if scale.step else scale.grain * (scale.decimals is None)
    low, high = scale.edges
    n_points = int(np.clip(total, 16, _PROBE_POINTS))
    probe = body.quantiles((np.arange(n_points) + 0.5) / n_points, cell)
    spread, middle = max(body.spread(), cell), float(probe[n_points // 3 : -n_points // 3].mean())
    # Measured from a near bound, tiny values keep their precision.
    warp = Warp(low, high, low if middle - low < 1e3 * spread else middle, spread)
    room = min(probe[n_points // 100] - low, high - probe[-1 - n_points // 100])
    softnesses = [float(np.clip(room / 2, spread / 20, spread))]
    is_linear = set(shapes) == {"linear"} or len(body.values) < 4
    if room < np.inf and not is_linear:
        softnesses += [spread * size for size in _SOFTNESSES]

    def merit(log_likelihood: float, cost: int) -> float:
        # Rounded, so that rounding error never decides between equals.
        return round(log_likelihood - cost * math.log(total) / (2 * total) + math.log(spread), 9)

    fits = [_standardised(replace(warp, softness=softness), probe) for softness in softnesses]
    merits = [merit(fit[1], cost=at > 0) for at, fit in enumerate(fits)]
    gentle, smooth = fits[0][0], fits[int(np.argmax(merits))][0]
    quantile, best = smooth, max(merits)
    is_knotted = not is_linear and not {"frugal", "quantile"}.isdisjoint(shapes)
    bare = replace(warp, softness=smooth.softness)
    for count in _KNOT_COUNTS if is_knotted else ():
        if count * _ROWS_A_KNOT <= total and (knotted := _knotted(bare, body, cell, count)):
            images, log_slopes = knotted.forward_inside(probe)
            fit = (log_slopes.sum() - images @ images / 2) / n_points
            if (own := merit(fit, knotted.n_parameters + 1)) > best:
                quantile, best = knotted, own
    frugal = quantile if best > max(merits) + _GAIN_OF_KNOTS else smooth
    warps = {"linear": gentle, "smooth": smooth, "frugal": frugal, "quantile": quantile}
    return {shape: warps[shape] for shape in shapes}


def _standardised(warp: Warp, probe: Floats) -> tuple[Warp, float]:
    """With the probe's mean at 0 and its variance 1; and its mean log likelihood then."""
    images, log_slopes = warp.forward_inside(probe)
    mean = images.sum() / len(probe)
    images -= mean
    deviation = math.sqrt(images @ images / len(probe)) if probe[0] < probe[-1] else 1.0
    fit = log_slopes.sum() / len(probe) - math.log(deviation) - 0.5
    return replace(warp, inner=np.array([mean, mean + deviation])), fit


def _knotted(bare: Warp, body: Tally, cell: float, count: int) -> Warp | None:
    reach = -ndtri(max(_TAIL_ROWS / body.counts.sum(), 1e-5))
    outer = np.linspace(-reach, reach, count)
    inner = bare.forward_inside(body.quantiles(ndtr(outer), cell))[0]
    if not (np.diff(inner) > 1e-12 * np.abs(inner[1:])).all():
        return None
    # Each tail is at least as wide as the deviation before it, and holds the farthest value.
    before = np.interp([1 - reach, reach - 1], outer, inner)
    farthest = bare.forward_inside(body.values[[0, -1]])[0]
    first = inner[0] - max(before[0] - inner[0], 1.1 * (inner[0] - farthest[0]))
    last = inner[-1] + max(inner[-1] - before[1], 1.1 * (farthest[1] - inner[-1]))
    inner, outer = np.array([first, *inner, last]), np.array([-reach - 1, *outer, reach + 1])
    return replace(bare, inner=inner, outer=outer)
