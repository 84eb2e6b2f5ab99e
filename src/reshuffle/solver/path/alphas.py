"""The model that a path starts from, and the range of penalties that the data call for."""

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
from reshuffle.solver.call import quietly, solve
from reshuffle.solver.path.moments import ColumnMoments
from reshuffle.solver.path.views import MappedBlocks, NewtonOnly

#: The weakest penalty, as a share of that at which a small column starts to count. With more
#: columns than rows, weaker ones only fit noise.
_RATIO_IF_WIDE = 1e-2
_RATIO_IF_TALL = 1e-4
#: An L2 term never gives zeros, so its range goes on by this factor at both ends.
RIDGE_MARGIN = 100
#: A kink is smoothed by this share of the mean loss, which shares the slope among tied rows.
_SMOOTHING = 1e-4


class Range(NamedTuple):
    strongest: float
    weakest: float


#: For when every penalty gives the null model.
_ANY_RANGE = Range(1.0, _RATIO_IF_TALL)


def null_model(problem: Linear) -> Floats:
    """The best `theta` whose penalised coefficients are all zero."""
    objective = problem.objective
    theta = objective.constant_model()
    free = objective.free_columns
    if len(free):
        blocks = objective.blocks.narrowed(free)
    else:
        if not objective.intercept:
            return theta
        if objective.outputs > 1:
            theta[-1] = _class_intercepts(objective)
        if _intercepts_are_optimal(objective, theta):
            return theta
        blocks = MappedBlocks(objective.blocks, _without_columns, features=1)
    reduced = replace(objective, blocks=blocks, penalty=Regulariser(), left_out=np.empty(0))
    with quietly():
        w = solve(problem.with_objective(reduced), method=NewtonOnly(), tol=1e-12).w
    fitted = reduced.arrange(w)
    theta[free] = fitted[: len(free)]
    theta[objective.features :] = fitted[reduced.features :]
    return objective.to_theta(objective.flatten(theta))


def _class_intercepts(objective: Objective) -> Floats | float:
    classes = np.arange(objective.outputs)
    counts = objective.reduce(lambda block: block.weighted(block.targets == classes).sum(axis=0))
    return np.log(counts) - np.log(counts).mean() if counts.all() else 0.0


def _intercepts_are_optimal(objective: Objective, theta: Floats) -> bool:
    slopes = objective.slopes(objective.margins(theta))

    def task(block: RowBlock) -> tuple[Floats, float]:
        u = block.weighted(slopes(block))
        return u.sum(axis=0), np.abs(u).sum()

    net, absolute = objective.reduce(task)
    return bool(np.abs(net).max() <= 1e-10 * absolute)


def _without_columns(block: RowBlock) -> RowBlock:
    return replace(block, rows=Dense(frozen(np.zeros((len(block), 1)))), features=1)


def find_range(
    objective: Objective, null: Floats, moments: ColumnMoments, l1_ratio: float
) -> Range:
    """From a penalty that leaves the null model to one that hardly binds, in the data's units."""
    loss = objective.loss
    margins = objective.margins(null)
    value = objective.value(null, margins)
    if loss.is_kinked(value) and value > 0:
        objective = objective.with_loss(CompleteLoss(loss.smoothed(_SMOOTHING * value)))
    factors = np.broadcast_to(objective.penalty.factors, (objective.features, 1))[:, 0]
    counted = (factors > 0) & (moments.units > 0)
    slopes = objective.slopes(margins)
    squared_slope = objective.mean(lambda block: slopes(block) ** 2)
    if not (counted.any() and value > loss.least_value and squared_slope > 0):
        return _ANY_RANGE
    factors = factors[counted]
    units = moments.units[counted]
    wide = objective.features >= objective.blocks.n
    ratio = _RATIO_IF_WIDE if wide else _RATIO_IF_TALL
    of_a_small_column = np.median if wide else np.min

    if loss.least_value > -np.inf:  # the curvature of a parabola with this height and slope
        curvature = squared_slope / (2 * (value - loss.least_value))
    else:
        curvature = objective.mean(objective.curvatures(margins))
    weakest_l2 = ratio * curvature * float(of_a_small_column(units**2 / factors))
    if not l1_ratio:
        hessian_trace = curvature * np.sum(moments.deviations[counted] ** 2 / factors)
        return Range(float(RIDGE_MARGIN * hessian_trace), weakest_l2 / RIDGE_MARGIN)

    gradient = objective.gather(slopes)
    if objective.intercept:
        gradient[:-1] -= np.outer(moments.means, gradient[-1])
    correlations = np.abs(gradient[: objective.features][counted]).max(axis=1)
    if not correlations.any():
        return _ANY_RANGE
    # A hair above the least penalty that gives all zeros, so that rounding lets no coefficient in.
    strongest = float(np.max(correlations / factors)) * (1 + 1e-9)
    small_enters = float(np.max(correlations / units) * of_a_small_column(units / factors))
    weakest = ratio * min(strongest, small_enters) / l1_ratio
    if l1_ratio < 1:
        weakest = min(weakest, weakest_l2 / (1 - l1_ratio))
    return Range(strongest / l1_ratio, weakest)
