"""Monotone maps from a column's body to the real line, where normals describe it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ptheta.core.arrays import Floats
from ptheta.core.records import stored
from ptheta.data.scale import Scale
from ptheta.data.scale_inference import Tally
from ptheta.data.warp_kernel import WarpTables

SHAPES = ("quantile", "linear")

_PROBE_POINTS = 1024
_SOFTNESSES = (0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_KNOT_COUNTS = (3, 5, 9, 17, 33)
_ROWS_A_KNOT = 10
_GAIN_OF_KNOTS = 0.1
_TAIL_ROWS = 3
_FIRST = np.zeros(1, np.intp)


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
        return np.diff(self.outer) / np.diff(self.inner)

    @cached_property
    def tables(self) -> WarpTables:
        least = 1e-300 * max(1.0, self.softness)
        below, above = (
            max(4e-16 * abs(end), least) if abs(end) < np.inf else 0.0
            for end in (self.low, self.high)
        )
        ends = self.low, self.high, self.low + below, self.high - above, self.origin, self.softness
        n_pieces = len(self.slopes)
        pieces = np.full((1, 4, 1 if n_pieces == 1 else 16 * -(-n_pieces // 16)), np.inf)
        log_slopes = np.log(self.slopes / self.softness)
        pieces[0, :, :n_pieces] = self.inner[:-1], self.outer[:-1], self.slopes, log_slopes
        return WarpTables(np.array([ends], float), pieces)

    def _apply(self, positions: Floats, inside: bool) -> tuple[Floats, Floats]:
        images, log_slopes = np.full((positions.size, 1), np.nan), np.zeros(positions.size)
        self.tables.fill(positions.reshape(1, -1), _FIRST, images, images, log_slopes, inside)
        return images.reshape(positions.shape), log_slopes.reshape(positions.shape)

    def forward(self, positions: Floats) -> Floats:
        return self._apply(positions, inside=False)[0]

    def forward_inside(self, positions: Floats) -> tuple[Floats, Floats]:
        """The images of points and the log derivatives there, finite even on a bound."""
        return self._apply(positions, inside=True)

    def inverse(self, images: Floats) -> Floats:
        piece = self.outer[1:-1].searchsorted(images)
        unbounded = scaled = self.inner[piece] + (images - self.outer[piece]) / self.slopes[piece]
        if self.low > -np.inf:
            scaled = np.logaddexp(unbounded, (self.low - self.origin) / self.softness)
        if self.high < np.inf:
            scaled = scaled - np.logaddexp(
                0.0, unbounded - (self.high - self.origin) / self.softness
            )
        return np.clip(self.origin + self.softness * scaled, self.low, self.high)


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
    gentle = _standardised(
        replace(warp, softness=float(np.clip(room / 2, spread / 20, spread))), probe
    )
    if set(shapes) == {"linear"} or len(body.values) < 4:
        return dict.fromkeys(shapes, gentle)
    candidates = [gentle]
    if room < np.inf:
        candidates += [
            _standardised(replace(warp, softness=spread * size), probe) for size in _SOFTNESSES
        ]

    def merit(candidate: Warp) -> float:
        images, log_slopes = candidate.forward_inside(probe)
        cost = candidate.n_parameters + (candidate is not gentle)
        # Rounded, so that rounding error never decides between equals.
        return round(
            np.mean(log_slopes - images**2 / 2)
            - cost * np.log(total) / (2 * total)
            + np.log(spread),
            9,
        )

    smooth = max(candidates, key=merit)
    knotted = [
        _knotted(smooth, body, cell, count)
        for count in _KNOT_COUNTS
        if count * _ROWS_A_KNOT <= total
    ]
    quantile = max([smooth, *filter(None, knotted)], key=merit)
    frugal = quantile if merit(quantile) > merit(smooth) + _GAIN_OF_KNOTS else smooth
    warps = {"linear": gentle, "smooth": smooth, "frugal": frugal, "quantile": quantile}
    return {shape: warps[shape] for shape in shapes}


def _standardised(warp: Warp, probe: Floats) -> Warp:
    images = warp.forward_inside(probe)[0]
    return replace(warp, inner=images.mean() + _unit() * (images.std() if np.ptp(probe) else 1.0))


def _knotted(warp: Warp, body: Tally, cell: float, count: int) -> Warp | None:
    reach = -ndtri(max(_TAIL_ROWS / body.counts.sum(), 1e-5))
    outer = np.linspace(-reach, reach, count)
    bare = replace(warp, inner=_unit(), outer=_unit())
    inner = bare.forward_inside(body.quantiles(ndtr(outer), cell))[0]
    if not (np.diff(inner) > 1e-12 * np.abs(inner[1:])).all():
        return None
    # Each tail is at least as wide as the deviation before it, and holds the farthest value.
    before = np.interp([1 - reach, reach - 1], outer, inner)
    farthest = bare.forward_inside(body.values[[0, -1]])[0]
    first = inner[0] - max(before[0] - inner[0], 1.1 * (inner[0] - farthest[0]))
    last = inner[-1] + max(inner[-1] - before[1], 1.1 * (farthest[1] - inner[-1]))
    return replace(warp, inner=np.r_[first, inner, last], outer=np.r_[-reach - 1, outer, reach + 1])
