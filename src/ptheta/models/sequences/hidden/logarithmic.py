"""The same recursions on logarithms, which nothing can underflow; and drawing paths."""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel


@helper
def _log_sum(first: Floats, second: Floats) -> float:
    """Of exp(first + second)."""
    largest, total = -np.inf, 0.0
    for i in range(len(first)):
        largest = max(largest, first[i] + second[i])
    for i in range(len(first)):
        if first[i] + second[i] > largest - 50:
            total += np.exp(first[i] + second[i] - largest)
    return largest + np.log(total) if total else largest


@kernel
def forward(
    emitted: Floats,
    closing: Floats,
    log_start: Floats,
    log_transposed: Floats,
    predicted: Floats,
    filtered: Floats,
    scores: Floats,
) -> None:
    """Write log p(state) before and after each step. An impossible step says nothing."""
    for step in range(len(closing)):
        is_first, peak = step == 0 or closing[step - 1] > 0, -1e308
        for j in range(len(emitted)):
            predicted[step, j] = (
                log_start[j] if is_first else _log_sum(filtered[step - 1], log_transposed[j])
            )
            peak = max(peak, emitted[j, step]) if predicted[step, j] > -np.inf else peak
        for j in range(len(emitted)):
            filtered[step, j] = emitted[j, step] - peak
        total = _log_sum(predicted[step], filtered[step])
        scores[step] = total + peak
        for j in range(len(emitted)):
            filtered[step, j] = predicted[step, j] + (
                filtered[step, j] - total if total > -np.inf else 0.0
            )


@kernel
def backward(
    predicted: Floats,
    filtered: Floats,
    closing: Floats,
    log_transitions: Floats,
    counts: Floats,
    smoothed: Floats,
) -> None:
    """As the scaled one, but `counts` gets the expected transitions themselves."""
    for step in range(len(closing) - 1, -1, -1):
        for i in range(len(smoothed)):
            total = closing[step] * np.exp(filtered[step, i]) if closing[step] > 0 else 0.0
            for j in range(len(smoothed) * (closing[step] == 0)):
                if smoothed[j, step + 1] > 0 and log_transitions[i, j] > -np.inf:
                    log_share = filtered[step, i] + log_transitions[i, j] - predicted[step + 1, j]
                    pair = np.exp(log_share) * smoothed[j, step + 1]
                    counts[i, j] += pair
                    total += pair
            smoothed[i, step] = total


@helper
def _pick(cumulative: Floats, uniform: float) -> int:
    target, chosen = uniform * cumulative[-1], 0
    for i in range(len(cumulative) - 1):
        chosen += cumulative[i] <= target
    return chosen


@kernel
def draw_backward(
    filtered: Floats,
    closing: Floats,
    log_transposed: Floats,
    uniforms: Floats,
    odds: Floats,
    path: Ints,
) -> None:
    """A path from the posterior, given log p(state | past)."""
    for step in range(len(closing) - 1, -1, -1):
        largest, total = -np.inf, 0.0
        for i in range(len(odds)):
            odds[i] = filtered[step, i] + (
                0.0 if closing[step] > 0 else log_transposed[path[step + 1], i]
            )
            largest = max(largest, odds[i])
        for i in range(len(odds)):
            total += np.exp(odds[i] - largest)
            odds[i] = total
        path[step] = _pick(odds, uniforms[step])


@kernel
def draw_forward(
    starts: Floats, transitions: Floats, bounds: Ints, uniforms: Floats, path: Ints
) -> None:
    """From cumulative probabilities. `starts` has a row for each sequence, or one for all."""
    for sequence in range(len(bounds) - 1):
        odds = starts[min(sequence, len(starts) - 1)]
        for step in range(bounds[sequence], bounds[sequence + 1]):
            path[step] = _pick(odds, uniforms[step])
            odds = transitions[path[step]]
