"""The one place that says how kernels are compiled."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would break the tests for NaN and infinity that gaps rely on.
# Kernels are handed their buffers, so they go without Numba's allocator and its reference counts.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}

_COMPILING_ONCE = "Compiling for this machine, which takes some seconds. Later runs skip this."
_COMPILING_ALWAYS = (
    "Compiling for this machine, which takes some seconds. No folder is writable, so every run "
    "does this; set NUMBA_CACHE_DIR to keep the result."
)


class _Announcer(event.Listener):
    """Says once why the first use is slow. Numba sends no event for what it finds in its cache."""

    def __init__(self) -> None:
        self.notes: dict[object, str] = {}
        self._has_spoken = False

    def on_start(self, started: Any) -> None:
        if not self._has_spoken and (note := self.notes.get(started.data["dispatcher"])):
            self._has_spoken = True
            logging.getLogger("ptheta.compiling").warning(note)

    def on_end(self, ended: Any) -> None:
        """The work that follows speaks for itself."""


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: it releases the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    try:
        compiled.enable_caching()
        _announcer.notes[compiled] = _COMPILING_ONCE
    except RuntimeError:
        _announcer.notes[compiled] = _COMPILING_ALWAYS
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


@helper
def zero() -> int:
    """For a count that is passed on. From a literal 0, Numba compiles each callee twice."""
    return len(range(0))
