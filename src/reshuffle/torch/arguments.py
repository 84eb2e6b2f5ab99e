"""This module checks the lengths and proportions that users give, and makes keys from seeds."""

import zlib
from collections.abc import Iterable, Mapping, Sized
from numbers import Number

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from reshuffle import _checks
from reshuffle._types import Array, Floats, Indices

#: Weighted and mixed orders are worked out in float64, which counts safely up to here.
MOST_SAMPLES = 10**14


def length(name: str, data: object, least: int = 1) -> int:
    """Return the length of a data set, or the number given in its place."""
    try:
        count = data if isinstance(data, (int, Number)) else len(data)  # type: ignore[arg-type]
    except (TypeError, NotImplementedError):
        raise ValueError(
            f"{name} must be a data set with a length, or that length; "
            f"{type(data).__name__} has none"
        ) from None
    return _checks.whole(f"the length of {name}", count, least)


def lengths(sizes: Iterable[Sized | int] | ArrayLike) -> Indices:
    """Return the `length` of each of several data sets. Some may be empty, but not all."""
    if isinstance(sizes, Tensor | np.ndarray):
        sizes = sizes.tolist()
    if not isinstance(sizes, Iterable) or isinstance(sizes, str | bytes | Mapping):
        raise ValueError(f"sizes must be a list of lengths, not {type(sizes).__name__}")
    counts = []
    for number, size in enumerate(sizes):
        if isinstance(size, str | bytes):
            raise ValueError(f"sizes[{number}] must be a length, not the text {size!r}")
        counts.append(length(f"sizes[{number}]", size, 0))
    if not 0 < sum(counts) <= 2**62:
        raise ValueError(f"sizes must add up to between 1 and 2**62 samples, not {sum(counts)}")
    return np.array(counts, np.int64)


def numbers(name: str, values: object) -> list[int]:
    """Return a state's list of whole numbers, or refuse it."""
    if not isinstance(values, list | tuple):
        raise ValueError(f"the state's {name} must be a list, not {values!r}")
    return [_checks.whole(f"each number of the state's {name}", value, 0) for value in values]


def sample_count(num_samples: int | None, default: int) -> int:
    count = default if num_samples is None else _checks.whole("num_samples", num_samples)
    if count > MOST_SAMPLES:
        raise ValueError(f"num_samples must be at most {MOST_SAMPLES:.0e}, not {count}")
    return count


def proportions(name: str, values: ArrayLike, count: int) -> Floats:
    """Return `count` numbers, none negative and not all zero, scaled so that the largest is 1."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().double().numpy()
    array = _checks.vector(name, values, count)
    if array.min() < 0:
        first = int(np.argmax(array < 0))
        raise ValueError(f"{name} must not be negative, but {name}[{first}] is {array[first]}")
    if not array.any():
        raise ValueError(f"{name} are all zero, so there is nothing to draw")
    scaled: Floats = array / array.max()
    return scaled


def checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def key(*parts: int | str) -> int:
    """Return a key for `Permutation` that differs whenever any part does. States rely on it."""
    return int.from_bytes("/".join(map(str, parts)).encode())
