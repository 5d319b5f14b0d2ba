"""Ranking models of sequences on held-out steps."""

import math
import time
from typing import Any

import numpy as np

from ptheta.api.catalogue import SEQUENCE_MODELS, models_listed, seeded
from ptheta.api.leaderboard import Entry, Leaderboard
from ptheta.core.errors import DataError, PthetaError, SettingError, first_line
from ptheta.core.progress import muted, task, tell
from ptheta.core.settings import Seed, check_weights, generator
from ptheta.data.columns import Identifier, Levels, Numbers
from ptheta.data.inference import ColumnTypes, infer_schema, kinds_by_name
from ptheta.data.schema import Schema
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import Name
from ptheta.fitting.sizing import block_means, bounded, mean_and_error
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.columns import step_schema
from ptheta.models.sequences.hidden.hmm import HMM
from ptheta.models.sequences.steps import split

_LEAST_STEPS = 5
_BLOCKS = 40
# Baum-Welch learns too slowly from so many symbols for `fit` to wait for it.
_MOST_HIDDEN_SYMBOLS = 2000


def rank_models(
    data: Sequences,
    models: Any,
    target: Name,
    sample_weight: Any,
    column_types: ColumnTypes,
    random_state: Seed,
    is_thorough: bool,
) -> Leaderboard:
    if target is not None:
        if is_thorough:
            raise SettingError("Only HMM learns from known states, so there is nothing to compare.")
        best = HMM(column_types=column_types, random_state=random_state).fit(
            data, target, sample_weight
        )
        return Leaderboard((Entry("HMM"),), best, "step")
    contest = _Contest(data.with_found_order(), sample_weight, column_types, random_state)
    if models is None:
        listed = {family.__name__: family() for family in SEQUENCE_MODELS}
        notes = {name: contest.why_left_out(model, is_thorough) for name, model in listed.items()}
        if not is_thorough:
            contest.tell_what_rules_out(listed, notes)
    else:
        listed, notes = models_listed(models, SequenceModel), {}  # type: ignore[type-abstract]
    running = [name for name in listed if not notes.get(name)]
    entries = [Entry(name) for name in running]
    if is_thorough or (len(running) > 1 and contest.n_held_out >= _LEAST_STEPS):
        with task("Comparing models", len(running)) as advance:
            for at, name in enumerate(running):
                entries[at] = contest.entry(name, listed[name])
                advance(1)
        entries.sort(key=lambda entry: math.inf if entry.bits is None else round(entry.bits, 9))
        if entries[0].bits is None:
            raise contest.errors[0]
    entries += [Entry(name, note=f"left out: {note}") for name, note in notes.items() if note]
    best = contest.configured(listed[entries[0].model], contest.declared)
    return Leaderboard(tuple(entries), best.fit(contest.data, sample_weight=sample_weight), "step")


class _Contest:
    def __init__(
        self, data: Sequences, sample_weight: Any, column_types: ColumnTypes, random_state: Seed
    ) -> None:
        data.require_steps()
        self.data, rng = data, generator(random_state)
        self._seed = None if random_state is None else int(rng.integers(2**31))
        self._weights, self._split = (
            check_weights(sample_weight, len(data)),
            split(data.bounds, rng),
        )
        self.n_held_out, self.errors = int(self._split.held_out.sum()), list[Exception]()
        table, self.declared = (
            data.table.select(data.value_positions),
            kinds_by_name(data.table, column_types),
        )
        kinds = {name: kind for name, kind in self.declared.items() if name in table.names}
        with muted():
            self._schema = step_schema(table, kinds, data.form.kind in NAMED)
            recorded = infer_schema(table, kinds, None)[0].columns
        self._widths = {
            own.name: own.scale.grain or 1.0 for own in recorded if isinstance(own, Numbers)
        }

    def why_left_out(self, model: SequenceModel, is_thorough: bool) -> str | None:
        first, *others = self._schema.columns
        is_text = (
            not others and isinstance(first, Levels) and len(first.levels) > _MOST_HIDDEN_SYMBOLS
        )
        if isinstance(model, HMM) and is_text and not is_thorough:
            return "it is slow to learn from so many symbols; compare tries it"
        return model._why_unsuited(self._schema)

    def tell_what_rules_out(
        self, listed: dict[str, SequenceModel], notes: dict[str, str | None]
    ) -> None:
        """Only the linear models follow a trend, so real columns lose much without them."""
        names = [name for name, model in listed.items() if model.abilities.columns == "real"]
        if "real" in self._schema.kinds.values() and (note := notes[names[0]]):
            tell(
                f"{' and '.join(names)} are left out because {note}, so forecasts will follow no "
                "trend. To let them compete, drop that column or, if it holds numbers or truth "
                "values, declare it real."
            )

    def configured(self, template: SequenceModel, kinds: dict[Name, str]) -> SequenceModel:
        kinds = kinds | kinds_by_name(self.data.table, template.column_types)
        return seeded(template, self._seed).set_params(column_types=kinds or None)

    def entry(self, name: str, template: SequenceModel) -> Entry:
        if self.n_held_out < _LEAST_STEPS:
            raise DataError(f"Comparing models takes at least {5 * _LEAST_STEPS} steps.")
        training, checked, held_out = self._split
        model = self.configured(template, self.declared | _settled_kinds(self._schema, template))
        weights, started = self._weights, time.perf_counter()
        try:
            with muted():
                model.fit(
                    self.data.parts(*training),
                    None,
                    None if weights is None else weights[training.owners],
                )
            seconds = time.perf_counter() - started
            scores = bounded(model._log_recorded(self.data.parts(*checked), self._widths)[held_out])
        except (PthetaError, np.linalg.LinAlgError) as error:
            self.errors.append(error)
            return Entry(name, note=f"failed: {first_line(error)}")
        if weights is not None:
            weights = np.repeat(weights[checked.owners], checked.ends - checked.starts)[held_out]
        mean, error_ = mean_and_error(block_means(scores / math.log(2), weights, _BLOCKS), None)
        return Entry(
            name,
            -mean,
            error_,
            model.likelihood_kind_,
            seconds,
            model.n_parameters_,
            int(training.bounds[-1]),
        )


def _settled_kinds(schema: Schema, model: SequenceModel) -> dict[Name, str]:
    """What a part of the steps must not decide anew: the columns left out, symbols or real."""
    kinds = {own.name: "identifier" for own in schema.columns if isinstance(own, Identifier)}
    if model.abilities.columns == "real":
        return kinds | {own.name: "real" for own in schema.columns if own.kind == "real"}
    first, *others = schema.columns
    if isinstance(first, Levels) and not others:
        return {first.name: "categorical"}
    return kinds
