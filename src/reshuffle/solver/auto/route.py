"""This module holds the state of `auto` on a linear model, and the pass that its stages share."""

from dataclasses import dataclass, field

from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.state import derived
from reshuffle.problems.linear.objective import Objective, Point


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
    latest: tuple[object, Point] | None = derived()

    def point(self, objective: Objective, theta: Floats) -> Point:
        """Return the pass at `theta`, made once."""
        loss = objective.loss.original
        if self.latest is None or self.latest[0] != loss or (self.latest[1].theta != theta).any():
            self.latest = loss, objective.evaluate(theta)
        return self.latest[1]


class PassStage(Method):
    """Such a stage works by whole passes, and leaves any gap that it proves in `run.finding`."""

    def visits_rows(self, run: Run) -> bool:
        return False

    def assess(self, run: Run) -> Finding:
        found = run.finding
        return found if found and found.gap is not None else super().assess(run)


def route_of(run: Run) -> Route:
    route: Route = run.tuning
    return route


def point_at_w(run: Run, objective: Objective) -> Point:
    return route_of(run).point(objective, objective.to_theta(run.w))
