"""NumPy's functions of numbers are defined here for vectors, so that one loss serves both.

The exponential and the logarithm follow Cody and Waite, "Software Manual for the Elementary
Functions" (1980): take out a power of two, and sum a series at the small number that is left.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from reshuffle._engine.vectors import (
    Function,
    VectorType,
    call,
    define_binary,
    elementwise,
    instruction,
)

_LN2 = math.log(2)
#: What rounding takes from `_LN2`, and the terms of the next series that count, by precision.
_REST_OF_LN2 = {32: -1.904654299957768e-09, 64: 2.3190468138462996e-17}
_EXPONENTIAL_TERMS = {32: 7, 64: 11}
#: `expm1(x) / x` for `|x| <= ln(2) / 2`, and `2 artanh(s) / s` in `s^2` for `|s| <= 0.172`. Past
#: the first term they interpolate at Chebyshev's points, and so are shorter than Taylor's series.
_EXPONENTIAL_SERIES = (
    *(1.0, 0.5000000000000001, 0.16666666666666669, 0.041666666666624164, 0.008333333333330065),
    *(0.0013888888917196727, 0.0001984126986304124, 2.4801521322355136e-05),
    *(2.7557268479429126e-06, 2.76200758864332e-07, 2.510037619987604e-08),
)
_ARTANH_SERIES = (
    *(2.0, 0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508),
    *(0.18182889125261723, 0.15331721600556042, 0.14616449685043406),
)
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_DOUBLES = [types.float64]


def _define_unary(
    operations: Sequence[Function], emit: Function, dtypes: Any = types.real_domain
) -> None:
    """`emit` gets a builder and an LLVM vector."""

    def returns(kind: Any) -> Any:
        return kind if isinstance(kind, VectorType) and kind.dtype in dtypes else None

    for operation in operations:
        define = instruction(returns, standing_for=operation, forms=[[VectorType]])
        define(lambda builder, x: emit(builder, x.value))


def _intrinsic(name: str) -> Function:
    return lambda builder, *vectors: elementwise(builder, name, *vectors)


def _like(vector: Any, number: float) -> Any:
    return vector.type([number] * vector.type.count)


def _sqrt(builder: Any, x: Any) -> Any:
    """With AVX-512 and float32, an estimate and a step of Newton's method cost a third as much."""
    if x.type != ir.VectorType(ir.FloatType(), 16):
        return elementwise(builder, "sqrt", x)
    zeros = x.type(None)
    nonzero, every_lane = builder.fcmp_unordered("!=", x, zeros), ir.IntType(16)(-1)
    inverse = call(builder, "llvm.x86.avx512.rsqrt14.ps.512", x.type, x, zeros, every_lane)
    root = builder.fmul(x, inverse)
    excess = elementwise(builder, "fma", root, root, builder.fneg(x))
    root = elementwise(builder, "fma", excess, builder.fmul(inverse, _like(x, -0.5)), root)
    return builder.select(nonzero, root, zeros)


def _sign(builder: Any, x: Any) -> Any:
    unit = elementwise(builder, "copysign", _like(x, 1.0), x)
    return builder.select(builder.fcmp_ordered("!=", x, x.type(None)), unit, x)


def _polynomial(builder: Any, coefficients: Sequence[float], x: Any) -> Any:
    """Use Horner's rule in x squared, on the even and odd terms apart, which halves the wait."""
    square = builder.fmul(x, x)
    halves = []
    for terms in coefficients[::2], coefficients[1::2]:
        total = _like(x, terms[-1])
        for term in terms[-2::-1]:
            total = elementwise(builder, "fmuladd", total, square, _like(x, term))
        halves.append(total)
    return elementwise(builder, "fmuladd", halves[1], x, halves[0])


def _exponential_parts(builder: Any, x: Any) -> tuple[Any, Any]:
    """Return a power of two t and a small p, such that `exp(x) = t (1 + p)`. NaN stays NaN."""
    limits = np.finfo(np.float64 if x.type.element == ir.DoubleType() else np.float32)
    bias = limits.maxexp - 1
    for symbol, twos in ("<", -bias), (">", bias + 1):  # where it is zero, and where infinite
        limit = _like(x, twos * _LN2)
        x = builder.select(builder.fcmp_ordered(symbol, x, limit), limit, x)
    twos = elementwise(builder, "rint", builder.fmul(x, _like(x, 1 / _LN2)))
    for part in _LN2, _REST_OF_LN2[limits.bits]:
        x = elementwise(builder, "fmuladd", twos, _like(x, -part), x)
    # This sum has the biased exponent in its last bits.
    biased = builder.fadd(twos, _like(x, 2.0**limits.nmant + bias))
    whole = builder.bitcast(biased, ir.VectorType(ir.IntType(limits.bits), x.type.count))
    power = builder.bitcast(builder.shl(whole, _like(whole, limits.nmant)), x.type)
    series = _EXPONENTIAL_SERIES[: _EXPONENTIAL_TERMS[limits.bits]]
    return power, builder.fmul(x, _polynomial(builder, series, x))


