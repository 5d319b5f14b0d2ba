"""One fit of a hidden Markov model, from its arguments and its training steps."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import task
from ptheta.data.encoding import Encoding, Points, has_warp
from ptheta.data.schema import Schema
from ptheta.data.sequences.forms import NAMED
from ptheta.data.warp import Warp
from ptheta.distributions.covariance import COVARIANCE_TYPES, CovariancePrior, variance_floor
from ptheta.fitting.em import Run
from ptheta.fitting.journal import Journal
from ptheta.fitting.spread import Spread
from ptheta.models.mixtures.real_matrix import describe_columns
from ptheta.models.mixtures.training import Family
from ptheta.models.sequences.columns import step_schema
from ptheta.models.sequences.hidden import drift
from ptheta.models.sequences.hidden.baum_welch import Hidden, Rules
from ptheta.models.sequences.hidden.chain import Chain
from ptheta.models.sequences.hidden.emissions import Emissions, points_of
from ptheta.models.sequences.hidden.given import (
    agreed_size,
    check_size,
    given_chain,
    given_emissions,
)
from ptheta.models.sequences.hidden.in_parts import Reader, spread_of
from ptheta.models.sequences.hidden.observed import Observed
from ptheta.models.sequences.hidden.search import Search
from ptheta.models.sequences.hidden.states import Known
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.reading import steps_of

_PARTS = ("start", "transitions", "emissions")
_IDENTITY = Warp()


class Arguments(Protocol):
    """Those of `HMM`, unchecked."""

    n_states: int | str
    max_iter: int
    tol: float | str
    n_components: int
    covariance_type: str
    reg_covar: float | str
    smoothing: float
    widening: float | str
    start: Any
    transitions: Any
    emissions: Any
    weights: Any
    fixed: Collection[str] | str
    n_init: int | str
    n_jobs: int | None


class Job:
    """`arrays` are what a checkpoint must share."""

    def __init__(self, arguments: Arguments, lesson: Lesson, y: Known | None) -> None:
        self._arguments, self._lesson, sequences = arguments, lesson, lesson.sequences
        self._chain = given_chain(arguments.start, arguments.transitions)
        given = None
        if arguments.emissions is not None:
            given = given_emissions(arguments.emissions, arguments.weights)
        self._emissions = given.emissions if given else None
        size = agreed_size(arguments.n_states, self._chain, self._emissions)
        if given:
            self.encoding, skipped = given.named_as(lesson.table), y.position if y else None
            steps = steps_of(sequences, self.encoding.schema, given.form, "HMM", skipped)
            steps = steps._replace(weights=lesson.weights)
        else:
            is_named = sequences.form.kind in NAMED
            schema = step_schema(lesson.shown or lesson.table, lesson.kinds, is_named)
            self.encoding, steps = _plain_encoding(schema), lesson.steps(schema)
        self.known = known = y.among(size) if y and (y.codes >= 0).any() else None
        self._size = check_size(len(known.label.levels)) if known else size
        points, offset = points_of(self.encoding, steps.values)
        offsets = np.broadcast_to(offset, steps.n_steps)
        if given and (is_new := offsets < -20).any():
            raise DataError(
                f"The given emissions cannot produce {sequences.describe(int(is_new.argmax()))}. "
                "List every symbol."
            )
        self._offset = float(np.average(offsets, weights=steps.step_weights()))
        codes = known.codes if known else None
        self._observed = Observed(points, steps.bounds, steps.weights, codes, arguments.n_jobs)
        self.steps, self.arrays = steps, [*steps.values, steps.bounds, steps.weights, codes]
        self.n_steps_in_parts = lesson.whole.n_steps if lesson.whole else 0
        self.search, self._widening = (
            self._search(),
            _amount_or_auto("widening", arguments.widening),
        )
        if self._widening is not None and self._widening < 1:
            raise SettingError(f"widening must be at least 1, not {self._widening}.")

    def _rules(self) -> Rules:
        arguments, chain, named = self._arguments, self._chain, self._arguments.fixed
        fixed = frozenset([named] if isinstance(named, str) else named)
        for part in fixed:
            if getattr(arguments, settings.check_choice("fixed", part, _PARTS)) is None:
                raise SettingError(f"{part} cannot be fixed, since none is given.")
        levels = self._emissions.bank.levels if self._emissions else None
        allowed = {name: own > 0 for name, own in chain.items() if not own.all()}
        return Rules(
            settings.check_amount("smoothing", arguments.smoothing),
            fixed,
            allowed.get("start", True),
            allowed.get("transitions", True),
            levels.probabilities > 0 if levels and not levels.probabilities.all() else None,
        )

    def _search(self) -> Search:
        arguments, rules = self._arguments, self._rules()
        family = _family_of(
            self.encoding,
            self._observed.points,
            settings.check_choice("covariance_type", arguments.covariance_type, COVARIANCE_TYPES),
            _amount_or_auto("reg_covar", arguments.reg_covar),
            rules.smoothing,
        )
        tol, n_components = _amount_or_auto("tol", arguments.tol), arguments.n_components
        check_size(settings.check_count("n_components", n_components) * (self._size or 1))
        return Search(
            family,
            rules,
            int(n_components),
            settings.check_count("max_iter", arguments.max_iter, least=0),
            1e-7 if tol is None else tol,
            0.001 * (tol is None),
            settings.check_count_or_auto("n_init", arguments.n_init) or (1 if tol == 0 else 8),
        )

    def _start(self, rng: np.random.Generator) -> Run[Hidden]:
        search, observed, chain, k = self.search, self._observed, self._chain, self._size
        if not k:
            with task("Choosing the number of states") as advance:
                k = search.best_size(observed, rng, advance)
        if self._emissions:
            even = Chain(np.full(k, 1 / k), np.full((k, k), 1 / k))
            emissions = _under(search.family, self._emissions)
            return Run(Hidden(replace(even, **chain), emissions, search.rules))
        if observed.known is None:
            return search.best_start(observed, k, chain, rng)
        hidden = search.from_known(observed, k, rng)
        is_plain = search.n_components == 1 and not chain
        if is_plain and observed.is_known and not np.isnan(observed.points.numbers).any():
            return Run(hidden, converged=True)
        return Run(replace(hidden, chain=replace(hidden.chain, **chain)))

    def run(self, journal: Journal, rng: np.random.Generator) -> tuple[Run[Hidden], float]:
        """Also what brings a step's mean log likelihood into the data's units."""
        search, observed, known, offset = self.search, self._observed, self.known, self._offset
        run = journal.run or self._start(rng)
        every: Observed | Spread = observed
        if whole := self._lesson.whole:
            if not (journal.run or self._emissions):
                run = Run((search.finish(observed, run) if search.tol else run).parameters)
            form, states = self._lesson.sequences.form, (known and known.label, known and known.y)
            reader = Reader(self.encoding, form, *states, observed.n_jobs)
            every, offset = spread_of(whole.parts, whole.n_steps, reader)
        if run.converged and not run.history:
            statistics = observed.executor(run.parameters.emissions).expect(run.parameters)[1]
            run = replace(run, statistics=statistics)
        else:
            with task("Fitting", None if search.tol else search.max_iter) as advance:
                run = search.finish(every, run, advance, journal.keeper())
        if numbers := run.parameters.emissions.bank.numbers:
            _ = numbers.whiteners  # Raises now if the last step collapsed.
        return run, offset

    def widening(self, hidden: Hidden) -> float:
        if not hidden.emissions.bank.numbers or "emissions" in self.search.rules.fixed:
            return 1.0
        return self._widening or drift.widening(self.search, self._observed, hidden)


def _amount_or_auto(name: str, value: Any) -> float | None:
    return None if value == "auto" else settings.check_amount(name, value)


def _plain_encoding(schema: Schema) -> Encoding:
    return Encoding(schema, {j: _IDENTITY for j, own in enumerate(schema.columns) if has_warp(own)})


def _family_of(
    encoding: Encoding, points: Points, covariance_type: str, ridge: float | None, smoothing: float
) -> Family:
    floor: Floats = np.empty(0)
    means = variances = floor
    if encoding.warps:
        names = [encoding.schema.names[j] for j in encoding.warps]
        means, variances = describe_columns(points.numbers, None, names)[:2]
        # No state is narrower than the rounding of a value. A constant still needs some width.
        grains = np.array([encoding.scale(j).grain for j in encoding.warps])
        rounding = np.maximum(np.minimum(grains**2 / 12, variances / 10), 1e-12 * variances)
        floor = np.where(variances > 0, rounding, variance_floor(points.numbers[:1], variances))
    prior = CovariancePrior(ridge, floor=floor)
    return Family(
        means,
        np.maximum(variances, floor),
        covariance_type,
        prior,
        tuple(encoding.sizes),
        encoding.n_counts,
        smoothing,
    )


def _under(family: Family, emissions: Emissions) -> Emissions:
    """Given emissions, with the smoothing of this fit."""
    bank = emissions.bank
    bank = replace(
        bank,
        levels=bank.levels and replace(bank.levels, smoothing=family.smoothing),
        numbers=bank.numbers and replace(bank.numbers, prior=family.prior),
        counts=bank.counts and replace(bank.counts, smoothing=family.smoothing),
    )
    return replace(emissions, bank=bank)
