"""Newton steps by conjugate gradients, for Hessians too large to write out."""

import numpy as np

from reshuffle._engine import krylov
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
    objective: Objective,
    point: Point,
    curvatures: PerRow,
    reduction: float,
    enough: float,
    limit: int,
) -> tuple[Floats, bool]:
    """An inexact Newton step, and whether it was found within `limit` products.

    It ends once the squared residual has fallen by `reduction`, or leaves a gap under `enough`.
    """
    row_size, l2 = objective.sample.squared_norms().mean(), objective.l2
    # Most eigenvalues of a wide Hessian are l2. The full diagonal would spread them out.
    scale = l2 + 0.01 * diagonal(objective, curvatures).ravel()
    np.divide(1, scale, out=scale, where=scale > 0)
    step, residual = np.zeros_like(scale), -point.gradient.ravel()
    direction, intercepts = scale * residual, residual[objective.features * objective.outputs :]
    size = first = float(residual @ direction)
    for _ in range(limit):
        bent = objective.hessian_times(curvatures, direction.reshape(objective.shape)).ravel()
        if not (curvature := float(direction @ bent)) > 0:
            return (step if step.any() else direction).reshape(objective.shape), True
        length, earlier = size / curvature, size
        size, left = krylov.lower(residual, bent, scale, length)
        krylov.turn(step, direction, residual, scale, length, size / earlier)
        # Balancing the duals turns the intercepts' residual into one of the size of a row.
        left += row_size * float(intercepts @ intercepts)
        if size <= reduction * first or left <= l2 * enough / 2:
            return step.reshape(objective.shape), True
    return step.reshape(objective.shape), False
