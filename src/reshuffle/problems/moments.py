"""The location and spread of columns, for methods that scale data themselves."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle import _rounding
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock, rows_of

_SLAB = 2**20
#: Float32 blurs a column by half a percent of its spread if its mean is this many times larger.
_FAR_OFF = 1e5
#: Sizes that leave float32 room for the weights that undo them, and for sums.
_SIZES = 1e-25, 1e25


class Moments(NamedTuple):
    """Weighted statistics of each column. Dense and sparse data get the same ones."""

    rows: int
    weight: float
    mean: Floats
    variance: Floats
    #: The share of entries that are not zero.
    density: Floats
    #: The relative noise that rounding leaves in numbers of the columns' precision.
    noise_level: float = _rounding.noise_level()

    @classmethod
    def of(cls, X: MatrixLike, weights: Floats | None = None) -> "Moments":
        """Of an array or a canonical CSR matrix, a slab at a time."""
        weights = np.ones(X.shape[0]) if weights is None else weights
        counted = np.flatnonzero(weights)
        if not len(counted):
            return cls(0, 0.0, *np.zeros((3, X.shape[1])))
        slabs = np.array_split(counted, min(X.size // max(_SLAB, X.shape[1]) + 1, len(counted)))
        moments = reduce(cls.merge, (_measure(X[rows], weights[rows]) for rows in slabs))
        return moments._replace(noise_level=_rounding.noise_level(X.dtype))

    def merge(self, other: "Moments") -> "Moments":
        """Of both sets of rows. Merging with a copy changes no bit of a statistic."""
        share = other.weight / (self.weight + other.weight or 1)
        apart = other.mean - self.mean
        return Moments(
            self.rows + other.rows,
            self.weight + other.weight,
            self.mean + share * apart,
            self.variance + share * (other.variance - self.variance + (1 - share) * apart**2),
            self.density + share * (other.density - self.density),
            max(self.noise_level, other.noise_level),
        )

    @property
    def constant(self) -> Array:
        """For each column, whether it is constant, or constant but for rounding."""
        deviation = np.sqrt(np.maximum(self.variance, 0.0))
        return _rounding.is_constant(self.mean, deviation, self.noise_level)

    @property
    def is_beyond_float32(self) -> bool:
        """Whether some column is too large, too small or too far from zero for that precision."""
        varies = ~self.constant
        mean = np.abs(self.mean)
        spread = self.spread
        is_lost = (mean > _FAR_OFF * spread) | (spread < _SIZES[0]) | (spread > _SIZES[1])
        return bool((varies & is_lost).any() or (mean > _SIZES[1]).any())

    def where(self, chosen: Array, other: "Moments") -> "Moments":
        """With the other's statistics for the chosen columns."""
        return self._replace(
            mean=np.where(chosen, other.mean, self.mean),
            variance=np.where(chosen, other.variance, self.variance),
            density=np.where(chosen, other.density, self.density),
        )

    @property
    def shift(self) -> Floats:
        """The means of mostly filled columns: removing them at most doubles the entries."""
        return np.where(self.density > 0.5, self.mean, 0.0)

    @property
    def spread(self) -> Floats:
        """The standard deviation of a full column, and about the size of a sparse one's entries.

        Infinite for a constant column, so that dividing by it takes the column out.
        """
        with np.errstate(all="ignore"):
            return np.where(self.constant, np.inf, np.sqrt(self.variance / self.density))

    def standardise(self, X: MatrixLike) -> MatrixLike:
        """`(X - shift) / spread` in float32. Sparse stays sparse."""
        X = RowBlock(
            rows_of(X), X.shape[1], np.empty(X.shape[0]), UNWEIGHTED, 0, self.shift
        ).matrix()
        values, columns = (X.data, X.indices) if sparse.issparse(X) else (X, slice(None))
        values /= self.spread[columns]
        return X.astype(np.float32)


@np.errstate(over="ignore", invalid="ignore")  # which shows in the variance
def _measure(X: MatrixLike, weights: Floats) -> Moments:
    """Sums are of differences from the first row, so that a constant column has no variance."""
    n, d = X.shape
    weight = float(weights.sum())
    shares = weights / weight
    if not sparse.issparse(X):
        first = X[0].astype(np.float64)
        deviations = X - first
        offset = shares @ deviations
        deviations -= offset
        filled = X != 0
        density = np.where(filled.all(axis=0), 1.0, shares @ filled)
        return Moments(n, weight, first + offset, shares @ deviations**2, density)
    X.eliminate_zeros()
    first = X[[0]].toarray()[0].astype(np.float64)
    shares = np.repeat(shares, np.diff(X.indptr))

    def total(values: Floats | float) -> Floats:
        return np.bincount(X.indices, shares * values, d)

    density = np.where(np.bincount(X.indices, minlength=d) == n, 1.0, total(1.0))
    mean = first + total(X.data - first[X.indices]) - (1 - density) * first
    variance = total((X.data - mean[X.indices]) ** 2) + (1 - density) * mean**2
    return Moments(n, weight, mean, variance, density)
