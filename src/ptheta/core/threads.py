"""Work spread over threads, with results that do not depend on how many there are."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from ptheta.core.settings import check_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 64


def thread_count(n_jobs: int | None = None) -> int:
    """`n_jobs`; for None or -1, OMP_NUM_THREADS (which joblib sets in its workers) or all cores."""
    if n_jobs is not None and n_jobs != -1:
        return min(check_count("n_jobs", n_jobs), _MOST_THREADS)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        return min(max(int(limit), 1), _MOST_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="ptheta")


def map_reduce(
    work: Callable[[Item], Result],
    merge: Callable[[Result, Result], Result],
    items: Sequence[Item],
    n_jobs: int | None = None,
) -> Result:
    """Merge `work(item)` over the items, always in their order. There is at least one item."""
    if len(items) == 1:
        return work(items[0])
    lock = threading.Lock()
    waiting = list(reversed(range(len(items))))
    finished: dict[int, Result] = {}
    total: list[Result] = []
    n_merged = 0

    def drain() -> None:
        nonlocal n_merged
        try:
            while True:
                with lock:
                    if not waiting:
                        return
                    index = waiting.pop()
                result = work(items[index])
                with lock:
                    finished[index] = result
                    while n_merged in finished:
                        result = finished.pop(n_merged)
                        total[:] = [merge(total[0], result) if total else result]
                        n_merged += 1
        finally:
            # After an error or Ctrl-C, this stops the other threads at their next item.
            with lock:
                waiting.clear()

    n_helpers = min(thread_count(n_jobs), len(items)) - 1
    # The caller's context holds NumPy's error state, and whether notes are held back.
    helpers = [_pool(os.getpid()).submit(copy_context().run, drain) for _ in range(n_helpers)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return total[0]


def map_items(
    work: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None = None
) -> list[Result]:
    """`[work(item) for item in items]` on threads."""
    if not items:
        return []
    return map_reduce(lambda item: [work(item)], list.__iadd__, items, n_jobs)


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Nearly equal slices of at most `size` rows. No rows give one empty slice."""
    count = max(1, -(-n_rows // size))
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]
