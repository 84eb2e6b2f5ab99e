"""This module writes out the Hessian of a linear model's objective, and factorises it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock
from reshuffle.problems.linear.objective import Objective, PerRow

#: With a smaller entry on the diagonal of its factor, a Hessian has lost its weakest directions.
_WEAK_PIVOT = 1e-5
#: Along directions that are weaker by this factor, gradients are mere rounding.
_FLAT = 1e-11
#: For least squares, a column with a smaller pivot must prove to be redundant.
_DOUBTFUL_PIVOT = 1e-6
#: Columns whose sizes are within this factor count as alike.
_ALIKE = 1e3
#: For one column this long, LAPACK's solver is slower than two triangular solves of BLAS.
_LONG_COLUMN = 64
#: This share of a curvature is far above rounding, yet too small to shorten a step.
_FAINT = 1e-8


def hessian(
    objective: Objective,
    curvatures: PerRow,
    features: Indices | None = None,
    fraction: float = np.inf,
    precision: DTypeLike = np.float64,
) -> Floats:
    """Return the Hessian in the flat `theta`, for some `features` or all, from a `fraction`."""
    count = objective.features if features is None else len(features)
    outputs = objective.outputs

    def task(block: RowBlock) -> Floats:
        c = curvatures(block)
        if features is not None and count < objective.features:
            block = block.columns(features)
        gram = sampled_gram(block, own_curvatures(c), fraction, precision)
        if outputs == 1:
            return gram(c)[:, None, :, None]
        # diag(p) - p p' is the sum over pairs of classes of p_k p_l (e_k - e_l)(e_k - e_l)'.
        total = np.zeros((count + 1, outputs) * 2, precision)
        for k, other in combinations(range(outputs), 2):
            pair = gram(c[:, k, None] * c[:, other, None])
            total[:, k, :, k] += pair
            total[:, other, :, other] += pair
            total[:, k, :, other] = total[:, other, :, k] = -pair
        return total

    rows = count + objective.intercept
    total = objective.reduce(task)[:rows, :, :rows].reshape(rows * outputs, -1)
    total /= objective.blocks.n
    penalised = np.arange(count * outputs)
    ridge = np.broadcast_to(objective.penalty.ridge, (objective.features, outputs))
    total[penalised, penalised] += (ridge if features is None else ridge[features]).ravel()
    if outputs > 1:
        _curve_shifts(total, objective, np.arange(count) if features is None else features)
    return total


def _curve_shifts(matrix: Floats, objective: Objective, columns: Indices) -> None:
    """A shift of all intercepts changes nothing, nor does one of a free column's coefficients.

    Any curvature along such a shift keeps steps off it. But if a bound holds one class, every move
    of the others is partly a shift, so a bounded column gets only a faint one.
    """
    outputs = objective.outputs
    shares = np.isin(columns, objective.free_columns) * 1.0
    if bounds := objective.penalty.bounds:
        low, high = (wall[columns, 0] for wall in bounds)
        shares[np.isfinite(low) | np.isfinite(high)] *= _FAINT
    shares = np.append(shares, [1.0] * objective.intercept)
    for row in np.flatnonzero(shares):
        own = slice(row * outputs, (row + 1) * outputs)
        matrix[own, own] += shares[row] * np.trace(matrix[own, own]) / outputs**2


def own_curvatures(c: Floats) -> Floats:
    """Return the second derivative of each row's loss in each of its margins."""
    return c if c.shape[1] == 1 else c * (1 - c)


def sampled_gram(
    block: RowBlock, curvatures: Floats, fraction: float, precision: DTypeLike
) -> Callable[[Floats], Floats]:
    """Return an unbiased estimate of `block.gram`, which draws rows by their weight in it.

    Over Gram matrices whose weights add up to the `curvatures`, at most about a `fraction` of the
    block's length is drawn.
    """
    if fraction == np.inf:
        return lambda c: block.gram(c.astype(precision, copy=False))
    least = block.total(curvatures) / (fraction * len(block))
    thresholds = least * np.random.default_rng(block.start).random((len(block), 1))
    unweighted = replace(block, weights=UNWEIGHTED)

    def gram(c: Floats) -> Floats:
        c = block.weighted(c)
        return unweighted.gram((np.maximum(c, least) * (c > thresholds)).astype(precision))

    return gram


