"""The state of `auto` on a linear model, with the pass and the Hessian that its stages share."""

from dataclasses import dataclass, field

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Run
from reshuffle.methods.state import derived
from reshuffle.problems.linear.hessian import inverse_root
from reshuffle.problems.linear.objective import Objective, Point
from reshuffle.solver.auto import constants


@dataclass
class Route:
    """It is `run.tuning`, while `run.state` belongs to the stage."""

    #: The best point known before the first stage, and F there.
    start: Floats
    start_value: float
    #: F* is at least this.
    floor: float
    stage: str = ""
    #: The stage that takes over with the next epoch, if any.
    upcoming: str = ""
    #: The names of the stages so far.
    route: list[str] = field(default_factory=list)
    #: How far each epoch of SDCA raised the dual objective.
    gains: list[float] = field(default_factory=list)
    #: The `theta` at which the Hessian was last computed.
    hessian_at: Floats | None = None
    staleness: float = np.inf
    root: Floats | None = derived()  # noqa: RUF009
    latest: tuple[object, Point] | None = derived()

    def point(self, objective: Objective, theta: Floats) -> Point:
        """The pass at `theta`, made once."""
        loss = objective.loss.original
        if self.latest is None or self.latest[0] != loss or (self.latest[1].theta != theta).any():
            self.latest = loss, objective.evaluate(theta)
        return self.latest[1]

    def discard_hessian(self) -> None:
        self.staleness = np.inf

    def inverse_root(self, objective: Objective) -> Floats:
        """Of the last Hessian. A checkpoint holds only where it was taken, since it is large."""
        if self.root is None:
            curvatures = objective.curvatures(objective.margins(np.asarray(self.hessian_at)))
            self.root = inverse_root(objective, curvatures)
        return self.root

    def newton_step(self, objective: Objective, point: Point, damping: float = 0.0) -> Floats:
        """The step from `point`, by a Hessian that is renewed if it is stale.

        The caller must discard a damped Hessian before the run is saved.
        """
        if self.staleness > constants.HESSIAN_SHELF_LIFE:
            self.root = inverse_root(objective, objective.curvatures(point.margins, damping))
            self.hessian_at = point.theta
            self.staleness = 0.0
        root = self.inverse_root(objective)
        whitened = point.gradient.ravel() @ root
        self.staleness += float(whitened @ whitened / 2 / abs(point.value or 1))
        step: Floats = -(root @ whitened).reshape(objective.shape)
        return step


def route_of(run: Run) -> Route:
    route: Route = run.tuning
    return route


def point_at_w(run: Run, objective: Objective) -> Point:
    return route_of(run).point(objective, objective.to_theta(run.w))
