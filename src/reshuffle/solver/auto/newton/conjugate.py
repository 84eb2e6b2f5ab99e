"""This module finds Newton steps by conjugate gradients (Hestenes and Stiefel, 1952).

It serves where the Hessian is too large to write out.
"""

from collections.abc import Callable

import numpy as np

from reshuffle._engine import krylov
from reshuffle._types import Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.hessian import equalised, own_curvatures
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.solver.auto import constants


def significant(objective: Objective, curvatures: PerRow) -> PerRow:
    """Return the curvatures, with zeros for sparse rows that add next to nothing to the Hessian.

    That is judged beside `l2`, and beside the mean too, since no L2 term holds the intercept.
    """
    convexity = float(np.min(objective.penalty.ridge))
    if objective.blocks.dense or not convexity or objective.loss.is_quadratic:
        return curvatures
    least = constants.NEGLIGIBLE_BESIDE_L2 * convexity * objective.blocks.n

    def kept(block: RowBlock) -> Floats:
        c = curvatures(block)
        size = block.weighted(c if c.shape[1] == 1 else 1 - c.max(axis=1, keepdims=True))
        small = size * (block.squared_norms() + 1) < least
        if objective.intercept:
            small &= size < constants.NEGLIGIBLE_BESIDE_MEAN * size.mean()
        masked: Floats = c * ~small
        return masked

    return objective.blocks.remember(kept)


def diagonal(objective: Objective, curvatures: PerRow) -> Floats:
    """Return the diagonal of the Hessian of the losses."""
    return objective.column_squares(lambda block: own_curvatures(curvatures(block)))


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    residual: Floats,
    scale: Floats,
    reduction: float,
    limit: int,
    suffices: Callable[[float], bool] = lambda square: False,
) -> tuple[Floats, bool]:
    """Return the step that `times` maps to `residual`, and whether `limit` products found it.

    `scale` is a diagonal preconditioner. `residual` is overwritten, until its scaled square has
    fallen by `reduction`, or its plain square `suffices`.
    """
    step = np.zeros_like(scale)
    direction = scale * residual
    size = first = float(np.vdot(residual, direction))
    flat_step, flat_direction, left, factors = map(np.ravel, (step, direction, residual, scale))
    for _ in range(limit):
        bent = times(direction).ravel()
        if not (curvature := float(flat_direction @ bent)) > 0:
            return (step, True) if step.any() else (direction, not direction.any())
        length = size / curvature
        earlier = size
        size, square = krylov.lower(left, bent, factors, length)
        krylov.turn(flat_step, flat_direction, left, factors, length, size / earlier)
        if size <= reduction * first or suffices(square):
            return step, True
    return step, False


def solver(
    objective: Objective, curvatures: PerRow, limit: int
) -> Callable[[Floats, float, float], tuple[Floats, bool]]:
    """`solve(v, reduction, enough)` gives the inverse Hessian times `v`, and whether it got there.

    There is no point in a residual that would leave a gap under `enough`.
    """
    features = objective.features
    penalty = objective.penalty
    squares = diagonal(objective, curvatures)
    means = None
    if penalty.is_zero and objective.intercept:
        # With no L2 term the columns' means rule the Hessian, so the products are of centred ones.
        totals = objective.gather(lambda block: own_curvatures(curvatures(block)))
        means = np.divide(totals[:-1], totals[-1], np.zeros_like(totals[:-1]), where=totals[-1] > 0)
        least = objective.resolution * squares[:-1]  # since the difference cancels
        squares[:-1] = np.maximum(squares[:-1] - means * totals[:-1], least)
    if objective.is_least_squares:
        squares[:features] = equalised(np.sqrt(squares[:features])) ** 2
    scale = constants.DIAGONAL_SHARE * squares
    scale[:features] += penalty.ridge
    scale[features:] += np.minimum(penalty.l2, squares[features:])
    np.divide(1, scale, out=scale, where=scale > 0)
    row_size = objective.sample.squared_norms().mean()
    convexity = np.min(penalty.ridge)

    def uncentred(step: Floats) -> Floats:
        if means is None:
            return step
        return np.vstack([step[:-1], step[-1] - (means * step[:-1]).sum(0)])

    def centred(gradient: Floats) -> Floats:
        if means is not None:
            gradient[:-1] -= means * gradient[-1]
        return gradient

    def times(v: Floats) -> Floats:
        return centred(objective.hessian_times(curvatures, uncentred(v)))

    def solve(v: Floats, reduction: float, enough: float) -> tuple[Floats, bool]:
        residual = centred(v.copy())

        def suffices(square: float) -> bool:
            # Balancing the duals turns the intercepts' residual into one of the size of a row.
            square += row_size * np.sum(residual[features:] ** 2)
            return bool(square <= convexity * enough / 2)

        step, solved = conjugate_gradients(times, residual, scale, reduction, limit, suffices)
        return uncentred(step), solved

    return solve
