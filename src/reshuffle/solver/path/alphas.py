"""This module finds the model that a path starts from, and a range of penalties for the data."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reshuffle._engine.rows import Dense
from reshuffle._types import Floats
from reshuffle.losses import CompleteLoss
from reshuffle.penalties import Regulariser
from reshuffle.problems import Linear
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.inputs import frozen
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments
from reshuffle.solver.auto.separation import NO_OPTIMUM
from reshuffle.solver.call import quietly, solve
from reshuffle.solver.newton.proximal import moments_of
from reshuffle.solver.path.views import MappedBlocks
from reshuffle.solver.result import Result

#: The weakest penalty, as a share of that at which a small column starts to count. With more
#: columns than rows, weaker ones only fit noise.
_RATIO_IF_WIDE = 1e-2
_RATIO_IF_TALL = 1e-4
#: An L2 term never gives zeros, so its range goes on by this factor at both ends.
RIDGE_MARGIN = 100
#: With fewer rows for each coefficient, classes are often separable. The weakest fits are then slow
#: and overfit, so the range ends sooner.
_SEPARABLE_BELOW = 10
#: A column with a weaker correlation could lower the loss only by its rounding.
_UNCORRELATED = 1e-9
#: A kink is smoothed by this share of the mean loss, which shares the slope among tied rows.
_SMOOTHING = 1e-4


class Range(NamedTuple):
    strongest: float
    weakest: float


#: For when every penalty gives the null model.
_ANY_RANGE = Range(1.0, _RATIO_IF_TALL)


def null_model(problem: Linear) -> Floats:
    """Return the best `theta` whose penalised coefficients are zero, or as near as bounds allow."""
    objective = problem.objective
    penalty = objective.penalty
    if penalty.bounds and (start := penalty.start((objective.features, 1))).any():
        low, high = (np.where(penalty.factors > 0, start, wall) for wall in penalty.bounds)
        pinned = objective.altered(penalty=Regulariser(bounds=(low, high)))
        return objective.to_theta(_optimum(problem, pinned).w)
    theta = objective.constant_model()
    free = objective.free_columns
    if not len(free) and (not objective.intercept or _intercepts_are_optimal(objective, theta)):
        return theta
    reduced = _on_free_columns(objective)
    fitted = reduced.arrange(_optimum(problem, reduced).w)
    theta[free] = fitted[: len(free)]
    theta[objective.features :] = fitted[reduced.features :]
    return objective.to_theta(objective.flatten(theta))


def missing_optimum(problem: Linear) -> str:
    """Say why no penalty has an optimum, if the free columns separate some rows. Else nothing."""
    message = _optimum(problem, _on_free_columns(problem.objective)).message
    if NO_OPTIMUM not in message:
        return ""
    return (
        f"The columns with no penalty separate some of a fold's rows from the rest: {NO_OPTIMUM}. "
        "Give those columns a small penalty."
    )


def _on_free_columns(objective: Objective) -> Objective:
    """Return the objective without its penalised columns. If none is left, zeros stand in."""
    if len(free := objective.free_columns):
        blocks, bounds = objective.blocks.narrowed(free), objective.penalty.on_columns(free).bounds
    else:
        blocks, bounds = MappedBlocks(objective.blocks, _without_columns, features=1), None
    unpenalised = Regulariser(bounds=bounds)
    return replace(objective, blocks=blocks, penalty=unpenalised, left_out=np.empty(0))


def _optimum(problem: Linear, objective: Objective) -> Result:
    with quietly():
        return solve(problem.with_objective(objective), tol=1e-12)


def _intercepts_are_optimal(objective: Objective, theta: Floats) -> bool:
    slopes = objective.slopes(objective.margins(theta))

    def task(block: RowBlock) -> tuple[Floats, float]:
        u = block.weighted(slopes(block))
        return u.sum(axis=0), np.abs(u).sum()

    net, absolute = objective.reduce(task)
    return bool(np.abs(net).max() <= 1e-10 * absolute)


def _without_columns(block: RowBlock) -> RowBlock:
    return replace(block, rows=Dense(frozen(np.zeros((len(block), 1)))), features=1)


def ridge_range(moments: Moments) -> Range:
    """Do as `find_range` does for plain least squares on a tall table, without a pass over it."""
    if moments.constant.all():
        return _ANY_RANGE
    weakest = _RATIO_IF_TALL * float(moments.spread.min()) ** 2
    return Range(RIDGE_MARGIN * float(moments.variance.sum()), weakest / RIDGE_MARGIN)


def find_range(objective: Objective, null: Floats, l1_ratio: float) -> Range:
    """Return the range from a penalty that leaves the null model to one that hardly binds."""
    loss, moments = objective.loss, moments_of(objective)
    margins = objective.margins(null)
    value = objective.mean(lambda block: loss.value(margins(block), block.targets))
    if loss.is_kinked(value) and value > 0:
        objective = objective.with_loss(CompleteLoss(loss.smoothed(_SMOOTHING * value)))
    factors = np.broadcast_to(objective.penalty.factors, (objective.features, 1))[:, 0]
    counted = (factors > 0) & (moments.variance > objective.resolution * moments.mean_square)
    slopes = objective.slopes(margins)
    squared_slope = objective.mean(lambda block: slopes(block) ** 2)
    if not (counted.any() and value > loss.least_value and squared_slope > 0):
        return _ANY_RANGE
    factors = factors[counted]
    units = moments.spread[counted]
    wide = objective.features >= objective.blocks.n
    ratio = _RATIO_IF_WIDE if wide else _RATIO_IF_TALL
    of_a_small_column = np.median if wide else np.min

    if loss.least_value > -np.inf:  # the curvature of a parabola with this height and slope
        curvature = squared_slope / (2 * (value - loss.least_value))
    else:
        curvature = objective.mean(objective.curvatures(margins))
    weakest_l2 = ratio * curvature * float(of_a_small_column(units**2 / factors))
    hessian_trace = curvature * np.sum(moments.variance[counted] / factors)
    rows_each = objective.blocks.n / (objective.features * objective.outputs)
    margin = 1 if loss.takes_labels and rows_each < _SEPARABLE_BELOW else RIDGE_MARGIN
    for_ridge = Range(float(RIDGE_MARGIN * hessian_trace), weakest_l2 / margin)
    if not l1_ratio:
        return for_ridge

    gradient = objective.gather(slopes)
    if objective.intercept:
        gradient[:-1] -= np.outer(moments.mean, gradient[-1])
    gradient = gradient[: objective.features] * counted[:, None]
    if (_UNCORRELATED * math.sqrt(squared_slope) * units >= np.abs(gradient[counted]).T).all():
        return for_ridge  # the free columns leave the others nothing to explain
    # A hair above the least penalty that gives all zeros, so that rounding lets no coefficient in.
    strongest = objective.penalty.least_multiple(gradient) * (1 + 1e-9)
    if not 0 < strongest < np.inf:  # no kink holds the coefficients, or a constraint alone does
        return for_ridge
    correlations = np.abs(gradient[counted]).max(axis=1)
    small_enters = np.max(correlations / units) * of_a_small_column(units / factors)
    share = min(float(small_enters / np.max(correlations / factors)), 1.0)
    weakest = ratio * share * strongest / l1_ratio
    if l1_ratio < 1:
        weakest = min(weakest, weakest_l2 / (1 - l1_ratio))
    return Range(strongest / l1_ratio, weakest)
