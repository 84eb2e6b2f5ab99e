"""These policies choose steps by watching F.

`BoldDriver` is the rule of that name (Battiti, "Accelerated Backpropagation Learning", 1989), made
patient with noise. `Cooling` holds a step, cuts it at plateaus, and ends with a linear decay.
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from reshuffle import _checks
from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.methods.standardised import is_adam
from reshuffle.solver.stopping import is_plateau, without_bound
from reshuffle.solver.tuning import StepPolicy, norm, step_by_trials, value_or_infinity

#: After so many falls of F in a row, the step grows by this factor.
_STREAK = 3
_GROWTH = 1.2
#: F may exceed its start by this share of its best value before the run goes back.
_NOISE = 1e-3
#: A step under this share of the first has collapsed.
_COLLAPSED = 1e-12
_ROUNDING = 8 * EPSILON
#: A network's loss seldom stops falling altogether, so its `tol` is a gain for each epoch,
#: relative to the geometric mean of the first value and the best.
NETWORK_TOL = 1e-4
#: The share of the epochs over which `Cooling` takes the step to zero.
_COOLING = 0.3
_LARGEST_ADAM_STEP = 0.01


@dataclass
class Course:
    """A course is what a policy remembers of F, and of the steps that brought it there."""

    step: float
    #: The step that the trials chose.
    trial_step: float
    #: F after each epoch.
    values: list[float]
    best_w: Floats
    best_value: float

    @classmethod
    def at_start(cls, run: Run, step: float) -> Any:
        value = value_or_infinity(run.problem, run.w)
        return cls(step, step, [value], run.w.copy(), value)

    def extend(self, run: Run, method: Method) -> tuple[Finding, bool]:
        """Evaluate F, and say whether it blew up. The run then goes back, at half the step."""
        found = evaluate(run, method)
        value = cast(float, found.value)
        best = self.best_value
        # Noise may undo a part of the progress. More than all of it is the start of divergence.
        blew_up = not value <= max(self.values[0], best) + _NOISE * abs(best)
        if blew_up:
            run.w[:] = self.best_w
            method.start(run)
            found = evaluate(run, method)
            self.step /= 2
        elif value <= best:
            self.best_w = method.iterate(run).copy()
            self.best_value = value
        self.values.append(cast(float, found.value))
        return found, blew_up

    def meet_rows(self, run: Run, method: Method) -> bool:
        """Say whether the rows are new. F cannot be compared then, so steps decay as 1/sqrt."""
        w = method.iterate(run)
        value = value_or_infinity(run.problem, w)
        if math.isclose(value, self.values[-1], rel_tol=1e-9):
            return False
        self.step *= math.sqrt(run.epoch / (run.epoch + 1))
        self.values = [value]
        self.best_w = w.copy()
        self.best_value = value
        return True


@dataclass
class DriverCourse(Course):
    #: The least F since the step was last halved, and its epoch.
    record: float = math.inf
    record_epoch: int = 0

    def set_record(self, epoch: int) -> None:
        self.record = self.values[-1]
        self.record_epoch = epoch


@dataclass(frozen=True)
class BoldDriver(StepPolicy):
    """The step grows while F falls steadily, and halves when F has set no record for a while.

    Only ratios of values count, so the scale of F does not matter.
    """

    #: Whether noise dies down over the last third of the run, so that steps depend on its length.
    cools: bool = True
    state_type = DriverCourse

    def start(self, run: Run, method: Method) -> DriverCourse:
        course: DriverCourse = DriverCourse.at_start(run, step_by_trials(run, method))
        course.set_record(run.epoch)
        return course

    def carry_over(self, run: Run, method: Method) -> None:
        if run.tuning.meet_rows(run, method):
            run.tuning.set_record(run.epoch)

    def step(self, run: Run, method: Method) -> float:
        course: DriverCourse = run.tuning
        if self.cools and not method.reduces_variance:
            return course.step * min(1.0, 3 * (1 - run.epoch / run.epochs))
        return course.step

    def review(self, run: Run, method: Method) -> Finding:
        course: DriverCourse = run.tuning
        found, blew_up = course.extend(run, method)
        last = course.values[-_STREAK - 1 :]
        patience = 2 if method.reduces_variance else 2 + run.epoch**0.5 / 2
        if blew_up or last[-1] <= course.record:
            course.set_record(run.epoch)
            if len(last) > _STREAK and (np.diff(last) < 0).all():
                course.step *= _GROWTH
        elif run.epoch - course.record_epoch >= patience:
            course.step /= 2
            course.set_record(run.epoch)  # a lucky one would halve the step for ever
        stuck = course.step < _COLLAPSED * course.trial_step
        return with_standstill(run, method.iterate(run), found, len(course.values) // 3 + 4, stuck)


def evaluate(run: Run, method: Method) -> Finding:
    """Find F at the iterate, and its gap if the run has a tolerance."""
    w = method.iterate(run)
    if run.tol is None or not _checks.all_finite(w):
        return Finding(value_or_infinity(run.problem, w))
    return method.assess(run)


def with_standstill(run: Run, w: Floats, found: Finding, window: int, stuck: bool) -> Finding:
    """Add to the finding if F has stood still for `window` values, or no step lowers it."""
    course: Course = run.tuning
    values = course.values
    if run.tol is None or (found.gap is not None and not stuck):
        return found
    if found.gap is not None:
        obstacle = f"No step lowers F any more. F - F* is at most {found.gap:.2g}."
        return found._replace(obstacle=obstacle)
    # A constant in F would loosen a relative tolerance, so it is also relative to F's fall.
    allowed = run.allowed_gap(min(abs(values[-1]), abs(values[0] - values[-1])))
    allowed += _ROUNDING * abs(values[-1])
    if not (stuck or is_plateau(values[1:], window - 1, allowed, flat=True)):
        return found
    # F also stands still if the step has collapsed. The gradient tells the two apart.
    slope = norm(run.problem.unchecked_gradient(w))
    if slope * course.trial_step * slope <= 10 * allowed + _ROUNDING * abs(values[0]):
        rule = f"F stood still within tol = {run.tol:g} (relative), and its gradient was small"
        found = found._replace(estimate=Estimate(allowed, without_bound(rule), allowed))
    obstacle = (
        f"No step lowers F any more, yet its gradient has the norm {slope:.2g}. F may have a "
        "kink here, which may well be its minimum. If not, check the gradient against the "
        "value, and that F has a minimum."
    )
    return found._replace(obstacle=obstacle) if stuck else found


@dataclass
class CoolingCourse(Course):
    #: The epochs between which the step goes down to zero.
    cooling_from: int = 0
    end: int = 0
    #: Whether F had levelled off when it was last judged, and from which epoch it is judged again.
    level: bool = False
    judged_from: int = 0
    last_plateau: float = math.inf


@dataclass(frozen=True)
class Cooling(StepPolicy):
    """The step is held, and cut where F levels off. It suits a network's training loss.

    Once a cut gains nothing, or the epochs run short, the step goes down to zero.
    """

    #: Whether the step goes down as the epochs run short, so that steps depend on their number.
    cools: bool = True
    #: The step to hold; by default, trials find it.
    first_step: float | None = None
    patience: int = 10
    #: F has also levelled off if an epoch gains less than the loss of so many rows.
    chance: float = 0.0
    state_type = CoolingCourse

    def start(self, run: Run, method: Method) -> CoolingCourse:
        course: CoolingCourse = CoolingCourse.at_start(
            run, self.first_step or step_to_hold(run, method)
        )
        self._plan(run, course)
        return course

    def carry_over(self, run: Run, method: Method) -> None:
        run.tuning.meet_rows(run, method)
        self._plan(run, run.tuning)

    def _plan(self, run: Run, course: CoolingCourse) -> None:
        cooling = int(_COOLING * (run.epochs - run.epoch)) if self.cools else 0
        course.cooling_from = run.epochs - cooling
        course.end = run.epochs
        course.level = False
        course.judged_from = 0
        course.last_plateau = math.inf

    def step(self, run: Run, method: Method) -> float:
        course: CoolingCourse = run.tuning
        left = (course.end - run.epoch) / (course.end - course.cooling_from + 1)
        return course.step * min(left, 1.0)

    def review(self, run: Run, method: Method) -> Finding:
        course: CoolingCourse = run.tuning
        found, _ = course.extend(run, method)
        # F is not judged while it cools, as it then levels off whatever is left to gain.
        if run.tol is not None and course.judged_from <= run.epoch <= course.cooling_from:
            self._cut_at_a_plateau(run, run.tol)
        if run.epoch < course.end or not course.level:
            return found
        rule = f"F levelled off (tol = {run.tol:g})"
        return found._replace(estimate=Estimate(0.0, without_bound(rule)))

    def _cut_at_a_plateau(self, run: Run, tol: float) -> None:
        course: CoolingCourse = run.tuning
        values = course.values
        window = max(self.patience, len(values) // 4)
        best = min(values)
        first = abs(values[0])
        by_tol = tol * math.sqrt(first * abs(best))
        by_chance = self.chance * best / run.problem.n
        allowed = window * max(by_tol, by_chance)
        # Should the epochs run out, a looser test tells whether more would change much.
        course.level = is_plateau(values, window, max(allowed, 10 * window * tol * first))
        if not is_plateau(values, window, allowed):
            return
        if course.last_plateau - best > allowed:
            course.last_plateau = best
            course.judged_from = run.epoch + self.patience
            course.step /= 3  # the plateau may be one of noise
        else:
            course.cooling_from = run.epoch
            course.end = min(run.epoch + len(values) // 8 + 2, run.epochs)


def step_to_hold(run: Run, method: Method) -> float:
    """The step that wins a short trial is too noisy to hold for long, so this is a part of it."""
    if is_adam(method):
        return min(step_by_trials(run, method, _LARGEST_ADAM_STEP) / 3, _LARGEST_ADAM_STEP)
    return step_by_trials(run, method) / 3
