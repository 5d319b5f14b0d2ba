"""Fitting topics of a given number, and choosing that number."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptheta.core import settings
from ptheta.core.arrays import Floats
from ptheta.core.errors import SettingError
from ptheta.core.progress import Advance
from ptheta.fitting import sizing
from ptheta.fitting.em import Run, run_em
from ptheta.models.topics.collapsed import USUAL_ETA, Collapsed, Priors, batch_bytes, usual_alpha
from ptheta.models.topics.stochastic import Stochastic
from ptheta.models.topics.topics import MOST_CELLS, Topics, document_lengths

_MOST_BATCH_BYTES = 2**29
_MOST_ASKED_BYTES = 2**34
_START_BYTES = 2**28
_MOST_CHOSEN = 100
_DOCUMENTS_A_TOPIC = 10
_ENTRIES_FOR_SIZING = 400_000
_MOST_PASSES = 10
# Nats a token that more topics must gain.
_LEAST_GAIN = 0.01
# Topics take some sweeps to part from each other, and the likelihood is flat until then.
_LEAST_SWEEPS = 25


@dataclass(frozen=True)
class Training:
    """`alpha` and `eta` are None to be learned."""

    alpha: Any
    eta: float | None
    max_iter: int
    tol: float
    method: str
    n_jobs: int | None

    @classmethod
    def of(cls, model: Any) -> "Training":
        alpha, eta = (
            None if isinstance(own, str) and own == "auto" else own
            for own in (model.alpha, model.eta)
        )
        for name, prior in ("alpha", alpha), ("eta", eta):
            if prior is not None and not all(
                settings.check_amount(name, own) >= 1e-8 for own in np.ravel(prior).tolist()
            ):
                raise SettingError(f'{name} must be above 0, or "auto".')
        return cls(
            alpha,
            None if eta is None else settings.check_amount("eta", eta),
            settings.check_count("max_iter", model.max_iter),
            settings.check_amount("tol", model.tol),
            settings.check_choice("method", model.method, ("auto", "batch", "stochastic")),
            model.n_jobs,
        )

    def _priors(self, k: int) -> Priors:
        alpha = np.full(k, usual_alpha(k)) if self.alpha is None else np.asarray(self.alpha, float)
        if alpha.shape not in ((), (k,)):
            raise SettingError(f"alpha must be one number, or one for each of the {k} topics.")
        return Priors(
            alpha * np.ones(k), self.eta or USUAL_ETA, self.alpha is None, self.eta is None
        )

    def fit(
        self,
        counts: Any,
        weights: Floats,
        k: int,
        rng: np.random.Generator,
        advance: Advance | None = None,
    ) -> tuple[Topics, Run[Any]]:
        is_large = (needed := batch_bytes(counts.nnz, k)) > _MOST_BATCH_BYTES
        if self.method == "batch" and needed > _MOST_ASKED_BYTES:
            raise SettingError(
                f"The batch form would take {needed / 2**30:.0f} GB; the most is "
                f'{_MOST_ASKED_BYTES >> 30}. Use method="auto".'
            )
        if self.method == "batch" or (self.method == "auto" and not is_large):
            return self._in_batch(counts, weights, k, rng, advance)
        some = _some(
            counts, min(_START_BYTES // batch_bytes(1, k), max(counts.nnz // 4, 1000)), rng
        )
        start, run = replace(self, tol=max(self.tol, 5e-4))._in_batch(
            counts[some], weights[some], k, rng, advance
        )
        n_tokens = float(weights @ document_lengths(counts))
        executor = Stochastic(start, counts, weights, n_tokens, rng, self.n_jobs)
        passes = (
            min(self.max_iter, _MOST_PASSES * (1 if is_large else 10))
            if self.tol
            else self.max_iter
        )
        run = run_em(Run(run.parameters), executor, passes, 20 * self.tol, advance)
        return executor.topics, run

    def _in_batch(
        self,
        counts: Any,
        weights: Floats,
        k: int,
        rng: np.random.Generator,
        advance: Advance | None,
    ) -> tuple[Topics, Run[Any]]:
        executor = Collapsed(counts, weights, k, rng, self.n_jobs)

        def settled(priors: Any) -> tuple[Topics, Run[Any]]:
            run = run_em(Run(priors), executor, min(self.max_iter, _LEAST_SWEEPS), 0.0, advance)
            run = run_em(run, executor, self.max_iter, self.tol, advance)
            return executor.topics(run.parameters), run

        topics, run = settled(self._priors(k))
        while run.converged and (priors := executor.move_spare_topic(run.parameters, rng)):
            other_topics, other = settled(priors)
            if other.history[-1] < run.history[-1] + _LEAST_GAIN / 2:
                break
            topics, run = other_topics, other
        return topics, run

    def best_size(
        self, counts: Any, weights: Floats, rng: np.random.Generator, advance: Advance
    ) -> int:
        """The fewest topics that complete held-out documents nearly as well as any."""
        rows = rng.permutation(_some(counts, _ENTRIES_FOR_SIZING, rng))
        if len(rows) < _DOCUMENTS_A_TOPIC:
            return min(2, len(rows))
        held_out, training = np.split(rows, [len(rows) // 5])
        rough, scores = replace(self, tol=max(self.tol, 3e-4)), {}

        def merit(k: int) -> float:
            topics = rough._in_batch(counts[training], weights[training], k, rng, None)[0]
            totals, sizes = topics.completion(counts[held_out], self.n_jobs)
            scores[k] = float(weights[held_out] @ totals / (weights[held_out] @ sizes))
            advance(1)
            return scores[k] - _LEAST_GAIN * np.log2(k)

        largest = int(np.clip(len(rows) // _DOCUMENTS_A_TOPIC, 3, _MOST_CHOSEN))
        largest = min(largest, MOST_CELLS // counts.shape[1])
        merits = sizing.climb(merit, largest, 1.45, lambda size: 2)
        # Among many topics, a few more or less make no difference.
        return sizing.best_size(
            merits if sizing.best_size(merits) > 25 else sizing.refine(merit, merits)
        )


def _some(counts: Any, n_entries: int, rng: np.random.Generator) -> Any:
    """Random documents that are not empty, with about so many entries."""
    sizes = np.diff(counts.indptr)
    order = rng.permutation(np.flatnonzero(sizes))
    return np.sort(order[: 1 + sizes[order].cumsum().searchsorted(n_entries)])
