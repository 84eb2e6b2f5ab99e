"""These innermost loops of `products` are tiles that fill the vector registers, and a transpose.

A tile of `C = A B` keeps its sums in registers. For each term it loads a few vectors from a row of
B and broadcasts single numbers from a column of A, so A may have any strides and is never packed.

The tiles are written in LLVM, and compile in a tenth of a second. Kernels call them by address, and
so do not each compile them again.
"""

import threading
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from reshuffle._engine import cache as disk
from reshuffle._engine.jit import named_twin
from reshuffle._engine.vectors import (
    Operand,
    ask_for,
    broadcast,
    elementwise,
    instruction,
    registers,
    target_machine,
)
from reshuffle._types import Array

#: For each number of registers, the most rows that a tile of so many vectors has. Its sums, one row
#: of B and one number of A must all fit.
_HEIGHTS = {32: {1: 8, 2: 8, 3: 8, 4: 6}, 16: {1: 8, 2: 6, 3: 4}}
#: So many rows are whole tiles of any of these heights.
WHOLE_TILES = 24
#: The most vectors and terms to a row that skips zeros. Its sums then fit in any CPU's registers,
#: and the terms in the bits of one word.
ROW_VECTORS = 10
ROW_TERMS = 64
_SIZE = cgutils.intp_t
_lock = threading.RLock()


@cache  # so later calls take no lock, which an interrupt might leave held
def routines(dtype: np.dtype[Any]) -> Array:
    """Return the addresses of the compiled code, for `invoke`.

    Entry `[rows, vectors]` is the tile of that size, or 0 if there is none. Entry `[0, vectors]`
    skips the zeros of A, and entry `[0, 0]` transposes a square.
    """
    with _lock:
        return _load(dtype.itemsize)[0]


@cache
def _load(itemsize: int) -> tuple[Array, object]:
    """Return the addresses, and the engine that must outlive them."""
    twin = named_twin(_compile, itemsize)
    if (code := disk.read(twin)) is None:
        disk.write(twin, code := _compile(itemsize))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    highest = max(_HEIGHTS[registers().number].values())
    addresses = np.zeros((highest + 1, ROW_VECTORS + 1), np.uintp)
    for rows, vectors in np.ndindex(addresses.shape):
        addresses[rows, vectors] = engine.get_function_address(f"tile_{rows}x{vectors}")
    return addresses, engine


