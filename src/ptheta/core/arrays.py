"""Names for the array types that signatures use, and room for a large array."""

import math
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_MOST_BYTES_IN_MEMORY = 2**29


def scratch(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array. A large one lies in a temporary file, of which the system keeps what fits."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
