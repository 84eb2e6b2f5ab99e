"""A loss that can fall for ever has no optimum if some direction with no penalty lets it."""

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective, PerRow, Point

_ADVICE = "Add a penalty, such as l2=1e-4."
#: Each Newton step adds about 1 to the lead of a row that runs away, and next to nothing to others.
_RUNNING_AWAY = 0.5
_HELD_BACK = -0.25
#: A row with a greater lead is too well fitted to hold anything back.
_SAFE_LEAD = 2.0


def complete(objective: Objective, point: Point) -> str:
    """Why no optimum exists, if the point has every row on its own side. Otherwise empty."""
    if objective.loss.lead is None or not objective.penalty.is_zero:
        return ""

    def least(block: RowBlock) -> float:
        return float(_leads(objective, block, point.margins).min(initial=np.inf))

    if not objective.reduce(least, min) > 0:
        return ""
    return f"The classes are separable, so with no penalty no optimum exists. {_ADVICE}"


def partial(objective: Objective, point: Point, direction: Floats) -> str:
    """The same if a step that hardly lowers F still drives some rows on, and none back."""
    penalty = objective.penalty
    advice = _ADVICE
    if objective.loss.lead is None or not (penalty.is_zero or len(objective.free_columns)):
        return ""
    if not penalty.is_zero:
        direction = direction.copy()
        advice = "Give the free columns a penalty too."
        direction[: objective.features] *= penalty.factors == 0
    change = objective.changes(direction)

    def extremes(block: RowBlock) -> tuple[float, float]:
        moves = _leads(objective, block, change)
        leads = _leads(objective, block, point.margins)
        return moves[leads < _SAFE_LEAD].min(initial=0), moves.max(initial=0)

    back, on = objective.reduce(extremes, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
    if not (on > _RUNNING_AWAY and back > _HELD_BACK):
        return ""
    return (
        "F is near its infimum, but some rows seem separable from the rest: then no optimum "
        f"exists, and some coefficients grow without bound. {advice}"
    )


def _leads(objective: Objective, block: RowBlock, margins: PerRow) -> np.ndarray:
    leads: np.ndarray = objective.loss.lead(margins(block), block.targets)
    return leads[block.weights > 0] if len(block.weights) else leads
