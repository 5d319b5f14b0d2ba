"""The hidden Markov model."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError
from ptheta.core.progress import task
from ptheta.core.settings import Seed
from ptheta.data.columns import UNSEEN, Levels, separate_values
from ptheta.data.encoding import Encoding
from ptheta.data.inference import ColumnTypes
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences
from ptheta.data.storage import as_arrow
from ptheta.data.text import is_text
from ptheta.distributions.covariance import COVARIANCE_TYPES
from ptheta.distributions.normal import Normal
from ptheta.fitting import stepwise
from ptheta.fitting.em import Run
from ptheta.fitting.spread import Spread
from ptheta.fitting.stepwise import Memory
from ptheta.models.classifiers.labels import class_names
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Abilities
from ptheta.models.mixtures.growing import grown
from ptheta.models.sequences.base import (
    Lesson,
    SequenceModel,
    impossible_error,
    positions_of,
    steps_of,
)
from ptheta.models.sequences.columns import step_schema
from ptheta.models.sequences.excerpt import WholeSequences
from ptheta.models.sequences.hidden import fitting
from ptheta.models.sequences.hidden.baum_welch import Hidden, ImpossibleStepError, Rules
from ptheta.models.sequences.hidden.chain import Chain
from ptheta.models.sequences.hidden.emissions import Emissions, points_of
from ptheta.models.sequences.hidden.given import given_chain, given_emissions
from ptheta.models.sequences.hidden.in_parts import Reader, spread_of
from ptheta.models.sequences.hidden.inference import Inference
from ptheta.models.sequences.hidden.observed import Observed
from ptheta.models.sequences.hidden.search import Search
from ptheta.models.sequences.hidden.spelling import Clues
from ptheta.models.sequences.hidden.states import Known, known_states, numbered
from ptheta.models.sequences.mistakes import refuses_lengths
from ptheta.models.sequences.steps import Steps
from ptheta.models.table_model import levels_among

Result = TypeVar("Result")

_PARTS = ("start", "transitions", "emissions")
_MOST_STATES = 4096


class HMM(SequenceModel):
    """A chain of hidden states, each of which emits symbols, numbers, counts or mixed columns.

    Args:
        n_states: "auto" chooses on held-out steps, or takes the states that `y` names.
        n_components: the mixture components of each state.
        covariance_type, reg_covar: as for `GaussianMixture`.
        smoothing: the imaginary starts, moves and emissions of each state.
        start, transitions, emissions, weights: where EM starts, as for `from_parameters`. Their
            zeros stay zero.
        fixed: which of "start", "transitions" and "emissions" keep their given values.
        tol: EM stops when a step's mean log likelihood gains less; 0 runs all of `max_iter`.
            "auto" stops when the gain is small beside what fitting noise alone would gain.
        checkpoint: a file to keep the state of EM in, and to resume from if it is there.
        n_init: the starts to race. "auto" is 8, or 1 if `tol` is 0. Symbols get as many again.

    >>> model = HMM.from_parameters([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]])
    >>> model.filter([0, 1, 1])[0].round(6).tolist(), model.smooth([0, 1, 1])[0].round(6).tolist()
    ([0.8, 0.2], [0.440748, 0.559252])
    """

    abilities = Abilities(
        summary="hidden states behind symbols, numbers or mixed columns",
        data="sequences",
        columns="any",
        likelihood="exact",
        conditions="exact",
        marginalises_gaps=True,
    )
    _unsaved_arguments = ("emissions",)
    _fits_in_parts = True
    encoding_: Encoding
    rules_: Rules
    memory_: Memory | None
    chain_: Chain
    emissions_: Emissions
    label_: Levels
    clues_: Clues | None

    def __init__(
        self,
        n_states: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        reg_covar: float | str = "auto",
        smoothing: float = 1.0,
        start: Any = None,
        transitions: Any = None,
        emissions: Any = None,
        weights: Any = None,
        fixed: Collection[str] | str = (),
        n_init: int | str = "auto",
        column_types: ColumnTypes = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.n_states = n_states
        self.max_iter = max_iter
        self.tol = tol
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.smoothing = smoothing
        self.start = start
        self.transitions = transitions
        self.emissions = emissions
        self.weights = weights
        self.fixed = fixed
        self.n_init = n_init
        self.column_types = column_types
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint

    @classmethod
    def from_parameters(
        cls, start: Any, transitions: Any, emissions: Any, weights: Any = None, **arguments: Any
    ) -> Self:
        """A model made by hand, which `fit` goes on from. Other `arguments` are the constructor's.

        `emissions` is a bank from `ptheta.distributions` with a component for each state, a mapping
        from columns to such banks, or a matrix of each state's chances of the symbols 0, 1, ...
        With `weights` (states, m), the banks have m components for each state in turn.
        """
        model = cls(
            start=start, transitions=transitions, emissions=emissions, weights=weights, **arguments
        )
        chain, given = Chain(**given_chain(start, transitions)), given_emissions(emissions, weights)
        k = model._given_size({"start": chain.start}, given.emissions)
        model._adopt(given.encoding, chain, given.emissions, numbered(k or 0), None)
        model._adopt_by_hand(given.encoding.schema, given.form)
        return model

    def _adopt(
        self,
        encoding: Encoding,
        chain: Chain,
        emissions: Emissions,
        label: Levels,
        clues: Clues | None,
    ) -> None:
        self.encoding_, self.chain_, self.emissions_ = encoding, chain, emissions
        self.label_, self.clues_ = label, clues

    def _given_size(self, chain: dict[str, Floats], emissions: Emissions | None) -> int | None:
        sizes = {name: len(own) for name, own in chain.items()}
        sizes |= {"emissions": len(emissions.weights)} if emissions else {}
        if size := settings.check_count_or_auto("n_states", self.n_states):
            sizes["n_states"] = size
        if len(set(sizes.values())) > 1:
            counts = ", ".join(f"{name} {size}" for name, size in sizes.items())
            raise SettingError(f"These must agree on the number of states: {counts}.")
        return next(iter(sizes.values()), None)

    @refuses_lengths
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from sequences. `y` is their known states, or the name of the column of those.

        A state of None is unknown, as are all those of a sequence that has None for its list.
        """
        return super().fit(X, y, sample_weight)

    @refuses_lengths
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more sequences, by one step of EM. The first batch is a `fit`.

        That one settles the states. Symbols and levels may come later.
        """
        if not (memory := vars(self).get("memory_")):
            return self.fit(X, y, sample_weight)
        (sequences, weights), (starts, moves, (totals, own), _) = (
            self._batch(X, sample_weight),
            memory.statistics,
        )
        skipped = None if y is None else known_states(sequences, y).position
        positions = positions_of(sequences, self.schema_, self.form_, "HMM", skipped)
        cells = [None if at is None else sequences.table.column(at) for at in positions]
        encoding, bank, visits = self.encoding_, self.emissions_.bank, starts + moves.sum(axis=0)
        # No symbol is too rare to keep. Zeros that the user gave are of the old ones alone.
        declared = (
            levels_among(self.column_types) if self.form_.kind in NAMED else self.schema_.names
        )
        if self.rules_.may_emit is None and "emissions" not in self.rules_.fixed:
            shares = (visits[:, None] * self.emissions_.weights).ravel()
            encoding, bank, own = grown(encoding, bank, own, shares, cells, declared)
        hidden = Hidden(self.chain_, replace(self.emissions_, bank=bank), self.rules_)
        observed = Reader(encoding, self.form_, self.label_, y, self.n_jobs).read(
            sequences, weights
        )
        assert observed
        memory = Memory((starts, moves, (totals, own), []), memory.weight)
        is_known = observed[0].known is not None and observed[0].known.min() >= 0
        try:
            run, self.memory_ = stepwise.step(
                hidden,
                memory,
                observed[0].executor(hidden.emissions),
                1.0 if is_known else stepwise.FORGETFUL,
            )
        except ImpossibleStepError as error:
            raise impossible_error(sequences, error.args[0]) from None
        self._adopt(
            encoding, run.parameters.chain, run.parameters.emissions, self.label_, self.clues_
        )
        self.schema_ = encoding.schema
        return self

    def _labels(self, sequences: Sequences, y: Any, whole: WholeSequences | None) -> Known | None:
        return None if y is None else known_states(sequences, y, whole and whole.table)

    def _learned_positions(self, sequences: Sequences, y: Known | None) -> list[int]:
        positions = [at for at in sequences.value_positions if not (y and at == y.position)]
        if not positions:
            raise DataError("There is no column beside the states to learn from.")
        return positions

    def _learn(
        self, lesson: Lesson, y: Known | None, rng: np.random.Generator
    ) -> tuple[Schema, Steps]:
        chain, sequences = given_chain(self.start, self.transitions), lesson.sequences
        given = None if self.emissions is None else given_emissions(self.emissions, self.weights)
        emissions = given.emissions if given else None
        k = self._given_size(chain, emissions)
        if given:
            encoding = given.named_as(lesson.table)
            steps = steps_of(
                sequences, encoding.schema, given.form, "HMM", y.position if y else None
            )
            steps = steps._replace(weights=lesson.weights)
        else:
            encoding = fitting.plain_encoding(
                step_schema(
                    lesson.shown or lesson.table, lesson.kinds, sequences.form.kind in NAMED
                )
            )
            steps = lesson.steps(encoding.schema)
        known = y.among(k) if y and (y.codes >= 0).any() else None
        points, offset = points_of(encoding, steps.values)
        if given and (is_new := np.broadcast_to(offset, steps.n_steps) < -20).any():
            raise DataError(
                f"The given emissions cannot produce {sequences.describe(int(is_new.argmax()))}. "
                "List every symbol."
            )
        observed = Observed(
            points, steps.bounds, steps.weights, known.codes if known else None, self.n_jobs
        )
        search = self._search(encoding, observed, chain, emissions)
        k = len(known.label.levels) if known else k
        if k and k > _MOST_STATES:
            raise SettingError(f"There can be at most {_MOST_STATES:,} states, not {k:,}.")
        whole, every = lesson.whole, cast(Observed | Spread, observed)
        offset = float(
            np.average(np.broadcast_to(offset, steps.n_steps), weights=steps.step_weights())
        )
        journal = self._journal(
            [*steps.values, steps.bounds, steps.weights, observed.known],
            whole.n_steps if whole else 0,
        )
        try:
            run = journal.run or self._start(search, observed, k, chain, emissions, rng)
            if whole:
                if not (journal.run or given):
                    run = Run((search.finish(observed, run) if search.tol else run).parameters)
                reader = Reader(
                    encoding, sequences.form, known and known.label, known and known.y, self.n_jobs
                )
                every, offset = spread_of(whole.parts, whole.n_steps, reader)
            if run.converged and not run.history:
                statistics = observed.executor(run.parameters.emissions).expect(run.parameters)[1]
                run = replace(run, statistics=statistics)
            else:
                with task("Fitting", None if search.tol else search.max_iter) as advance:
                    run = search.finish(every, run, advance, journal.keeper())
        except ImpossibleStepError as error:
            if whole:
                raise DataError(
                    "The model gives probability 0 to a step. Score the sequences to find it."
                ) from None
            raise impossible_error(sequences, error.args[0]) from None
        hidden = run.parameters
        if hidden.emissions.bank.numbers:
            _ = hidden.emissions.bank.numbers.whiteners  # Raises now if the last step collapsed.
        label = known.label if known else numbered(hidden.chain.n_states)
        self._adopt(
            encoding, hidden.chain, hidden.emissions, label, _clues(encoding, steps, known, hidden)
        )
        n_steps = whole.n_steps if whole else steps.total_weight
        self.rules_, self.memory_ = search.rules, stepwise.remembered(run, n_steps)
        self._record(run, offset, search.tol)
        return encoding.schema, steps

    def _search(
        self,
        encoding: Encoding,
        observed: Observed,
        chain: dict[str, Floats],
        emissions: Emissions | None,
    ) -> Search:
        fixed = frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed)
        for part in fixed:
            if getattr(self, settings.check_choice("fixed", part, _PARTS)) is None:
                raise SettingError(f"{part} cannot be fixed, since none is given.")
        smoothing = settings.check_amount("smoothing", self.smoothing)
        levels = emissions.bank.levels if emissions else None
        rules = Rules(
            smoothing,
            fixed,
            chain["start"] > 0 if "start" in chain else True,
            chain["transitions"] > 0 if "transitions" in chain else True,
            levels.probabilities > 0 if levels and not levels.probabilities.all() else None,
        )
        family = fitting.family_of(
            encoding,
            observed.points,
            settings.check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES),
            None
            if self.reg_covar == "auto"
            else settings.check_amount("reg_covar", self.reg_covar),
            smoothing,
        )
        tol = 1e-7 if self.tol == "auto" else settings.check_amount("tol", self.tol)
        return Search(
            family,
            rules,
            settings.check_count("n_components", self.n_components),
            settings.check_count("max_iter", self.max_iter, least=0),
            tol,
            0.001 * (self.tol == "auto"),
            settings.check_count_or_auto("n_init", self.n_init) or (8 if tol else 1),
        )

    def _start(
        self,
        search: Search,
        observed: Observed,
        k: int | None,
        chain: dict[str, Floats],
        emissions: Emissions | None,
        rng: np.random.Generator,
    ) -> Run[Hidden]:
        if not k:
            with task("Choosing the number of states") as advance:
                k = search.best_size(observed, rng, advance)
        if emissions:
            even = Chain(np.full(k, 1 / k), np.full((k, k), 1 / k))
            run = Run(
                Hidden(
                    replace(even, **chain), fitting.under(search.family, emissions), search.rules
                )
            )
        elif observed.known is not None:
            hidden = search.from_known(observed, k, rng)
            run = Run(replace(hidden, chain=replace(hidden.chain, **chain)))
            if (
                observed.known.min() >= 0
                and search.n_components == 1
                and not chain
                and not np.isnan(observed.points.numbers).any()
            ):
                return Run(hidden, converged=True)
        else:
            run = search.best_start(observed, k, chain, rng)
        return run

    def _infer(
        self, steps: Steps, sequences: Sequences, work: Callable[[Inference], Result]
    ) -> Result:
        hints = self._hints(steps, sequences) if self.clues_ else None
        try:
            return work(
                Inference(self.encoding_, self.chain_, self.emissions_, steps, hints, self.n_jobs)
            )
        except ImpossibleStepError as error:
            raise impossible_error(sequences, error.args[0]) from None

    def _hints(self, steps: Steps, sequences: Sequences) -> tuple[Ints, Floats] | None:
        """What the spelling of each unseen word says."""
        unseen, column, levels = (
            np.flatnonzero(steps.values[0] == UNSEEN),
            self.schema_.columns[0],
            self.emissions_.bank.levels,
        )
        if not len(unseen):
            return None
        assert self.clues_ and levels and isinstance(column, Levels)
        cells = as_arrow(
            sequences.table.column(positions_of(sequences, self.schema_, self.form_, "HMM")[0])
        )
        words = cells.take(sequences.rows[unseen]).dictionary_encode()
        odds = []
        for word in map(str, words.dictionary.to_pylist()):
            code = max(column.code(word.lower()), column.code(word.capitalize()))
            odds.append(
                self.clues_.log_odds(word, None if code < 0 else levels.probabilities[:, code])
            )
        return unseen, np.array(odds)[words.indices.to_numpy()]

    def _by_step(self, X: Any, work: Callable[[Inference], Array]) -> Any:
        steps, sequences = self._read(X)
        return sequences.shaped(self._infer(steps, sequences, work))

    def _named(self, path: Ints) -> Array:
        names = self.states_
        return (
            path
            if names.dtype == path.dtype and np.array_equal(names, range(len(names)))
            else names[path]
        )

    @refuses_lengths
    def predict(self, X: Any) -> Any:
        """The most probable path of states (Viterbi)."""
        return self._by_step(X, lambda inference: self._named(inference.best_path()))

    def _best_path(self, sequences: Sequences) -> Ints:
        return self._infer(self._steps(sequences), sequences, Inference.best_path)

    @refuses_lengths
    def filter(self, X: Any) -> Any:
        """(steps, states): the probability of each state, given the steps so far, its own too."""
        return self._by_step(X, Inference.filtered)

    @refuses_lengths
    def smooth(self, X: Any) -> Any:
        """(steps, states): the probability of each state, given the whole sequence."""
        return self._by_step(X, Inference.smoothed)

    predict_proba = smooth

    def sample_paths(self, X: Any, n: int = 1, random_state: Seed = None) -> Any:
        """(steps, n): paths of states, drawn given the whole sequence."""
        count, rng = settings.check_count("n", n), settings.generator(random_state)
        return self._by_step(X, lambda inference: self._named(inference.drawn_paths(count, rng)))

    def _log_steps(self, steps: Steps, sequences: Sequences) -> Floats:
        return self._infer(steps, sequences, Inference.log_steps)

    def _draw(
        self, bounds: Ints, past: tuple[Steps, Sequences] | None, rng: np.random.Generator
    ) -> Values:
        starts = self._infer(*past, Inference.next_states) if past else self.chain_.start[None]
        components = self.emissions_.draw_components(self.chain_.draw(starts, bounds, rng), rng)
        return self.encoding_.decode(self.emissions_.bank.draw(components, rng))

    def _fill(self, steps: Steps, sequences: Sequences, rng: np.random.Generator | None) -> Values:
        return self._infer(
            steps, sequences, lambda own: own.drawn_gaps(rng) if rng else own.guesses()
        )

    def _ahead(self, steps: Steps, sequences: Sequences, count: int) -> dict[int, Conditional]:
        return self._infer(steps, sequences, lambda inference: inference.ahead(count))

    @property
    def states_(self) -> Array:
        """Their names: those in y, or numbers from 0."""
        self._require_fitted()
        return class_names(self.label_)

    @property
    def n_states_(self) -> int:
        return len(self.states_)

    @property
    def start_(self) -> Floats:
        self._require_fitted()
        return self.chain_.start

    @property
    def transitions_(self) -> Floats:
        self._require_fitted()
        return self.chain_.transitions

    @property
    def _normal(self) -> Normal:
        self._require_fitted()
        if not self.emissions_.bank.numbers:
            raise AttributeError("This HMM has no real columns. See emission_table.")
        return self.emissions_.bank.numbers

    @property
    def means_(self) -> Floats:
        """(states, real columns); with mixtures, a row for each component, state by state."""
        return self._normal.means

    @property
    def covariances_(self) -> Floats:
        return self._normal.covariances

    def emission_table(self, column: Any = None) -> pd.DataFrame:
        """What each state emits in one column: each level's chance, or a number's mean."""
        self._require_fitted()
        columns = self.emissions_.given_states(self.encoding_, np.eye(self.n_states_))
        if column is None and len(columns) > 1:
            raise SettingError("Name the column.")
        chosen = (
            self.schema_.columns[next(iter(columns))] if column is None else self.schema_[column]
        )
        own = columns[self.schema_.names.index(chosen.name)]
        if separate_values(chosen) is not None:
            return pd.DataFrame(own.probabilities(), self.states_, own.levels)
        return pd.DataFrame({"mean": own.mean()}, self.states_)

    @property
    def n_parameters_(self) -> int:
        free = [np.count_nonzero(own) for own in (self.start_, self.transitions_)]
        return int(sum(free)) - 1 - self.n_states_ + self.emissions_.n_parameters

    def _chosen_arguments(self) -> dict[str, Any]:
        return {"n_states": self.n_states_}

    def _transitions(self) -> pd.DataFrame:
        return pd.DataFrame(self.transitions_, self.states_, self.states_)


def _clues(encoding: Encoding, steps: Steps, known: Known | None, hidden: Hidden) -> Clues | None:
    column = encoding.schema.columns[0]
    is_words = (
        len(steps.values) == 1 and isinstance(column, Levels) and is_text(column.storage.type)
    )
    if not (
        known and is_words and isinstance(column, Levels) and hidden.emissions.weights.shape[1] == 1
    ):
        return None
    codes = np.fmax(steps.values[0], -1).astype(np.intp)
    return Clues.fit(column.levels, codes, known.codes, hidden.chain.n_states)
