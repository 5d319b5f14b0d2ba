"""Sequences are judged as a table of their windows, and drawn over time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ptheta.api.evaluation.result import Evaluation
from ptheta.api.evaluation.tables import evaluate_table
from ptheta.api.leaderboard import Leaderboard
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import muted
from ptheta.core.settings import Seed, generator
from ptheta.data.columns import Column, Levels, Numbers, is_learned
from ptheta.data.inference import ColumnTypes, kinds_by_name
from ptheta.data.schema import Schema
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name, as_arrow
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.columns import step_schema
from ptheta.models.sequences.hidden.hmm import HMM
from ptheta.models.sequences.reading import steps_of
from ptheta.models.sequences.steps import Spans, Steps
from ptheta.models.summary import column_records
from ptheta.report.records import Bars, Dynamics, Report, Trace

_WINDOW_CELLS = 12
_MOST_WINDOWS = 50_000
_MOST_SAMPLED = 100_000
_LEAST_SAMPLED = 2000
_STEPS_DRAWN = 1000
_COLUMNS_DRAWN = 6
_SEQUENCES_DRAWN = 2
_STATES_DRAWN = 40
_LAGS = 20


def evaluate_sequences(
    real: Any,
    synthetic: Any,
    holdout: Any,
    target: Name,
    column_types: ColumnTypes,
    show_data: bool,
    random_state: Seed,
) -> Evaluation:
    if target is not None:
        raise SettingError("target is for tables; sequences are judged without one.")
    rng, board = generator(random_state), synthetic if isinstance(synthetic, Leaderboard) else None
    model = board.best if board else synthetic if isinstance(synthetic, SequenceModel) else None
    if model is not None:
        real, schema, form = model._sequences(real), model.schema_, model.form_
        real.require_steps()
        lengths = rng.permutation(np.tile(real.lengths, -(-_LEAST_SAMPLED // real.n_steps))).clip(
            0, _MOST_SAMPLED
        )
        lengths = lengths[: 1 + lengths.cumsum().searchsorted(_MOST_SAMPLED)]
        synthetic = model.sample(len(lengths), length=lengths, random_state=rng)
    else:
        real = Sequences(real).with_found_order()
        real.require_steps()
        table, form = real.table.select(real.value_positions), real.form
        with muted():
            schema = step_schema(table, kinds_by_name(table, column_types), form.kind in NAMED)
    made, unseen = (
        None if own is None else Sequences(own, gap=form.gap).arranged_as(form)
        for own in (synthetic, holdout)
    )
    assert made is not None
    steps = [
        None if own is None else steps_of(own, schema, form, "evaluate")
        for own in (real, made, unseen)
    ]
    assert steps[0] and steps[1]
    width = int(
        np.clip(
            np.median(real.lengths[real.lengths > 0]),
            1,
            max(2, _WINDOW_CELLS // len(schema.columns)),
        )
    )
    windows = [own and _windows(schema, own, width, rng) for own in steps]
    assert windows[0] is not None
    kinds = dict.fromkeys(windows[0].attrs["levels"], "categorical")
    report = evaluate_table(windows[0], windows[1], windows[2], None, kinds, False, rng).report
    assert isinstance(report, Report)
    names = {str(name) for name in schema.names}
    return Evaluation(
        replace(
            report,
            basis=f"Each row is a window of {width} steps. {report.basis}",
            columns=[plot for plot in report.columns if plot.title in names],
            schema=column_records(
                schema, {j: float(np.isnan(own).mean()) for j, own in enumerate(steps[0].values)}
            ),
            model="" if model is None else f"Made by {model.headline()}.",
            leaderboard=board.as_text().to_dict("records") if board else (),
            dynamics=_dynamics(model, schema, (real, made), (steps[0], steps[1]), show_data),
        )
    )


def _windows(schema: Schema, steps: Steps, width: int, rng: np.random.Generator) -> pd.DataFrame:
    firsts = Spans(
        steps.lengths,
        steps.bounds[:-1],
        np.maximum(steps.bounds[1:] - width + 1, steps.bounds[:-1]),
    ).steps
    if len(firsts) < 10:
        raise DataError(f"Evaluating takes at least 10 windows of {width} steps in each set.")
    firsts, cells, levels = rng.permutation(firsts)[:_MOST_WINDOWS], {}, set()
    for lag in range(width):
        for column, own in zip(schema.columns, schema.pooled(steps.values), strict=True):
            name, values = f"{column.name} +{lag}" if lag else str(column.name), own[firsts + lag]
            if isinstance(column, Numbers):
                cells[name] = values
            elif is_learned(column):
                cells[name] = as_arrow(column.write(values)).to_pandas()
                levels.add(name)
    frame = pd.DataFrame(cells)
    frame.attrs["levels"] = levels
    return frame


def _dynamics(
    model: SequenceModel | None,
    schema: Schema,
    sets: tuple[Sequences, Sequences],
    steps: tuple[Steps, Steps],
    show_data: bool,
) -> Dynamics:
    drawn = [j for j, column in enumerate(schema.columns) if is_learned(column)][:_COLUMNS_DRAWN]
    ends = {
        j: np.nanquantile(np.r_[steps[0].values[j], steps[1].values[j], np.nan], [0.001, 0.999])
        for j in drawn
    }
    transitions, traces = None if model is None else model._transitions(), []
    for side, sequences, own in zip(("real", "synthetic"), sets, steps, strict=True):
        for at in np.argsort(-np.minimum(sequences.lengths, _STEPS_DRAWN), kind="stable")[
            :_SEQUENCES_DRAWN
        ]:
            first, end = own.bounds[at : at + 2]
            shown = np.arange(first, end, max(1, -(-(end - first) // _STEPS_DRAWN)))
            lines = {
                str(schema.names[j]): np.clip(
                    (own.values[j][shown] - low) / (high - low or 1.0), 0, 1
                )
                for j, (low, high) in ends.items()
                if show_data or side == "synthetic"
            }
            runs = []
            if isinstance(model, HMM) and len(shown):
                part = sequences[[int(at)]]
                path = model._best_path(part)[shown - first]
                starts = np.flatnonzero(np.diff(path, prepend=-1))
                runs = list(
                    zip(
                        starts.tolist(),
                        np.diff(np.r_[starts, len(path)]).tolist(),
                        path[starts].tolist(),
                        strict=True,
                    )
                )
            title = f"{side} sequence {at + 1}: {end - first:,} steps" + "; its states alone" * (
                not lines
            )
            if len(shown) and (lines or runs):
                traces.append(Trace(title, side, len(shown), lines, runs))
    is_shown = transitions is not None and len(transitions) <= _STATES_DRAWN
    return Dynamics(
        traces,
        [_memory(schema.columns[j], j, steps) for j in drawn],
        [] if transitions is None else [str(name) for name in transitions.index],
        transitions.to_numpy() if transitions is not None and is_shown else np.empty((0, 0)),
    )


def _memory(column: Column, j: int, steps: tuple[Steps, Steps]) -> Bars:
    def likeness(own: Steps, lag: int) -> float:
        values, owners = (
            own.values[j].astype(float),
            np.repeat(np.arange(len(own.lengths)), own.lengths),
        )
        pairs: Floats = np.array([values[lag:], values[:-lag]])[:, owners[lag:] == owners[:-lag]]
        pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
        if pairs.shape[1] < 3 or not np.ptp(pairs, axis=1).all():
            return 0.0
        return float(
            np.mean(pairs[0] == pairs[1]) if is_level else abs(np.asarray(np.corrcoef(pairs))[0, 1])
        )

    is_level, lags = isinstance(column, Levels), range(1, _LAGS + 1)
    real, made = (np.array([likeness(own, lag) for lag in lags]) for own in steps)
    note = "share equal to an earlier step" if is_level else "size of its autocorrelation"
    return Bars(str(column.name), [f"lag {lag}" for lag in lags], real, made, True, note)
