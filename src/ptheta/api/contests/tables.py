"""Ranking models of tables on held-out rows, in rounds."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ptheta.api.catalogue import TABLE_MODELS, models_listed, seeded
from ptheta.api.contests.goals import Goal, Label, Marks, goal_of
from ptheta.api.leaderboard import Entry, Leaderboard
from ptheta.core.arrays import Floats, Ints
from ptheta.core.errors import DataError, first_line
from ptheta.core.progress import muted, task
from ptheta.core.settings import Seed, generator
from ptheta.data.inference import ColumnTypes, kinds_by_name
from ptheta.data.parts.excerpt import counted_in_all
from ptheta.data.storage import Name
from ptheta.data.table import Table
from ptheta.fitting.plan import History
from ptheta.fitting.sizing import bounded, held_out_folds, mean_and_error
from ptheta.models.table_model import TableModel
from ptheta.models.training_table import levels_among, weighted_table

Folds = list[tuple[Ints, Ints]]

_LEAST_ROWS = 10
_ROWS_A_PARAMETER = 15
_ROWS_HELD_OUT = 300
_LEAST_TO_DROP_BY = 50
_MOST_HELD_OUT = 20_000
_FIRST_ROUND_ROWS = 2500
_MOST_TRAINING_ROWS = 100_000
# Networks change places as rows are added, so they may lag by these nats more.
_MARGIN_A_COLUMN = 0.005


def rank_models(
    data: Any,
    models: Any,
    target: Name,
    sample_weight: Any,
    column_types: ColumnTypes,
    random_state: Seed,
    is_thorough: bool,
) -> Leaderboard:
    """Unless it is thorough, it stops once the winner is clear, and takes tables of any length."""
    contest = _Contest(data, models, target, sample_weight, column_types, random_state)
    if not is_thorough:
        contest.leave_out(lambda model: True, "compare tries it")
    elif models is None and target is not None:
        # These can give a label's probability only by sampling, which is slow.
        contest.leave_out(lambda model: model.abilities.likelihood != "exact", "name it to try")
    if (n_rows := len(contest.goal.judged_rows)) >= _LEAST_ROWS:
        return contest.leaderboard(contest.run(not is_thorough), with_baseline=is_thorough)
    if is_thorough:
        raise DataError(f"Comparing models takes at least {_LEAST_ROWS} rows, not {n_rows}.")
    model = contest.goal.entrant(contest.goal.fallback())
    return contest.leaderboard([_Candidate(model, type(model).__name__)])


class _Trial(NamedTuple):
    """One candidate on one fold."""

    marks: Marks
    seconds: float


@dataclass(eq=False)
class _Candidate:
    model: TableModel
    name: str
    entry: Entry = field(init=False)
    scores: Floats = field(default_factory=lambda: np.empty(0))
    trials: list[_Trial] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None

    def __post_init__(self) -> None:
        self.entry = Entry(self.name)

    def drop(self, note: str) -> None:
        self.entry = replace(self.entry, note=note)

    def drop_if_behind(
        self, rival: "_Candidate", weights: Floats | None, margin: float, n_errors: float = 3
    ) -> None:
        loss, error = mean_and_error(rival.scores - self.scores, weights)
        if loss > n_errors * error + margin:
            self.drop(f"dropped early: {loss / math.log(2):.2f} bits behind {rival.name}")


class _Contest:
    def __init__(
        self,
        data: Any,
        models: Any,
        target: Name,
        sample_weight: Any,
        column_types: ColumnTypes,
        random_state: Seed,
    ) -> None:
        self.table, self._weights = weighted_table(
            data, sample_weight, [*levels_among(column_types), target]
        )
        self._rng = generator(random_state)
        self._seed = None if random_state is None else int(self._rng.integers(2**31))
        self._column_types = kinds_by_name(self.table, column_types)
        with counted_in_all(self.table):
            self.goal = goal_of(self.table, target, self._column_types, self._weights)
        self._schema = self.goal.schema
        # Every candidate leaves out the same columns, however few rows it sees.
        identifiers = {
            name: kind for name, kind in self._schema.kinds.items() if kind == "identifier"
        }
        self._trial_types = self._column_types | identifiers
        self._candidates = _candidates(models, self.goal, self.table.n_rows)
        self._last_folds: Folds = []

    def leave_out(self, is_long_shot: Callable[[TableModel], bool], remedy: str) -> None:
        for candidate in self._running():
            if is_long_shot(candidate.model) and not candidate.model._is_promising(self._schema):
                candidate.drop(f"left out: it seldom wins on such a table; {remedy}")

    def run(self, until_one_is_left: bool) -> list[_Candidate]:
        """The candidates, best first."""
        rounds = self._rounds()
        self._last_folds = rounds[-1]
        for folds in rounds:
            running = self._running()
            if until_one_is_left and len(running) == 1:
                running[0].chosen = {}
                return sorted(self._candidates, key=_rank)
            weights = self._held_out_weights(folds)
            where = f"fold {len(folds)}" if len(rounds[-1]) > 1 else f"{len(folds[0][0]):,} rows"
            with task(f"Comparing models on {where}", len(running)) as advance:
                for candidate in running:
                    self._try(candidate, folds, weights)
                    advance(1)
            if folds is not rounds[-1] and len(rounds[-1]) == 1:
                _drop_the_weak(self._running(), weights, self.goal)
            elif folds is not rounds[-1]:
                _drop_between_folds(self._running(), weights, self.goal, until_one_is_left)
        ranked = sorted(self._candidates, key=_rank)
        if ranked[0].entry.bits is None:
            raise next(candidate.error for candidate in ranked if candidate.error)
        return ranked

    def _rounds(self) -> list[Folds]:
        """On a long table each round has more rows, and on a short one each adds a fold."""
        judged, shuffled = self.goal.judged_rows, self._rng.permutation
        others = shuffled(np.setdiff1d(np.arange(self.table.n_rows), judged, assume_unique=True))
        folds = [
            (
                np.r_[shuffled(judged[training]), others][:_MOST_TRAINING_ROWS],
                shuffled(judged[held_out])[:_MOST_HELD_OUT],
            )
            for training, held_out in held_out_folds(len(judged), self._rng, _ROWS_HELD_OUT)
        ]
        training, held_out = folds[0]
        if len(folds) == 1 and len(training) >= 2 * _FIRST_ROUND_ROWS:
            return [[(training[:_FIRST_ROUND_ROWS], held_out)], folds]
        return [folds[: at + 1] for at in range(len(folds))]

    def _held_out_weights(self, folds: Folds) -> Floats | None:
        held_out = np.concatenate([rows for _, rows in folds])
        return None if self._weights is None else self._weights[held_out]

    def _running(self) -> list[_Candidate]:
        return [candidate for candidate in self._candidates if not candidate.entry.note]

    def _fitted(self, template: TableModel, rows: Ints) -> TableModel:
        model = self._configured(template, self._trial_types)
        saving = [name for name in model.get_params() if name.endswith("checkpoint")]
        model.set_params(**dict.fromkeys(saving))
        weights = None if self._weights is None else self._weights[rows]
        with muted():
            model.fit(Table(self.table.take(rows)), sample_weight=weights)
        if getattr(getattr(model, "model_", model), "history_", History()).stopped == "interrupted":
            raise KeyboardInterrupt
        return model

    def _try(self, candidate: _Candidate, folds: Folds, weights: Floats | None) -> None:
        """On the last fold. Earlier rounds have tried any others."""
        (training, held_out), started = folds[-1], time.perf_counter()
        try:
            model = self._fitted(candidate.model, training)
            seconds = time.perf_counter() - started
            candidate.trials[len(folds) - 1 :] = [_Trial(self.goal.marks(model, held_out), seconds)]
        except Exception as error:
            candidate.error, candidate.entry = (
                error,
                Entry(candidate.name, note=f"failed: {first_line(error)}"),
            )
            return
        marks = [trial.marks for trial in candidate.trials]
        candidate.scores = bounded(np.concatenate([own.scores for own in marks]))
        candidate.chosen = (
            model._chosen_arguments()
            if len(self._last_folds) == 1 and len(training) < _MOST_TRAINING_ROWS
            else {}
        )
        entry = Entry(
            candidate.name,
            likelihood=model.likelihood_kind_,
            fit_seconds=sum(trial.seconds for trial in candidate.trials) / len(folds),
            parameters=model.n_parameters_,
            rows=len(training),
        )
        candidate.entry = _marked(entry, marks, weights)

    def _baseline(self) -> list[Entry]:
        if not isinstance(self.goal, Label):
            return []
        folds, started = self._last_folds, time.perf_counter()
        marks, sizes = zip(
            *(self.goal.baseline(*fold, self._weights) for fold in folds), strict=True
        )
        entry = Entry(
            "LogisticRegression",
            fit_seconds=(time.perf_counter() - started) / len(folds),
            parameters=sizes[-1],
            rows=len(folds[-1][0]),
            note="the discriminative baseline, from scikit-learn",
        )
        return [_marked(entry, marks, self._held_out_weights(folds))]

    def _configured(self, template: TableModel, column_types: dict[Name, str]) -> TableModel:
        kinds = column_types | kinds_by_name(self.table, template.column_types)
        return seeded(template, self._seed).set_params(column_types=kinds or None)

    def leaderboard(self, ranked: list[_Candidate], with_baseline: bool = False) -> Leaderboard:
        best = self._configured(ranked[0].model, self._column_types).set_params(**ranked[0].chosen)
        best.fit(self.table, sample_weight=self._weights)
        entries = [candidate.entry for candidate in ranked]
        for baseline in self._baseline() if with_baseline else ():
            ahead = [
                own for own in entries if not own.note and (own.bits or 0) <= (baseline.bits or 0)
            ]
            entries.insert(len(ahead), baseline)
        return Leaderboard(tuple(entries), best)


def _marked(entry: Entry, marks: Sequence[Marks], weights: Floats | None) -> Entry:
    scores, hits = (np.concatenate(parts) for parts in zip(*marks, strict=True))
    mean, spread = mean_and_error(bounded(scores) / math.log(2), weights)
    accuracy = mean_and_error(hits, weights)[0] if len(hits) else None
    return replace(entry, bits=-mean + 0.0, standard_error=spread, accuracy=accuracy)


def _candidates(models: Any, goal: Goal, n_rows: int) -> list[_Candidate]:
    if models is None:
        candidates = [
            _Candidate(goal.entrant(own()), own.__name__)
            for own in TABLE_MODELS
            if goal.admits(own)
        ]
        for candidate in candidates:
            if reason := candidate.model._why_unsuited(goal.schema, n_rows):
                candidate.drop(f"left out: {reason}")
        return candidates
    listed = models_listed(models, TableModel)  # type: ignore[type-abstract]
    return [_Candidate(goal.entrant(model), name) for name, model in listed.items()]


def _drop_the_weak(candidates: list[_Candidate], weights: Floats | None, goal: Goal) -> None:
    if not candidates:
        return
    leader = min(candidates, key=_rank)
    # A network gains on others as rows are added, unless the leader needs few parameters already.
    is_saturated = (leader.entry.parameters or 0) * _ROWS_A_PARAMETER < (leader.entry.rows or 0)
    is_saturated &= not isinstance(goal, Label)
    margin = goal.margin + _MARGIN_A_COLUMN * goal.n_judged_columns
    networks = [candidate for candidate in candidates if candidate.model.abilities.neural]
    best_network = min(networks, key=_rank, default=leader)
    for candidate in candidates:
        if candidate in networks and not is_saturated:
            candidate.drop_if_behind(best_network, weights, margin)
        elif not isinstance(goal, Label):
            candidate.drop_if_behind(leader, weights, goal.margin)


def _drop_between_folds(
    candidates: list[_Candidate], weights: Floats | None, goal: Goal, is_hurried: bool
) -> None:
    """Folds are all of one size. Other models than networks are cheap enough to keep ranking."""
    leader = min(candidates, key=_rank, default=None)
    for candidate in candidates:
        is_neural = candidate.model.abilities.neural
        if leader and (is_neural or (is_hurried and len(leader.scores) >= _LEAST_TO_DROP_BY)):
            candidate.drop_if_behind(leader, weights, goal.margin, 2 if is_neural else 3)


def _rank(candidate: _Candidate) -> tuple[bool, float]:
    entry = candidate.entry
    return bool(entry.note), math.inf if entry.bits is None else round(entry.bits, 9)
