"""Huffman's code lengths, and the canonical code that has them."""

import heapq

from bitarray import bitarray
from bitarray.util import int2ba

from ptheta.core.arrays import Floats

# Keeps every code within the 256 bits that bitarray decodes.
_LEAST_SHARE = 2.0**-150


def code_lengths(shares: Floats) -> list[int]:
    """A lone symbol gets one bit, so that the length of a message can be told."""
    # Rounded, so that rounding error never decides between equals.
    heap = [
        (float(f"{share:.11e}"), node)
        for node, share in enumerate(shares.clip(_LEAST_SHARE).tolist())
    ]
    heapq.heapify(heap)
    parents = [0] * (2 * len(heap) - 1)
    for node in range(len(heap), len(parents)):
        (first, left), (second, right) = heapq.heappop(heap), heapq.heappop(heap)
        parents[left] = parents[right] = node
        heapq.heappush(heap, (first + second, node))
    depths = [0] * len(parents)
    for node in reversed(range(len(parents) - 1)):
        depths[node] = depths[parents[node]] + 1
    return [max(depth, 1) for depth in depths[: len(shares)]]


def canonical_codes(lengths: list[int]) -> list[bitarray]:
    """Codes count up, shortest first and then in the order of the symbols."""
    codes, value, previous = [bitarray()] * len(lengths), 0, 0
    for symbol in sorted(range(len(lengths)), key=lengths.__getitem__):
        value <<= lengths[symbol] - previous
        codes[symbol], previous = int2ba(value, lengths[symbol], "big"), lengths[symbol]
        value += 1
    return codes
