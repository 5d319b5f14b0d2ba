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
_LEAST_EXPECTED = 5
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
            verdict = "They differ in how the columns go together, but in no column alone."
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
    columns = pd.DataFrame([_change(samples, at) for at in range(len(samples.views.columns))])
    columns.insert(3, "drifted", columns["p_value"] < _FALSE_ALARMS / len(columns))
    is_joint = js > _JOINT_ERRORS * js.standard_error + 1e-9
    return Drift(
        js.in_base(2),
        kl.in_base(2),
        reverse.in_base(2),
        columns=columns.sort_values("js_bits", ascending=False, kind="stable", ignore_index=True),
        has_drifted=bool(is_joint or columns["drifted"].any()),
    )


def _change(samples: Samples, at: int) -> _Change:
    column, pair = samples.views.columns[at], (samples.first[:, at], samples.second[:, at])
    codes = np.split(
        _cells(np.concatenate(pair), isinstance(column, Numbers), min(map(len, pair))),
        [len(pair[0])],
    )
    counts = np.array([np.bincount(own, minlength=1 + max(map(np.max, codes))) for own in codes])
    counts = counts[:, counts.any(axis=0)]
    shares = counts / counts.sum(axis=1, keepdims=True)
    # Two samples of one distribution differ by about this much.
    chance = (counts.shape[1] - 1) * (1 / counts.sum(axis=1)).sum() / 8
    amount = max(information.js_divergence(*shares) - chance, 0.0) / math.log(2)
    p_value = float(stats.chi2_contingency(counts).pvalue)
    return _Change(column.name, amount, p_value, _in_words(samples, at))


def _cells(values: Floats, is_number: bool, n_rows: int) -> Ints:
    """Codes of bins or levels, and of gaps. Those that would be too rare to test are joined."""
    gaps = np.isnan(values)
    known: Array = values[~gaps]
    if is_number and len(known) and len(np.unique(known)) > _MOST_BINS:
        n_bins = int(np.clip(n_rows // (2 * _LEAST_EXPECTED), 2, _MOST_BINS))
        edges = np.unique(np.quantile(known, np.arange(1, n_bins) / n_bins, method="lower"))
        # A value on an edge may be a heap, which is then a cell of its own.
        known = edges.searchsorted(known) + edges.searchsorted(known, "right")
    cells = np.zeros(len(values), np.intp)
    cells[~gaps] = 2 + np.unique(known, return_inverse=True)[1]
    is_rare = np.bincount(cells) * n_rows / len(values) < _LEAST_EXPECTED
    return np.where(is_rare[cells], 1, cells)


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
