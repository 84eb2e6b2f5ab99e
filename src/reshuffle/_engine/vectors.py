"""Explicit vectors of 32 bytes for compiled code: 8 lanes of float32, or 4 of float64.

LLVM splits them to fit the registers at hand, so one source serves every CPU. (Twice the width is
slower even with AVX-512: it pads more, and the cache sets the pace.) Vectors take `+ - * /`, and
`< > !=` for `where`, with each other or with numbers. Positions in arrays count elements. The
instructions exist only in compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from reshuffle._types import Array

BYTES = 32
CACHE_LINE = 64
Vector: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]
_INT32 = ir.IntType(32)


def aligned_zeros(length: int, dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector in it straddles two."""
    size = length * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or 8 * BYTES // dtype.bitwidth
        super().__init__(f"vector({self.lanes} x {dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


class Operand(NamedTuple):
    """A value in the LLVM function that is being written, with its Numba type."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    def cast(self, kind: Any) -> Any:
        """The value as another type. A number becomes a vector by filling all lanes."""
        if isinstance(kind, _VectorType) and kind != self.kind:
            return _splat(self.builder, self.cast(kind.dtype), kind.lanes)
        return self.context.cast(self.builder, self.value, self.kind, kind)

    def address(self, at: "Operand") -> Any:
        array = self.context.make_array(self.kind)(self.context, self.builder, self.value)
        return self.builder.gep(array.data, [at.cast(types.intp)], inbounds=True)

    def items(self) -> list["Operand"]:
        """The members of a tuple."""
        pairs = zip(self.kind, cgutils.unpack_tuple(self.builder, self.value), strict=True)
        return [Operand(self.context, self.builder, *pair) for pair in pairs]


def instruction(returns: Function, *, standing_for: Function | None = None) -> Function:
    """Let compiled code call `emit(builder, *operands)`, which writes LLVM in place of the call.

    `returns` maps the types of the operands to that of the result. Unlike `overload`, this compiles
    no function of its own, which keeps a first fit quick.
    """

    def define(emit: Function) -> Function:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args, values, strict=True)
            return emit(builder, *(Operand(context, builder, *pair) for pair in pairs))

        type_callable(standing_for or emit)(lambda _: returns)
        if standing_for is None:
            lower_builtin(emit, types.VarArg(types.Any))(lower)
        else:
            vector, number = _VectorType, types.Number
            for kinds in (vector, vector), (vector, number), (number, vector):
                lower_builtin(standing_for, *kinds)(lower)
        return emit

    return define


def call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    """Call an LLVM intrinsic or an outside function by its name."""
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _splat(builder: Any, number: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, _INT32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT32, lanes)(None))


def _vector_among(a: Any, b: Any) -> _VectorType | None:
    return next((kind for kind in (a, b) if isinstance(kind, _VectorType)), None)


def _mask_among(a: Any, b: Any) -> _VectorType | None:
    kind = _vector_among(a, b)
    return kind and _VectorType(types.boolean, kind.lanes)


def _define(operation: Function, returns: Function, emit: Function) -> None:
    def on_vectors(builder: Any, a: Operand, b: Operand) -> Any:
        kind = _vector_among(a.kind, b.kind)
        return emit(builder, a.cast(kind), b.cast(kind))

    instruction(returns, standing_for=operation)(on_vectors)


def _compare(symbol: str) -> Function:
    """False where either side is NaN, except for `!=`, as for numbers."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    return emit


_define(operator.add, _vector_among, ir.IRBuilder.fadd)
_define(operator.sub, _vector_among, ir.IRBuilder.fsub)
_define(operator.mul, _vector_among, ir.IRBuilder.fmul)
_define(operator.truediv, _vector_among, ir.IRBuilder.fdiv)
_define(operator.lt, _mask_among, _compare("<"))
_define(operator.gt, _mask_among, _compare(">"))
_define(operator.ne, _mask_among, _compare("!="))


@instruction(lambda array: types.intp)
def lanes(builder: Any, array: Operand) -> Any:
    """How many of the array's elements make a vector."""
    return array.context.get_constant(types.intp, _VectorType(array.kind.dtype).lanes)


@instruction(lambda array, number: _VectorType(array.dtype))
def splat(builder: Any, array: Operand, number: Operand) -> Any:
    """A number in all lanes, in the array's precision."""
    return number.cast(_VectorType(array.kind.dtype))


@instruction(lambda array, offset: types.none)
def prefetch(builder: Any, array: Operand, offset: Operand) -> None:
    """Start loading the cache line at a byte offset into an array. Any offset is safe."""
    start = array.context.make_array(array.kind)(array.context, builder, array.value).data
    address = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [offset.cast(types.intp)])
    # The second level of the cache can wait for many more lines at once than the first.
    for_reading, second_level, data_cache = map(_INT32, (0, 2, 1))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, second_level, data_cache)


