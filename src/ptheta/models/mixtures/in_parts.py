"""The executor of a mixture whose table is in parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ptheta.core.arrays import Floats
from ptheta.core.progress import task
from ptheta.data.parts.excerpt import Whole
from ptheta.data.table import Table
from ptheta.fitting.em import Threads
from ptheta.fitting.spread import Spread
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.training import Training

# Gives a table's rows for EM, and the mean offset of their log probabilities.
Prepare = Callable[[Table, Floats | None], tuple[Training, float]]


def _prepared(prepare: Prepare, part: tuple[Table, Floats | None]) -> Any:
    return prepare(*part) if part[0].n_rows else None


def _executor(part: tuple[Training, float], density: MixtureDensity) -> Threads:
    return part[0].executor(len(density.weights))


def _summed_offset(part: tuple[Training, float] | None) -> float:
    return part[0].total_weight * part[1] if part else 0.0


def spread_of(whole: Whole, prepare: Prepare) -> tuple[Spread, float]:
    """Each part is prepared once. Also gives the mean offset."""
    with task("Preparing the rows"):
        parts = whole.parts.map(partial(_prepared, prepare)).kept()
        offset = sum(parts.map(_summed_offset).listed()) / whole.total_weight
    return Spread(parts, whole.total_weight, _executor), offset
