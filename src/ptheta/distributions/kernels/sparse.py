"""Sparse rows against a table of words, with lanes along components.

A row is `counts[start:end]`, of the `words` there, or of every word in turn if that is None. A
table is (words, K) laid flat with one more vector after it. So a vector may run on into the next
word's entries, in lanes that are ignored or get zero.
"""

import numpy as np

from ptheta.core.arrays import Array, Floats, Ints
from ptheta.core.jit import kernel
from ptheta.core.lanes import WIDTH, accumulate, fill, load, store


@kernel
def add_products(
    starts: Ints,
    ends: Ints,
    words: Ints | None,
    counts: Array,
    is_binary: bool,
    table: Floats,
    buffer: Floats,
    out: Floats,
) -> None:
    """Add the product of each row with the table to out (K, n)."""
    k = len(out)
    for row in range(len(starts)):
        for group in range(0, k, WIDTH):
            total = fill(0.0)
            for at in range(starts[row], ends[row]):
                word = at - starts[row] if words is None else words[np.uint64(at)]
                count = counts[np.uint64(at)]
                total += load(table, (word * k + group,)) * (count > 0 if is_binary else count)
            store(buffer, (0,), total)
            for lane in range(min(WIDTH, k - group)):
                out[group + lane, row] += buffer[lane]


@kernel
def add_counts(
    starts: Ints,
    ends: Ints,
    words: Ints | None,
    counts: Array,
    is_binary: bool,
    shares: Floats,
    buffer: Floats,
    table: Floats,
    lengths: Floats,
) -> None:
    """Add each row times its shares (K, n) to the table, and write its sum to `lengths`."""
    k = len(shares)
    for row in range(len(starts)):
        lengths[row] = 0.0
        for group in range(0, k, WIDTH):
            n_shares = chosen = 0
            for lane in range(WIDTH):
                buffer[lane] = shares[group + lane, row] if group + lane < k else 0.0
                n_shares += buffer[lane] > 0
                chosen = lane if buffer[lane] > 0 else chosen
            if not n_shares:
                continue
            share, length = load(buffer, (0,)), 0.0
            for at in range(starts[row], ends[row]):
                word = at - starts[row] if words is None else words[np.uint64(at)]
                count = counts[np.uint64(at)]
                amount = np.float64(count > 0 if is_binary else count)
                length += amount
                if n_shares == 1:
                    table[np.uint64(word * k + group + chosen)] += buffer[chosen] * amount
                else:
                    accumulate(table, (word * k + group,), share * amount)
            lengths[row] = length
