"""Matrix products in tiles that fill the vector registers, and transposes.

A tile of `C = A B` keeps its sums in registers. For each term it loads a few vectors from a row of
B and broadcasts single numbers from a column of A, so A may have any strides and is never packed.

The tiles are written in LLVM and compiled once in a process, in a tenth of a second. Kernels call
them by address, and so do not each compile them again.
"""

import threading
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from reshuffle._engine.jit import helper
from reshuffle._engine.networks.windows import load_some
from reshuffle._engine.vectors import (
    Operand,
    broadcast,
    call,
    elementwise,
    instruction,
    lanes,
    load_wide,
    registers,
    target_machine,
    total,
    wide,
)
from reshuffle._types import Array, Floats

Matrix: TypeAlias = tuple[Floats, int, int]
"""An array, the position of the first entry, and the distance between rows."""

#: For each number of registers, the most rows that a tile of so many vectors has. Its sums, one row
#: of B and one number of A must all fit.
_HEIGHTS = {32: {1: 8, 2: 8, 3: 8, 4: 6}, 16: {1: 8, 2: 6, 3: 4}}
#: So many rows are whole tiles of any of these heights.
WHOLE_TILES = 24
#: Terms to a pass, so that the rows of B stay in the nearest cache while A goes by.
_DEPTH = 160
#: How many terms ahead to ask for A, whose columns may be far apart.
_AHEAD = 12
_SIZE = cgutils.intp_t
_lock = threading.Lock()


def routines(dtype: np.dtype[Any]) -> Array:
    """The addresses of the compiled code, for `multiply` and `transpose`.

    Entry `[rows, vectors]` is the tile of that size, or 0 if there is none, and
    entry `[0, 0]` transposes a square.
    """
    with _lock:
        return _compile(dtype.itemsize)[0]


@cache
def _compile(itemsize: int) -> tuple[Array, object]:
    """The addresses, and the engine that must outlive them."""
    real = ir.FloatType() if itemsize == 4 else ir.DoubleType()
    vector = ir.VectorType(real, registers().bytes // itemsize)
    module = ir.Module()
    heights = _HEIGHTS[registers().number]
    functions = {(0, 0): _write_transpose(module, vector)}
    for vectors, height in heights.items():
        for rows in {1, 2, 4, height}:
            functions[rows, vectors] = _write_tile(module, vector, rows, vectors)
    binding.initialize_native_asmparser()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), target_machine())
    engine.finalize_object()
    addresses = np.zeros((max(heights.values()) + 1, max(heights) + 1), np.uintp)
    for place, function in functions.items():
        addresses[place] = engine.get_function_address(function.name)
    return addresses, engine


def _vector_at(builder: Any, vector: Any, start: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())


def _opaque(builder: Any, number: Any) -> Any:
    """Hides how a number came about, or LLVM would find it by additions in the innermost loop."""
    return builder.asm(ir.FunctionType(_SIZE, [_SIZE]), "", "=r,0", [number], side_effect=False)


def _write_tile(module: Any, vector: Any, rows: int, vectors: int) -> Any:
    pointer = vector.element.as_pointer()
    arguments = [pointer, _SIZE, _SIZE, pointer, _SIZE, pointer, _SIZE, _SIZE, _SIZE, _SIZE]
    kind = ir.FunctionType(ir.VoidType(), arguments)
    function = ir.Function(module, kind, f"tile_{rows}x{vectors}")
    A, a_row, a_column, B, b_row, C, c_row, depth, adds, rectifies = function.args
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
    ahead = _opaque(builder, builder.mul(a_column, _SIZE(_AHEAD)))
    builder.branch(loop)

    builder.position_at_end(loop)
    a, b, left = map(carried, (A, B, depth))
    before = {place: carried(zeros) for place in places}
    starts = (_vector_at(builder, vector, b, _SIZE(k * vector.count)) for k in range(vectors))
    terms = [builder.load(start, align=1) for start in starts]
    for_reading_soon = map(ir.IntType(32), (0, 3, 1))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(a, [ahead]), *for_reading_soon)
    sums = {}
    for row, offset in enumerate([_SIZE(0), *offsets]):
        factor = broadcast(builder, builder.load(builder.gep(a, [offset])), vector.count)
        for k, term in enumerate(terms):
            sums[row, k] = elementwise(builder, "fmuladd", factor, term, before[row, k])
            before[row, k].add_incoming(sums[row, k], loop)
    a.add_incoming(builder.gep(a, [a_column]), loop)
    b.add_incoming(builder.gep(b, [b_row]), loop)
    left.add_incoming(fewer := builder.sub(left, _SIZE(1)), loop)
    builder.cbranch(builder.icmp_signed("!=", fewer, _SIZE(0)), loop, done)

    builder.position_at_end(done)
    change_if(adds, lambda z, at: builder.fadd(z, builder.load(in_c(*at), align=1)))
    change_if(rectifies, lambda z, _: builder.select(builder.fcmp_ordered("<", z, zeros), zeros, z))
    for place in places:
        builder.store(sums[place], in_c(*place), align=1)
    builder.ret_void()
    return function


