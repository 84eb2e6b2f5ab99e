"""This module decides when a run is over, and what to tell its caller. It alone sets a status."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Estimate, Finding, Run
from reshuffle.problems import Problem
from reshuffle.solver.result import Result, Status

_QUIET_EPOCHS = 5
#: A run has diverged if it ends this many times above its start, or gets this many times below.
_BLOW_UP = 1e10
_BOTTOMLESS = 1e100


class Verdict(NamedTuple):
    status: Status
    #: Empty until `Judge.conclude` words it, unless there is something particular to say.
    message: str = ""


DIVERGED = Verdict("diverged")


def is_finite(found: Finding) -> bool:
    return found.value is None or math.isfinite(found.value)


def is_plateau(values: Sequence[float], epochs: int, allowed: float, flat: bool = False) -> bool:
    """Say whether the last `epochs` values have gained at most `allowed` on all earlier ones.

    If the plateau must be `flat`, they may not rise or jitter by more than that either.
    """
    if len(values) <= epochs:
        return False
    latest = values[-epochs - 1 :]
    level = max(latest) if flat else min(values[:-epochs])
    return level - min(latest) <= allowed


@dataclass
class Judge:
    """A judge holds the driver's rules for turning findings into a status."""

    run: Run
    #: Whether the method brings its own estimates. If not, a standstill of F is watched for here.
    autonomous: bool
    #: For a linear model, a run of `auto`. It checks a method that only watches F.
    reference: Callable[[], Result] | None = None
    #: For other sums, which may have many minima, a run of `auto` from a given point.
    local_reference: Callable[[Floats], Result] | None = None
    #: F at the end of the last such run.
    reachable: float = math.inf
    #: F after each of the last few epochs, while a standstill is watched for.
    recent_values: list[float] = field(default_factory=list)

    def verdict(self, found: Finding) -> Verdict | None:
        """Return None if the run should go on."""
        run = self.run
        value = found.value
        if value is None:
            return None
        if not math.isfinite(value):
            return DIVERGED
        if value < -_BOTTOMLESS * max(abs(run.first_value), 1):
            return Verdict("diverged", "F falls without bound.")
        if run.tol is None:
            return None
        allowed = run.allowed_gap(value)
        if found.gap is not None and found.gap <= allowed:
            return Verdict("converged")
        estimate = found.estimate
        if found.gap is None and not self.autonomous:
            estimate = self._standstill(value, allowed)
        verdict = None
        if estimate and estimate.error <= max(allowed, estimate.negligible):
            verdict = self._check_estimate(estimate, value)
        if verdict is None and found.obstacle:
            return Verdict("stopped", found.obstacle)
        return verdict

    def _check_estimate(self, estimate: Estimate, value: float) -> Verdict | None:
        """Return None if a lower F is known, so that the run should go on."""
        run = self.run
        allowed = run.allowed_gap(value)
        if objection := run.problem.objection(value):
            return Verdict("stopped", objection)
        if self.reference:
            reference = self.reference()
            if reference.status != "converged":
                return Verdict("stopped", reference.message)
            if value - cast(float, reference.value) > allowed:
                return None
        if self.local_reference:
            allowed = max(allowed, 8 * EPSILON * abs(run.first_value))
            if value - self.reachable <= allowed:
                self.reachable = cast(float, self.local_reference(run.w).value)
            if value - self.reachable > allowed:
                return None
        return Verdict("converged", estimate.basis)

    def _standstill(self, value: float, allowed: float) -> Estimate | None:
        run = self.run
        self.recent_values = [*self.recent_values[-_QUIET_EPOCHS:], value]
        if not is_plateau(self.recent_values, _QUIET_EPOCHS, allowed, flat=True):
            return None
        if _can_fall(run, value, allowed):  # so the steps are merely too short
            self.recent_values = [value]
            return None
        change = f"F changed by less than tol = {run.tol:g} (relative)"
        return Estimate(0.0, without_bound(f"{change} over {_QUIET_EPOCHS} epochs"))

    def blew_up(self, found: Finding, best_value: float) -> bool:
        """Say whether a run ended on its way to overflow. Midway, steps may overshoot."""
        run = self.run
        scale = max(abs(run.first_value), abs(best_value))
        if found.value is None or found.value <= _BLOW_UP * scale:
            return False
        usual = usual_value(run.problem)  # a start at the optimum may leave F next to no size
        return found.value > _BLOW_UP * (usual if usual < math.inf else scale or 1.0)

    def conclude(self, verdict: Verdict | None, found: Finding, tuned: bool) -> Verdict:
        """Return the last verdict, with a message."""
        run = self.run
        if verdict and verdict.message:
            return verdict
        gap = "" if found.gap is None else f" F - F* is at most {found.gap:.2g}."
        epochs = f"{run.epoch} epoch{'s' * (run.epoch != 1)}"
        if verdict == DIVERGED:
            advice = "Take a smaller step, or give no schedule"
            if tuned:
                advice = "F may have no minimum"
            return Verdict("diverged", f"The run diverged after {epochs}. {advice}.")
        if verdict:
            return verdict._replace(message=f"Converged in {epochs}.{gap}")
        if run.epoch < run.epochs:
            return Verdict("stopped", f"The callback stopped the run after {epochs}.{gap}")
        tunable = not tuned and found.value is not None
        advice = ", or give no schedule to have the steps chosen" if tunable else ""
        message = f"Ran all {epochs}.{gap} To get closer, allow more epochs{advice}."
        return Verdict("max_epochs", message)


@np.errstate(all="ignore")
def _can_fall(run: Run, value: float, amount: float) -> bool:
    """Say whether F falls by `amount` along its gradient. On a parabola, one trial decides."""
    gradient = run.problem.least_subgradient(run.w)
    if not (size := float(gradient @ gradient)) > 0:
        return False
    lower = run.problem.unchecked_value(run.w - 2 * amount / size * gradient)
    return lower is not None and lower < value - amount


def usual_value(problem: Problem) -> float:
    """Return the size of F at the default start; if that is 0, its gap, or else infinity."""
    start = problem.initial()
    value = problem.unchecked_value(start)
    return abs(value or problem.assess(start, spare_no_cost=True)[1] or math.inf)


def without_bound(rule: str) -> str:
    return f"This problem has no bound on F - F*, so the stopping rule was that {rule}."
