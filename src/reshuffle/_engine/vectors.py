"""This module gives compiled code explicit vectors. One source serves every CPU.

A vector has 32 bytes, which LLVM splits to fit the registers at hand: where memory sets the pace,
more would gain nothing. A `wide` one fills a register, for networks, whose weights are in cache.
Vectors take `+ - * /`, and `< > !=` for `where`, with each other or with numbers. Positions in
arrays count elements. The instructions exist only in compiled code.
"""

import operator
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable
from numpy.typing import DTypeLike

from reshuffle._types import Array

BYTES = 32
CACHE_LINE = 64
Vector: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]
_INT32 = ir.IntType(32)
_ANY_FORM = ((types.VarArg(types.Any),),)


def aligned_zeros(length: int, dtype: DTypeLike, boundary: int = CACHE_LINE) -> Array:
    """Make an array that starts on a cache line, so that no vector in it straddles two."""
    size = length * np.dtype(dtype).itemsize
    raw = np.zeros(size + boundary, np.uint8)
    return raw[-raw.ctypes.data % boundary :][:size].view(dtype)


def rounded(w: Array, number: Any) -> Any:
    """Return a number in the precision of `w`, lest it drag a float32 loop up to float64."""
    return w.dtype.type(number)


def target_machine() -> Any:
    """Return the CPU that Numba compiles for: this one, unless NUMBA_CPU_NAME names another."""
    features = config.CPU_FEATURES
    if features is None:
        features = "" if config.CPU_NAME else get_host_cpu_features()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    name = config.CPU_NAME or binding.get_host_cpu_name()
    return target.create_target_machine(name, features, jit=True)


class Registers(NamedTuple):
    """These are a CPU's vector registers."""

    bytes: int
    number: int


@cache
def registers() -> Registers:
    """Read from the code that LLVM writes for a sum, since only LLVM knows every CPU's name."""
    machine = target_machine()
    if not machine.triple.startswith("x86_64"):
        return Registers(16, 32)
    probe = """define <16 x float> @twice(<16 x float> %x) {
        %sum = fadd <16 x float> %x, %x
        ret <16 x float> %sum
    }"""
    assembly = machine.emit_assembly(binding.parse_assembly(probe))
    if "zmm" in assembly:
        return Registers(64, 32)
    return Registers(32 if "ymm" in assembly else 16, 16)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or 8 * BYTES // dtype.bitwidth
        super().__init__(f"vector({self.lanes} x {dtype})")

    @classmethod
    def wide(cls, dtype: Any) -> "VectorType":
        return cls(dtype, 8 * registers().bytes // dtype.bitwidth)

    def can_convert_from(self, context: Any, other: Any) -> Any:
        """A sum may start as 0.0 and go on as a vector."""
        return Conversion.safe if isinstance(other, types.Number) else None


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


class Operand(NamedTuple):
    """An operand is a value in the LLVM function that is being written, with its Numba type."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    def cast(self, kind: Any) -> Any:
        """Return the value as another type. A number becomes a vector by filling all lanes."""
        if isinstance(self.kind, VectorType) and self.kind.dtype == types.boolean:
            return self.builder.uitofp(self.value, self.context.get_value_type(kind))
        if isinstance(kind, VectorType) and kind != self.kind:
            return broadcast(self.builder, self.cast(kind.dtype), kind.lanes)
        return self.context.cast(self.builder, self.value, self.kind, kind)

    @property
    def data(self) -> Any:
        """This is the address of an array's first element."""
        return self.context.data_model_manager[self.kind].get(self.builder, self.value, "data")

    def address(self, at: "Operand") -> Any:
        return self.builder.gep(self.data, [at.cast(types.intp)], inbounds=True)

    def items(self) -> list["Operand"]:
        """Return the members of a tuple."""
        pairs = zip(self.kind, cgutils.unpack_tuple(self.builder, self.value), strict=True)
        return [Operand(self.context, self.builder, *pair) for pair in pairs]


@lower_cast(types.Number, VectorType)  # type: ignore[untyped-decorator]
def _fill(context: Any, builder: Any, number: Any, vector: VectorType, value: Any) -> Any:
    return Operand(context, builder, number, value).cast(vector)


def instruction(
    returns: Function, *, standing_for: Function | None = None, forms: Iterable[Any] = _ANY_FORM
) -> Function:
    """Let compiled code call `emit(builder, *operands)`, which writes LLVM in place of the call.

    `returns` maps the types of the operands to that of the result. Unlike `overload`, this compiles
    no function of its own, which keeps a first fit quick. If it stands for an existing function,
    `forms` lists the types of the operands for which it does.
    """

    def define(emit: Function) -> Function:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args, values, strict=True)
            return emit(builder, *(Operand(context, builder, *pair) for pair in pairs))

        type_callable(standing_for or emit)(lambda _: returns)
        for form in forms:
            lower_builtin(standing_for or emit, *form)(lower)
        return emit

    return define


