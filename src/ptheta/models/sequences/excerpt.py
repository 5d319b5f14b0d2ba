"""Sequences that stand for many more, which are in parts."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Ints
from ptheta.core.errors import DataError
from ptheta.data.parts import excerpt as tables
from ptheta.data.parts.parts import Parts, shares_of
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.models.lengths import length_quantiles
from ptheta.models.sequences.steps import excerpts


class WholeSequences(NamedTuple):
    """`table` is an excerpt of all the steps, which shows every level."""

    parts: Parts
    table: Table
    n_steps: int
    lengths: Ints


def _lengths(part: Sequences) -> tuple[Ints, Ints]:
    return np.unique(part.lengths, return_counts=True)


def _some(counts: list[int], part: Sequences, number: int) -> Sequences:
    if counts[number] >= part.n_steps:
        return part
    return part.parts(*excerpts(part.bounds, max(counts[number], 1), np.random.default_rng(number)))


def _steps(blank: Table, part: Sequences) -> Table:
    return part.table if part.n_steps else blank


def standing_in(
    parts: Parts, declared: Collection[Name]
) -> tuple[Sequences, WholeSequences | None]:
    """Stretches from all over, or all the sequences if they are few."""
    found = parts.map(_lengths).listed()
    sizes = [int(lengths @ counts) for lengths, counts in found]
    if not sum(sizes):
        raise DataError("There is nothing to learn from: the sequences have no steps.")
    counts = shares_of(sizes, tables.MOST_ROWS)
    some = Sequences.joined(parts.map_numbered(partial(_some, counts)).listed())
    if sum(counts) == sum(sizes):
        return some, None
    blank = Table(some.table.take(np.arange(0)))
    steps = parts.map(partial(_steps, blank))
    table = tables.excerpt(
        steps, declared if some.form.kind in NAMED and len(some.value_positions) > 1 else None
    )[0]
    lengths = length_quantiles(*map(np.concatenate, zip(*found, strict=True)))
    return some, WholeSequences(parts, table, sum(sizes), lengths)
