"""This module decides how far to go along a direction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Run
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.newton.state import current_point, move_to


class Move(NamedTuple):
    point: Point
    #: The share of the direction that was taken.
    size: float
    #: What the whole direction adds to the margins.
    change: PerRow
    #: Half the fall of F that its slope promised for the whole direction.
    decrement: float


def search(run: Run, objective: Objective, base: Point, direction: Floats) -> Move:
    """Move the run: the whole step if that is good, else to near the least F along it.

    A point where F overflows counts as too far.
    """
    penalty = objective.penalty
    features = objective.features
    w = base.theta[:features]
    along = direction[:features]
    change = objective.changes(direction)
    rate = float(np.vdot(base.gradient, direction)) + penalty.change(w, along)
    decrement = max(-rate / 2, 0.0) if np.isfinite(rate) else np.inf
    noise = 16 * EPSILON * abs(base.value)

    def go(size: float) -> Move:
        theta = base.theta + size * direction if size else base.theta
        if not penalty.is_smooth:  # rounding must not carry an entry past a constraint
            theta[:features] = penalty.moved(w, size * along) if size else w
        move_to(run, theta)
        return Move(current_point(run, objective), size, change, decrement)

    def slope(size: float) -> float:
        slopes = objective.slopes(lambda block: base.margins(block) + size * change(block))
        moved = w + size * along
        of_penalty = float(np.vdot(penalty.ridge * moved, along)) + penalty.rate(moved, along)
        return objective.mean(lambda block: slopes(block) * change(block)) + of_penalty

    whole = go(1.0)
    if whole.point.value <= base.value - constants.WOLFE_DECREASE * 2 * decrement + noise:
        return whole
    part = go(_last_descent(slope, -2 * decrement))
    return part if part.point.value < np.inf else go(0.0)


def _last_descent(slope: Callable[[float], float], first: float) -> float:
    """Return a size in [0, 1) at which a convex function still falls, but barely."""
    low = 0.0
    high = 1.0
    for _ in range(constants.LINE_TRIALS):
        size = float(np.sqrt(low * high)) if low else high * min(high, 0.25)
        if not size:
            break
        if not (rate := slope(size)) <= 0:
            high = size
        else:
            low = size
            if rate > constants.FLAT_SLOPE * first:
                break
    return low
