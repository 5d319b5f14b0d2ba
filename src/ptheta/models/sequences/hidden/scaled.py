"""The recursions of a hidden Markov model, with lanes along states.

`emitted` is log p(step | state) as a component matrix. If there are `codes`, it is of the distinct
steps alone, and `tabulate` has made a `table` of it. `closing` holds a sequence's weight at its
last step and 0 elsewhere. Vectors of states are padded with zeros to whole lanes, and tables also
to a multiple of four rows. Those of `forward` and `backward` are in panels, (groups, rows, WIDTH).
Results for each step are (steps, K) laid flat with one more vector
after them, so a store may run on into later steps before those are written.

Probabilities are rescaled at each step. That is exact to rounding as long as no state that can be
reached is predicted below `_LEAST_SAFE`: what the two floors add is far smaller, and they keep
what is possible from underflowing to 0. Otherwise `forward` says so, and logarithms take over.
"""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lane_math import exp, log
from ptheta.core.lanes import WIDTH, Lanes, accumulate, at_least, fill, lane_sum, load, store, where

TILE = 32

_LEAST_TRANSITION = 1e-80
_LEAST_SAFE = 1e-60
_LEAST_LOG_EMITTED = -345.0


@kernel
def lay_out(start: Floats, transitions: Floats, vectors: Floats, panels: Floats) -> bool:
    """Write the start above 1 for each state, and the panels of the transitions and of their
    transpose. Returns whether a transition is 0.
    """
    has_zeros = False
    for i in range(len(start)):
        vectors[0, i], vectors[1, i] = start[i], 1.0
        for j in range(len(start)):
            has_zeros |= transitions[i, j] == 0
            floored = max(transitions[i, j], _LEAST_TRANSITION) if transitions[i, j] > 0 else 0.0
            panels[0, j // WIDTH, i, j % WIDTH] = panels[1, i // WIDTH, j, i % WIDTH] = floored
    return has_zeros


@helper
def _read_tile(
    emitted: Floats,
    first: int,
    count: int,
    as_logs: bool,
    peaks: Floats,
    across: Floats,
    tile: Floats,
) -> None:
    """Write some steps to tile (TILE, states), each relative to its largest, in `peaks`."""
    for at in range(0, count, WIDTH):
        peak = fill(-1e308)
        for k in range(len(emitted)):
            peak = at_least(load(emitted, (k, first + at)), peak)
        store(peaks, (at,), peak)
        for k in range(len(emitted)):
            own = load(emitted, (k, first + at))
            if as_logs:
                # Only an outlier is shifted, since it would take the precision of all later steps.
                store(across, (k,), own - where(peak < -1e6, peak, 0.0))
            else:
                store(
                    across,
                    (k,),
                    where(own > -np.inf, exp(at_least(own - peak, _LEAST_LOG_EMITTED)), 0.0),
                )
        for k in range(len(emitted)):
            for lane in range(WIDTH):
                tile[at + lane, k] = across[k, lane]


@kernel
def tabulate(emitted: Floats, as_logs: bool, across: Floats, table: Floats, peaks: Floats) -> None:
    _read_tile(emitted, 0, len(table), as_logs, peaks, across, table)


@helper
def _look_up_tile(
    table: Floats, table_peaks: Floats, codes: Ints, peaks: Floats, tile: Floats
) -> None:
    for at in range(len(codes)):
        code = np.uint64(codes[at])
        peaks[at] = table_peaks[code]
        for group in range(0, table.shape[1], WIDTH):
            store(tile, (at, group), load(table, (code, group)))


@helper
def _times(vectors: Floats, row: int, table: Floats, group: int) -> Lanes:
    """One vector of the product of vectors[row] with a table."""
    a = b = c = d = fill(0.0)
    panel, own, one = np.uint64(group // WIDTH), np.uint64(row), np.uint64(1)
    for quarter in range(table.shape[1] // 4):
        i = np.uint64(4 * quarter)
        a += load(table, (panel, i)) * vectors[own, i]
        b += load(table, (panel, i + one)) * vectors[own, i + one]
        c += load(table, (panel, i + one + one)) * vectors[own, i + one + one]
        d += load(table, (panel, i + one + one + one)) * vectors[own, i + one + one + one]
    return (a + b) + (c + d)


@helper
def _turn(step: int, count: int, width: int) -> int:
    """Groups go up and down by turns, so that the end of a large table is still in the cache."""
    return count if step % 2 else width - WIDTH - count


@kernel
def forward(
    emitted: Floats,
    codes: Ints,
    table: Floats,
    peaks: Floats,
    closing: Floats,
    start: Floats,
    transitions: Floats,
    has_zeros: bool,
    work: Floats,
    across: Floats,
    sums: Floats,
    filtered: Floats,
    gains: Floats,
    scores: Floats,
) -> bool:
    """Write p(state | past), each step's log probability, and the gains that `backward` takes.

    Returns whether they are exact. `work` is (TILE + 3, states) and `sums` (2, TILE). `filtered`
    and `gains` may be empty.
    """
    k, width, doubt, rescale = len(emitted), len(start), fill(0.0), 1.0
    for first in range(0, len(closing), TILE):
        count = min(TILE, len(closing) - first)
        if len(codes):
            _look_up_tile(table, peaks, codes[first : first + count], sums[0], work)
        else:
            _read_tile(emitted, first, count, False, sums[0], across, work)
        for at in range(count):
            step, now, total = first + at, TILE + at % 2, fill(0.0)
            is_first = step == 0 or closing[step - 1] > 0
            for done in range(0, width, WIDTH):
                group = _turn(step, done, width)
                # The last step is rescaled only now, so that its division and this product overlap.
                predicted = (
                    load(start, (group,))
                    if is_first
                    else _times(work, 2 * TILE + 1 - now, transitions, group) * rescale
                )
                joint = predicted * load(work, (at, group))
                store(work, (now, group), joint)
                store(work, (TILE + 2, group), predicted)
                total += joint
                # Without zeros, whatever a tiny start loses shows at the next step.
                if has_zeros or not is_first:
                    doubt += where(predicted < _LEAST_SAFE, predicted, 0.0)
            sums[1, at] = mass = lane_sum(total)
            if not mass > _LEAST_SAFE:
                return False
            rescale = 1.0 / mass
            for group in range(0, width * (len(filtered) > 0), WIDTH):
                store(filtered, (step * k + group,), load(work, (now, group)) * rescale)
            for group in range(0, width * (len(gains) > 0), WIDTH):
                gain = load(work, (at, group)) * rescale
                store(
                    gains,
                    (step * k + group,),
                    where(load(work, (TILE + 2, group)) > 0.0, gain, 0.0),
                )
        if lane_sum(doubt) > 0:
            return False
        for at in range(0, count, WIDTH):
            store(scores, (first + at,), load(sums, (0, at)) + log(load(sums, (1, at))))
    return True


@helper
def _add_pairs(
    filtered: Floats, first: int, count: int, k: int, ratios: Floats, pairs: Floats
) -> None:
    for i in range(0, k, 4):
        for group in range(0, pairs.shape[1], WIDTH):
            a = b = c = d = fill(0.0)
            for at in range(count):
                ratio, own = load(ratios, (at + 1, group)), np.uint64((first + at) * k + i)
                a += ratio * filtered[own]
                b += ratio * filtered[own + np.uint64(1)]
                c += ratio * filtered[own + np.uint64(2)]
                d += ratio * filtered[own + np.uint64(3)]
            accumulate(pairs, (i, group), a)
            accumulate(pairs, (i + 1, group), b)
            accumulate(pairs, (i + 2, group), c)
            accumulate(pairs, (i + 3, group), d)


@kernel
def backward(
    filtered: Floats,
    gains: Floats,
    closing: Floats,
    is_state: Floats,
    transposed: Floats,
    ratios: Floats,
    work: Floats,
    low: int,
    high: int,
    pairs: Floats,
    marks: Floats,
    codes: Ints,
    table: Floats,
    smoothed: Floats,
) -> None:
    """Write p(state | all steps) times the weight to the component matrix `smoothed`.

    With `codes`, adds it to the table (distinct steps, states) instead. Only the tiles from step
    `low` to `high` count. `marks` gets the sum over first steps, and the steps `low` and `high`.
    Unless it is empty, adds to `pairs` what gives the expected transitions when multiplied by their
    probabilities. `ratios` is zeros (TILE + 1, states).
    """
    k, width = len(smoothed), len(is_state)
    for first in range((len(closing) - 1) // TILE * TILE, -1, -TILE):
        count, counts = min(TILE, len(closing) - first), low <= first < high
        for group in range(0, width, WIDTH):
            store(ratios, (count, group), load(ratios, (0, group)))
        for at in range(count - 1, -1, -1):
            step = first + at
            is_first = step == 0 or closing[step - 1] > 0
            for done in range(0, width, WIDTH):
                group = _turn(step, done, width)
                future = (
                    load(is_state, (group,)) * closing[step]
                    if closing[step] > 0
                    else _times(ratios, at + 1, transposed, group)
                )
                share = load(filtered, (step * k + group,)) * future
                if len(codes) and counts:
                    accumulate(table, (np.uint64(codes[step]), group), share)
                else:
                    store(work, (at, group), share)
                if is_first and counts:
                    accumulate(marks, (0, group), share)
                if at == 0 and (step == low) | (step == high):
                    store(marks, (1 + (step == high), group), share)
                ratio = load(gains, (step * k + group,)) * future
                store(
                    ratios,
                    (at, group),
                    fill(0.0) if is_first else where(ratio > 1e-150, ratio, 0.0),
                )
        if len(pairs) and counts:
            _add_pairs(filtered, first, count, k, ratios, pairs)
        for state in range(k * (not len(codes))):
            own = smoothed[state, first:]
            for at in range(count):
                own[at] = work[at, state] * counts


@helper
def _best_before(before: Floats, log_transitions: Floats, group: int) -> Lanes:
    a = b = c = d = fill(-np.inf)
    for quarter in range(len(log_transitions) // 4):
        i = 4 * quarter
        a = at_least(load(log_transitions, (i, group)) + before[i], a)
        b = at_least(load(log_transitions, (i + 1, group)) + before[i + 1], b)
        c = at_least(load(log_transitions, (i + 2, group)) + before[i + 2], c)
        d = at_least(load(log_transitions, (i + 3, group)) + before[i + 3], d)
    return at_least(at_least(a, b), at_least(c, d))


@helper
def _best_of(scores: Floats, into: Floats, k: int, is_last: bool) -> int:
    """-1 if none is possible. Ties go as in hmmlearn: to the first at the end, else to the last."""
    state, top = -1, -np.inf
    for i in range(k):
        score = scores[i] + (0.0 if is_last else into[i])
        state = i if (score > top) | ((score == top) & (not is_last)) else state
        top = score if score > top else top
    return state


@kernel
def viterbi(
    emitted: Floats,
    codes: Ints,
    table: Floats,
    peaks: Floats,
    closing: Floats,
    log_start: Floats,
    log_transitions: Floats,
    log_transposed: Floats,
    work: Floats,
    across: Floats,
    sums: Floats,
    best: Floats,
    pointers: Ints,
    path: Ints,
) -> bool:
    """Write the most probable path. False if a sequence has none. Padding is minus infinity.

    A few states keep `pointers` (steps, K) to the states before them. Many keep their `best` scores
    instead, from which the way back is found for one state a step. The other is empty.
    """
    k, width = len(emitted), len(log_start)
    for first in range(0, len(closing), TILE):
        count = min(TILE, len(closing) - first)
        if len(codes):
            _look_up_tile(table, peaks, codes[first : first + count], sums[0], work)
        else:
            _read_tile(emitted, first, count, True, sums[0], across, work)
        for at in range(count):
            step, now = first + at, np.uint64(TILE + at % 2)
            before, is_first = np.uint64(TILE + 1 - at % 2), step == 0 or closing[step - 1] > 0
            if len(pointers) and not is_first:
                top, source = fill(-np.inf), fill(0.0)
                for i in range(k):
                    score = load(log_transitions, (i,)) + work[before, i]
                    top, source = at_least(score, top), where(score < top, source, i)
                store(work, (now,), top + load(work, (at,)))
                store(work, (TILE + 2,), source)
                for j in range(k):
                    pointers[np.uint64(step), j] = np.int32(work[TILE + 2, j])
            else:
                for group in range(0, width, WIDTH):
                    top = (
                        load(log_start, (group,))
                        if is_first
                        else _best_before(work[before], log_transitions, group)
                    )
                    store(work, (now, group), top + load(work, (at, group)))
                    if len(best):
                        store(best, (step * k + group,), load(work, (now, group)))
            if closing[step] > 0:
                path[step] = _best_of(work[now], log_start, k, True)
                if path[step] < 0:
                    return False
    state = np.uint64(0)
    for step in range(len(closing) - 1, -1, -1):
        if closing[step] > 0:
            state = np.uint64(path[step])
        elif len(pointers):
            state = np.uint64(pointers[np.uint64(step + 1), state])
        else:
            state = np.uint64(_best_of(best[step * k :], log_transposed[state], k, False))
        path[step] = state
    return True