@instruction(lambda array, at: _VectorType(array.dtype))
def load(builder: Any, array: Operand, at: Operand) -> Any:
    """The vector that starts at `array[at]`."""
    kind = array.context.get_value_type(_VectorType(array.kind.dtype))
    return builder.load(builder.bitcast(array.address(at), kind.as_pointer()), align=1)


@instruction(lambda array, at: _VectorType(types.float64))
def doubles(builder: Any, array: Operand, at: Operand) -> Any:
    """The four numbers from the flat position `at` on, in float64 whatever the array holds."""
    kind = array.context.get_value_type(_VectorType(array.kind.dtype, 4))
    stored = builder.load(builder.bitcast(array.address(at), kind.as_pointer()), align=1)
    return builder.fpext(stored, ir.VectorType(ir.DoubleType(), 4))


@instruction(lambda array, at, vector: types.none)
def store(builder: Any, array: Operand, at: Operand, vector: Operand) -> None:
    """Write a vector from `array[at]` on."""
    value = vector.cast(_VectorType(array.kind.dtype))
    builder.store(value, builder.bitcast(array.address(at), value.type.as_pointer()), align=1)


@instruction(lambda mask, a, b: _vector_among(a, b))
def where(builder: Any, mask: Operand, a: Operand, b: Operand) -> Any:
    """`a` in the lanes where the mask holds, and `b` in the others."""
    kind = _vector_among(a.kind, b.kind)
    return builder.select(mask.value, a.cast(kind), b.cast(kind))


@instruction(lambda vector: vector.dtype)
def total(builder: Any, vector: Operand) -> Any:
    """The sum of the lanes."""
    sums, n = vector.value, vector.kind.lanes
    while n := n // 2:
        halves = (ir.VectorType(_INT32, n)(list(range(first, first + n))) for first in (0, n))
        sums = builder.fadd(*[builder.shuffle_vector(sums, sums, half) for half in halves])
    return builder.extract_element(sums, _INT32(0))


@instruction(lambda a, b, c, d: types.UniTuple(a.dtype, 4))
def totals(builder: Any, *vectors: Operand) -> Any:
    """The sum of the lanes of each of four vectors, for little more than the price of one."""

    def fold(x: Any, y: Any, picks: list[int], apart: int) -> Any:
        kind = ir.VectorType(_INT32, len(picks))
        halves = (kind([pick + shift for pick in picks]) for shift in (0, apart))
        return builder.fadd(*(builder.shuffle_vector(x, y, half) for half in halves))

    a, b, c, d = (vector.value for vector in vectors)
    n = a.type.count
    weave = [group + pick for group in range(0, n, 4) for pick in (0, n, 1, n + 1)]
    join = [group + pick for group in range(0, n, 4) for pick in (0, 1, n, n + 1)]
    sums = fold(fold(a, b, weave, 2), fold(c, d, weave, 2), join, 2)  # a b c d a b c d ...
    while (n := n // 2) >= 4:
        sums = fold(sums, sums, list(range(n)), n)
    return cgutils.pack_array(builder, [builder.extract_element(sums, _INT32(k)) for k in range(4)])


@instruction(lambda array, at, mask, first: types.intp)
def store_lanes(builder: Any, array: Operand, at: Operand, mask: Operand, first: Operand) -> Any:
    """List from `array[at]` on the lanes where the mask holds, numbered from `first`; count them.

    The array is uint32, and has room for a whole vector. No branch depends on the mask.
    """
    count = mask.kind.lanes
    kind = ir.VectorType(_INT32, count)
    numbers = builder.add(first.cast(_VectorType(types.uint32, count)), kind(list(range(count))))
    name = f"llvm.experimental.vector.compress.v{count}i32"
    chosen = call(builder, name, kind, numbers, mask.value, kind(ir.Undefined))
    builder.store(chosen, builder.bitcast(array.address(at), kind.as_pointer()), align=1)
    bits = builder.bitcast(mask.value, ir.IntType(count))
    return builder.ctpop(builder.zext(bits, cgutils.intp_t))
