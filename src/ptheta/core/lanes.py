"""A SIMD vector of `WIDTH` numbers for Numba kernels.

Numba's own vectoriser cannot keep a tile of sums in registers or vectorise `exp`. With this type
a kernel reads as scalar code and runs on `WIDTH` rows, or `WIDTH` components, at once. Operators
work on lanes and numbers alike; a comparison gives a mask for `where`. Lanes are doubles, unless
they come from a float32 array or `fill_singles`; those have only arithmetic, sums and extremes.

Numba keys its cache by a kernel's own file: run `make clean` after editing this one.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Two registers wide, so that every chain of dependent operations has a twin to hide its latency.
WIDTH = 16 if binding.get_host_cpu_features().get("avx512f") else 8

Lanes: TypeAlias = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023


class _VectorType(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        self.element = element
        super().__init__(name)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(vector.element, WIDTH))


_lanes = _VectorType("lanes", ir.DoubleType())
_singles = _VectorType("single_lanes", ir.FloatType())
_mask = _VectorType("lane_mask", ir.IntType(1))


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // WIDTH) * WIDTH


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each plain number copied into every lane."""
    vectors, is_single = [], _singles in signature.args or signature.return_type == _singles
    blank = ir.VectorType(ir.FloatType(), WIDTH) if is_single else _DOUBLES
    for kind, value in zip(signature.args, arguments, strict=True):
        if isinstance(kind, _VectorType):
            vectors.append(value)
            continue
        number = context.cast(builder, value, kind, types.float32 if is_single else types.float64)
        first = builder.insert_element(blank(ir.Undefined), number, ir.IntType(32)(0))
        lane_zero = ir.VectorType(ir.IntType(32), WIDTH)(None)
        vectors.append(builder.shuffle_vector(first, first, lane_zero))
    return vectors


def _emitter(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature, arguments))

    return generate


def _define_operator(operation: Any, result: _VectorType, emit: Callable[..., Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        if _singles in (left, right):
            return _singles if result == _lanes and _lanes not in (left, right) else None
        return result if _lanes in (left, right) else None

    type_callable(operation)(lambda context: typer)
    for operands in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(operation, *operands)(_emitter(emit))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _lanes, _arithmetic(_instruction))
    _define_operator(getattr(operator, f"i{_name}"), _lanes, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "gt": ">", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _mask, _comparison(_symbol))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(
        pointer, ir.VectorType(_lanes_of(array_type).element, WIDTH).as_pointer()
    )


def _lanes_of(array: Any) -> Any:
    kinds = {types.float64: _lanes, types.float32: _singles}
    return kinds.get(array.dtype) if array.layout == "C" else None


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    bits = 32 if result == ir.FloatType() else 64
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{WIDTH}f{bits}"
    )
    return builder.call(function, arguments, fastmath=("reassoc",))


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """`WIDTH` neighbours from `array[index]` on. Missing trailing indices are 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_lanes_of(array)(array, index), generate) if _lanes_of(array) else None


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if _lanes_of(array) == value else None


@intrinsic
def accumulate(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Add `value` to the lanes at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        total = builder.fadd(builder.load(address, align=4), arguments[2], flags=("contract",))
        builder.store(total, address, align=4)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if _lanes_of(array) == value else None


@intrinsic
def fill(typing_context: Any, number: Any) -> Any:
    return _lanes(number), _emitter(lambda builder, lanes: lanes)


@intrinsic
def fill_singles(typing_context: Any, number: Any) -> Any:
    return _singles(number), _emitter(lambda builder, lanes: lanes)


@intrinsic
def where(typing_context: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _lanes(mask, chosen, otherwise), _emitter(lambda builder, *parts: builder.select(*parts))


def _extreme(symbol: str) -> Callable[..., Any]:
    return _emitter(lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b))


@intrinsic
def at_least(typing_context: Any, value: Any, floor: Any) -> Any:
    """The larger of the two; `floor` where `value` is NaN."""
    return (_singles if value == _singles else _lanes)(value, floor), _extreme(">")


@intrinsic
def at_most(typing_context: Any, value: Any, ceiling: Any) -> Any:
    """The smaller of the two; `ceiling` where `value` is NaN."""
    return _lanes(value, ceiling), _extreme("<")


@intrinsic
def all_of(typing_context: Any, mask: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        word = ir.IntType(WIDTH)
        return builder.icmp_unsigned("==", builder.bitcast(bits, word), word(-1))

    return types.boolean(mask), _emitter(emit)


@intrinsic
def lane_sum(typing_context: Any, value: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", value.element, value.element(-0.0), lanes)

    return (types.float32 if value == _singles else types.float64)(value), _emitter(emit)


def _elementwise(name: str) -> Any:
    def typer(typing_context: Any, value: Any) -> Any:
        return _lanes(value), _emitter(lambda builder, lanes: _call(builder, name, _DOUBLES, lanes))

    return intrinsic(typer)


sqrt = _elementwise("sqrt")
absolute = _elementwise("fabs")
nearest = _elementwise("rint")


@intrinsic
def power_of_two(typing_context: Any, exponent: Any) -> Any:
    """2 ** exponent, for whole exponents from -1022 to 1023."""

    def emit(builder: Any, lanes: Any) -> Any:
        # Adding 2^52 leaves a small whole number in the lowest bits.
        biased = builder.fadd(lanes, _DOUBLES([2.0**_MANTISSA_BITS + _EXPONENT_BIAS] * WIDTH))
        bits = builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * WIDTH))
        return builder.bitcast(bits, _DOUBLES)

    return _lanes(exponent), _emitter(emit)


@intrinsic
def binary_exponent(typing_context: Any, value: Any) -> Any:
    """floor(log2(value)), for positive values."""

    def emit(builder: Any, lanes: Any) -> Any:
        bits = builder.lshr(builder.bitcast(lanes, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * WIDTH))
        biased = builder.sitofp(builder.trunc(bits, ir.VectorType(ir.IntType(32), WIDTH)), _DOUBLES)
        return builder.fsub(biased, _DOUBLES([float(_EXPONENT_BIAS)] * WIDTH))

    return _lanes(value), _emitter(emit)