def _exp(builder: Any, x: Any) -> Any:
    power, rest = _exponential_parts(builder, x)
    return builder.fmul(power, builder.fadd(rest, _like(x, 1.0)))


def _expm1(builder: Any, x: Any) -> Any:
    power, rest = _exponential_parts(builder, x)
    is_small = builder.fcmp_ordered("==", power, _like(x, 1.0))
    return builder.select(is_small, rest, builder.fsub(_exp(builder, x), _like(x, 1.0)))


def _logarithm(builder: Any, x: Any, less_one: Any) -> Any:
    """For a positive x near the power of two t, `ln x = ln t + 2 artanh((x - t) / (x + t))`."""
    whole = ir.VectorType(ir.IntType(64), x.type.count)
    shift = whole([_MANTISSA_BITS] * whole.count)
    rounded_up = builder.fmul(x, _like(x, math.sqrt(2)))
    biased = builder.lshr(builder.bitcast(rounded_up, whole), shift)
    power = builder.bitcast(builder.shl(biased, shift), x.type)
    exponent = builder.trunc(biased, ir.VectorType(ir.IntType(32), whole.count))
    twos = builder.sitofp(builder.sub(exponent, _like(exponent, _EXPONENT_BIAS)), x.type)
    is_near_one = builder.fcmp_ordered("==", power, _like(x, 1.0))
    excess = builder.select(is_near_one, less_one, builder.fsub(x, power))
    ratio = builder.fdiv(excess, builder.fadd(x, power))
    series = _polynomial(builder, _ARTANH_SERIES, builder.fmul(ratio, ratio))
    return elementwise(builder, "fmuladd", ratio, series, builder.fmul(twos, _like(x, _LN2)))


def _log(builder: Any, x: Any) -> Any:
    return _logarithm(builder, x, builder.fsub(x, _like(x, 1.0)))


def _log1p(builder: Any, x: Any) -> Any:
    return _logarithm(builder, builder.fadd(x, _like(x, 1.0)), x)


_define_unary([abs, np.abs], _intrinsic("fabs"))
_define_unary([math.sqrt, np.sqrt], _sqrt)
_define_unary([operator.neg], ir.IRBuilder.fneg)
_define_unary([np.square], lambda builder, x: builder.fmul(x, x))
_define_unary([np.sign], _sign)
_define_unary([math.exp, np.exp], _exp)
_define_unary([np.expm1], _expm1)
_define_unary([math.log, np.log], _log, _DOUBLES)
_define_unary([np.log1p], _log1p, _DOUBLES)
define_binary(max, _intrinsic("maximum"))
define_binary(min, _intrinsic("minimum"))
define_binary(np.maximum, _intrinsic("maximum"))
define_binary(np.minimum, _intrinsic("minimum"))
define_binary(operator.pow, _intrinsic("pow"))
define_binary(operator.iadd, ir.IRBuilder.fadd)
define_binary(operator.isub, ir.IRBuilder.fsub)
define_binary(operator.imul, ir.IRBuilder.fmul)
define_binary(operator.itruediv, ir.IRBuilder.fdiv)

# `np.where(condition, a, b)[()]` chooses between two vectors, as it does between two numbers.
_NO_INDEX = types.Tuple(())
type_callable(np.where)(lambda _: lambda flag, a, b: a if isinstance(a, VectorType) else None)
type_callable(operator.getitem)(
    lambda _: lambda a, index: a if isinstance(a, VectorType) and index == _NO_INDEX else None
)
lower_builtin(np.where, types.Any, VectorType, VectorType)(
    lambda context, builder, signature, values: builder.select(*values)
)
lower_builtin(operator.getitem, VectorType, types.BaseTuple)(
    lambda context, builder, signature, values: values[0]
)
