"""When a run is over, and what to tell its caller."""

import math

import numpy as np

from reshuffle.methods.base import Finding, Run
from reshuffle.problems import Problem

DIVERGED = Finding(None, None, "diverged")
_QUIET_EPOCHS = 5
_BLOW_UP = 1e10


def is_finite(found: Finding) -> bool:
    return found.value is None or math.isfinite(found.value)


def blew_up(found: Finding, first_value: float, best_value: float) -> bool:
    """Whether a run ended on its way to overflow. Midway, large steps may overshoot and return."""
    scale = max(abs(first_value), abs(best_value), 1.0)
    return found.value is not None and found.value > _BLOW_UP * scale


def judge(run: Run, found: Finding, autonomous: bool) -> Finding:
    """The finding, with a status if it ends the run."""
    value = found.value
    if found.status or value is None:
        return found
    if not math.isfinite(value):
        return DIVERGED
    if run.tol is None:
        return found
    allowed = run.allowed_gap(value)
    if found.gap is not None:
        return found._replace(status="converged") if found.gap <= allowed else found
    if autonomous:
        return found
    level, since = run.state.get("plateau", (math.inf, 0))
    if abs(value - level) > allowed:
        run.state["plateau"] = value, run.epoch
    elif run.epoch - since >= _QUIET_EPOCHS:
        if _can_fall(run, value, allowed):  # the steps are merely too short
            run.state["plateau"] = value, run.epoch
            return found
        rule = f"F changed by less than tol = {run.tol:g} (relative) over {_QUIET_EPOCHS} epochs"
        return found._replace(status="converged", message=without_bound(rule))
    return found


@np.errstate(all="ignore")
def _can_fall(run: Run, value: float, amount: float) -> bool:
    """Whether F falls by `amount` along its gradient. On a parabola, this one trial decides it."""
    gradient = run.problem.least_subgradient(run.w)
    if not (size := float(gradient @ gradient)) > 0:
        return False
    lower = run.problem.unchecked_value(run.w - 2 * amount / size * gradient)
    return lower is not None and lower < value - amount


def usual_value(problem: Problem) -> float:
    """The size of F, or of what it can lose, at the default start. Infinite if both are zero."""
    start = problem.initial()
    return abs(
        problem.unchecked_value(start) or problem.assess(start, spare_no_cost=True)[1] or math.inf
    )


def without_bound(rule: str) -> str:
    return f"This problem has no bound on F - F*, so the stopping rule was that {rule}."


def conclude(run: Run, found: Finding, tuned: bool) -> Finding:
    """The last finding, with a status and a message."""
    if found.message:
        return found
    gap = "" if found.gap is None else f" F - F* is at most {found.gap:.2g}."
    if found.status == "diverged":
        advice = "F may have no minimum" if tuned else "Take a smaller step, or give no schedule"
        return found._replace(message=f"The run diverged after {run.epoch} epochs. {advice}.")
    if found.status == "converged":
        return found._replace(message=f"Converged in {run.epoch} epochs.{gap}")
    if run.epoch < run.epochs:
        message = f"The callback stopped the run after {run.epoch} epochs.{gap}"
        return found._replace(status="stopped", message=message)
    tunable = not tuned and found.value is not None
    advice = ", or give no schedule to have the steps chosen" if tunable else ""
    message = f"Ran all {run.epoch} epochs.{gap} To get closer, allow more epochs{advice}."
    return found._replace(status="max_epochs", message=message)
