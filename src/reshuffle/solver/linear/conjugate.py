"""Newton steps by conjugate gradients, for Hessians too large to write out."""

from typing import Any

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems.blocks import Block
from reshuffle.problems.linear.objective import Objective, PerRow, Point


def significant(objective: Objective, curvatures: PerRow) -> PerRow:
    """The curvatures, with zeros for rows that add under a hundredth of `l2` to the Hessian."""
    if objective.blocks.dense or not objective.l2:
        return curvatures
    least = 0.01 * objective.l2 * objective.blocks.n

    def kept(block: Block) -> Floats:
        c = curvatures(block)
        largest = c if c.shape[1] == 1 else 1 - c.max(axis=1, keepdims=True)
        masked: Floats = c * (block.weighted(largest * (block.squared_norms() + 1)) >= least)
        return masked

    return objective.blocks.remember(kept)


def squares(objective: Objective, c: PerRow) -> Floats:
    """The mean of `c` times each column's square, in the shape of `theta`."""
    total = objective.reduce(lambda block: block.gram_diagonal(c(block)))
    return total[: objective.shape[0]] / objective.blocks.n


def diagonal(objective: Objective, curvatures: PerRow) -> Floats:
    """The diagonal of the Hessian of the losses."""
    if objective.outputs == 1:
        return squares(objective, curvatures)
    return squares(objective, lambda block: curvatures(block) * (1 - curvatures(block)))


def conjugate_gradients(
    objective: Objective, point: Point, curvatures: PerRow, enough: float, limit: int, tight: bool
) -> tuple[Floats, bool]:
    """An inexact Newton step, and whether it was found within `limit` products.

    There is no point in a residual that would leave a gap under `enough`.
    """
    features, l2 = objective.features, objective.l2
    row_size = objective.sample.squared_norms().mean()

    # Most eigenvalues of a wide Hessian are l2. The full diagonal would spread them out.
    scale = l2 + 0.01 * diagonal(objective, curvatures)
    np.divide(1, scale, out=scale, where=scale > 0)
    step, residual = np.zeros_like(scale), -point.gradient
    direction = scale * residual
    first: Any = np.vdot(residual, direction)
    size = first
    for _ in range(limit):
        bent = objective.hessian_times(curvatures, direction)
        curvature = np.vdot(direction, bent)
        if not curvature > 0:
            return (step if step.any() else direction), True
        step += size / curvature * direction
        residual -= np.multiply(bent, size / curvature, out=bent)
        scaled = np.multiply(scale, residual, out=bent)
        size, earlier = np.vdot(residual, scaled), size
        # Balancing the duals turns the intercepts' residual into one of the size of a row.
        left = float(np.vdot(residual, residual)) + row_size * np.sum(residual[features:] ** 2)
        if size <= (1e-6 if tight else 1e-2) * first or (not tight and left <= l2 * enough / 2):
            return step, True
        direction *= size / earlier
        direction += scaled
    return step, False
