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
from reshuffle.solver.path.sharing import Altered, ByNewton
from reshuffle.solver.path.spreads import Spreads

#: Where the range ends, beside the penalty at which a small column starts to count. With more
#: columns than rows, weaker ones only fit noise.
_DEPTH_IF_WIDE, _DEPTH_IF_TALL = 1e-2, 1e-4
#: An L2 term never gives zeros, so its range goes on by this factor at both ends.
RIDGE_MARGIN = 100
#: A kink is smoothed by this share of the mean loss, which shares the slope among tied rows.
_SMOOTHING = 1e-4


class Range(NamedTuple):
    strongest: float
    weakest: float


def null_model(problem: Linear) -> Floats:
    """The best `theta` whose penalised coefficients are all zero."""
    objective = problem.objective
    theta, free = objective.constant_model(), objective.free_columns
    if not len(free):
        if not objective.intercept:
            return theta
        if objective.outputs > 1:
            classes = np.arange(objective.outputs)
            counts = objective.reduce(lambda block: block.weighted(block.targets == classes).sum(0))
            theta[-1] = np.log(counts) - np.log(counts).mean() if counts.all() else 0.0
        slopes = objective.slopes(objective.margins(theta))
        excess, size = objective.reduce(
            lambda block: ((u := block.weighted(slopes(block))).sum(axis=0), np.abs(u).sum())
        )
        if np.abs(excess).max() <= 1e-10 * size:
            return theta
        blocks = Altered(objective.blocks, _without_columns, features=1)
    reduced = replace(
        objective,
        blocks=objective.blocks.narrowed(free) if len(free) else blocks,
        penalty=Regulariser(),
        left_out=np.empty(0),
    )
    with quietly():
        w = solve(problem.with_objective(reduced), method=ByNewton(), tol=1e-12).w
    fitted = reduced.arrange(w)
    theta[free] = fitted[: len(free)]
    theta[objective.features :] = fitted[reduced.features :]
    return objective.to_theta(objective.flatten(theta))


def _without_columns(block: RowBlock) -> RowBlock:
    return replace(block, rows=Dense(frozen(np.zeros((len(block), 1)))), features=1)


def find_range(objective: Objective, null: Floats, spreads: Spreads, l1_ratio: float) -> Range:
    """From a penalty that leaves the null model to one that hardly binds, in the data's units."""
    penalty, loss = objective.penalty, objective.loss
    margins = objective.margins(null)
    value = objective.value(null, margins)
    kinked = loss.is_kinked(value) and value > 0
    if kinked:
        objective = objective.with_loss(CompleteLoss(loss.smoothed(_SMOOTHING * value)))
    factors = np.broadcast_to(penalty.factors, (objective.features, 1))[:, 0]
    counted = (factors > 0) & (spreads.units > 0)
    slopes = objective.slopes(margins)
    square = objective.mean(lambda block: slopes(block) ** 2)
    if not (counted.any() and value > loss.least_value and square > 0):
        return Range(1.0, _DEPTH_IF_TALL)  # every penalty gives the null model
    factors, units = factors[counted], spreads.units[counted]
    wide = objective.features >= objective.blocks.n
    depth, small = (_DEPTH_IF_WIDE, np.median) if wide else (_DEPTH_IF_TALL, np.min)

    if loss.least_value > -np.inf:  # the curvature of a parabola with this height and slope
        curvature = square / (2 * (value - loss.least_value))
    else:
        curvature = objective.mean(objective.curvatures(margins))
    l2_ends = curvature * np.sum(spreads.deviations[counted] ** 2 / factors)
    weakest_l2 = depth * curvature * float(small(units**2 / factors))
    if not l1_ratio:
        return Range(float(RIDGE_MARGIN * l2_ends), weakest_l2 / RIDGE_MARGIN)

    gradient = objective.gather(slopes)
    if objective.intercept:
        gradient[:-1] -= np.outer(spreads.means, gradient[-1])
    pulls = np.abs(gradient[: objective.features][counted]).max(axis=1)
    if not pulls.any():
        return Range(1.0, _DEPTH_IF_TALL)
    # A hair above the least such penalty, so that rounding lets no coefficient in.
    strongest = float(np.max(pulls / factors)) * (1 + 1e-9)
    weakest_l1 = depth * min(strongest, float(np.max(pulls / units) * small(units / factors)))
    weakest = weakest_l1 / l1_ratio
    if l1_ratio < 1:
        weakest = min(weakest, weakest_l2 / (1 - l1_ratio))
    return Range(strongest / l1_ratio, weakest)
