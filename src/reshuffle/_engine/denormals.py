"""Denormal numbers, which momentum and the L2 term breed, slow a processor a hundredfold."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from reshuffle._engine.jit import kernel
from reshuffle._engine.vectors import Operand, call, instruction

_WORD = ir.IntType(64)
_ON_X86 = binding.get_process_triple().startswith("x86_64")
_ON_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))
#: The bits of MXCSR or FPCR that make denormal operands and results zero.
_FLUSH = 0x8040 if _ON_X86 else 1 << 24


def _read(builder: Any) -> Any:
    if _ON_X86:
        slot = cgutils.alloca_once_value(builder, _WORD(0))
        call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
        return builder.load(slot)
    return call(builder, "llvm.aarch64.get.fpcr", _WORD) if _ON_ARM else _WORD(0)


def _write(builder: Any, flags: Any) -> None:
    if _ON_X86:
        slot = cgutils.alloca_once_value(builder, flags)
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)
    elif _ON_ARM:
        call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), flags)


@instruction(lambda: types.int64)
def flush_denormals(builder: Any) -> Any:
    """Make this thread take denormal numbers as zero. Returns its flags, for `restore_flags`."""
    flags = _read(builder)
    _write(builder, builder.or_(flags, _WORD(_FLUSH)))
    return flags


@instruction(lambda flags: types.none)
def restore_flags(builder: Any, flags: Operand) -> None:
    _write(builder, flags.value)


@contextmanager
def flags_kept() -> Iterator[None]:
    """Restore the flags around a kernel with users' code, which may raise before it can do so."""
    flags = _current_flags()
    try:
        yield
    finally:
        _set_flags(flags)


@kernel
def _current_flags() -> Any:
    flags = flush_denormals()
    restore_flags(flags)
    return flags


@kernel
def _set_flags(flags: int) -> None:
    restore_flags(flags)
