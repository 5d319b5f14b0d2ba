"""Tables: fidelity, diversity and copying, each beside what real rows score."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from ptheta.api.evaluation import scoring, verdict
from ptheta.api.evaluation.result import Evaluation
from ptheta.api.evaluation.scoring import Comparison
from ptheta.api.evaluation.views import Views
from ptheta.api.leaderboard import Leaderboard
from ptheta.core.arrays import Floats
from ptheta.core.progress import muted, task
from ptheta.core.settings import Seed, generator
from ptheta.data.columns import Identifier
from ptheta.data.inference import ColumnTypes, infer_schema, kinds_by_name
from ptheta.data.schema import Schema, find_column
from ptheta.data.storage import Name, as_arrow
from ptheta.data.table import Table
from ptheta.data.text import is_text, plain_text
from ptheta.models.summary import column_records
from ptheta.models.table_model import TableModel
from ptheta.report.records import Bars, Dependence, Measure, Record, Report

_MOST_SAMPLED = 100_000
_LEAST_SAMPLED = 1000
_MOST_PLOTS = 60
_UNLIKELY_ROWS = 10
_DISTANCE_BARS = 20


def evaluate_table(
    real: Any,
    synthetic: Any,
    holdout: Any,
    target: Name,
    column_types: ColumnTypes,
    show_data: bool,
    random_state: Seed,
) -> Evaluation:
    rng, table = generator(random_state), Table.of(real)
    table.require_cells()
    board = synthetic if isinstance(synthetic, Leaderboard) else None
    model = board.best if board else synthetic if isinstance(synthetic, TableModel) else None
    if model is not None:
        synthetic = model.sample(
            int(np.clip(table.n_rows, _LEAST_SAMPLED, _MOST_SAMPLED)), random_state=rng
        )
        column_types = _kinds_of(model, table) | kinds_by_name(table, column_types)
    with muted():
        schema, values = infer_schema(table, column_types, None)
    views, seed = Views(schema, table), int(rng.integers(2**31))
    target_at = (
        None if target is None else find_column(target, [column.name for column in views.columns])
    )
    training, made = (
        rng.permutation(views.real),
        rng.permutation(views.matrix(synthetic, "synthetic")),
    )
    if holdout is None:
        n_spared = max(len(training) // 5, min(len(training) // 2, 100))
        unseen, rest, test = training[:n_spared], training[n_spared:], training
    else:
        unseen = test = rng.permutation(views.matrix(holdout, "held-out"))
        rest = training
    ours, baseline = (
        Comparison(views, made, training, test, seed),
        Comparison(views, unseen, rest, rest, seed),
    )
    with task("Evaluating", 3) as advance:
        figures = ours.figures()
        advance(1)
        baselines = baseline.figures()
        advance(1)
        if target_at is not None:
            figures |= scoring.usefulness(views, made, unseen, target_at, seed)
            baselines |= scoring.usefulness(views, rest, unseen, target_at, seed)
        if holdout is not None:
            figures["nearer_to_training"] = scoring.nearer_to_training(
                views, made, training, unseen
            )
            baselines["nearer_to_training"] = 0.5
        figures["copied_identifiers"] = _copied_identifiers(schema, table, Table.of(synthetic))
    measures = {
        name: Measure(
            name,
            figure,
            baselines.get(name),
            "copying" if name in scoring.COPYING else "fidelity",
            meaning,
        )
        for name, meaning in scoring.MEANINGS.items()
        if (figure := figures.get(name)) is not None
    }
    names = [str(column.name) for column in views.columns]
    shapes = dict(zip(names, zip(ours.shapes, baseline.shapes, strict=True), strict=True))
    findings = verdict.findings(measures, shapes, ours.dependence, len(made), len(unseen))
    source = (
        "held-out rows"
        if holdout is not None
        else "of the real rows, since no held-out rows were given"
    )
    gap_rates = {j: float(np.isnan(own).mean()) for j, own in enumerate(values)}
    report = Report(
        findings=findings,
        is_good=findings[0].verdict == verdict.GOOD,
        basis=f"{len(made):,} synthetic rows against {len(training):,} real ones. "
        f"Baselines are of {len(unseen):,} {source}.",
        measures=list(measures.values()),
        columns=[
            views.bars(at, made, ours.shapes[at])
            for at in sorted(np.argsort(ours.shapes)[:_MOST_PLOTS])
        ],
        dependence=_dependence(ours),
        distances=_distance_bars(baseline.closeness[0], ours.closeness[0]),
        schema=column_records(model.schema_, model.gaps_.rates)
        if model is not None
        else column_records(schema, gap_rates),
        model="" if model is None else f"Made by {model.headline()}.",
        leaderboard=board.as_text().to_dict("records") if board else (),
        unlikely_rows=_unlikely_rows(model, table, show_data)
        if model is not None and model.abilities.likelihood
        else (),
    )
    return Evaluation(report)


def _kinds_of(model: TableModel, table: Table) -> dict[Name, str]:
    label = {model._own_label(): "categorical"} if model.abilities.supervised else {}
    return kinds_by_name(table, model.get_params()["column_types"]) | kinds_by_name(table, label)


def _copied_identifiers(schema: Schema, real: Table, synthetic: Table) -> float | None:
    """The largest share in any column. Numeric keys are left out: any count from 1 repeats them."""
    shares = []
    for j, (column, at) in enumerate(
        zip(schema.columns, schema.locate(synthetic, "evaluate"), strict=True)
    ):
        if (
            isinstance(column, Identifier)
            and at is not None
            and is_text((known := as_arrow(real.column(j))).type)
        ):
            made = plain_text(as_arrow(synthetic.column(at))).drop_null()
            shares.append(pc.mean(pc.is_in(made, plain_text(known))).as_py() or 0.0)
    return max(shares, default=None)


def _dependence(comparison: Comparison) -> Dependence | None:
    names = [str(comparison.views.columns[at].name) for at in comparison.views.paired]
    real, synthetic = comparison.pairs
    return (
        Dependence(names, real.associations(), synthetic.associations()) if len(names) > 1 else None
    )


def _distance_bars(real: Floats, synthetic: Floats) -> Bars:
    width = (np.quantile(np.r_[real, synthetic], 0.99) or 1.0) / _DISTANCE_BARS
    shares = [
        np.bincount(
            np.minimum(distances / width, _DISTANCE_BARS - 1).astype(int), minlength=_DISTANCE_BARS
        )
        / len(distances)
        for distances in (real, synthetic)
    ]
    labels = [f"{width * at:.2g}" for at in range(_DISTANCE_BARS)]
    return Bars(
        "distance to the closest training row", labels, shares[0], shares[1], is_ordered=True
    )


def _unlikely_rows(model: TableModel, table: Table, show_data: bool) -> list[Record]:
    scores = model.score_samples(table)
    rows = np.argsort(scores, kind="stable")[:_UNLIKELY_ROWS]
    unlikely = Table(table.take(rows))
    surprises = Table(model.explain(unlikely))
    oddest = np.column_stack(
        [
            np.nan_to_num(as_arrow(surprises.column(j)).to_numpy(zero_copy_only=False))
            for j in range(len(surprises.names))
        ]
    ).argmax(axis=1)
    records = [
        {
            "row": f"{row + 1}",
            "log probability": f"{scores[row]:.1f}",
            "oddest cell": str(surprises.names[column]),
        }
        for row, column in zip(rows, oddest, strict=True)
    ]
    for position, name in enumerate(unlikely.names if show_data else ()):
        for record, text in zip(
            records, plain_text(as_arrow(unlikely.column(position))).to_pylist(), strict=True
        ):
            record[f"{name} " if name in record else str(name)] = text or ""
    return records
