"""Each of these checks of input returns the clean value, or raises a ValueError with the cause."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from reshuffle._types import Floats

T = TypeVar("T")


def positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def non_negative(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number, zero or more, not {value!r}")
    return float(value)


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, np.bool_ | Integral) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def listed(given: object) -> list[Any]:
    """Return the items of a list or the like. Anything else, even a text or a dict, is one item."""
    is_one = isinstance(given, str | Mapping) or getattr(given, "ndim", None) == 0
    return list(given) if isinstance(given, Iterable) and not is_one else [given]


def optional(check: Callable[[str, object], T]) -> Callable[[str, object], T | None]:
    return lambda name, value: None if value is None else check(name, value)


def fields(instance: object, **checks: Callable[[str, object], object]) -> None:
    """Check fields of a frozen dataclass and store the clean values, so equal ones print alike."""
    for name, check in checks.items():
        object.__setattr__(instance, name, check(name, getattr(instance, name)))


def describe(instance: object) -> str:
    """Return a repr of the class and its settings that is the same in every process."""
    settings = (
        f"{name}={value!r}"
        for name, value in vars(instance).items()
        if isinstance(value, Real | str) and not name.startswith("_")
    )
    return f"{type(instance).__name__}({', '.join(settings)})"


def is_built_in(part: object) -> bool:
    return type(part).__module__.startswith("reshuffle.")


def one_of(kind: str, name: object, names: Iterable[str]) -> str:
    names = list(names)
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(names)}")
    return name


def lookup(kind: str, name: object, table: Mapping[str, T]) -> T:
    return table[one_of(kind, name, table)]


def refuse_masked(name: str, values: object) -> None:
    """`np.asarray` would drop the mask, and keep whatever lies under it."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise ValueError(f"{name} has masked entries: fill them in, or leave their rows out")


def floats(name: str, values: ArrayLike, dtype: DTypeLike | None = None) -> Floats:
    """Return finite numbers in C order, copied if need be. Without `dtype`, float32 stays so."""
    refuse_masked(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"found {array.dtype}")
        dtype = dtype or (np.float32 if array.dtype == np.float32 else np.float64)
        with np.errstate(over="ignore"):
            array = np.asarray(array, dtype=dtype, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if not all_finite(array):
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name} contains NaN or infinity (as {array.dtype}), first at {where}")
    return array


def all_finite(array: Floats) -> bool:
    """A sum of squares keeps NaN and infinity, and `vdot` finds it without a warning."""
    return math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())


def vector(name: str, values: ArrayLike, length: int, dtype: DTypeLike = np.float64) -> Floats:
    array = floats(name, values, dtype)
    if array.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {array.shape}")
    return array