class Cholesky(NamedTuple):
    """A matrix is `(scale factor)(scale factor)'`, up to rounding in its own precision."""

    scale: Floats
    #: It is lower triangular, and the matrix that it stands for has ones on its diagonal.
    factor: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Cholesky":
        """Factorise a matrix. A singular one gets the least damping that makes that possible."""
        scale = np.sqrt(matrix.diagonal())[:, None]
        scale[scale == 0] = 1.0
        is_single = matrix.dtype == np.float32
        factorise = linalg.lapack.spotrf if is_single else linalg.lapack.dpotrf
        damping = 16 * (2.0**-23 if is_single else EPSILON)
        while True:
            unit = matrix / scale
            unit /= scale.T
            unit.flat[:: len(unit) + 1] = 1 + damping
            factor, failed = factorise(unit.T, lower=True, overwrite_a=True)
            if not failed or damping > 1:
                return cls(scale, factor)
            damping *= 16

    @property
    def least_pivot(self) -> float:
        return float(self.factor.diagonal().min())

    def whiten(self, columns: Floats) -> Floats:
        """Multiply by the inverse of the scaled factor, in float64."""
        inverse: Floats = linalg.lapack.dtrtri(self.factor, lower=True)[0] / self.scale.T
        return inverse @ columns

    def solve(self, columns: Floats) -> Floats:
        """Multiply by the inverse of the matrix."""
        factor = self.factor
        is_single = factor.dtype == np.float32
        scaled = columns / self.scale
        if columns.shape[1] > 1 or len(columns) < _LONG_COLUMN:
            solve = linalg.lapack.spotrs if is_single else linalg.lapack.dpotrs
            solved = solve(factor, scaled, lower=True)[0]
        else:
            solve = linalg.blas.strsv if is_single else linalg.blas.dtrsv
            solved = solve(factor, solve(factor, scaled, lower=True), lower=True, trans=1)
        return np.asarray(solved, np.float64).reshape(columns.shape) / self.scale


def solver(matrix: Floats) -> Callable[[Floats], Floats]:
    """Return a function that multiplies columns by the inverse of `matrix`."""
    return Cholesky.of(matrix).solve


def inverse_root(objective: Objective, curvatures: PerRow) -> Floats:
    """Return a matrix whose product with its transpose is the Hessian's (pseudo-)inverse."""
    matrix = hessian(objective, curvatures)
    cholesky = Cholesky.of(matrix)
    if cholesky.least_pivot < _WEAK_PIVOT and objective.outputs == 1:
        root = _pivoted_root(objective, curvatures, matrix, least_pivot=_FLAT, cutoff=_FLAT)
        return orthogonal_root(objective, curvatures, cutoff=_FLAT) if root is None else root
    root = linalg.lapack.dtrtri(cholesky.factor, lower=True)[0].T / cholesky.scale
    return np.ascontiguousarray(root)


def least_squares_root(objective: Objective) -> Floats:
    """Return `inverse_root` for least squares, exact enough to give the error of any point."""
    cutoff = objective.resolution
    root = None
    if (
        objective.fits_square
        and not objective.blocks.dense
        and not objective.constant_columns[1].any()
    ):
        matrix = hessian(objective, RowBlock.ones)
        root = _pivoted_root(objective, RowBlock.ones, matrix, _DOUBTFUL_PIVOT, cutoff)
    return orthogonal_root(objective, RowBlock.ones, cutoff) if root is None else root


