"""Sequences as a model's values, and the parts of them that are held out."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.data.schema import Values, take_rows
from ptheta.data.sequences.sequences import bounds_of, steps_between

_SEQUENCES_TO_SPLIT = 10
_STEPS_A_ROUND = 50
_MOST_ROUNDS = 10


class Steps(NamedTuple):
    """`values` run through all the sequences in order. `weights` are of whole sequences."""

    values: Values
    bounds: Ints
    weights: Floats | None = None

    @property
    def n_steps(self) -> int:
        return int(self.bounds[-1])

    @property
    def lengths(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def total_weight(self) -> float:
        return self.n_steps if self.weights is None else float(self.weights @ self.lengths)

    def step_weights(self) -> Floats | None:
        return None if self.weights is None else np.repeat(self.weights, self.lengths)

    def parts(self, spans: "Spans") -> "Steps":
        weights = None if self.weights is None else self.weights[spans.owners]
        return Steps(take_rows(self.values, spans.steps), spans.bounds, weights)

    def extended(self, count: int) -> tuple["Steps", Ints]:
        """With `count` gaps after each sequence, and where those are."""
        bounds = bounds_of(self.lengths + count)
        values = [
            np.insert(own.astype(float), np.repeat(self.bounds[1:], count), np.nan)
            for own in self.values
        ]
        return Steps(values, bounds), steps_between(bounds[1:] - count, bounds[1:])


class Spans(NamedTuple):
    """Ranges of steps, each within the sequence that owns it."""

    owners: Ints
    starts: Ints
    ends: Ints

    @classmethod
    def whole(cls, bounds: Ints, owners: Ints) -> "Spans":
        return cls(owners, bounds[owners], bounds[owners + 1])

    @property
    def steps(self) -> Ints:
        return steps_between(self.starts, self.ends)

    @property
    def bounds(self) -> Ints:
        return bounds_of(self.ends - self.starts)


class Split(NamedTuple):
    """Fit to `training`, run through `checked`, and count the steps of it that are `held_out`."""

    training: Spans
    checked: Spans
    held_out: Bools


def are_many(bounds: Ints) -> bool:
    """Whether new data is likelier to be other sequences than more of the same ones."""
    lengths = np.diff(bounds)
    return bool(np.count_nonzero(lengths) >= _SEQUENCES_TO_SPLIT and lengths.max() < bounds[-1] / 2)


def split(bounds: Ints, rng: np.random.Generator) -> Split:
    """A fifth of many sequences is held out; of a few, a fifth of each, given its past."""
    full = np.flatnonzero(np.diff(bounds))
    if are_many(bounds):
        is_held = rng.permutation(len(full)) % 5 == 0
        checked = Spans.whole(bounds, full[is_held])
        return Split(
            Spans.whole(bounds, full[~is_held]), checked, np.ones(checked.bounds[-1], bool)
        )
    checked = Spans.whole(bounds, full)
    held = _spread_fifth(checked, rng)
    held_out = np.zeros(bounds[-1], bool)
    held_out[held.steps] = True
    starts = np.sort(np.r_[checked.starts, held.ends])
    ends = np.sort(np.r_[held.starts, checked.ends])
    return Split(Spans(np.sort(np.r_[full, held.owners]), starts, ends), checked, held_out)


def _spread_fifth(whole: Spans, rng: np.random.Generator) -> Spans:
    """A block from inside each of a few rounds, so that every regime is on both sides."""
    lengths = whole.ends - whole.starts
    counts = np.clip(lengths // _STEPS_A_ROUND, 1, _MOST_ROUNDS) * (lengths >= 5)
    at = np.repeat(np.arange(len(counts)), counts)
    rounds = lengths[at] / counts[at]
    # Uneven places, so that the blocks cannot keep time with a cycle.
    places = steps_between(0 * counts, counts) + rng.uniform(0.2, 0.6, len(at))
    starts = whole.starts[at] + (rounds * places).astype(np.intp)
    return Spans(whole.owners[at], starts, starts + (rounds // 5).astype(np.intp))


def excerpts(bounds: Ints, n_steps: int, rng: np.random.Generator) -> Spans:
    """About so many steps, in stretches from all over."""
    lengths, longest = np.diff(bounds), max(n_steps // 25, 1)
    if bounds[-1] <= n_steps:
        return Spans.whole(bounds, np.arange(len(lengths)))
    counts = -(-lengths // longest)
    owners = np.repeat(np.arange(len(lengths)), counts)
    starts = bounds[owners] + longest * steps_between(0 * counts, counts)
    ends = np.minimum(starts + longest, bounds[owners + 1])
    order = rng.permutation(len(owners))
    chosen = np.sort(order[: 1 + (ends - starts)[order].cumsum().searchsorted(n_steps)])
    return Spans(owners[chosen], starts[chosen], ends[chosen])


def chunks_of(bounds: Ints, size: int) -> list[tuple[slice, Ints]]:
    """Runs of whole sequences of about `size` steps, each with its own bounds."""
    n_steps = int(bounds[-1])
    if (count := round(n_steps / size)) < 2:
        return [(slice(0, n_steps), bounds)]
    count += count % 2
    marks = np.arange(1, count) * n_steps / count
    edges = np.unique(np.r_[0, bounds.searchsorted(marks), len(bounds) - 1]).tolist()
    return [
        (slice(int(bounds[first]), int(bounds[last])), bounds[first : last + 1] - bounds[first])
        for first, last in pairwise(edges)
    ]


def firsts_of(bounds: Ints) -> Ints:
    """1 for each step that begins a sequence, and for one more after all the steps."""
    marks = np.zeros(bounds[-1] + 1, np.uint8)
    marks[bounds] = 1
    return marks


def totals(by_step: Floats, bounds: Ints) -> Floats:
    """The sum over each sequence; 0 for an empty one."""
    sums, is_full = np.zeros(len(bounds) - 1), bounds[1:] > bounds[:-1]
    if len(by_step):
        sums[is_full] = np.add.reduceat(by_step, bounds[:-1][is_full])
    return sums
