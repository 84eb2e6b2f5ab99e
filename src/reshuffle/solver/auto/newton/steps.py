"""This module finds a Newton step: from the Hessian, its products, or those of the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Run
from reshuffle.methods.linear import linear_of
from reshuffle.problems.linear.hessian import inverse_root
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.auto import constants, prices
from reshuffle.solver.auto.lbfgs import preconditioners
from reshuffle.solver.auto.newton import conjugate
from reshuffle.solver.auto.newton.state import state_of
from reshuffle.solver.newton import ridge
from reshuffle.solver.newton.careful import careful_step
from reshuffle.solver.newton.proximal import whole_of


class Step(NamedTuple):
    direction: Floats
    curvatures: PerRow
    #: Whether the direction minimises the quadratic model, or nearly.
    solved: bool
    #: The inverse Hessian times a vector, until the squared residual has fallen by a given factor.
    solve: Callable[[Floats, float], Floats] | None = None
    #: Whether it moves only some of the coefficients that should move, as all would not fit.
    is_partial: bool = False


def starts_direct(run: Run, objective: Objective, smoothing: float) -> bool:
    """Conjugate gradients need a fair condition number, as an L2 term or sparse columns give."""
    problem = linear_of(run)
    if objective.is_least_squares and not objective.blocks.dense:  # one solve is all it takes
        is_tall = objective.blocks.n > objective.features  # or iterations end within n products
        return is_tall and prices.hessian_passes(objective) < constants.CHEAP_HESSIAN
    cheap = prices.hessian_passes(objective) < constants.ITERATIVE_STEP
    fragile = bool(smoothing) or (objective.blocks.dense and not problem.l2)
    return (cheap or fragile) and (objective.fits_square or problem.has_least_squares_root)


def find(run: Run, objective: Objective, point: Point) -> Step:
    state = state_of(run)
    curvatures = objective.curvatures(point.margins, state.damping)
    if not objective.penalty.is_smooth:
        exact = bool(state.smoothing or state.idle)
        allowed = run.allowed_gap(point.value)
        direction, solved, is_partial = careful_step(objective, point, curvatures, exact, allowed)
        return Step(direction, curvatures, solved, is_partial=is_partial)
    if not state.direct:
        # Once the products have cost as much as an exact step would, take exact steps.
        cost = _cost_of_exact_step(run, objective)
        limit = int(min(cost, constants.MOST_PRODUCTS))
        step = _iterative(run, objective, point, curvatures, limit)
        if cost == np.inf or (step.solved and not state.idle):
            return step
        state.direct = True
    if (exact_step := _exact(run, objective, point, curvatures)) is not None:
        return exact_step
    state.direct = False
    state.rows_cancel = True
    return find(run, objective, point)


def _cost_of_exact_step(run: Run, objective: Objective) -> float:
    """Return the cost in passes, which is infinite if there is no such step."""
    if _goes_through_rows(run, objective):
        return prices.row_product_passes(objective)
    if objective.fits_square:
        return prices.hessian_passes(objective) + constants.ITERATIVE_STEP * (
            not objective.penalty.l2
        )
    return constants.MOST_PRODUCTS if linear_of(run).has_least_squares_root else np.inf


def _goes_through_rows(run: Run, objective: Objective) -> bool:
    """The Hessian keeps more digits, so it takes over from the rows once steps stop gaining."""
    state = state_of(run)
    is_lost = state.rows_cancel or (objective.fits_square and state.idle)
    return objective.outputs == 1 and prices.goes_through_rows(objective) and not is_lost


def _exact(run: Run, objective: Objective, point: Point, curvatures: PerRow) -> Step | None:
    problem = linear_of(run)
    if _goes_through_rows(run, objective):
        return _through_rows(run, objective, point, curvatures)
    is_known = problem.has_least_squares_root
    root = problem.least_squares_root if is_known else inverse_root(objective, curvatures)

    def solve(v: Floats, reduction: float) -> Floats:
        product: Floats = (root @ (v.ravel() @ root)).reshape(v.shape)
        return product

    return Step(-solve(point.gradient, 0.0), curvatures, True, solve)


def _through_rows(run: Run, objective: Objective, point: Point, curvatures: PerRow) -> Step | None:
    """Return None if the step is lost in a difference that cancels, as it is on a huge column."""
    state = state_of(run)
    if state.row_products is None:
        state.row_products = whole_of(ridge.row_products(objective)).array()
    diagonal = np.full((objective.features, 1), objective.penalty.ridge)
    curvature = preconditioners.Curvature(objective, curvatures, diagonal, np.inf, np.float64)
    solve = preconditioners.through_rows(curvature, state.row_products)
    direction = -solve(point.gradient)
    # Any step that gains will do: the next one takes up what rounding has left.
    bend = np.vdot(direction, objective.hessian_times(curvatures, direction))
    gains = 0 < bend < -1.5 * np.vdot(direction, point.gradient)
    return Step(direction, curvatures, True, lambda v, _: solve(v)) if gains else None


def _iterative(
    run: Run, objective: Objective, point: Point, curvatures: PerRow, limit: int
) -> Step:
    state = state_of(run)
    kept = conjugate.significant(objective, curvatures)
    # On a quadratic the model is exact, so a restart only loses.
    reduction = constants.EXACT_SOLVE if objective.loss.is_quadratic else constants.LOOSE_SOLVE
    enough = 0.0 if state.smoothing or state.idle else run.allowed_gap(point.value)
    solve = conjugate.solver(objective, kept, limit)
    direction, solved = solve(-point.gradient, reduction, enough)
    return Step(direction, kept, solved, lambda v, reduction: solve(v, reduction, 0.0)[0])
