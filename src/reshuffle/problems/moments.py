"""This module alone measures the location and spread of columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reshuffle import _rounding
from reshuffle._engine import columns
from reshuffle._engine.rows import Dense
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock, rows_of

#: Float32 blurs a column by half a percent of its spread if its mean is this many times larger.
_FAR_OFF = 1e5
#: Sizes that leave float32 room for the weights that undo them, and for sums.
_SIZES = 1e-25, 1e25
#: On no more dense entries NumPy is quick enough, and a small fit need not wait for the compiler.
_WORTH_COMPILING = 2**16


class Moments(NamedTuple):
    """These are weighted statistics of each column, the same for dense and sparse data."""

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
        """Measure an array or a canonical CSR matrix."""
        weights = UNWEIGHTED if weights is None else weights
        X = X if sparse.issparse(X) else np.ascontiguousarray(X)
        return cls.of_block(RowBlock(rows_of(X), X.shape[1], np.empty(X.shape[0]), weights))

    @classmethod
    def of_block(cls, block: RowBlock) -> "Moments":
        """Measure a block in one pass. Sums are about its heaviest row, so few digits cancel."""
        features = block.features
        weights = block.weighted(block.ones())[:, 0]
        weight = float(weights.sum())
        if not weight:
            return cls(0, 0.0, *np.zeros((3, features)))
        rows = block.centred_rows()
        origin = block.take(weights.argmax(0, keepdims=True)).array()[0].copy()
        filled = np.zeros(features + 1)
        sums, squares = np.zeros((2, features))
        is_small = isinstance(rows, Dense) and rows.values.size <= _WORTH_COMPILING
        add = _add_moments if is_small else columns.add_moments
        add(rows, weights / weight, origin, filled, sums, squares)
        density = filled[:-1] / filled[-1]
        # Overflow shows in the variance. As a decorator, this could not be sent to a cluster.
        with np.errstate(over="ignore", invalid="ignore"):
            of_zeros = (1 - density) * origin
            offset = sums - of_zeros
            mean = origin + offset
            variance = np.maximum(squares + of_zeros * origin - offset**2, 0.0)
        level = _rounding.noise_level(block.rows.values.dtype)
        return cls(int(np.count_nonzero(weights)), weight, mean, variance, density, level)

    def merge(self, other: "Moments") -> "Moments":
        """Return those of both sets of rows. Merging with a copy changes no bit of a statistic."""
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
        """This says for each column whether it is constant, or constant but for rounding."""
        deviation = np.sqrt(np.maximum(self.variance, 0.0))
        return _rounding.is_constant(self.mean, deviation, self.noise_level)

    @property
    def is_beyond_float32(self) -> bool:
        """This says whether some column is too large, small or far from zero for that precision."""
        varies = ~self.constant
        mean = np.abs(self.mean)
        spread = self.spread
        is_lost = (mean > _FAR_OFF * spread) | (spread < _SIZES[0]) | (spread > _SIZES[1])
        return bool((varies & is_lost).any() or (mean > _SIZES[1]).any())

    @property
    def mean_square(self) -> Floats:
        return np.asarray(self.variance + self.mean**2)

    def about_zero(self) -> "Moments":
        """Return the moments as a model without an intercept sees them."""
        return self._replace(mean=np.zeros_like(self.mean), variance=self.mean_square)

    def where(self, chosen: Array, other: "Moments") -> "Moments":
        """Return a copy with the other's statistics for the chosen columns."""
        return self._replace(
            mean=np.where(chosen, other.mean, self.mean),
            variance=np.where(chosen, other.variance, self.variance),
            density=np.where(chosen, other.density, self.density),
        )

    @property
    def shift(self) -> Floats:
        """These are the means of mostly filled columns, whose removal at most doubles entries."""
        return np.where(self.density > 0.5, self.mean, 0.0)

    @property
    def spread(self) -> Floats:
        """This is the deviation of a full column, and about the size of a sparse one's entries.

        It is infinite for a constant column, so that dividing by it takes the column out.
        """
        with np.errstate(all="ignore"):
            return np.where(self.constant, np.inf, np.sqrt(self.variance / self.density))

    def standardise(self, X: MatrixLike) -> MatrixLike:
        """Return `(X - shift) / spread` in float32. Sparse stays sparse."""
        X = RowBlock(
            rows_of(X), X.shape[1], np.empty(X.shape[0]), UNWEIGHTED, 0, self.shift
        ).matrix()
        values, places = (X.data, X.indices) if sparse.issparse(X) else (X, slice(None))
        values /= self.spread[places]
        return X.astype(np.float32)


def _add_moments(
    rows: Any, weights: Floats, origin: Floats, filled: Floats, sums: Floats, squares: Floats
) -> None:
    """Do as `columns.add_moments` does, for dense rows."""
    X = rows.values
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    deviations = X - origin
    filled += 1.0
    if not X.all():
        is_filled = X != 0
        deviations *= is_filled
        filled[:-1] = np.where(is_filled.all(axis=0), 1.0, weights @ is_filled)
    sums += weights @ deviations
    squares += weights @ np.square(deviations, out=deviations)