def _compile(itemsize: int) -> bytes:
    real = ir.FloatType() if itemsize == 4 else ir.DoubleType()
    vector = ir.VectorType(real, registers().bytes // itemsize)
    module = ir.Module()
    _write_transpose(module, vector)
    for vectors in range(1, ROW_VECTORS + 1):
        _write_skipping(module, vector, vectors)
    for vectors, height in _HEIGHTS[registers().number].items():
        for rows in {1, 2, 4, height}:
            _write_tile(module, vector, rows, vectors)
    binding.initialize_native_asmparser()
    machine = target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return bytes(machine.emit_object(binding.parse_assembly(str(module))))


def _vector_at(builder: Any, vector: Any, start: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())


def _opaque(builder: Any, number: Any, pinned: bool = False) -> Any:
    """Hide how a number came about, so that LLVM finds it neither anew nor, if `pinned`, later."""
    return builder.asm(ir.FunctionType(_SIZE, [_SIZE]), "", "=r,0", [number], side_effect=pinned)


def _write_tile(module: Any, vector: Any, rows: int, vectors: int) -> None:
    """With each term, a tile also asks the cache for `soon`, and moves that on by `pace`."""
    pointer = vector.element.as_pointer()
    arguments = [pointer, _SIZE, _SIZE, *[pointer, _SIZE] * 3, _SIZE, _SIZE, _SIZE]
    kind = ir.FunctionType(ir.VoidType(), arguments)
    function = ir.Function(module, kind, f"tile_{rows}x{vectors}")
    A, a_row, a_column, B, b_row, C, c_row, soon, pace, depth, adds, rectifies = function.args
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    places = list(product(range(rows), range(vectors)))
    zeros = vector(None)
    builder = ir.IRBuilder(entry)

    def carried(first: Any) -> Any:
        value = builder.phi(first.type)
        value.add_incoming(first, entry)
        return value

    def in_c(row: int, k: int) -> Any:
        offset = builder.add(builder.mul(c_row, _SIZE(row)), _SIZE(k * vector.count))
        return _vector_at(builder, vector, C, offset)

    def change_if(flag: Any, change: Callable[[Any, tuple[int, int]], Any]) -> None:
        skipped = builder.block
        with builder.if_then(builder.icmp_signed("!=", flag, _SIZE(0))):
            changed, taken = {at: change(sums[at], at) for at in places}, builder.block
        for at in places:
            either = builder.phi(vector)
            either.add_incoming(sums[at], skipped)
            either.add_incoming(changed[at], taken)
            sums[at] = either

    offsets = [_opaque(builder, builder.mul(a_row, _SIZE(row))) for row in range(1, rows)]
    builder.branch(loop)

    builder.position_at_end(loop)
    a, b, wanted, left = map(carried, (A, B, soon, depth))
    before = {place: carried(zeros) for place in places}
    starts = (_vector_at(builder, vector, b, _SIZE(k * vector.count)) for k in range(vectors))
    terms = [builder.load(start, align=1) for start in starts]
    ask_for(builder, wanted, level=1)
    sums = {}
    for row, offset in enumerate([_SIZE(0), *offsets]):
        factor = broadcast(builder, builder.load(builder.gep(a, [offset])), vector.count)
        for k, term in enumerate(terms):
            sums[row, k] = elementwise(builder, "fmuladd", factor, term, before[row, k])
            before[row, k].add_incoming(sums[row, k], loop)
    a.add_incoming(builder.gep(a, [a_column]), loop)
    b.add_incoming(builder.gep(b, [b_row]), loop)
    wanted.add_incoming(builder.gep(wanted, [pace]), loop)
    left.add_incoming(fewer := builder.sub(left, _SIZE(1)), loop)
    builder.cbranch(builder.icmp_signed("!=", fewer, _SIZE(0)), loop, done)

    builder.position_at_end(done)
    change_if(adds, lambda z, at: builder.fadd(z, builder.load(in_c(*at), align=1)))
    change_if(rectifies, lambda z, _: builder.select(builder.fcmp_ordered("<", z, zeros), zeros, z))
    for place in places:
        builder.store(sums[place], in_c(*place), align=1)
    builder.ret_void()


def _write_skipping(module: Any, vector: Any, vectors: int) -> None:
    """Write the code for rows of C, each from the terms whose number in A is not zero."""
    pointer = vector.element.as_pointer()
    arguments = [pointer, _SIZE, pointer, _SIZE, pointer, _SIZE, _SIZE, _SIZE, _SIZE]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), f"tile_0x{vectors}")
    A, a_row, B, b_row, C, c_row, rows, depth, adds = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    offsets = [_SIZE(k * vector.count) for k in range(vectors)]
    terms = ir.VectorType(vector.element, ROW_TERMS)
    in_depth = builder.lshr(_SIZE(-1), builder.sub(_SIZE(ROW_TERMS), depth))

    def live_terms(row: Any) -> Any:
        a = builder.gep(A, [builder.mul(row, a_row)])
        numbers = builder.load(builder.bitcast(a, terms.as_pointer()), align=1)
        is_live = builder.fcmp_unordered("!=", numbers, terms(None))
        return builder.and_(builder.bitcast(is_live, _SIZE), in_depth)

    # The end of each row is a surprise to the processor, which recovers sooner if it has the next.
    upcoming = cgutils.alloca_once_value(builder, live_terms(_SIZE(0)))
    with cgutils.for_range(builder, rows) as row:
        a = builder.gep(A, [builder.mul(row.index, a_row)])
        c = builder.gep(C, [builder.mul(row.index, c_row)])
        live = builder.load(upcoming)
        later_row = builder.add(row.index, _SIZE(1))
        later_row = builder.select(builder.icmp_signed("<", later_row, rows), later_row, row.index)
        builder.store(_opaque(builder, live_terms(later_row), pinned=True), upcoming)
        entry, loop, done = builder.block, *(function.append_basic_block() for _ in range(2))
        builder.cbranch(builder.icmp_unsigned("!=", live, _SIZE(0)), loop, done)

        builder.position_at_end(loop)
        left, *before = map(builder.phi, [_SIZE] + [vector] * vectors)
        term = builder.cttz(left, cgutils.true_bit)
        factor = broadcast(builder, builder.load(builder.gep(a, [term])), vector.count)
        b = builder.gep(B, [builder.mul(term, b_row)])
        sums = []
        for offset, earlier in zip(offsets, before, strict=True):
            values = builder.load(_vector_at(builder, vector, b, offset), align=1)
            sums.append(elementwise(builder, "fmuladd", factor, values, earlier))
        fewer = builder.and_(left, builder.sub(left, _SIZE(1)))
        left.add_incoming(live, entry)
        left.add_incoming(fewer, loop)
        builder.cbranch(builder.icmp_unsigned("!=", fewer, _SIZE(0)), loop, done)

        builder.position_at_end(done)
        finals = [builder.phi(vector) for _ in sums]
        for node, later in zip(before + finals, sums + sums, strict=True):
            node.add_incoming(vector(None), entry)
            node.add_incoming(later, loop)
        places = [_vector_at(builder, vector, c, offset) for offset in offsets]
        with builder.if_else(builder.icmp_signed("!=", adds, _SIZE(0))) as (adding, setting):
            with adding:
                for final, place in zip(finals, places, strict=True):
                    builder.store(builder.fadd(final, builder.load(place, align=1)), place, align=1)
            with setting:
                for final, place in zip(finals, places, strict=True):
                    builder.store(final, place, align=1)
    builder.ret_void()


def _write_transpose(module: Any, vector: Any) -> None:
    """Interleaving the upper rows with the lower ones, log2(lanes) times, transposes a square."""
    pointer, count, half = vector.element.as_pointer(), vector.count, vector.count // 2
    kind = ir.FunctionType(ir.VoidType(), [pointer, _SIZE, pointer, _SIZE])
    function = ir.Function(module, kind, "tile_0x0")
    source, source_row, target, target_row = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def row_of(start: Any, distance: Any, row: int) -> Any:
        return _vector_at(builder, vector, start, builder.mul(distance, _SIZE(row)))

    picks = ir.VectorType(ir.IntType(32), count)
    weaves = [
        picks([first + lane // 2 + lane % 2 * count for lane in range(count)])
        for first in (0, half)
    ]
    rows = [builder.load(row_of(source, source_row, row), align=1) for row in range(count)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(*pair, weave) for pair in pairs for weave in weaves]
    for row, values in enumerate(rows):
        builder.store(values, row_of(target, target_row, row), align=1)
    builder.ret_void()


@instruction(lambda address, arguments: types.none)
def invoke(builder: Any, address: Operand, arguments: Operand) -> None:
    """Call a routine. An array and the position that follows it become one pointer."""
    items, values = iter(arguments.items()), []
    for item in items:
        is_array = isinstance(item.kind, types.Array)
        values.append(item.address(next(items)) if is_array else item.cast(types.intp))
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address.value, kind.as_pointer()), values)
