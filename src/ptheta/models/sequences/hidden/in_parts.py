"""More sequences as an HMM with a given encoding and states takes them: a part, or a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError
from ptheta.data.columns import Levels
from ptheta.data.encoding import Encoding
from ptheta.data.parts.parts import Parts
from ptheta.data.sequences.forms import Form
from ptheta.data.sequences.sequences import Sequences
from ptheta.fitting.spread import Spread
from ptheta.models.sequences.hidden.baum_welch import Hidden
from ptheta.models.sequences.hidden.emissions import points_of
from ptheta.models.sequences.hidden.observed import Observed, Pieces
from ptheta.models.sequences.hidden.states import known_states
from ptheta.models.sequences.reading import steps_of

Prepared = tuple[Observed, float] | None


@dataclass(frozen=True)
class Reader:
    """`y` is the known states, or their column, among those of the `label`."""

    encoding: Encoding
    form: Form
    label: Levels | None
    y: Any
    n_jobs: int | None

    def read(self, sequences: Sequences, weights: Floats | None = None) -> Prepared:
        """Also the summed offset of the steps' log probabilities."""
        if not sequences.n_steps:
            return None
        sequences, schema, codes = sequences.arranged_as(self.form), self.encoding.schema, None
        known = None if self.y is None else known_states(sequences, self.y)
        if known and self.label:
            places = np.array([*map(self.label.code, known.label.levels), -1], np.intp)
            if (places[:-1] < 0).any():
                new = known.label.levels[int(places.argmin())]
                raise DataError(
                    f"The first batch had no state {new!r}. Start with one that has all."
                )
            codes = places[known.codes]
        steps = steps_of(sequences, schema, self.form, "HMM", known.position if known else None)
        points, offset = points_of(self.encoding, schema.pooled(steps.values))
        return Observed(points, steps.bounds, weights, codes, self.n_jobs), float(np.sum(offset))


def _executor(part: tuple[Observed, float], hidden: Hidden) -> Pieces:
    return part[0].executor(hidden.emissions)


def _offset(part: Prepared) -> float:
    return part[1] if part else 0.0


def spread_of(parts: Parts, n_steps: int, reader: Reader) -> tuple[Spread, float]:
    """Also the mean offset."""
    kept = parts.map(reader.read).kept()
    return Spread(kept, n_steps, _executor), sum(kept.map(_offset).listed()) / n_steps
