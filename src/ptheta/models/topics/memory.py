"""Rows of topics as the kernels want them in memory, which is what a sweep waits for."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ptheta.core.arrays import Floats
from ptheta.core.lane_math import aligned_zeros
from ptheta.core.lanes import padded


def zero_rows(n_rows: int, n_topics: int) -> Floats:
    """In single precision, padded to whole vectors and aligned."""
    return aligned_zeros(n_rows, padded(n_topics) // 2).view(np.float32)


def singles(matrix: Floats) -> Floats:
    """A copy in such rows."""
    rows = zero_rows(len(np.atleast_2d(matrix)), matrix.shape[-1])
    rows[:, : matrix.shape[-1]] = matrix
    return rows if matrix.ndim == 2 else rows[0]


@intrinsic
def prefetch(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring a cell into the cache. One past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        cell = cgutils.get_item_pointer(context, builder, matrix, array, arguments[1:])
        address, flag = builder.bitcast(cell, cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp), generate
