"""SciPy's matrix product, called on parts of flat arrays.

Numba's `np.dot` cannot add to its output, and the views that it needs are slow to compile.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from reshuffle._engine.vectors import Operand, call, instruction

PLAIN, TRANSPOSED = ord("N"), ord("T")

for _name in "sgemm", "dgemm":
    _address = get_cython_function_address("scipy.linalg.cython_blas", _name)
    binding.add_symbol(f"reshuffle_{_name}", _address)


@instruction(
    lambda shape, a, b, keep, c: types.none if a[0].dtype == b[0].dtype == c[0].dtype else None
)
def multiply(
    builder: Any, shape: Operand, a: Operand, b: Operand, keep: Operand, c: Operand
) -> None:
    """`C = A B + keep C`, where `shape` is (m, k, n) for an A of (m, k) and a B of (k, n).

    A matrix is `(array, start, row length)`, stored row by row. A and B add PLAIN or TRANSPOSED.
    All three have one precision.
    """

    def reference(operand: Operand, kind: Any = types.int32) -> Any:
        return cgutils.alloca_once_value(builder, operand.cast(kind))

    (m, k, n), (*A, a_form), (*B, b_form), C = (part.items() for part in (shape, a, b, c))
    dtype = C[0].kind.dtype
    one = cgutils.alloca_once_value(builder, c.context.get_constant(dtype, 1))
    A, B, C = ([array.address(start), reference(length)] for array, start, length in (A, B, C))
    # BLAS stores by columns, so it is asked for the transpose, B' A'.
    forms = [reference(form, types.uint8) for form in (b_form, a_form)]
    values = *forms, *map(reference, (n, m, k)), one, *B, *A, reference(keep, dtype), *C
    call(builder, f"reshuffle_{'s' if dtype.bitwidth == 32 else 'd'}gemm", ir.VoidType(), *values)