def call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    """Call an LLVM intrinsic or an outside function by its name."""
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def elementwise(builder: Any, name: str, *vectors: Any) -> Any:
    """Call an LLVM intrinsic, such as "sqrt", on LLVM vectors of one type."""
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


def broadcast(builder: Any, number: Any, lanes: int) -> Any:
    """Put an LLVM number in all lanes."""
    one = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, _INT32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT32, lanes)(None))


def _vector_among(a: Any, b: Any) -> VectorType | None:
    """Return the type of a result. In arithmetic, a mask counts as ones and zeros in float64."""
    vectors = [kind for kind in (a, b) if isinstance(kind, VectorType)]
    numbers = [kind for kind in vectors if kind.dtype != types.boolean]
    if numbers or not vectors:
        return next(iter(numbers), None)
    return VectorType(types.float64, vectors[0].lanes)


def _mask_among(a: Any, b: Any) -> VectorType | None:
    kind = _vector_among(a, b)
    return kind and VectorType(types.boolean, kind.lanes)


def define_binary(operation: Function, emit: Function, returns: Function = _vector_among) -> None:
    """Let a function of two numbers take vectors. `emit` gets a builder and two LLVM vectors."""

    def on_vectors(builder: Any, a: Operand, b: Operand) -> Any:
        kind = _vector_among(a.kind, b.kind)
        return emit(builder, a.cast(kind), b.cast(kind))

    pairs = product([VectorType, types.Number, types.Boolean], repeat=2)
    forms = [pair for pair in pairs if VectorType in pair]
    instruction(returns, standing_for=operation, forms=forms)(on_vectors)


def _compare(symbol: str) -> Function:
    """As for numbers, the result is false where either side is NaN, except for `!=`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    return emit


define_binary(operator.add, ir.IRBuilder.fadd)
define_binary(operator.sub, ir.IRBuilder.fsub)
define_binary(operator.mul, ir.IRBuilder.fmul)
define_binary(operator.truediv, ir.IRBuilder.fdiv)
define_binary(operator.lt, _compare("<"), _mask_among)
define_binary(operator.gt, _compare(">"), _mask_among)
define_binary(operator.ne, _compare("!="), _mask_among)


def _vector_for(kind: Any) -> VectorType:
    """Return a vector's own type, or that of the usual vectors of an array."""
    return kind if isinstance(kind, VectorType) else VectorType(kind.dtype)


def _type_rounded(w: Any, number: Any) -> Any:
    return number if isinstance(number, VectorType) else getattr(w.dtype, "dtype", w.dtype)


@instruction(_type_rounded, standing_for=rounded)
def _rounded(builder: Any, w: Operand, number: Operand) -> Any:
    return number.cast(_type_rounded(w.kind, number.kind))


@instruction(lambda like: types.intp)
def lanes(builder: Any, like: Operand) -> Any:
    """Return the length of a vector, or of the usual vectors of an array."""
    return like.context.get_constant(types.intp, _vector_for(like.kind).lanes)


@instruction(lambda like, number: _vector_for(like))
def splat(builder: Any, like: Operand, number: Operand) -> Any:
    """Put a number in all lanes of a vector like another, or in an array's precision."""
    return number.cast(_vector_for(like.kind))


@instruction(lambda array: VectorType.wide(array.dtype))
def wide(builder: Any, array: Operand) -> Any:
    """Return a register full of zeros, in the array's precision."""
    return array.context.get_value_type(VectorType.wide(array.kind.dtype))(None)


def ask_for(builder: Any, address: Any, level: int) -> None:
    """Write the request that brings an address into the first or second level of the cache."""
    for_reading, nearness, data_cache = map(_INT32, (0, 4 - level, 1))
    address = builder.bitcast(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, nearness, data_cache)


