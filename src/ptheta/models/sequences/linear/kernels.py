"""The Kalman filter and smoother.

Covariances depend on which readings are missing, never on their values. So each is computed once,
kept in a *slot*, and shared by all the steps that have it: the steady state, and the same step of
another sequence. Means then cost a few products with vectors.

The smoother is the one that inverts no state covariance (Durbin and Koopman 2012, section 4.4), so
exact readings and singular noise are fine. Rows of every matrix are padded with zeros to whole
vectors; `m` is the number of states and `d` of readings.

Each kernel takes one block of steps, which may begin and end inside a sequence. So `is_first` also
has a mark for the step after the block.
"""

import numpy as np

from ptheta.core.arrays import Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lane_math import LOG_TWO_PI
from ptheta.core.lanes import WIDTH, Lanes, accumulate, fill, load, store

# Of a forward slot: (m, m) matrices, and (d, m) matrices whose rows are 0 for missing readings.
FILTERED, NEXT = 0, 1
WHITENED, GAIN = 0, 1
# Of a backward slot.
INFORMATION, SMOOTHED, LAGGED = 0, 1, 2

_SETTLED = 1e-13
# A reading that those before it determine this closely adds nothing.
_REDUNDANT = 1e-13
_DETERMINED = 1e-12


@helper
def _add_product(
    out: Floats, left: Floats, right: Floats, inner: int, transposed: bool, sign: float
) -> None:
    """Add sign * left @ right, or with the transpose of left."""
    n_rows = len(out)
    for group in range(0, out.shape[1], WIDTH):
        for i in range(0, n_rows, 4):
            a = b = c = d = fill(0.0)
            j, k, last = min(i + 1, n_rows - 1), min(i + 2, n_rows - 1), min(i + 3, n_rows - 1)
            for at in range(inner):
                row = load(right, (at, group))
                if transposed:
                    a, b = a + row * left[at, i], b + row * left[at, j]
                    c, d = c + row * left[at, k], d + row * left[at, last]
                else:
                    a, b = a + row * left[i, at], b + row * left[j, at]
                    c, d = c + row * left[k, at], d + row * left[last, at]
            accumulate(out, (i, group), a * sign)
            if j > i:
                accumulate(out, (j, group), b * sign)
            if k > j:
                accumulate(out, (k, group), c * sign)
            if last > k:
                accumulate(out, (last, group), d * sign)


@kernel
def _combine(
    out: Floats,
    base: Floats,
    scale: float,
    left: Floats,
    right: Floats,
    transposed: bool,
    sign: float,
) -> None:
    """out = scale * base + sign * left @ right. `base` may be `out`; scale 0 ignores it."""
    for i in range(len(out)):
        for group in range(0, out.shape[1], WIDTH):
            store(out, (i, group), load(base, (i, group)) * scale if scale else fill(0.0))
    if transposed:
        _add_product(out, left, right, len(right), True, sign)
    else:
        _add_product(out, left, right, len(right), False, sign)


