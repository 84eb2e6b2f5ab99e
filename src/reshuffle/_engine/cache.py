"""This cache keeps compiled kernels on disk. It only saves time, so no fault of it is an error.

Numba chooses the folder and packs the code. Its own files would not do: they have no checksum, so
damaged code would run, and they are numbered without a lock.
"""

import pickle
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

_DIGEST_BYTES = sha256().digest_size


def read(function: FunctionType) -> bytes | None:
    """Return what was written for a function of this name, if it is whole."""
    try:
        path = _place(function)
        stored = path.read_bytes()
    except (OSError, RuntimeError):
        return None
    digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return code if digest == _digest(path, code) else None


def write(function: FunctionType, code: bytes) -> None:
    """Keep the code if there is room. The name of the function must tell its source and types."""
    with suppress(OSError, RuntimeError):
        path = _place(function)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_digest(path, code) + code)
            draft.replace(path)


def load(function: FunctionType) -> Any:
    """Return the kernel that was saved, or None."""
    if (code := read(function)) is None:
        return None
    with global_compiler_lock:
        context = cpu_target.target_context
        if b"NRT_" in code:  # other code needs none of what Numba takes long to set up
            context.refresh()
        return CompileResultCacheImpl(function).rebuild(context, pickle.loads(code))


def save(function: FunctionType, compiled: Any) -> None:
    with suppress(RuntimeError), global_compiler_lock:
        packer = CompileResultCacheImpl(function)
        if packer.check_cachable(compiled):
            write(function, dumps(packer.reduce(compiled)))


def _place(function: FunctionType) -> Path:
    """Numba raises a RuntimeError if it finds no folder that it may write to."""
    packer = CompileResultCacheImpl(function)
    machine = cpu_target.target_context.codegen().magic_tuple()
    settings = numba.__version__, llvmlite.__version__, numba.config.OPT, numba.config.BOUNDSCHECK
    tag = sha256(repr((machine, settings)).encode()).hexdigest()[:16]
    return Path(packer.locator.get_cache_path(), f"{packer.filename_base}.{tag}.nbc")


def _digest(path: Path, code: bytes) -> bytes:
    return sha256(path.name.encode() + code).digest()
