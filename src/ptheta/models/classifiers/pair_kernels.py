"""Tables of pairs of states, with lanes along classes.

`states` is (n, columns) with -1 for a gap, and `starts` gives each column's first state and then
their number, S. `log_table` is (S + 1 parents, S children, K) and `log_priors` (S + 1, K), both
flat with one more vector after them: lanes past the last class are ignored. The last parent is
none.
"""

import numpy as np

from ptheta.core.arrays import Bools, Floats, Ints
from ptheta.core.jit import helper, kernel
from ptheta.core.lane_math import exp, log
from ptheta.core.lanes import WIDTH, at_least, fill, load, store


@kernel
def count_pairs(
    states: Ints, classes: Ints, weights: Floats, starts: Ints, column: int, counts: Floats
) -> None:
    """Add to counts (K, S, S) the pairs of this column with itself and each one after it."""
    for row in range(len(states)):
        if classes[row] >= 0 and states[row, column] >= 0:
            own, weight = counts[classes[row], starts[column] + states[row, column]], weights[row]
            for j in range(column, states.shape[1]):
                if states[row, j] >= 0:
                    own[np.uint64(starts[j] + states[row, j])] += weight


@helper
def _list_parents(states: Ints, starts: Ints, may_parent: Bools, sums_gaps: bool, out: Ints) -> int:
    count = 0
    for j in range(len(states)):
        first = starts[j] + max(states[j], 0)
        for state in range(
            first, first + 1 if states[j] >= 0 else first + sums_gaps * (starts[j + 1] - first)
        ):
            out[count] = state
            count += may_parent[state]
    if not count:
        out[0] = starts[-1]
    return max(count, 1)


@helper
def _write_terms(
    states: Ints,
    starts: Ints,
    parents: Ints,
    log_priors: Floats,
    log_table: Floats,
    k: int,
    group: int,
    children: Ints,
    terms: Floats,
) -> None:
    """log P(class, parent's state, the known cells) for each parent listed."""
    n_children = 0
    for j in range(len(states)):
        children[n_children] = (starts[j] + states[j]) * k + group
        n_children += states[j] >= 0
    for at in range(len(parents)):
        base = parents[at] * starts[-1] * k
        even, odd = load(log_priors, (parents[at] * k + group,)), fill(0.0)
        for child in range(0, n_children - 1, 2):
            even += load(log_table, (base + children[child],))
            odd += load(log_table, (base + children[child + 1],))
        if n_children % 2:
            even += load(log_table, (base + children[n_children - 1],))
        store(terms, (at,), even + odd)


@kernel
def log_joint(
    states: Ints,
    starts: Ints,
    may_parent: Bools,
    sums_gaps: bool,
    log_priors: Floats,
    log_table: Floats,
    scratch: Ints,
    terms: Floats,
    out: Floats,
    each: Floats,
) -> None:
    """Write the log of the sum over parents to out (K, n), and each term to `each` (n, S + 1, K).

    A gap is a parent in each of its states if `sums_gaps`, and otherwise in none. `each` may have
    no rows. `scratch` (2, S + 1) and `terms` (S + 1, WIDTH) are buffers.
    """
    k = len(out)
    for row in range(len(states)):
        parents = scratch[0][
            : _list_parents(states[row], starts, may_parent, sums_gaps, scratch[0])
        ]
        for group in range(0, k, WIDTH):
            _write_terms(
                states[row], starts, parents, log_priors, log_table, k, group, scratch[1], terms
            )
            largest, total = fill(-1e308), fill(0.0)
            for at in range(len(parents)):
                largest = at_least(load(terms, (at,)), largest)
                for lane in range(min(WIDTH, k - group) * (len(each) > 0)):
                    each[row, parents[at], group + lane] = terms[at, lane]
            for at in range(len(parents)):
                total += exp(load(terms, (at,)) - largest)
            store(terms, (0,), largest + log(total))
            for lane in range(min(WIDTH, k - group)):
                out[group + lane, row] = terms[0, lane]
