"""Newton steps by conjugate gradients, for Hessians too large to write out."""

from collections.abc import Callable
from functools import partial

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
    times: Callable[[Floats], Floats],
    residual: Floats,
    scale: Floats,
    reduction: float,
    limit: int,
    suffices: Callable[[float], bool] = lambda square: False,
) -> tuple[Floats, bool]:
    """The step that `times` maps to `residual`, and whether it was found within `limit` products.

    `scale` is a diagonal preconditioner. `residual` is overwritten, until its scaled square has
    fallen by `reduction`, or its plain square `suffices`.
    """
    step, direction = np.zeros_like(scale), scale * residual
    size = first = float(np.vdot(residual, direction))
    flat_step, flat_direction, left, factors = map(np.ravel, (step, direction, residual, scale))
    for _ in range(limit):
        bent = times(direction).ravel()
        if not (curvature := float(flat_direction @ bent)) > 0:
            return (step if step.any() else direction), True
        length, earlier = size / curvature, size
        size, square = krylov.lower(left, bent, factors, length)
        krylov.turn(flat_step, flat_direction, left, factors, length, size / earlier)
        if size <= reduction * first or suffices(square):
            return step, True
    return step, False


def newton_step(
    objective: Objective,
    point: Point,
    curvatures: PerRow,
    reduction: float,
    enough: float,
    limit: int,
) -> tuple[Floats, bool]:
    """There is no point in a residual that would leave a gap under `enough`."""
    row_size, residual = objective.sample.squared_norms().mean(), -point.gradient

    def suffices(square: float) -> bool:
        # Balancing the duals turns the intercepts' residual into one of the size of a row.
        square += row_size * np.sum(residual[objective.features :] ** 2)
        return bool(square <= objective.l2 * enough / 2)

    # Most eigenvalues of a wide Hessian are l2. The full diagonal would spread them out.
    scale = objective.l2 + 0.01 * diagonal(objective, curvatures)
    np.divide(1, scale, out=scale, where=scale > 0)
    times = partial(objective.hessian_times, curvatures)
    return conjugate_gradients(times, residual, scale, reduction, limit, suffices)
