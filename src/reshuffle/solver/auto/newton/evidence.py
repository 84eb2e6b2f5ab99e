"""This module works out what a Newton step shows about F*.

A decrement alone shows nothing: a Hessian that is damped, truncated or flat along the gradient
makes it small far from the optimum. So every claim rests on the dual variables that the step
predicts, which the rows themselves must then bear out.
"""

import numpy as np

from reshuffle._types import EPSILON, Floats
from reshuffle.problems.blocks import RowBlock, bend
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.newton import conjugate
from reshuffle.solver.auto.newton.steps import Step

#: Terms of a margin that cancel by more than this are the fit's own doing, and excuse no error.
_MOST_CANCELLATION = 1e4


def predicted_duals(
    objective: Objective, base: Point, curvatures: PerRow, change: PerRow
) -> PerRow:
    """Return the slopes that a Newton step from `base` predicts.

    They cancel the stiff part of the gradient, which on raw columns would swamp the gap.
    """
    slopes = objective.slopes(base.margins)
    return lambda block: slopes(block) + bend(curvatures(block), change(block))


def refined_duals(
    true: Objective, smoothed: Objective, base: Point, step: Step
) -> tuple[PerRow, Floats]:
    """Return `predicted_duals` for a step that is solved to rounding level, and that level."""
    level = certificate.rounding_of_pull(true, smoothed.slopes(base.margins))
    direction = step.direction
    features = true.features
    for left in range(constants.REFINEMENTS, -1, -1):
        change = true.changes(direction)
        duals = _feasible(true, predicted_duals(smoothed, base, step.curvatures, change), base)
        if step.solve is None or not left:
            break
        residual = true.gather(duals)
        residual[:features] += true.penalty.ridge * (base.theta + direction)[:features]
        excess = np.max(np.abs(residual) / np.maximum(level, np.finfo(float).tiny))
        if not 0.25 < excess < np.inf:
            break
        direction = direction - step.solve(
            residual, max((0.1 / excess) ** 2, constants.EXACT_SOLVE)
        )
    return duals, level


def gap_but_for_rounding(true: Objective, point: Point, duals: PerRow, level: Floats) -> float:
    """Return the duality gap, if a column's pull counts as right within `level` of that."""
    loss = true.loss
    features = true.features
    w = point.theta[:features]
    pull = -true.gather(duals)
    ideal = np.zeros_like(pull)
    ideal[:features] = true.penalty.nearest_gradient(w, pull[:features])
    if loss.slack is not None and (true.penalty.has_conjugate or true.penalty.is_zero):
        gap = certificate.duality_gap(true, point.theta, point.margins, duals, level[:features])
        # What is forgiven still matters where huge coefficients cancel each other.
        forgiven = np.minimum(np.abs(pull - ideal), level)[:features]
        return gap + float(np.vdot(forgiven, np.abs(w))) * true.penalty.is_zero
    # With no conjugate at hand, a parabola stands in for each row's loss.
    missed = np.maximum(np.abs(pull - ideal) - level, 0.0)
    convexity = np.zeros_like(pull)
    convexity[:features] = true.penalty.ridge

    def slack(block: RowBlock) -> Floats:
        z = point.margins(block)
        y = block.targets
        return _parabola(duals(block) - loss.slope(z, y), loss.curvature(z, y))

    return true.mean(slack) + float(_parabola(missed, convexity).sum())


def rounding_of_value(true: Objective, point: Point) -> float:
    """Return how much F moves if each margin is off by its own rounding."""
    curvatures = true.curvatures(point.margins)
    slopes = true.slopes(point.margins)
    sizes = np.abs(point.theta)
    first_order = true.mean(lambda block: np.abs(slopes(block) * point.margins(block)))
    squares = true.mean(lambda block: curvatures(block) * point.margins(block) ** 2)
    squares += float(np.sum(conjugate.diagonal(true, curvatures) * sizes**2))
    if true.centres is not None:
        squares += true.mean(curvatures) * float(np.sum((np.abs(true.centres) @ sizes[:-1]) ** 2))
    if true.loss.is_kinked(point.value):  # a row at its kink has the whole slope on one side
        terms = np.sqrt(np.sum(true.column_squares(RowBlock.ones) * sizes**2))
        margins = np.sqrt(true.mean(lambda block: point.margins(block) ** 2))
        terms = min(terms, _MOST_CANCELLATION * margins)
        first_order += min(true.loss.largest_slope, 1.0) * float(terms)
    return EPSILON * first_order + (4 * EPSILON) ** 2 * squares


def _feasible(true: Objective, duals: PerRow, base: Point) -> PerRow:
    """Where a loss with no conjugate is straight, only its own slope is known to be feasible."""
    loss = true.loss

    def nearest(block: RowBlock) -> Floats:
        z = base.margins
        y = block.targets
        if loss.feasible is not None:
            return np.asarray(loss.feasible(duals(block), y))
        return np.where(loss.curvature(z(block), y) > 0, duals(block), loss.slope(z(block), y))

    return true.blocks.remember(nearest)


def _parabola(slope: Floats, curvature: Floats) -> Floats:
    """Return how far a parabola with this slope and curvature falls to its vertex."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(slope == 0, 0.0, slope**2 / (2 * curvature))
