"""Known states: from a column, or from lists beside the sequences."""

from typing import Any, NamedTuple

import numpy as np

from ptheta.core.arrays import Ints
from ptheta.core.errors import DataError, SettingError
from ptheta.data.columns import Levels
from ptheta.data.schema import find_column
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Storage
from ptheta.data.table import Table
from ptheta.models.classifiers import labels


class Known(NamedTuple):
    """`codes` has each step's state, or -1. `position` is that of their column, if they had one."""

    label: Levels
    codes: Ints
    position: int | None
    # As the user gave it.
    y: Any = None

    def take(self, steps: Ints) -> "Known":
        return self._replace(codes=self.codes[steps])

    def among(self, n_states: int | None) -> "Known":
        """With room for states that no step is known to be in."""
        levels = self.label.levels
        are_numbers = self.label.storage.numpy_type is not None
        if n_states is None or n_states == len(levels):
            return self
        if n_states < len(levels):
            raise SettingError(f"y names {len(levels)} states, so n_states cannot be {n_states}.")
        if are_numbers and set(levels) <= set(range(n_states)):
            codes = np.array([*levels, -1], np.intp)[self.codes]
            return self._replace(label=numbered(n_states), codes=codes)
        names = (*map(str, levels), *(f"state {at}" for at in range(len(levels), n_states)))
        return self._replace(label=Levels("state", "categorical", Storage("string"), names))


def numbered(n_states: int) -> Levels:
    return Levels("state", "categorical", Storage("int64"), tuple(range(n_states)))


def known_states(sequences: Sequences, y: Any, more: Table | None = None) -> Known:
    """`more` rows of the same table may show more states."""
    position = None
    if isinstance(y, str | int) and sequences.form.kind in NAMED:
        position = find_column(y, sequences.table.names)
        table = sequences.table.only(position)
    else:
        if not hasattr(y, "__len__"):
            raise DataError("y must hold a state for each step, or name their column.")
        is_flat = len(y) == sequences.n_steps and not isinstance(y, str | Sequences)
        if is_flat and not any(isinstance(own, list | tuple | np.ndarray) for own in list(y)[:1]):
            table = labels.label_table(y)
        else:
            table = _flat(sequences, y)
    shown = table if more is None or position is None else more.only(position)
    label = labels.infer_label(shown, "state" if position is None else table.names[0])
    return Known(label, sequences.in_order(labels.class_codes(label, table.column(0))), position, y)


def _flat(sequences: Sequences, y: Any) -> Any:
    if isinstance(y, list | tuple) and len(y) == len(sequences):
        y = [
            [None] * length if own is None else list(own)
            for own, length in zip(y, sequences.lengths, strict=True)
        ]
    states = Sequences(y)
    if len(states) != len(sequences) or len(states.table.names) != 1:
        raise DataError(
            f"y must hold a list of states for each of the {len(sequences):,} sequences."
        )
    if (differs := states.lengths != sequences.lengths).any():
        at = int(differs.argmax())
        raise DataError(
            f"Sequence {sequences.ids[at]!r} has {sequences.lengths[at]} steps, but "
            f"{states.lengths[at]} states. Use None for a state that is unknown."
        )
    if sequences.form.kind != "long":
        return states.table
    return type(states.table)(states.table.take(sequences.by_row(np.arange(sequences.n_steps))))