def _write_transpose(module: Any, vector: Any) -> Any:
    """Interleaving the upper rows with the lower ones, log2(lanes) times, transposes a square."""
    pointer, count, half = vector.element.as_pointer(), vector.count, vector.count // 2
    kind = ir.FunctionType(ir.VoidType(), [pointer, _SIZE, pointer, _SIZE])
    function = ir.Function(module, kind, "transpose")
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
    return function


@instruction(lambda address, arguments: types.none)
def _invoke(builder: Any, address: Operand, arguments: Operand) -> None:
    """Call a routine. An array and the position that follows it become one pointer."""
    items, values = iter(arguments.items()), []
    for item in items:
        is_array = isinstance(item.kind, types.Array)
        values.append(item.address(next(items)) if is_array else item.cast(types.intp))
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address.value, kind.as_pointer()), values)


@helper
def multiply(
    code: Array,
    shape: tuple[int, int, int],
    a: Matrix,
    a_column: int,
    b: Matrix,
    c: Matrix,
    rectify: bool,
) -> None:
    """`C = A B`, or its ReLU, where `shape` is (m, k, n) for an A of (m, k) and a B of (k, n).

    A's columns are `a_column` apart. Rows of B and C are read and written in whole vectors. A row
    of C may thus run into the next one, which is written later: only the last needs room for that.
    """
    (m, k, n), (A, a_start, a_row), (B, b_start, b_row), (C, c_start, c_row) = shape, a, b, c
    length = lanes(wide(C))
    depth = k
    while depth > _DEPTH and c_row % length == 0:  # rows that overlap cannot be added to
        depth = (depth + 1) >> 1
    for term in range(0, k, depth):
        terms = min(depth, k - term)
        finish = term > 0, rectify and term + terms == k
        left = (n + length - 1) // length
        while left:
            vectors = _tile_width(left, code.shape[1] - 1)
            left -= vectors
            row, rows = 0, len(code) - 1
            while row < m:
                while row + rows > m or not code[rows, vectors]:
                    rows -= 1
                in_a = a_start + row * a_row + term * a_column
                in_b = b_start + term * b_row + left * length
                in_c = c_start + row * c_row + left * length
                matrices = A, in_a, a_row, a_column, B, in_b, b_row, C, in_c, c_row
                _invoke(code[rows, vectors], (*matrices, terms, *finish))
                row += rows


@helper
def _tile_width(left: int, widest: int) -> int:
    """Narrow tiles load too much for their arithmetic, so leave as few of them as can be."""
    if left <= widest:
        return left
    return widest - 1 if left % widest == 1 or (left % 3 == 0 and widest == 4) else widest


@helper
def multiply_by_transposed(shape: tuple[int, int, int], a: Matrix, b: Matrix, c: Matrix) -> None:
    """`C = A B'`, for an A of (m, k) and a B of (n, k) with few rows. Lanes run along the terms."""
    (m, k, n), (A, a_start, a_row), (B, b_start, b_row), (C, c_start, c_row) = shape, a, b, c
    zeros = wide(C)
    whole = k - k % lanes(zeros)
    for column in range(n):
        in_b = b_start + column * b_row
        last_terms = load_some(B, in_b + whole, k - whole)
        for upper in range(0, m, 2):
            lower = min(upper + 1, m - 1)
            in_upper, in_lower = a_start + upper * a_row, a_start + lower * a_row
            upper_sums = last_terms * load_some(A, in_upper + whole, k - whole)
            lower_sums = last_terms * load_some(A, in_lower + whole, k - whole)
            for j in range(0, whole, lanes(zeros)):
                terms = load_wide(B, in_b + j)
                upper_sums = upper_sums + terms * load_wide(A, in_upper + j)
                lower_sums = lower_sums + terms * load_wide(A, in_lower + j)
            C[c_start + upper * c_row + column] = total(upper_sums)
            C[c_start + lower * c_row + column] = total(lower_sums)


@helper
def transpose(code: Array, rows: int, columns: int, source: Matrix, target: Matrix) -> None:
    """Both matrices must have room for whole squares of vectors."""
    (S, s_start, s_row), (T, t_start, t_row) = source, target
    length = lanes(wide(T))
    for row in range(0, rows, length):
        for column in range(0, columns, length):
            in_s, in_t = s_start + row * s_row + column, t_start + column * t_row + row
            _invoke(code[0, 0], (S, in_s, s_row, T, in_t, t_row))
