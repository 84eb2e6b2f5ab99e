"""A loss that can fall for ever has no optimum if some direction with no penalty lets it.

For classes this is Albert and Anderson's (1984) complete or quasi-complete separation. The verdict
rests on such a direction, which the rows bear out, and never on `tol`.
"""

from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective, PerRow, Point

#: Each verdict has these words.
NO_OPTIMUM = "no optimum exists"
#: Each Newton step adds about 1 to the lead of a row that runs away, and next to nothing to others.
_RUNNING_AWAY = 0.5
#: A row's lead may fall by this much in a step that looks so; and by this share in one that is so.
_DOUBTFUL_FALL = 0.25
_NO_FALL = 1e-9
#: A row with a greater lead is too well fitted for F to show it.
_SAFE_LEAD = 20.0
#: A decrement under this share of F is lost in rounding, so further steps can tell no more. An
#: inexact step then counts as one along which the other rows stay, if they fall by so little.
VANISHED = 1e-13
_INEXACT_FALL = 1e-5


class Separation(NamedTuple):
    #: Why no optimum exists, if that is shown.
    obstacle: str = ""
    #: Whether it takes further steps to tell.
    is_undecided: bool = False


def complete(objective: Objective, point: Point) -> str:
    """Say why no optimum exists, if the point has every row on its own side. Otherwise nothing."""
    w = point.theta[: objective.features]
    if objective.loss.lead is None or (objective.penalty.is_uniform and objective.penalty.l2):
        return ""
    unopposed = objective.penalty.is_unopposed(w)
    if not (unopposed.any() and unopposed[w != 0].all()):
        return ""
    change = objective.changes(point.theta) if len(objective.sample.offsets) else point.margins

    def least(block: RowBlock) -> float:
        return float(_leads(objective, block, change).min(initial=np.inf))

    if not objective.reduce(least, min) > 0:
        return ""
    return f"The classes are separable, so with no penalty {NO_OPTIMUM}. {_advice(objective)}"


def partial(objective: Objective, point: Point, direction: Floats, is_last: bool) -> Separation:
    """Judge whether a step that hardly lowers F still drives some rows on, and none back."""
    if objective.loss.lead is None:
        return Separation()
    features = objective.features
    unopposed = objective.penalty.is_unopposed(direction[:features])
    if not unopposed.any():
        return Separation()
    change = objective.changes(np.vstack([direction[:features] * unopposed, direction[features:]]))

    def extremes(block: RowBlock) -> Floats:
        moves = _leads(objective, block, change)
        shown = moves[_leads(objective, block, point.margins) < _SAFE_LEAD]
        return np.array([moves.max(initial=0), -moves.min(initial=0), -shown.min(initial=0)])

    worst: Floats = objective.reduce(extremes, np.maximum)
    gain, fall, shown_fall = worst
    if not (gain > _RUNNING_AWAY and shown_fall < _DOUBTFUL_FALL):
        return Separation()
    if fall <= _NO_FALL * gain or (is_last and shown_fall <= _INEXACT_FALL):
        return Separation(
            f"F is near its infimum, but some rows are separable from the rest: {NO_OPTIMUM}, "
            f"and some coefficients grow without bound. {_advice(objective)}"
        )
    return Separation(is_undecided=not is_last)


def _advice(objective: Objective) -> str:
    if len(objective.free_columns):
        return "Give the free columns a penalty too."
    return "Add a penalty, such as l2=1e-4."


def _leads(objective: Objective, block: RowBlock, margins: PerRow) -> Floats:
    leads: Floats = objective.loss.lead(margins(block), block.targets)
    return leads[block.weights > 0] if len(block.weights) else leads
