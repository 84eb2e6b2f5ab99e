"""This module holds what Newton's method carries from one step to the next."""

from dataclasses import dataclass, field

import numpy as np

from reshuffle._types import Floats
from reshuffle.losses import CompleteLoss
from reshuffle.methods.base import Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.state import derived
from reshuffle.problems.linear.objective import Objective, Point
from reshuffle.solver.auto.route import route_of


@dataclass
class NewtonState:
    #: The last row of `theta`. With centred columns, the intercepts in `w` have fewer digits.
    last_row: Floats
    #: Whether steps are exact, rather than by conjugate gradients.
    direct: bool
    #: About how far the smoothed loss is above the true one, and the least that this may become.
    smoothing: float
    least_smoothing: float
    #: What F* is at least, but for rounding in the dual variables.
    estimated_floor: float
    damping: float = 0.0
    #: The steps in a row that gained nothing, and those whose model was left unsolved.
    idle: int = 0
    unsolved: int = 0
    #: All steps so far that were cut very short.
    short: int = 0
    #: The least values so far of the smoothed F, and of the gap, the estimate and the decrement.
    least_value: float = np.inf
    least_errors: list[float] = field(default_factory=lambda: [np.inf] * 3)
    #: Whether steps through the products of the rows have been found to lose their digits.
    rows_cancel: bool = False
    row_products: Floats | None = derived()  # noqa: RUF009


def state_of(run: Run) -> NewtonState:
    state: NewtonState = run.state
    return state


def smoothed(objective: Objective, error: float) -> Objective:
    return objective.with_loss(CompleteLoss(objective.loss.smoothed(error))) if error else objective


def current_point(run: Run, objective: Objective) -> Point:
    theta = objective.arrange(run.w)
    theta[-1] = state_of(run).last_row
    return route_of(run).point(objective, theta)


def move_to(run: Run, theta: Floats) -> None:
    run.w[:] = objective_of(run).to_w(theta)
    state_of(run).last_row = theta[-1].copy()
