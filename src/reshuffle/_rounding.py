"""This module says when a column is constant but for rounding, as a sum of shares is."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from reshuffle._types import Array


def noise_level(dtype: DTypeLike = np.float64) -> float:
    """Return the standard deviation, relative to its mean, that rounding alone may give a column.

    Single precision has few digits to spare, so less of it is written off as noise.
    """
    if np.dtype(dtype) == np.float32:
        return float(np.finfo(np.float32).eps)
    return 8 * float(np.finfo(np.float64).eps)


def is_constant(mean: ArrayLike, deviation: ArrayLike, level: float = noise_level()) -> Array:
    """Say for each column whether its deviation is within the noise `level` of its mean."""
    return np.asarray(np.asarray(deviation) <= level * np.abs(mean))