@helper
def _times(vector: Floats, matrix: Floats, group: int) -> Lanes:
    a = b = fill(0.0)
    for pair in range(len(matrix) // 2):
        a += load(matrix, (2 * pair, group)) * vector[2 * pair]
        b += load(matrix, (2 * pair + 1, group)) * vector[2 * pair + 1]
    if len(matrix) % 2:
        a += load(matrix, (len(matrix) - 1, group)) * vector[len(matrix) - 1]
    return a + b


@helper
def _dot(first: Floats, second: Floats, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@helper
def _symmetrise(matrix: Floats) -> None:
    for i in range(len(matrix)):
        matrix[i, i] = max(matrix[i, i], 0.0)
        for j in range(i):
            matrix[i, j] = matrix[j, i] = (matrix[i, j] + matrix[j, i]) / 2


@helper
def _drop_rounding(filtered: Floats, predicted: Floats) -> None:
    """A state that was read exactly has no variance. What rounding leaves would never settle."""
    for i in range(len(filtered)):
        if filtered[i, i] <= _DETERMINED * predicted[i, i]:
            for j in range(len(filtered)):
                filtered[i, j] = filtered[j, i] = 0.0


@helper
def _has_settled(new: Floats, old: Floats) -> bool:
    for i in range(len(new)):
        for j in range(i + 1):
            if not (new[i, j] - old[i, j]) ** 2 <= _SETTLED**2 * abs(new[i, i] * new[j, j]):
                return False
    return True


@helper
def _same_gaps(readings: Floats, first: int, second: int) -> bool:
    same = True
    for j in range(readings.shape[1]):
        same &= np.isnan(readings[first, j]) == np.isnan(readings[second, j])
    return same


@helper
def _whiten(reading: Floats, innovation: Floats, whitener: Floats) -> float:
    """Write the inverse Cholesky factor of the known readings' covariance, which is overwritten.

    Returns the log of their density's peak.
    """
    log_peak, d = 0.0, len(reading)
    for i in range(d):
        for group in range(0, whitener.shape[1], WIDTH):
            store(whitener, (i, group), fill(0.0))
        if np.isnan(reading[i]):
            continue
        variance = innovation[i, i]
        whitener[i, i] = 1.0
        for j in range(i):
            along = 0.0
            for k in range(j + 1):
                along += whitener[j, k] * innovation[i, k]
            variance -= along * along
            for group in range(0, j + 1, WIDTH):
                accumulate(whitener, (i, group), load(whitener, (j, group)) * -along)
        is_new = variance > _REDUNDANT * innovation[i, i]
        for group in range(0, i + 1, WIDTH):
            store(
                whitener,
                (i, group),
                load(whitener, (i, group)) * (1 / np.sqrt(variance) if is_new else 0.0),
            )
        log_peak -= (np.log(variance) + LOG_TWO_PI) / 2 if is_new else 0.0
    return log_peak


@kernel
def filter_covariances(
    readings: Floats,
    is_first: Ints,
    transition: Floats,
    transition_t: Floats,
    observation: Floats,
    observation_t: Floats,
    state_noise: Floats,
    reading_noise: Floats,
    initial: Floats,
    carried: Floats,
    links: Ints,
    squares: Floats,
    flats: Floats,
    whiteners: Floats,
    log_peaks: Floats,
    square: Floats,
    flat: Floats,
    innovation: Floats,
    slots: Ints,
) -> tuple[int, int]:
    """Give each step its slot, until the slots run out. Returns the steps and the slots used.

    `carried` is the covariance predicted for step 0. `links` holds, for each slot, a step that has
    it and the slot that last came after it.
    """
    n_used, opening, has_exact = 0, -1, False
    for i in range(len(reading_noise)):
        has_exact |= reading_noise[i, i] == 0
    for step in range(len(readings)):
        before = -1 if is_first[step] or step == 0 else slots[step - 1]
        slot = opening if before < 0 else links[before, 1]
        if slot >= 0 and _same_gaps(readings, step, links[slot, 0]):
            slots[step] = slot
            continue
        if (slot := n_used) == len(links):
            return step, n_used
        predicted = squares[before, NEXT] if before >= 0 else initial if is_first[step] else carried
        filtered, following, gain = squares[slot, FILTERED], squares[slot, NEXT], flats[slot, GAIN]
        _combine(flat, flat, 0.0, observation, predicted, False, 1.0)
        _combine(innovation, reading_noise, 1.0, flat, observation_t, False, 1.0)
        log_peaks[slot] = _whiten(readings[step], innovation, whiteners[slot])
        _combine(flats[slot, WHITENED], flat, 0.0, whiteners[slot], observation, False, 1.0)
        _combine(gain, flat, 0.0, whiteners[slot], flat, False, 1.0)
        _combine(filtered, predicted, 1.0, gain, gain, True, -1.0)
        _symmetrise(filtered)
        if has_exact:
            _drop_rounding(filtered, predicted)
        _combine(square, square, 0.0, filtered, transition_t, False, 1.0)
        _combine(following, state_noise, 1.0, transition, square, False, 1.0)
        _symmetrise(following)
        links[slot, 0], links[slot, 1] = step, slot if _has_settled(following, predicted) else -1
        if is_first[step]:
            opening = slot
        elif before >= 0 and links[before, 1] != before:
            links[before, 1] = slot
        slots[step], n_used = slot, slot + 1
    return len(readings), n_used


@kernel
def filter_means(
    readings: Floats,
    is_first: Ints,
    slots: Ints,
    transition_t: Floats,
    observation_t: Floats,
    state_vectors: Floats,
    reading_vectors: Floats,
    flats: Floats,
    whiteners: Floats,
    log_peaks: Floats,
    places: Ints,
    means: Floats,
    errors: Floats,
    expected: Floats,
    scores: Floats,
) -> None:
    """Write each step's log density and, where these are not empty, its filtered mean to its place
    in `means`, its whitened errors of prediction, and its `expected` readings.

    `state_vectors` holds the initial mean, the offset, a buffer, and the last filtered mean;
    `reading_vectors` the offset and two buffers.
    """
    m, d, width = len(transition_t), readings.shape[1], transition_t.shape[1]
    predicted, filtered, error = state_vectors[2], state_vectors[3], reading_vectors[1]
    for step in range(len(readings)):
        slot, distance = slots[step], 0.0
        own = errors[step] if len(errors) else reading_vectors[2]
        for group in range(0, width, WIDTH):
            ahead = (
                load(state_vectors, (0, group))
                if is_first[step]
                else load(state_vectors, (1, group)) + _times(filtered, transition_t, group)
            )
            store(predicted, (group,), ahead)
        for group in range(0, d, WIDTH):
            store(
                error,
                (group,),
                load(reading_vectors, (0, group)) + _times(predicted, observation_t, group),
            )
        for i in range(d * (len(expected) > 0)):
            expected[step, i] = error[i]
        for i in range(d):
            error[i] = 0.0 if np.isnan(readings[step, i]) else readings[step, i] - error[i]
            total = 0.0
            for j in range(i + 1):
                total += whiteners[slot, i, j] * error[j]
            own[i] = total
            distance += total * total
        for group in range(0, width, WIDTH):
            store(
                filtered,
                (group,),
                load(predicted, (group,)) + _times(own, flats[slot, GAIN], group),
            )
        for i in range(m * (len(places) > 0)):
            means[places[step], i] = filtered[i]
        scores[step] = log_peaks[slot] - min(distance, 1e300) / 2


@kernel
def smooth_means(
    is_first: Ints,
    slots: Ints,
    transition: Floats,
    squares: Floats,
    flats: Floats,
    vectors: Floats,
    errors: Floats,
    means: Floats,
) -> None:
    """Turn filtered means into smoothed ones. `errors` are overwritten with smoothed ones.

    The first of the `vectors` is carried from the block after this one.
    """
    m, width = transition.shape
    pull, back, shift = vectors[0], vectors[1], vectors[2]
    for step in range(len(slots) - 1, -1, -1):
        slot, own = slots[step], errors[step]
        is_last = is_first[step + 1]
        for group in range(0, width, WIDTH):
            store(back, (group,), fill(0.0) if is_last else _times(pull, transition, group))
        for j in range(len(own)):
            own[j] -= _dot(flats[slot, GAIN, j], back, m)
        for group in range(0, width, WIDTH):
            store(pull, (group,), load(back, (group,)) + _times(own, flats[slot, WHITENED], group))
            store(shift, (group,), _times(back, squares[slot, FILTERED], group))
        for i in range(m):
            means[step, i] += shift[i]


@kernel
def fill_gaps(
    slots: Ints,
    observation: Floats,
    offset: Floats,
    reading_noise: Floats,
    whiteners: Floats,
    errors: Floats,
    means: Floats,
    pull: Floats,
    readings: Floats,
) -> None:
    """Write its mean into each gap, from the smoothed means and errors."""
    d = readings.shape[1]
    for step in range(len(slots)):
        has_pull = False
        for j in range(d):
            if not np.isnan(readings[step, j]):
                continue
            # Correlated noise in the known readings says something about that of the missing ones.
            for group in range(0, d * (not has_pull), WIDTH):
                store(pull, (group,), _times(errors[step], whiteners[slots[step]], group))
            mean, has_pull = offset[j] + _dot(observation[j], means[step], means.shape[1]), True
            readings[step, j] = mean + _dot(reading_noise[j], pull, d)


@kernel
def smooth_covariances(
    is_first: Ints,
    slots: Ints,
    transition: Floats,
    transition_t: Floats,
    squares: Floats,
    flats: Floats,
    cache: Ints,
    work: Floats,
    flat: Floats,
    backs: Floats,
    back_slots: Ints,
) -> tuple[int, int]:
    """Give each step its backward slot, from the last step down, until the slots run out.

    Returns the earliest step that has one, and the slots used. Slot 0 is that of the step after
    the block. LAGGED, if there is room, is the covariance of the next state with this one. `cache`
    holds, for each forward slot, the backward slot that last came after it, and the one this gave.
    """
    n_used = 1
    for step in range(len(slots) - 1, -1, -1):
        slot = slots[step]
        after = -1 if is_first[step + 1] else 0 if step == len(slots) - 1 else back_slots[step + 1]
        if cache[slot, 0] == after:
            back_slots[step] = cache[slot, 1]
            continue
        if (back := n_used) == len(backs):
            return step + 1, n_used
        filtered, whitened, gain = squares[slot, FILTERED], flats[slot, WHITENED], flats[slot, GAIN]
        own, pulled, carried, product, ahead = backs[back], work[0], work[1], work[2], work[3]
        later, has_later = (
            backs[after, INFORMATION] if after >= 0 else transition,
            1.0 * (after >= 0),
        )
        _combine(pulled, pulled, 0.0, later, transition, False, has_later)
        _combine(carried, carried, 0.0, transition_t, pulled, False, 1.0)
        _combine(product, product, 0.0, carried, filtered, False, 1.0)
        _combine(own[SMOOTHED], filtered, 1.0, filtered, product, False, -1.0)
        _symmetrise(own[SMOOTHED])
        if len(own) > LAGGED:
            _combine(ahead, ahead, 0.0, pulled, filtered, False, 1.0)
            _combine(product, product, 0.0, transition, filtered, False, has_later)
            _combine(own[LAGGED], product, 1.0, squares[slot, NEXT], ahead, False, -1.0)
        # W'W + M' carried M, where M = I - gain' W is never formed.
        _combine(flat, flat, 0.0, gain, carried, False, 1.0)
        _combine(product, carried, 1.0, flat, whitened, True, -1.0)
        _combine(flat, whitened, 1.0, gain, product, False, -1.0)
        _combine(own[INFORMATION], product, 1.0, whitened, flat, True, 1.0)
        _symmetrise(own[INFORMATION])
        has_settled = after >= 0 and _has_settled(own[INFORMATION], later)
        cache[slot, 0], cache[slot, 1] = back if has_settled else after, back
        back_slots[step], n_used = back, back + 1
    return 0, n_used


@kernel
def look_ahead(
    transition: Floats,
    state_noise: Floats,
    offset: Floats,
    means: Floats,
    covariances: Floats,
    rows: Floats,
    flat: Floats,
    sums: Floats,
    centres: Floats,
    variances: Floats,
) -> None:
    """Write the readings' `centres` (means, count, d) and `variances` (covariances, count, d).

    `rows` starts as the observation matrix, and is what the first state does to each later step.
    `sums` starts as the readings' offsets above their variances, and gathers what the steps add.
    """
    d, m = len(rows), len(transition)
    for step in range(centres.shape[1]):
        for at in range(len(means)):
            for j in range(d):
                centres[at, step, j] = sums[0, j] + _dot(rows[j], means[at], m)
        for at in range(len(covariances)):
            _combine(flat, flat, 0.0, rows, covariances[at], False, 1.0)
            for j in range(d):
                variances[at, step, j] = sums[1, j] + _dot(rows[j], flat[j], m)
        _combine(flat, flat, 0.0, rows, state_noise, False, 1.0)
        for j in range(d):
            sums[0, j] += _dot(rows[j], offset, m)
            sums[1, j] += _dot(rows[j], flat[j], m)
        _combine(flat, flat, 0.0, rows, transition, False, 1.0)
        rows, flat = flat, rows


@kernel
def accumulate_states(transition: Floats, is_first: Ints, states: Floats) -> None:
    """Turn each step's own shock into its state, in place. Nothing here is padded."""
    for step in range(len(states)):
        for i in range(states.shape[1] * (not is_first[step])):
            total = 0.0
            for j in range(states.shape[1]):
                total += transition[i, j] * states[step - 1, j]
            states[step, i] += total
