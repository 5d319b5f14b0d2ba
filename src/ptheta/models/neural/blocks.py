"""Inference on blocks of rows, a block to a thread. That beats threads within each operation."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch

from ptheta.core.threads import map_items, row_slices
from ptheta.fitting.torch_mode import torch_mode

Result = TypeVar("Result")


def map_blocks(work: Callable[[slice], Result], n_rows: int, size: int) -> list[Result]:
    """`work` must not draw from a shared generator."""
    blocks = row_slices(n_rows, max(1, size))

    def alone(block: slice) -> Result:
        # A thread of the pool may have begun while another call had set the count back.
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        with torch.inference_mode():
            return work(block)

    with torch_mode(inference=True, n_threads=1 if len(blocks) > 1 else None):
        return map_items(alone, blocks) if len(blocks) > 1 else [work(blocks[0])]


def map_random_blocks(
    work: Callable[[slice, np.random.Generator], Result],
    n_rows: int,
    size: int,
    rng: np.random.Generator,
) -> list[Result]:
    """Each block has a generator of its own, so the number of threads changes nothing."""
    seed = int(rng.integers(2**62))
    return map_blocks(lambda at: work(at, np.random.default_rng([seed, at.start])), n_rows, size)
