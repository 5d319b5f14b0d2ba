"""What a NADE's network is built from, besides its weights. Nothing here needs PyTorch."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.records import stored
from ptheta.models.neural.limits import check_network

_PROBE_ROWS = 1000
_MOST_RULES = 32
_ROWS_A_STATE = 10
_LEAST_MINORITY = 20


@stored("rule")
@dataclass(frozen=True, eq=False)
class Rule:
    """One column fixes another, as a code does its name. `forbidden` is (source, target) states.

    A network alone would learn this only nearly, and break it in a few rows of every thousand.
    """

    source: int
    target: int
    forbidden: Bools


@stored("nade_layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """For each column, the log frequency of its states and, if they are ordered, their
    locations.
    """

    log_frequencies: list[Floats]
    locations: list[Floats | None]
    rules: list[Rule]
    hidden: int
    head: int

    @cached_property
    def sizes(self) -> list[int]:
        return [len(own) for own in self.log_frequencies]

    @cached_property
    def main_order(self) -> Ints:
        """Columns with few states come first: they sort rows into groups for the finer ones."""
        return np.argsort(self.sizes, kind="stable")

    def __post_init__(self) -> None:
        of_states = sum(self.sizes) * (self.hidden + (self.head or self.hidden))
        check_network(of_states + len(self.sizes) * self.hidden * (1 + self.head), 2)


class Habits(NamedTuple):
    """How a network trains.

    The share of batches in its main order, the share of hidden units that each row goes without,
    and the price of the absolute size of its weights.
    """

    main_order_share: float = 0.0
    dropout: float = 0.0
    sparsity: float = 0.0


def find_rules(states: Ints, sizes: list[int]) -> list[Rule]:
    """The pairs in which every state of one column goes with a single state of the other."""
    probe = states[:: 1 + len(states) // _PROBE_ROWS]
    rules: dict[frozenset[int], Rule] = {}
    for source, size in enumerate(sizes):
        if size < 3 and len(sizes) > 100:
            continue
        rows = probe[probe[:, source] >= 0]
        example = np.zeros((size, len(sizes)), states.dtype)
        example[rows[:, source]] = rows
        expected = example[rows[:, source]]
        for target in np.flatnonzero(
            ((expected == rows) | (expected < 0) | (rows < 0)).all(axis=0)
        ).tolist():
            pair = frozenset((source, target))
            if (
                target != source
                and pair not in rules
                and (rule := _rule(states, source, target, sizes))
            ):
                rules[pair] = rule
            if len(rules) == _MOST_RULES:
                return list(rules.values())
    return list(rules.values())


def _rule(states: Ints, source: int, target: int, sizes: list[int]) -> Rule | None:
    a, b = states[:, source].astype(np.intp), states[:, target]
    table = np.bincount(
        (a * sizes[target] + b)[(a >= 0) & (b >= 0)], minlength=sizes[source] * sizes[target]
    )
    table = table.reshape(sizes[source], sizes[target])
    seen = table.sum(axis=1) > 0
    is_telling = (
        table.sum() >= _ROWS_A_STATE * seen.sum()
        and table.sum() - table.sum(axis=0).max() >= _LEAST_MINORITY
    )
    if np.count_nonzero(table) > seen.sum() or not is_telling:
        return None
    return Rule(source, target, (table == 0) & seen[:, None])
