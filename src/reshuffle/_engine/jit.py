"""This module turns parts into machine code.

A part (rows, loss, terms, rule, observer) is a NamedTuple with plain methods. Compiled code reaches
a method through a one-line `generic` function, which Python and mypy read as ordinary code. A
`kernel` is compiled once for each combination of parts, and cached on disk under its own name.
"""

import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload, register_jitable

from reshuffle import _collector
from reshuffle._engine import cache as disk
from reshuffle._engine import frozen
from reshuffle._engine.compilers import HelperCompiler, KernelCompiler, type_of

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# Not full fastmath: that assumes no NaN or infinity, which would hide divergence.
OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "forceinline": True,
    "fastmath": {"reassoc", "contract"},
}
# Nothing calls a helper from Python or C, and the two wrappers are a third of its compile time.
_HELPER_OPTIONS = {**OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_HELPER_OPTIONS["pipeline_class"] = HelperCompiler
_ALLOCATION = re.compile(r"@NRT_(MemInfo_alloc|MemInfo_new|Allocate)")
_lock = threading.RLock()


def helper(function: F) -> F:
    """Mark a plain function that compiled code may also call."""
    return cast(F, register_jitable(**_HELPER_OPTIONS)(function))


def specialised(function: F) -> F:
    """Mark a helper to be compiled without the branches that its constant arguments rule out."""
    define = overload(function, jit_options=_HELPER_OPTIONS, strict=False, prefer_literal=True)
    define(lambda *_: function)
    return function


def ordered(function: F) -> F:
    """Mark a helper whose sums keep their order, so that no loop around it is vectorised."""
    return cast(F, register_jitable(**{**_HELPER_OPTIONS, "fastmath": {"contract"}})(function))


def allocating(function: F) -> F:
    """Mark a function that may allocate, as users' code does, though its kernel may not."""
    return cast(F, numba.njit(function, _nrt=True, **OPTIONS))


def generic(call: F) -> F:
    """Once compiled, `call(part, ...)` is the part's method of the same name."""

    @wraps(call)
    def pick(part: Any, *_: Any) -> Any:
        return getattr(part.instance_class, call.__name__)

    frozen.COMPILED_METHODS.add(call.__name__)
    overload(call, strict=False, jit_options=_HELPER_OPTIONS)(pick)
    return call


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a loop that Python calls, with positional arguments. It releases the GIL.

    The uncompiled loop stays at hand as `__wrapped__`.
    """
    users: dict[Hashable, list[type]] = {}
    compiled: dict[Hashable, Callable[..., R]] = {}

    @wraps(function)
    def call(*args: Any) -> R:
        key = _shape_of(args)
        if loop := compiled.get(key):
            return loop(*args)
        if (foreign := users.get(key)) is None:
            foreign = users[key] = [kind for kind in _parts(args) if not _is_ours(kind)]
        if foreign:
            key = key, *map(frozen.constants_of, foreign)
        if key not in compiled:
            with _lock, _collector.paused():
                compiled[key] = _specialise(function, args)
        return compiled[key](*args)

    return cast(Callable[P, R], call)


def light_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a large kernel that gains nothing if its loops are unrolled, and so compiles sooner."""
    vars(function)["is_light"] = True
    return kernel(function)


def _on_a_roomy_stack(function: Callable[..., Any], argument: Any) -> None:
    """CPython maps and unmaps a piece of its stack whenever calls pass the end of the last piece.

    That is a sixth of the time of Numba's deep recursion. A huge frame makes for one large piece.
    """
    function(argument)


_on_a_roomy_stack.__code__ = _on_a_roomy_stack.__code__.replace(co_stacksize=2**16)


def _shape_of(values: tuple[Any, ...]) -> Hashable:
    """This decides the values' Numba types, and is found far faster than by `numba.typeof`."""
    shape: list[Any] = [type(values)]
    for value in values:
        if isinstance(value, np.ndarray):
            shape += value.dtype, value.ndim, value.flags.num & 0x503  # layout, aligned, writeable
        else:
            shape.append(_shape_of(value) if isinstance(value, tuple) else type(value))
    return tuple(shape)


def _is_ours(kind: type) -> bool:
    """Say whether a part is built in, and does not close over users' code."""
    return _in_package(kind) and "<locals>" not in kind.__qualname__


def _in_package(kind: type) -> bool:
    return kind.__module__.startswith("reshuffle.")


def _up_to_date(value: Any, allocates: bool) -> Any:
    """Return `value`, with each user's part as an instance of a current copy of its class.

    Code that counts references must never call code that does not, so each has its own copies.
    """
    if not isinstance(value, tuple):
        return value
    kind = type(value)
    if kind is not tuple and not _is_ours(kind):
        kind = frozen.copy_of(kind, (frozen.constants_of(kind), allocates))
    return tuple.__new__(kind, (_up_to_date(item, allocates) for item in value))


def _specialise(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, but reshuffle's loops use vector instructions that exist "
            "only in compiled code: unset it. Only a Custom problem runs without compiling."
        )
    # The engine allocates nothing, and counting references to arrays would multiply a step's cost.
    if all(map(_in_package, _parts(args))):
        return _compile(function, args, allocates=False).entry_point
    # Most of users' parts need no arrays of their own either. Only compiling them can tell.
    with suppress(Exception):
        lean = _compile(function, args, allocates=False)
        if not _ALLOCATION.search(lean.library.get_llvm_str()):  # in code that Numba had at hand
            return lean.entry_point
    return _compile(function, args, allocates=True).entry_point


def _compile(function: Callable[..., Any], args: tuple[Any, ...], allocates: bool) -> Any:
    """The result's entry point skips Numba's own dispatch, which is slow on nested tuples."""
    types = tuple(map(type_of, _up_to_date(args, allocates)))
    kinds = list(_parts(args))
    # Users' parts stay off the disk, since no digest covers their source.
    on_disk = all(map(_is_ours, kinds))
    homes = [kind.__module__ for kind in kinds if on_disk]
    twin = named_twin(function, types, homes)
    if on_disk and (compiled := disk.load(twin)):
        return compiled
    options = OPTIONS | {"nogil": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    if not allocates:
        options["pipeline_class"] = KernelCompiler
    dispatcher = numba.njit(twin, **options)
    _announce()
    _on_a_roomy_stack(dispatcher.compile, types)
    compiled = dispatcher.overloads[types]
    if on_disk:
        disk.save(twin, compiled)
    return compiled


def named_twin(function: Callable[..., Any], types: object, homes: Iterable[str] = ()) -> Any:
    """Copy a function under a name that tells these types, and the source of these modules."""
    sources = b"".join(sorted({_sources(home.split(".")[1]) for home in (__name__, *homes)}))
    twin = FunctionType(function.__code__, function.__globals__)
    vars(twin).update(vars(function))
    twin.__qualname__ += "_" + sha256(sources + repr(types).encode()).hexdigest()[:16]
    return twin


@cache
def _sources(name: str) -> bytes:
    """Hash a module or package of ours. Numba itself watches only a kernel's own file."""
    root = Path(__file__).parents[1]
    files = [
        root / "_coordinates.py",
        *root.glob(f"{name}.py"),
        *sorted(root.glob(f"{name}/**/*.py")),
    ]
    return sha256(b"".join(file.read_bytes() for file in files)).digest()


def _parts(value: Any) -> Iterator[type]:
    """Yield the classes of all parts within a value."""
    if isinstance(value, tuple):
        if type(value) is not tuple:
            yield type(value)
        for item in value:
            yield from _parts(item)


@cache
def _announce() -> None:
    """Explain the pause, once, to someone at a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("reshuffle: compiling for this machine (a few seconds)", file=sys.stderr)


def thread_limit() -> int:
    """Return Numba's limit without starting its pool of threads, which would break `fork`."""
    started = numba.np.ufunc.parallel._is_initialized
    return int(numba.get_num_threads() if started else numba.config.NUMBA_NUM_THREADS)
