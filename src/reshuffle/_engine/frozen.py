"""This module compiles users' code for the data as they are now.

Numba turns the numbers and arrays that a function reads from outside into constants. So the engine
compiles copies of users' functions, and makes new copies whenever those values have changed.
"""

import zlib
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

#: Numba reads a larger array where it is, rather than copy it into the code.
_LARGEST_FROZEN_BYTES = 10**6
#: The names of the methods that compiled code calls. `jit.generic` adds to it.
COMPILED_METHODS: set[str] = set()


def constants_of(kind: type) -> Hashable:
    """Return a value that changes with all that Numba would freeze into this class's methods."""
    return tuple(_digest(method, (), set()) for method in _methods(kind).values())


@lru_cache(maxsize=64)
def copy_of(kind: type, constants: Hashable) -> type:
    """Return a subclass whose methods, and the functions that they call, are not yet compiled."""
    methods = {name: _copy(method, {}) for name, method in _methods(kind).items()}
    return type(kind.__name__, (kind,), {"__slots__": (), "__module__": kind.__module__, **methods})


def _methods(kind: type) -> dict[str, FunctionType]:
    members = ((name, getattr(kind, name, None)) for name in sorted(COMPILED_METHODS))
    return {name: member for name, member in members if isinstance(member, FunctionType)}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("math", "numba", "numpy", "reshuffle", "scipy")


def _digest(value: Any, names: tuple[str, ...], seen: set[int]) -> Hashable:
    """`names` are the attributes that the function at hand may look up on a module."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        if value.nbytes > _LARGEST_FROZEN_BYTES:
            return value.ctypes.data, value.shape, value.strides, value.dtype
        return zlib.crc32(value.tobytes()), value.shape, value.dtype
    if isinstance(value, tuple):
        return tuple(_digest(item, names, seen) for item in value)
    if isinstance(value, int | float | complex | str | np.generic):
        return repr(value)
    if id(value) in seen:
        return None
    seen.add(id(value))
    if isinstance(value, ModuleType) and not _is_library(value):
        return _digest(tuple(map(vars(value).get, names)), names, seen)
    function = value.py_func if is_jitted(value) else value
    if not isinstance(function, FunctionType):
        return None
    names = tuple(_names(function.__code__))
    outside = map(function.__globals__.get, names)
    enclosed = (cell.cell_contents for cell in function.__closure__ or ())
    return function.__code__, _digest((*outside, *enclosed), names, seen)


def _renewed(value: Any, names: tuple[str, ...], made: dict[int, Any]) -> Any:
    """Return `value`, with an uncompiled copy of each compiled function that it leads to."""
    if isinstance(value, ModuleType) and not _is_library(value):
        module = ModuleType(value.__name__)
        vars(module).update(vars(value))
        for name in vars(value).keys() & names:
            rest = tuple(other for other in names if other != name)
            setattr(module, name, _renewed(getattr(value, name), rest, made))
        return module
    if not is_jitted(value):
        return value
    return made[id(value)] if id(value) in made else _copy(value, made)


def _copy(original: Any, made: dict[int, Any]) -> Any:
    """`made` holds the copies so far, so that a recursive function calls its own."""
    function = original.py_func if is_jitted(original) else original
    names, outside = tuple(_names(function.__code__)), dict(function.__globals__)
    cells = tuple(CellType() for _ in function.__closure__ or ())
    copy = FunctionType(function.__code__, outside, None, function.__defaults__, cells)
    if is_jitted(original):
        copy = numba.jit(copy, locals=original.locals, **original.targetoptions)
    made[id(original)] = copy
    for name in outside.keys() & names:
        outside[name] = _renewed(outside[name], names, made)
    for cell, old in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = _renewed(old.cell_contents, names, made)
    return copy
