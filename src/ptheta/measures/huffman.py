"""Huffman's code lengths, and the canonical code that has them."""

import heapq

import numpy as np
from bitarray import bitarray

from ptheta.core.arrays import Floats

# Keeps every code within the 256 bits that bitarray decodes.
_LEAST_SHARE = 2.0**-150
_BITS_KEPT = 38


def code_lengths(shares: Floats) -> list[int]:
    """A lone symbol gets one bit, so that the length of a message can be told."""
    # Rounded, so that rounding error never decides between equals.
    fractions, exponents = np.frexp(np.maximum(shares, _LEAST_SHARE))
    rounded = np.ldexp(np.rint(fractions * 2.0**_BITS_KEPT), exponents - _BITS_KEPT)
    heap = list(zip(rounded.tolist(), range(len(shares)), strict=True))
    heapq.heapify(heap)
    parents = [0] * (2 * len(heap) - 1)
    for node in range(len(heap), len(parents)):
        (first, left), (second, right) = heapq.heappop(heap), heap[0]
        parents[left] = parents[right] = node
        heapq.heapreplace(heap, (first + second, node))
    depths = [0] * len(parents)
    for node in reversed(range(len(parents) - 1)):
        depths[node] = depths[parents[node]] + 1
    return depths[: len(shares)] if len(shares) > 1 else [1]


def canonical_codes(lengths: list[int]) -> list[bitarray]:
    """Codes count up, shortest first and then in the order of the symbols."""
    # Under a leading 1, which keeps their zeros.
    codes, value, previous = [""] * len(lengths), 1, 0
    for symbol in sorted(range(len(lengths)), key=lengths.__getitem__):
        value <<= lengths[symbol] - previous
        codes[symbol], previous = bin(value)[3:], lengths[symbol]
        value += 1
    return [bitarray(code, "big") for code in codes]
