"""Where Baum-Welch starts from, and how many states to have."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.progress import Advance
from ptheta.distributions.categorical import Categorical
from ptheta.fitting import sizing
from ptheta.fitting.em import Run, race, run_em
from ptheta.fitting.spread import Spread
from ptheta.models.mixtures.starts import Starts
from ptheta.models.mixtures.training import Family, Training
from ptheta.models.sequences.hidden.baum_welch import Hidden, Rules
from ptheta.models.sequences.hidden.chain import Chain, closing_of
from ptheta.models.sequences.hidden.emissions import Emissions
from ptheta.models.sequences.hidden.observed import Observed
from ptheta.models.sequences.steps import excerpts, split

_RACED_STEPS = 50_000
_STEPS_A_STATE = 20
_MOST_STATES = 128
_STEPS_TO_HOLD_OUT = 100
_BLOCKS = 40


@dataclass(frozen=True)
class Search:
    """`noise_share` is as for mixtures: EM stops once it gains little beside what noise would."""

    family: Family
    rules: Rules
    n_components: int
    max_iter: int
    tol: float
    noise_share: float
    n_starts: int

    def finish(
        self,
        steps: Observed | Spread,
        run: Run[Hidden],
        advance: Advance | None = None,
        keep: Callable[[Run[Hidden]], None] | None = None,
    ) -> Run[Hidden]:
        executor = steps if isinstance(steps, Spread) else steps.executor(run.parameters.emissions)
        return run_em(
            run, executor, self.max_iter, self._tolerance(steps, run.parameters), advance, keep
        )

    def _tolerance(self, steps: Observed | Spread, hidden: Hidden) -> float:
        n_steps = steps.total_weight if isinstance(steps, Spread) else steps.n_steps
        return max(self.tol, min(self.noise_share * hidden.n_parameters / n_steps, 0.01))

    def training(self, observed: Observed) -> Training:
        return Training(observed.points, observed.step_weights, self.family, observed.n_jobs)

    def counted(self, observed: Observed, states: Ints, k: int, rng: np.random.Generator) -> Hidden:
        """From a state for each step. Steps of state -1 are left out."""
        weights = observed.step_weights
        weights = np.ones(len(states)) if weights is None else weights
        is_last = closing_of(observed.bounds) > 0
        moves = (states[:-1] >= 0) & (states[1:] >= 0) & ~is_last[:-1]
        pairs = np.bincount((states[:-1] * k + states[1:])[moves], weights[:-1][moves], k * k)
        firsts = np.roll(is_last, 1) & (states >= 0)
        rules, even = self.rules, np.full((k, k), 1 / k)
        chain = Chain(
            rules.shares(np.bincount(states[firsts], weights[firsts], k), rules.may_start, even[0]),
            rules.shares(pairs.reshape(k, k), rules.may_move, even),
        )
        training = self.training(observed)
        training = training if states.min() >= 0 else training.take(states >= 0)
        return Hidden(chain, self._emissions(training, states[states >= 0], k, rng), rules)

    def _emissions(
        self, training: Training, states: Ints, k: int, rng: np.random.Generator
    ) -> Emissions:
        m, labels = self.n_components, states * self.n_components
        for state in range(k * (m > 1)):
            if len(own := np.flatnonzero(states == state)):
                labels[own] += Starts(training.take(own), m, rng).partition()
        density = training.from_labels(labels, np.tile(self.family.centre, (k * m, 1)))
        if density.bank.numbers:
            # Moments about each state's own mean lose nothing to cancellation.
            density = training.from_labels(labels, density.bank.numbers.means)
        weights = density.weights.reshape(k, m) + 1e-6 / k
        return Emissions(weights / weights.sum(axis=1, keepdims=True), density.bank)

    def _loosened(self, hidden: Hidden, share: float) -> Hidden:
        """EM never revives a zero, so a start must have none of its own."""
        rules, k = replace(self.rules, smoothing=share), hidden.chain.n_states
        chain = Chain(
            rules.shares(np.ones(k), rules.may_start, hidden.chain.start),
            rules.shares(hidden.chain.transitions, rules.may_move, hidden.chain.transitions),
        )
        bank = hidden.emissions.bank
        if levels := bank.levels:
            softer = levels.probabilities + share * levels.probabilities.mean(axis=0)
            bank = replace(bank, levels=replace(levels, probabilities=softer / (1 + share)))
        return Hidden(chain, replace(hidden.emissions, bank=bank), self.rules)

    @property
    def _emits_symbols(self) -> bool:
        family = self.family
        return len(family.sizes) == 1 and not (len(family.centre) or family.n_counts)

    def _by_clusters(self, observed: Observed, k: int, rng: np.random.Generator) -> Hidden:
        """States that look different."""
        if not self._emits_symbols:
            states = Starts(self.training(observed), k, rng).partition()
            return self._loosened(self.counted(observed, states, k, rng), 0.1)
        # One symbol is near no other, so each state favours some at random.
        hidden = self.counted(observed, rng.integers(k, size=observed.n_steps), k, rng)
        levels = hidden.emissions.bank.levels
        assert levels
        odds = levels.probabilities.mean(axis=0) * rng.gamma(1.0, size=levels.probabilities.shape)
        levels = replace(
            levels, probabilities=Categorical.from_counts(odds, levels.sizes.tolist()).probabilities
        )
        emissions = replace(hidden.emissions, bank=replace(hidden.emissions.bank, levels=levels))
        return self._loosened(
            Hidden(Chain(hidden.chain.start, rng.dirichlet(np.ones(k), k)), emissions, self.rules),
            0.1,
        )

    def _by_cycles(self, observed: Observed, k: int, rng: np.random.Generator) -> Hidden:
        """States that take turns, as in codons. From even transitions, EM crawls on a plateau."""
        hidden = self._by_clusters(observed, k, rng)
        chain = Chain(hidden.chain.start, np.eye(k)[rng.permutation(k)])
        return self._loosened(replace(hidden, chain=chain), 0.03)

    def _by_stretches(self, observed: Observed, k: int, rng: np.random.Generator) -> Hidden:
        """States that last, however alike their steps are."""
        n_stretches = min(k * int(rng.integers(1, 5)), observed.n_steps)
        cuts = np.sort(rng.random(n_stretches - 1) + np.arange(n_stretches - 1) + 0.5) / n_stretches
        stretch = cuts.searchsorted((np.arange(observed.n_steps) + 0.5) / observed.n_steps)
        states = (rng.permutation(n_stretches) % k)[stretch]
        return self._loosened(self.counted(observed, states, k, rng), 10 ** rng.uniform(-2.5, -0.7))

    def _by_position(self, observed: Observed, k: int, rng: np.random.Generator) -> Hidden:
        """States that come one after another, as zeros among the transitions often ask."""
        lengths = np.diff(observed.bounds)
        positions = np.arange(observed.n_steps) - np.repeat(observed.bounds[:-1], lengths)
        return self._loosened(
            self.counted(observed, positions * k // np.repeat(lengths, lengths), k, rng), 0.1
        )

    def from_known(self, observed: Observed, k: int, rng: np.random.Generator) -> Hidden:
        """States that no step is known to be in share out the steps that the others fit worst."""
        assert observed.known is not None
        states = observed.known.copy()
        hidden = self.counted(observed, states, k, rng)
        unknown, absent = np.flatnonzero(states < 0), np.setdiff1d(np.arange(k), states)
        if not len(unknown):
            return hidden
        if len(absent):
            points = observed.points.take(unknown)
            emitted = hidden.emissions.log_prob(
                hidden.emissions.bank.prepare(points), len(unknown)
            )[0]
            fits = np.delete(emitted, absent, axis=0).max(axis=0)[: len(unknown)]
            worst = unknown[fits.argsort()[: -(-len(unknown) * len(absent) // k)]]
            states[worst] = absent[
                Starts(self.training(observed).take(worst), len(absent), rng).partition()
            ]
            hidden = self.counted(observed, states, k, rng)
        return self._loosened(hidden, 0.1)

    def best_start(
        self, observed: Observed, k: int, given: dict[str, Floats], rng: np.random.Generator
    ) -> Run[Hidden]:
        """`given` holds any of the chain's parameters that every start takes."""
        sample = observed
        if observed.n_steps > 2 * _RACED_STEPS and not given:
            sample = observed.parts(excerpts(observed.bounds, _RACED_STEPS, rng))
        ways = [self._by_clusters, self._by_position if given else self._by_stretches]
        counts = [-(-self.n_starts // 2), self.n_starts // 2] if k > 1 else [1, 0]
        if self._emits_symbols and not given and sum(counts) > 1:
            ways, counts = [*ways, self._by_cycles], [*counts, self.n_starts]
        runs = []
        for way, count in zip(ways, counts, strict=True):
            starts = [way(sample, k, rng) for _ in range(count)]
            starts = [replace(own, chain=replace(own.chain, **given)) for own in starts]
            if sum(counts) == 1:
                return Run(starts[0])
            executor, tol = sample.executor(starts[0].emissions), self._tolerance(sample, starts[0])
            # The kinds climb at different rates, so each has its own race.
            runs.append(
                run_em(
                    race(starts, executor, self.max_iter, tol),
                    executor,
                    min(self.max_iter, 100),
                    3 * tol,
                )
            )
        best = max(runs, key=lambda run: round(run.log_likelihood, 9))
        return best if sample is observed else Run(best.parameters)

    def for_sizing(self, observed: Observed, rng: np.random.Generator) -> Observed:
        """As many steps as it takes to choose between fits, in their order."""
        if observed.n_steps <= 2 * _RACED_STEPS:
            return observed
        return observed.parts(excerpts(observed.bounds, 2 * _RACED_STEPS, rng))

    def rough_run(self, observed: Observed, k: int, rng: np.random.Generator) -> Run[Hidden]:
        n_starts, max_iter = min(self.n_starts, 4 if k < 12 else 2), min(self.max_iter, 100)
        rough = replace(self, n_starts=n_starts, max_iter=max_iter, noise_share=0.01)
        return rough.finish(observed, rough.best_start(observed, k, {}, rng))

    def best_size(self, observed: Observed, rng: np.random.Generator, advance: Advance) -> int:
        """The fewest states that are within a standard error of the best on held-out steps."""
        observed = self.for_sizing(observed, rng)
        parts = split(observed.bounds, rng)
        is_short = (
            observed.n_steps < _STEPS_TO_HOLD_OUT or parts.held_out.sum() < _STEPS_TO_HOLD_OUT / 10
        )
        training = observed if is_short else observed.parts(parts.training)
        checked, scores = observed.parts(parts.checked), {}

        def merit(k: int) -> float:
            run = self.rough_run(training, k, rng)
            advance(1)
            if is_short:
                price = (
                    run.parameters.n_parameters * np.log(training.n_steps) / (2 * training.n_steps)
                )
                scores[k] = np.full(2, run.log_likelihood - price)
            else:
                own = sizing.bounded(run.parameters.log_steps(checked)[parts.held_out])
                weights = (
                    None if checked.step_weights is None else checked.step_weights[parts.held_out]
                )
                scores[k] = sizing.block_means(own, weights, _BLOCKS)
            return float(scores[k].mean())

        largest = int(
            np.clip(observed.n_steps // _STEPS_A_STATE, min(2, observed.n_steps), _MOST_STATES)
        )
        best = sizing.best_size(sizing.climb(merit, largest, 1.45, lambda size: 2))
        return sizing.smallest_good_size(scores, best, None)
