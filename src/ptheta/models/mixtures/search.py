"""Fitting a mixture of a given size: a race between starts on a sample, then all the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.core.progress import Advance
from ptheta.fitting.em import Run, race, run_em
from ptheta.fitting.spread import Spread
from ptheta.models.mixtures.density import MixtureDensity
from ptheta.models.mixtures.starts import Starts
from ptheta.models.mixtures.training import Training

_LEAST_SAMPLE = 8192
_MOVE_STEPS = 20
_SLOW_STEPS = 12
_FEW_COLUMNS = 15
_OTHER_STARTS = 6


@dataclass(frozen=True)
class Search:
    """How hard to look for an optimum.

    Fitting noise alone gains about parameters / rows. With `noise_share`, EM also stops once a step
    gains less than that share of it. `n_moves` bounds the attempts to leave a local optimum.
    """

    max_iter: int
    tol: float
    n_starts: int
    method: str = "kmeans"
    noise_share: float = 0.0
    n_moves: int = 0

    def rough(self, n_starts: int) -> "Search":
        """For trial fits, whose only use is to be compared."""
        return replace(
            self,
            max_iter=min(self.max_iter, 100),
            tol=max(self.tol, 3e-4),
            n_starts=min(self.n_starts, n_starts),
            noise_share=5 * self.noise_share,
            n_moves=min(self.n_moves, 2),
        )

    def fit(self, training: Training, k: int, rng: np.random.Generator) -> Run[MixtureDensity]:
        return self.finish(training, self.best_start(training, k, rng))

    def finish(
        self,
        rows: Training | Spread,
        run: Run[MixtureDensity],
        advance: Advance | None = None,
        keep: Callable[[Run[MixtureDensity]], None] | None = None,
    ) -> Run[MixtureDensity]:
        executor = rows if isinstance(rows, Spread) else rows.executor(len(run.parameters.weights))
        return run_em(
            run, executor, self.max_iter, self._tolerance(rows, run.parameters), advance, keep
        )

    def settled(self, excerpt: Training, run: Run[MixtureDensity]) -> Run[MixtureDensity]:
        """A start for the whole table. Passes over its excerpt cost little, and save some."""
        return Run((self.finish(excerpt, run) if self.tol else run).parameters)

    def best_start(
        self, training: Training, k: int, rng: np.random.Generator
    ) -> Run[MixtureDensity]:
        training.family.check_size(k)
        if k == 1:
            return Run(training.family.blank(training.family.centre[None]))
        sample = self._sample(training, k, rng)
        starts, executor = Starts(sample, k, rng), sample.executor(k)
        fresh = starts.fresh(self.n_starts, self.method)
        # Starts are only compared, so they need not settle as finely as the one that wins.
        tol = self._tolerance(training, fresh[0]) * (3 if self.n_moves else 1)

        def best_of(densities: list[MixtureDensity], max_iter: int) -> Run[MixtureDensity]:
            return run_em(race(densities, executor, self.max_iter, tol), executor, max_iter, tol)

        run = best_of(fresh, self.max_iter if self.tol else 0)
        if (
            self.n_moves
            and len(run.history) > _SLOW_STEPS
            and len(training.family.centre) <= _FEW_COLUMNS
        ):
            # A long climb means that the clusters are not the round ones that k-means finds.
            other = best_of(starts.fresh(_OTHER_STARTS, "k-means++"), self.max_iter)
            run = other if other.log_likelihood > run.log_likelihood + tol else run
        failures = 0
        for _ in range(self.n_moves * (k > 2 and run.converged)):
            if not (moves := starts.moves(run.parameters, failures)):
                break
            moved = best_of(moves, min(self.max_iter, _MOVE_STEPS))
            if moved.log_likelihood > run.log_likelihood + 2 * tol:
                run, failures = run_em(moved, executor, self.max_iter, tol), 0
            elif (failures := failures + 1) >= min(3, training.n_rows / sample.n_rows):
                break
        return run if sample is training else Run(run.parameters)

    def start_around(
        self, training: Training, means: Floats, rng: np.random.Generator
    ) -> MixtureDensity:
        return Starts(self._sample(training, len(means), rng), len(means), rng).around(means)

    def _sample(self, training: Training, k: int, rng: np.random.Generator) -> Training:
        """Enough rows for a race to be won by merit, not by fitting noise."""
        d = len(training.family.centre)
        own = d * (d + 3) // 2 if training.family.covariance_type == "full" else 2 * d
        return training.sample(max(_LEAST_SAMPLE, k * max(128, min(10 * own, 100 * d))), rng)

    def _tolerance(self, training: Training | Spread, density: MixtureDensity) -> float:
        return max(
            self.tol, min(self.noise_share * density.n_parameters / training.total_weight, 0.01)
        )