@instruction(lambda array, offset: types.none)
def prefetch(builder: Any, array: Operand, offset: Operand) -> None:
    """Start loading the cache line at a byte offset into an array. Any offset is safe.

    It goes to the second level of the cache, which can wait for many more lines than the first.
    """
    start = builder.bitcast(array.data, cgutils.voidptr_t)
    ask_for(builder, builder.gep(start, [offset.cast(types.intp)]), level=2)


@instruction(lambda array, at: types.none)
def prefetch_item(builder: Any, array: Operand, at: Operand) -> None:
    """Start loading `array[at]` into the first level of the cache. Any position is safe."""
    ask_for(builder, builder.gep(array.data, [at.cast(types.intp)]), level=1)


@instruction(lambda array, at: types.intp)
def index_at(builder: Any, array: Operand, at: Operand) -> Any:
    """Return `array[at]`, so that LLVM knows it is not negative, and tests for that nowhere."""
    stored = array._replace(kind=array.kind.dtype, value=builder.load(array.address(at)))
    return builder.and_(stored.cast(types.intp), cgutils.intp_t(2**62 - 1))


def masked(builder: Any, action: str, address: Any, count: Any, vector: Any) -> Any:
    """Store the first `count` lanes of an LLVM vector, or load them over it."""
    kind = vector.type
    numbers = ir.VectorType(_INT32, kind.count)(list(range(kind.count)))
    limit = broadcast(builder, builder.trunc(count, _INT32), kind.count)
    place = address, _INT32(1), builder.icmp_signed("<", numbers, limit)
    name = f"llvm.masked.{action}.v{kind.count}{kind.element.intrinsic_name}.p0"
    if action == "load":
        return call(builder, name, kind, *place, vector)
    return call(builder, name, ir.VoidType(), vector, *place)


def read_as(kind: VectorType, array: Operand, at: Operand, count: Operand | None = None) -> Any:
    """Load a vector, or its first `count` lanes and zeros, from an array of no more precision."""
    builder, address = array.builder, array.address(at)
    stored = array.context.get_value_type(VectorType(array.kind.dtype, kind.lanes))
    if count is None:
        vector = builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
    else:
        vector = masked(builder, "load", address, count.cast(types.intp), stored(None))
    return builder.fpext(vector, array.context.get_value_type(kind))


def _loader(vector_for: Callable[[Any], VectorType]) -> Function:
    """Make `load(array, at)`, which gives the vector that starts at the flat position `at`.

    `vector_for` maps the array's dtype to the type of that vector. `load(array, at, count)` reads
    no more than so many numbers, and has zeros in the other lanes.
    """

    def load(builder: Any, array: Operand, at: Operand, count: Operand | None = None) -> Any:
        return read_as(vector_for(array.kind.dtype), array, at, count)

    define = instruction(lambda array, at, count=None: vector_for(array.dtype))
    return cast(Function, define(load))


load = _loader(VectorType)
load_wide = _loader(VectorType.wide)
#: This one gives four numbers in float64, whatever the array holds.
doubles = _loader(lambda _: VectorType(types.float64))


@instruction(lambda array, at, count: VectorType.wide(types.float64))
def first_doubles(builder: Any, array: Operand, at: Operand, count: Operand) -> Any:
    """Load a register of float64 with up to `count` numbers, which is mostly all of it."""
    kind = VectorType.wide(types.float64)
    vector = cgutils.alloca_once(builder, array.context.get_value_type(kind))
    is_whole = builder.icmp_signed(">=", count.cast(types.int32), _INT32(kind.lanes))
    # Some processors have no masks, and would test each lane of every vector.
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(read_as(kind, array, at), vector)
        with part:
            builder.store(read_as(kind, array, at, count), vector)
    return builder.load(vector)


def _places(builder: Any, *operands: Operand) -> list[Any]:
    """Return the addresses of `w[offset + columns[at + k]]` for 4 lanes. The last one repeats."""
    w, offset, columns, at, count = operands
    start, first, size = w.address(offset), columns.address(at), count.cast(types.intp)
    places = []
    for k in map(size.type, range(4)):
        k = builder.select(builder.icmp_signed("<", k, size), k, builder.sub(size, size.type(1)))
        column = builder.zext(builder.load(builder.gep(first, [k])), size.type)
        places.append(builder.gep(start, [column]))
    return places