def equalised(sizes: Floats) -> Floats:
    """Return scales for columns of these sizes: all alike, if they are near enough.

    Among equal fits, the one with the smallest coefficients is then found.
    """
    if sizes.max() < _ALIKE * sizes[sizes > 0].min(initial=np.inf):
        sizes = np.full_like(sizes, sizes.max())
    return np.where(sizes > 0, sizes, 1.0)


def _pivoted_root(
    objective: Objective, curvatures: PerRow, matrix: Floats, least_pivot: float, cutoff: float
) -> Floats | None:
    """Return `orthogonal_root` from the Hessian alone, if columns are independent or redundant.

    None if some are neither. One-hot columns are the usual case: they add up to the intercept's.
    """
    sizes = np.sqrt(np.diag(matrix))[:, None]
    scale = np.where(sizes > 0, sizes, 1.0)
    factor, pivots, rank, _ = linalg.lapack.dpstrf(
        matrix / scale / scale.T, least_pivot, lower=True
    )
    kept = pivots[:rank] - 1
    redundant = pivots[rank:] - 1
    root = np.zeros((len(matrix), rank))
    null = np.zeros((len(matrix), len(redundant)))
    if not rank:
        return root
    root[kept] = linalg.lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=True)[0].T
    null[redundant] = np.eye(len(redundant))
    null -= root @ factor[rank:, :rank].T
    root = root / scale
    null = null / scale
    features = objective.features
    if not len(redundant):
        return root
    # Only the rows themselves can show that a direction is flat, and not merely weak.
    probe = null @ np.random.default_rng(0).standard_normal((len(redundant), 1))
    probe -= root @ (root.T @ objective.hessian_times(curvatures, probe))
    change = objective.changes(probe)
    bend = objective.mean(lambda block: curvatures(block) * change(block) ** 2)
    if not bend + np.sum(objective.penalty.ridge * probe[:features] ** 2) <= cutoff**2:
        return None
    metric = equalised(sizes[:features])
    shift = linalg.lstsq(metric * null[:features], metric * root[:features], lapack_driver="gelsy")
    root -= null @ shift[0]
    return root


def orthogonal_root(objective: Objective, curvatures: PerRow, cutoff: float) -> Floats:
    """Return `inverse_root` for one output, from a QR factorisation that never squares X.

    Directions whose singular value is under `cutoff` times the largest count as flat.
    """
    features = objective.features
    intercept = int(objective.intercept)

    def stack(top: Floats, bottom: Floats) -> Floats:
        return np.asarray(np.linalg.qr(np.vstack([top, bottom]), mode="r"))

    def triangle(block: RowBlock) -> Floats:
        root = np.sqrt(block.weighted(curvatures(block)) / objective.blocks.n)
        upper = np.empty((0, features + intercept))
        height = max(4 * features, 2**16 // features)
        for start in range(0, len(block), height):
            X = block.part(start, start + height).array()
            X = np.hstack([np.ones((len(X), intercept)), X])
            upper = stack(upper, root[start : start + height] * X)
        return upper

    # With the intercept first, the rest of the triangle is that of the centred columns.
    upper = objective.reduce(triangle, stack)
    if objective.penalty.is_zero:
        upper[:, intercept + objective.constant_columns[0]] = 0.0
    centred = upper[intercept:, intercept:]
    ridge = np.broadcast_to(objective.penalty.ridge, (features, 1)).ravel()
    scale = equalised(np.sqrt(np.sum(upper[:, intercept:] ** 2, axis=0) + ridge))
    if ridge.any():
        centred = np.vstack([centred, np.diag(np.sqrt(ridge))])
    _, singular, directions = linalg.svd(centred / scale, full_matrices=False)
    kept = singular > cutoff * max(singular.max(initial=0), 1)
    root: Floats = directions[kept].T / singular[kept] / scale[:, None]
    if not intercept:
        return root
    root = np.pad(root, ((0, 1), (0, 1)))
    if upper[0, 0]:
        root[-1] = np.append(-upper[0, 1:] @ root[:-1, :-1], 1) / upper[0, 0]
    return root
