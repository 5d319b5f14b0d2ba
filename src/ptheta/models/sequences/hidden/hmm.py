"""The hidden Markov model."""

from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ptheta.core import settings
from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.atomic import PathLike
from ptheta.core.errors import DataError, SettingError
from ptheta.core.settings import Seed
from ptheta.data.columns import Levels, separate_values
from ptheta.data.encoding import Encoding
from ptheta.data.inference import ColumnTypes
from ptheta.data.schema import Schema, Values
from ptheta.data.sequences.forms import NAMED
from ptheta.data.sequences.sequences import Sequences
from ptheta.distributions.normal import Normal
from ptheta.fitting import stepwise
from ptheta.fitting.stepwise import Memory
from ptheta.models.classifiers.labels import class_names
from ptheta.models.conditional import Conditional
from ptheta.models.contract import Abilities
from ptheta.models.sequences.base import SequenceModel
from ptheta.models.sequences.excerpt import WholeSequences
from ptheta.models.sequences.hidden import batches, fitting, spelling
from ptheta.models.sequences.hidden.baum_welch import Hidden, Rules, naming_impossible_steps
from ptheta.models.sequences.hidden.chain import Chain
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.hidden.given import agreed_size, given_chain, given_emissions
from ptheta.models.sequences.hidden.in_parts import Reader
from ptheta.models.sequences.hidden.inference import Inference
from ptheta.models.sequences.hidden.spelling import Clues
from ptheta.models.sequences.hidden.states import Known, known_states, numbered
from ptheta.models.sequences.lesson import Lesson
from ptheta.models.sequences.mistakes import refuses_lengths
from ptheta.models.sequences.reading import positions_of
from ptheta.models.sequences.steps import Steps
from ptheta.models.training_table import levels_among

Result = TypeVar("Result")


class HMM(SequenceModel):
    """A chain of hidden states, each of which emits symbols, numbers, counts or mixed columns.

    Args:
        n_states: "auto" chooses on held-out steps, or takes the states that `y` names.
        n_components: the mixture components of each state.
        covariance_type, reg_covar: as for `GaussianMixture`.
        smoothing: the imaginary starts, moves and emissions of each state.
        widening: what the fitted covariances are multiplied by. "auto" is 1 unless the states
            drift, and then what predicts later steps best from earlier ones.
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
    widening_: float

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
        widening: float | str = 1.0,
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
        self.widening = widening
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
        agreed_size(model.n_states, {"start": chain.start}, given.emissions)
        model.encoding_, model.chain_, model.emissions_ = given.encoding, chain, given.emissions
        model.label_, model.clues_, model.widening_ = numbered(chain.n_states), None, 1.0
        model._adopt_by_hand(given.encoding.schema, given.form)
        return model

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
        sequences, weights = self._batch(X, sample_weight)
        # No symbol is too rare to keep.
        is_named = self.form_.kind in NAMED
        declared = levels_among(self.column_types) if is_named else self.schema_.names
        reader = Reader(self.encoding_, self.form_, self.label_, y, self.n_jobs)
        hidden = Hidden(self.chain_, self.emissions_.widened(1 / self.widening_), self.rules_)
        with naming_impossible_steps(sequences):
            self.encoding_, hidden, self.memory_ = batches.step(
                reader, hidden, memory, sequences, weights, declared
            )
        self.chain_, self.emissions_ = hidden.chain, hidden.emissions.widened(self.widening_)
        self.schema_ = self.encoding_.schema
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
        with naming_impossible_steps(None if lesson.whole else lesson.sequences):
            job = fitting.Job(self, lesson, y)
            run, offset = job.run(self._journal(job.arrays, job.n_steps_in_parts), rng)
        hidden, known, schema = run.parameters, job.known, job.encoding.schema
        self.widening_ = job.widening(hidden)
        self.encoding_, self.chain_, self.rules_ = job.encoding, hidden.chain, hidden.rules
        self.emissions_ = hidden.emissions.widened(self.widening_)
        self.label_ = known.label if known else numbered(hidden.chain.n_states)
        self.clues_ = known and spelling.clues_of(schema, job.steps, known.codes, hidden.emissions)
        self.memory_ = stepwise.remembered(run, job.n_steps_in_parts or job.steps.total_weight)
        self._record(run, offset, job.search.tol)
        return schema, job.steps

    def _infer(
        self, steps: Steps, sequences: Sequences, work: Callable[[Inference], Result]
    ) -> Result:
        hints = None
        if self.clues_ and steps.n_steps:
            at = positions_of(sequences, self.schema_, self.form_, "HMM")[0]
            hints = self.clues_.hints(self.schema_, self.emissions_, steps, sequences, at)
        with naming_impossible_steps(sequences):
            return work(
                Inference(self.encoding_, self.chain_, self.emissions_, steps, hints, self.n_jobs)
            )

    def _by_step(self, X: Any, work: Callable[[Inference], Array]) -> Any:
        steps, sequences = self._read(X)
        return sequences.shaped(self._infer(steps, sequences, work))

    def _named(self, path: Ints) -> Array:
        levels = self.label_.levels
        is_numbered = self.label_.storage.numpy_type == path.dtype and levels == tuple(
            range(len(levels))
        )
        return path if is_numbered else self.states_[path]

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
        self._require_fitted()
        return self.chain_.n_states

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
