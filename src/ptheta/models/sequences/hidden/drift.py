"""States that drift, and how much wider they must be to predict what comes next.

Neighbouring steps of a drifting series are nearly one observation, so EM draws each state tightly
around a stretch of the past. Steps held out between training steps cannot show that.
"""

from dataclasses import replace

import numpy as np

from ptheta.core.arrays import Floats
from ptheta.fitting import sizing
from ptheta.models.sequences.hidden.baum_welch import Hidden
from ptheta.models.sequences.hidden.observed import Observed
from ptheta.models.sequences.hidden.search import Search
from ptheta.models.sequences.steps import Spans, are_many

_LEAST_STEPS = 100
_STEPS_A_STATE = 10
# States that stay where they are have up to 0.1, even with noise whose autocorrelation is 0.8.
_DRIFTING_SHARE = 0.15
_FACTORS = 2 ** np.arange(0, 5.1, 0.5)
# The shares of the steps that are fitted, and up to which they are then predicted.
_FOLDS = ((0.5, 0.75), (0.75, 1.0))


def widening(search: Search, observed: Observed, hidden: Hidden) -> float:
    """1 unless the states drift. Then, what best predicts later steps from earlier ones."""
    k = hidden.chain.n_states
    if are_many(observed.bounds) or observed.n_steps < max(_LEAST_STEPS, _STEPS_A_STATE * k):
        return 1.0
    # A stream of its own, so that a fit that is resumed chooses the same.
    rng = np.random.default_rng(0)
    observed = search.for_sizing(observed, rng)
    if _share_between_halves(search, observed, hidden) < _DRIFTING_SHARE:
        return 1.0
    merits = np.zeros(len(_FACTORS))
    for fitted, checked in _FOLDS:
        past, whole = (_first(observed, share) for share in (fitted, checked))
        earlier = search.rough_run(past, k, rng).parameters
        merits += [_merit(earlier, factor, whole, past.n_steps) for factor in _FACTORS]
    return float(_FACTORS[merits.argmax()])


def _first(observed: Observed, share: float) -> Observed:
    end, bounds = int(share * observed.n_steps), observed.bounds
    owners = np.flatnonzero(bounds[:-1] < end)
    return observed.parts(Spans(owners, bounds[owners], np.minimum(bounds[owners + 1], end)))


def _merit(hidden: Hidden, factor: float, observed: Observed, first: int) -> float:
    scores = replace(hidden, emissions=hidden.emissions.widened(factor)).log_steps(observed)
    weights = observed.step_weights
    return float(
        np.average(
            sizing.bounded(scores[first:]), weights=weights if weights is None else weights[first:]
        )
    )


def _share_between_halves(search: Search, observed: Observed, hidden: Hidden) -> float:
    """Of a state's variance, in the direction from its earlier steps to its later ones.

    It is the mean over the steps, less three times what chance gives.
    """
    k, path, numbers = (
        hidden.chain.n_states,
        hidden.best_path(observed),
        hidden.emissions.bank.numbers,
    )
    assert numbers
    counts, ranks = np.bincount(path, minlength=k), np.empty_like(path)
    ranks[path.argsort(kind="stable")] = np.arange(len(path))
    is_later = ranks >= (counts.cumsum() - counts / 2)[path]
    centres = np.repeat(numbers.means[:: hidden.emissions.weights.shape[1]], 2, axis=0)
    halves = search.training(observed).from_labels(2 * path + is_later, centres).bank.numbers
    assert halves
    shifts: Floats = (halves.means[1::2] - halves.means[::2]) / 2
    spreads = np.array([halves.matrix(at) for at in range(2 * k)])
    pulls = np.linalg.solve((spreads[::2] + spreads[1::2]) / 2, shifts[..., None])[..., 0]
    ratios = (shifts * pulls).sum(axis=1)
    return float((counts @ (ratios / (1 + ratios)) - 3 * shifts.size) / len(path))
