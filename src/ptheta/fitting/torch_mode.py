"""PyTorch's ambient settings, as ptheta needs them for a while, and back as they were found."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

_FIRST_PROCESS = os.getpid()


@contextmanager
def torch_mode(*, inference: bool, n_threads: int | None = None) -> Iterator[None]:
    """Outside `inference`, gradients are on whatever the caller has chosen.

    A forked child gets one thread: OpenMP would wait for ever for those of its parent.
    """
    import torch

    count = n_threads if os.getpid() == _FIRST_PROCESS else 1
    with _threads(count) if count else nullcontext(), torch.inference_mode(inference):
        yield


@cache
def _borrowers(process_id: int) -> "tuple[threading.Lock, dict[int, int]]":
    """The threads that have changed the count, and what each will set it back to."""
    return threading.Lock(), {}


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """Each thread has its own count, and starts with the one that any thread set last. So one
    that starts meanwhile must not take what it finds for the user's choice.
    """
    import torch

    (lock, usual), me = _borrowers(os.getpid()), threading.get_ident()
    with lock:
        before, is_outermost = torch.get_num_threads(), me not in usual
        if is_outermost:
            before = usual[me] = next(iter(usual.values()), before)
        torch.set_num_threads(count)
    try:
        yield
    finally:
        with lock:
            torch.set_num_threads(before)
            if is_outermost:
                del usual[me]
