"""The Hessian of a linear model's objective, written out and factorised."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import linalg

from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.problems.blocks import Block
from reshuffle.problems.linear.objective import Objective, PerRow


def hessian(
    objective: Objective,
    curvatures: PerRow,
    features: Indices | None = None,
    fraction: float = 1.0,
) -> Floats:
    """The Hessian in the flat `theta`, for all features or some; from all rows or a `fraction`."""
    count = objective.features if features is None else len(features)
    outputs = objective.outputs

    def task(block: Block) -> Floats:
        c = curvatures(block)
        if fraction < 1:  # one row from each stretch of 1 / fraction
            jitter = np.random.default_rng(block.start).random(int(len(block) * fraction) + 1)
            chosen = ((np.arange(len(jitter)) + jitter) / fraction).astype(np.int64)
            chosen = chosen[chosen < len(block)]
            if objective.blocks.dense:
                block, c = block.take(chosen), c[chosen]
            else:  # a sparse row without curvature costs nothing
                c = c * np.isin(np.arange(len(block)), chosen)[:, None]
        if features is not None and count < objective.features:
            block = block.columns(features)
        if outputs == 1:
            return block.gram(c)[:, None, :, None]
        # diag(p) - p p' is the sum over pairs of classes of p_k p_l (e_k - e_l)(e_k - e_l)'.
        total = np.zeros((count + 1, outputs) * 2)
        for k, other in combinations(range(outputs), 2):
            pair = block.gram(c[:, [k]] * c[:, [other]])
            total[:, k, :, k] += pair
            total[:, other, :, other] += pair
            total[:, k, :, other] = total[:, other, :, k] = -pair
        return total

    rows = count + objective.intercept
    total = objective.reduce(task)[:rows, :, :rows].reshape(rows * outputs, -1)
    total /= objective.blocks.n * fraction
    penalised = np.arange(count * outputs)
    total[penalised, penalised] += objective.l2
    if outputs > 1 and objective.intercept:
        # A shift of all intercepts changes nothing. Any curvature along it keeps steps off it.
        corner = total[-outputs:, -outputs:]
        corner += np.trace(corner) / outputs**2
    return total


def cholesky(matrix: Floats) -> tuple[Floats, Floats]:
    """`scale` and a lower `factor` with `matrix = (scale factor)(scale factor)'`, up to rounding.

    A singular matrix gets the least damping that lets it be factorised.
    """
    scale = np.sqrt(np.diag(matrix))[:, None]
    scale[scale == 0] = 1.0
    unit = matrix / scale / scale.T
    damping = 16 * EPSILON
    while True:
        np.fill_diagonal(unit, 1 + damping)
        factor, failed = linalg.lapack.dpotrf(unit, lower=True)
        if not failed or damping > 1:
            return scale, factor
        damping *= 16


def solver(matrix: Floats) -> Callable[[Floats], Floats]:
    """A function that multiplies a column by the inverse of `matrix`, which is factorised once."""
    scale, factor = cholesky(matrix)
    return lambda v: linalg.cho_solve((factor, True), v / scale, check_finite=False) / scale


def inverse_root(objective: Objective, curvatures: PerRow, fraction: float = 1.0) -> Floats:
    """A matrix whose product with its transpose inverts the Hessian."""
    scale, factor = cholesky(hessian(objective, curvatures, fraction=fraction))
    if np.diag(factor).min() < 1e-6 and objective.outputs == 1 and fraction == 1:
        # Squaring X lost the weakest directions. Below the cutoff, gradients are mere rounding.
        return orthogonal_root(objective, curvatures, cutoff=1e-11)
    root: Floats = linalg.lapack.dtrtri(factor, lower=True)[0].T / scale
    return np.ascontiguousarray(root)


def orthogonal_root(objective: Objective, curvatures: PerRow, cutoff: float) -> Floats:
    """`inverse_root` for one output, from a QR factorisation of X, which is never squared.

    Directions whose singular value is under `cutoff` times the largest count as flat.
    """
    features, intercept = objective.features, int(objective.intercept)

    def stack(top: Floats, bottom: Floats) -> Floats:
        return np.asarray(np.linalg.qr(np.vstack([top, bottom]), mode="r"))

    def triangle(block: Block) -> Floats:
        root = np.sqrt(block.weighted(curvatures(block)) / objective.blocks.n)
        upper, height = np.empty((0, features + intercept)), max(4 * features, 2**16 // features)
        for start in range(0, len(block), height):
            X = block.part(start, start + height).array()
            X = np.hstack([np.ones((len(X), intercept)), X])
            upper = stack(upper, root[start : start + height] * X)
        return upper

    # With the intercept first, the rest of the triangle is that of the centred columns.
    upper = objective.reduce(triangle, stack)
    centred = upper[intercept:, intercept:]
    scale = np.sqrt(np.sum(upper[:, intercept:] ** 2, axis=0) + objective.l2)
    if objective.l2:
        centred = np.vstack([centred, np.sqrt(objective.l2) * np.eye(features)])
    if scale.max() < 1e3 * scale[scale > 0].min(initial=np.inf):
        scale[:] = scale.max()  # among equal fits, the smallest coefficients are then found
    scale[scale == 0] = 1.0
    _, singular, directions = linalg.svd(centred / scale, full_matrices=False)
    kept = singular > cutoff * max(singular.max(initial=0), 1)
    root: Floats = directions[kept].T / singular[kept] / scale[:, None]
    if not intercept:
        return root
    root = np.pad(root, ((0, 1), (0, 1)))
    if upper[0, 0]:
        root[-1] = np.append(-upper[0, 1:] @ root[:-1, :-1], 1) / upper[0, 0]
    return root