@instruction(lambda w, offset, columns, at, count: VectorType(w.dtype, 4))
def gather(builder: Any, w: Operand, *place: Operand) -> Any:
    """Return `w[offset + columns[at + k]]` in lane k, for a `count` of lanes from 1 to 4.

    The numbers are loaded one by one, since a processor's own instruction for this is slower.
    """
    vector = w.context.get_value_type(VectorType(w.kind.dtype, 4))(None)
    for k, address in enumerate(_places(builder, w, *place)):
        vector = builder.insert_element(vector, builder.load(address), _INT32(k))
    return vector


@instruction(lambda vector, w, offset, columns, at, count: types.none)
def scatter(builder: Any, vector: Operand, *place: Operand) -> None:
    """Write a vector to where `gather` reads it. Spare lanes go first, and so are overwritten."""
    for k, address in reversed(list(enumerate(_places(builder, *place)))):
        builder.store(builder.extract_element(vector.value, _INT32(k)), address)


@instruction(lambda array, at, vector: types.none)
def store(builder: Any, array: Operand, at: Operand, vector: Operand) -> None:
    """Write a vector from `array[at]` on."""
    value = vector.cast(_vector_among(vector.kind, VectorType(array.kind.dtype)))
    builder.store(value, builder.bitcast(array.address(at), value.type.as_pointer()), align=1)


@instruction(lambda mask, a, b: _vector_among(a, b))
def where(builder: Any, mask: Operand, a: Operand, b: Operand) -> Any:
    """Return `a` in the lanes where the mask holds, and `b` in the others."""
    kind = _vector_among(a.kind, b.kind)
    return builder.select(mask.value, a.cast(kind), b.cast(kind))


@instruction(lambda mask: types.boolean)
def any_lane(builder: Any, mask: Operand) -> Any:
    """Say whether the mask holds in some lane."""
    flags = builder.bitcast(mask.value, ir.IntType(mask.kind.lanes))
    return builder.icmp_unsigned("!=", flags, flags.type(0))


@instruction(lambda vector, place: vector.dtype)
def lane(builder: Any, vector: Operand, place: Operand) -> Any:
    """Return the number in one lane."""
    return builder.extract_element(vector.value, place.value)


@instruction(lambda vector, place, number: vector)
def with_lane(builder: Any, vector: Operand, place: Operand, number: Operand) -> Any:
    """Return the vector with another number in one lane."""
    return builder.insert_element(vector.value, number.cast(vector.kind.dtype), place.value)


@instruction(lambda vector: vector.dtype)
def total(builder: Any, vector: Operand) -> Any:
    """Return the sum of the lanes."""
    sums, n = vector.value, vector.kind.lanes
    while n := n // 2:
        halves = (ir.VectorType(_INT32, n)(list(range(first, first + n))) for first in (0, n))
        sums = builder.fadd(*[builder.shuffle_vector(sums, sums, half) for half in halves])
    return builder.extract_element(sums, _INT32(0))


@instruction(lambda a, b, c, d: types.UniTuple(a.dtype, 4))
def totals(builder: Any, *vectors: Operand) -> Any:
    """Sum the lanes of each of four vectors, for little more than the price of one."""

    def fold(x: Any, y: Any, picks: list[int], apart: int) -> Any:
        kind = ir.VectorType(_INT32, len(picks))
        halves = (kind([pick + shift for pick in picks]) for shift in (0, apart))
        return builder.fadd(*(builder.shuffle_vector(x, y, half) for half in halves))

    a, b, c, d = (vector.value for vector in vectors)
    n = a.type.count
    if n < 4:
        return cgutils.pack_array(builder, [total(builder, vector) for vector in vectors])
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
    numbers = builder.add(first.cast(VectorType(types.uint32, count)), kind(list(range(count))))
    name = f"llvm.experimental.vector.compress.v{count}i32"
    chosen = call(builder, name, kind, numbers, mask.value, kind(ir.Undefined))
    builder.store(chosen, builder.bitcast(array.address(at), kind.as_pointer()), align=1)
    flags = builder.bitcast(mask.value, ir.IntType(count))
    return builder.ctpop(builder.zext(flags, cgutils.intp_t))
