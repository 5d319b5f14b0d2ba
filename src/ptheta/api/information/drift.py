"""Whether two tables or models differ, by how much, and in which columns."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ptheta.api.information.amounts import Amount
from ptheta.api.information.divergences import SAMPLES, js_divergence, kl_divergence
from ptheta.api.information.estimating import Samples, js_of, kl_of
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.settings import Seed, generator
from ptheta.data.columns import Numbers
from ptheta.data.inference import ColumnTypes
from ptheta.data.storage import Name
from ptheta.measures import information
from ptheta.models.table_model import TableModel

_FALSE_ALARMS = 0.01
_JOINT_ERRORS = 3
_CLASSIFIED_ROWS = 20_000
_MOST_BINS = 20
_ROWS_A_BIN = 5
_SHUFFLES = 500
_COLUMNS_SHOWN = 15


class _Change(NamedTuple):
    column: Name
    js_bits: float
    p_value: float
    change: str


@dataclass(frozen=True, repr=False)
class Drift:
    """The divergences of whole rows are in bits. `columns` has each column's own, largest first.

    `has_drifted` says whether the difference is beyond chance, however small it is.
    """

    js: Amount
    kl: Amount
    reverse_kl: Amount
    columns: pd.DataFrame
    has_drifted: bool

    def __repr__(self) -> str:
        changed = self.columns["column"][self.columns["drifted"]]
        verdict = "No difference beyond chance."
        if len(changed):
            verdict = f"They differ in {len(changed)} of {len(self.columns)} columns."
        elif self.has_drifted:
            verdict = "Whole rows differ, though no column alone clearly does."
        shown = self.columns.head(_COLUMNS_SHOWN)
        table = pd.DataFrame(
            {
                "column": shown["column"].astype(str),
                "JS (bits)": shown["js_bits"].map("{:.4f}".format),
                "drifted": shown["drifted"].map({True: "yes", False: ""}),
                "first -> second": shown["change"],
            }
        )
        names = "Jensen-Shannon", "KL(first || second)", "KL(second || first)"
        lines = [
            f"{name:<20} {amount:.4f} ± {amount.standard_error:.4f} bits ({amount.method})"
            for name, amount in zip(names, (self.js, self.kl, self.reverse_kl), strict=True)
        ]
        rest = [f"and {n} more columns"] if (n := len(self.columns) - len(shown)) else []
        return "\n".join([verdict, "", *lines, "", table.to_string(index=False), *rest])


def drift(
    first: Any, second: Any, *, column_types: ColumnTypes = None, random_state: Seed = None
) -> Drift:
    """Compare two tables or fitted models. A model's columns are judged by 20,000 of its rows.

    Two models with likelihoods give the divergences by Monte Carlo; otherwise a classifier
    estimates them.
    """
    rng, sources = generator(random_state), (first, second)
    rows = [
        own.sample(SAMPLES, random_state=rng) if isinstance(own, TableModel) else own
        for own in sources
    ]
    samples = Samples.of(rows[0], rows[1], column_types)
    if all(isinstance(own, TableModel) and own.abilities.likelihood for own in sources):
        js = js_divergence(first, second, random_state=rng)
        kl, reverse = (kl_divergence(*pair, random_state=rng) for pair in (sources, sources[::-1]))
    else:
        own, other = samples.shortened(_CLASSIFIED_ROWS, rng).log_ratios(rng)
        js, kl, reverse = js_of(own, other), kl_of(own, other), kl_of(-other, -own)
    changes = [_change(samples, at, rng) for at in range(len(samples.views.columns))]
    for name, count in samples.appeared.items():
        counts = np.array([[len(samples.first), 0], [len(samples.second) - count, count]])
        changes.append(
            _Change(
                name, *_tested(counts, rng), f"gaps 100% -> {1 - count / len(samples.second):.0%}"
            )
        )
    columns = pd.DataFrame(changes)
    columns.insert(3, "drifted", columns["p_value"] < _FALSE_ALARMS / len(columns))
    is_joint = js > _JOINT_ERRORS * js.standard_error + 1e-9
    return Drift(
        js.in_base(2),
        kl.in_base(2),
        reverse.in_base(2),
        columns=columns.sort_values("js_bits", ascending=False, kind="stable", ignore_index=True),
        has_drifted=bool(is_joint or columns["drifted"].any()),
    )


def _change(samples: Samples, at: int, rng: np.random.Generator) -> _Change:
    column, pair = samples.views.columns[at], (samples.first[:, at], samples.second[:, at])
    cells = _cells(np.concatenate(pair), isinstance(column, Numbers), min(map(len, pair)))
    counts = [
        np.bincount(own, minlength=cells.max() + 1) for own in np.split(cells, [len(pair[0])])
    ]
    return _Change(column.name, *_tested(np.array(counts), rng), _in_words(samples, at))


def _tested(counts: Ints, rng: np.random.Generator) -> tuple[float, float]:
    """The bits between two rows of counts, beyond those of shuffled rows; and their p-value."""
    counts = counts[:, counts.any(axis=0)]
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)

    def divergence(first: Ints) -> float:
        return information.js_divergence(first / sizes[0], (totals - first) / sizes[1])

    shuffled = rng.multivariate_hypergeometric(totals, sizes[0], _SHUFFLES)
    found, chance = divergence(counts[0]), np.array([divergence(own) for own in shuffled])
    mean, variance = chance.mean(), chance.var()
    if variance < 1e-30:
        return max(found - mean, 0.0) / math.log(2), float(found < mean + 1e-12)
    # The shuffles cannot reach far into the tail; a gamma with their moments can.
    tail = stats.gamma.sf(found, mean**2 / variance, scale=variance / mean)
    return max(found - mean, 0.0) / math.log(2), float(max(tail, np.mean(chance >= found - 1e-12)))


def _cells(values: Floats, is_number: bool, n_rows: int) -> Ints:
    """Codes of bins or levels, and of gaps."""
    gaps = np.isnan(values)
    known: Array = values[~gaps]
    if is_number and len(np.unique(known)) > (
        n_bins := int(np.clip(n_rows // _ROWS_A_BIN, 2, _MOST_BINS))
    ):
        edges = np.unique(np.quantile(known, np.arange(1, n_bins) / n_bins, method="lower"))
        heaps = edges[[np.count_nonzero(known == edge) > _ROWS_A_BIN for edge in edges]]
        known = edges.searchsorted(known) + heaps.searchsorted(known, "right")
    cells = np.zeros(len(values), np.intp)
    cells[~gaps] = 1 + np.unique(known, return_inverse=True)[1]
    return cells


def _in_words(samples: Samples, at: int) -> str:
    column, pair = samples.views.columns[at], (samples.first[:, at], samples.second[:, at])
    gaps, known = [np.isnan(own).mean() for own in pair], [own[~np.isnan(own)] for own in pair]
    note = f"gaps {gaps[0]:.0%} -> {gaps[1]:.0%}" if abs(gaps[0] - gaps[1]) >= 0.02 else ""
    if not len(known[1]):
        return note
    if isinstance(column, Numbers) and column.clock:
        middles = [column.show(float(np.quantile(own, 0.5, method="lower"))) for own in known]
        main = f"median {middles[0]} -> {middles[1]}"
    elif isinstance(column, Numbers):
        main = "mean {:.4g} -> {:.4g}, sd {:.3g} -> {:.3g}".format(
            *map(np.mean, known), *map(np.std, known)
        )
    else:
        size = int(max(map(np.max, known))) + 1
        before, after = (np.bincount(own.astype(int), minlength=size) / len(own) for own in known)
        rank = size - 1 - int(np.round(np.abs(after - before), 9)[::-1].argmax())
        main = f"{samples.views.level_name(at, rank)} {before[rank]:.1%} -> {after[rank]:.1%}"
    return f"{main}; {note}" if note else main
