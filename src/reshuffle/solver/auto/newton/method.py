"""This module finishes any linear fit by Newton's method with a line search.

See Boyd and Vandenberghe, "Convex Optimization", section 9.5. A loss with a kink is smoothed, and
the smoothing shrinks along the way (Nesterov, "Smooth minimization of non-smooth functions", 2005).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Estimate, Finding, Method, Run
from reshuffle.methods.linear import linear_of, objective_of
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver import stopping
from reshuffle.solver.auto import constants, separation
from reshuffle.solver.auto.newton import evidence, line_search, steps
from reshuffle.solver.auto.newton.line_search import Move
from reshuffle.solver.auto.newton.state import NewtonState, current_point, smoothed, state_of
from reshuffle.solver.auto.newton.steps import Step
from reshuffle.solver.auto.route import point_at_w, route_of

_TOO_HARD = (
    "The problem is too ill-conditioned to reach tol: raise the penalty, drop columns that are "
    "nearly collinear, scale the rows to unit length, or loosen tol."
)
_STALLED = (
    "Steps gain nothing more, yet tol is not shown to be met. Rounding is the usual cause: centre "
    "and rescale the columns, drop those that are nearly constant or collinear, or loosen tol."
)
#: The relative change of the smoothing from which the tangent of the path of minimisers is found.
_NUDGE = 1e-3


@dataclass(frozen=True)
class Newton(Method):
    """Each of its epochs is one step: direct, by conjugate gradients, or proximal."""

    state_type = NewtonState

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        floor = route_of(run).floor
        point = point_at_w(run, objective)
        kinked = objective.loss.is_kinked(point.value)
        smoothing = _first_smoothing(run, point.value) if kinked else 0.0
        run.state = NewtonState(
            last_row=point.theta[-1].copy(),
            direct=steps.starts_direct(run, objective, smoothing),
            smoothing=smoothing,
            least_smoothing=constants.LEAST_SMOOTHING * smoothing,
            estimated_floor=floor,
        )

    def visits_rows(self, run: Run) -> bool:
        return False

    def route(self, run: Run) -> str:
        if run.problem.composite:
            return "prox-newton"
        return "newton" if state_of(run).direct else "newton-cg"

    def assess(self, run: Run) -> Finding:
        return run.finding or super().assess(run)

    def end_epoch(self, run: Run) -> None:
        objective = smoothed(objective_of(run), state_of(run).smoothing)
        base = current_point(run, objective)
        step = steps.find(run, objective, base)
        move = line_search.search(run, objective, base, step.direction)
        _adapt(run, base, step, move)
        run.finding = _review(run, _Iteration(objective, base, step, move))


class _Iteration(NamedTuple):
    #: With the smoothed loss, if there is one.
    objective: Objective
    base: Point
    step: Step
    move: Move


def _review(run: Run, iteration: _Iteration) -> Finding:
    """Return what is known of the new point. If that is not enough, prepare the next step."""
    move = iteration.move
    value = _true_value(run, move.point)
    allowed = run.allowed_gap(value)
    obstacle, is_undecided = _separation(run, iteration, allowed)
    if obstacle or is_undecided:
        return Finding(_reported_value(run, move.point), obstacle=obstacle)

    onward = _next_direction(run, iteration)
    near = _is_near(run, move, onward, value)
    settled = _is_settled(run, iteration, allowed)
    if near or settled:
        _raise_floors(run, iteration, _predicted_duals(iteration, onward), settled)
    found = _finding(run, move.point, value)
    if found.gap is not None and found.gap <= allowed:
        return found

    _count_idle(run, iteration, found, value)
    found = _with_estimate(run, move.point, found)
    state = state_of(run)
    if state.unsolved >= constants.UNSOLVED_STEPS:
        return found._replace(obstacle=_TOO_HARD)
    if state.idle >= constants.IDLE_STEPS_TO_STOP:
        return found._replace(obstacle=_STALLED)
    if not _is_sharp(run, move.point, value) and (near or not move.size or state.idle > 1):
        point = _sharpen(run, move.point)
        return _with_estimate(run, point, _finding(run, point, _true_value(run, point)))
    can_smooth = objective_of(run).loss.smoothed and not state.smoothing
    if can_smooth and state.short >= constants.SHORT_STEPS:
        _begin_smoothing(run, value)
    elif state.idle:  # the Hessian may be flat along a direction in which F still falls
        _set_damping(run, constants.LEAST_DAMPING * constants.DAMPING_FACTOR ** (state.idle - 1))
    return found


def _separation(run: Run, iteration: _Iteration, allowed: float) -> separation.Separation:
    """Judge whether the step shows that no optimum exists."""
    true = objective_of(run)
    move = iteration.move
    obstacle = separation.complete(true, move.point)
    vanished = separation.VANISHED * abs(route_of(run).start_value)
    if obstacle or move.decrement > max(allowed, vanished):
        return separation.Separation(obstacle)
    lost = separation.VANISHED * max(abs(move.point.value), vanished)
    is_last = move.decrement <= lost or move.size != 1
    return separation.partial(true, move.point, iteration.step.direction, is_last)


def _is_near(run: Run, move: Move, onward: Floats | None, value: float) -> bool:
    """Say whether the minimum of F, or of its smoothed form, is near enough to try for a gap."""
    allowed = run.allowed_gap(value)
    if onward is not None:
        return -float(np.vdot(onward, move.point.gradient)) / 2 <= allowed
    if state_of(run).smoothing:
        return move.decrement <= constants.SHARPEN_AT * (move.point.value - value)
    return bool(move.decrement <= np.sqrt(allowed * abs(value)))


def _is_settled(run: Run, iteration: _Iteration, allowed: float) -> bool:
    """Say whether further steps promise next to nothing."""
    move = iteration.move
    if move.decrement <= allowed or not move.size or state_of(run).idle:
        return True
    return iteration.step.solved and objective_of(run).loss.is_quadratic  # the model is F itself


def _is_sharp(run: Run, point: Point, value: float) -> bool:
    """Say whether the smoothing, if there is one, need not or cannot shrink any further."""
    state = state_of(run)
    harmless = point.value - value <= constants.HARMLESS_BIAS * run.allowed_gap(value)
    return harmless or state.smoothing < state.least_smoothing


def _predicted_duals(iteration: _Iteration, onward: Floats | None) -> PerRow:
    objective, base, step, move = iteration
    if onward is None:
        return evidence.predicted_duals(objective, base, step.curvatures, move.change)
    change = objective.changes(onward)
    return evidence.predicted_duals(objective, move.point, step.curvatures, change)


def _next_direction(run: Run, iteration: _Iteration) -> Floats | None:
    """Return where the same Hessian points after a whole step, if that takes no pass to find.

    It tells how large the gap will be, and predicts better dual variables than the step itself.
    """
    state = state_of(run)
    move = iteration.move
    solve = iteration.step.solve
    if move.size != 1 or not state.direct or state.smoothing or solve is None:
        return None
    return -solve(move.point.gradient, constants.EXACT_SOLVE)


def _first_smoothing(run: Run, value: float) -> float:
    gap = max(value - route_of(run).floor, EPSILON * abs(value))
    return min(abs(value), constants.FIRST_SMOOTHING * gap)


def _begin_smoothing(run: Run, value: float) -> None:
    """Under a weak penalty, a jump in the curvature cuts steps short just as a kink does."""
    state = state_of(run)
    state.smoothing = _first_smoothing(run, value)
    state.least_smoothing = constants.LEAST_SMOOTHING * state.smoothing
    state.damping = 0.0
    _forget_progress(run)


def _forget_progress(run: Run) -> None:
    """What was measured under another smoothing is no guide to this one."""
    state = state_of(run)
    state.idle = 0
    state.least_value = state.least_errors[-1] = np.inf


def _adapt(run: Run, base: Point, step: Step, move: Move) -> None:
    """Learn from a step how far its model can be trusted."""
    state = state_of(run)
    if move.size < constants.SHORT_STEP:
        state.short += 1
        _set_damping(run, max(state.damping * constants.DAMPING_FACTOR, constants.LEAST_DAMPING))
    elif move.size == 1:
        lighter = state.damping / constants.DAMPING_FACTOR
        state.damping = lighter if lighter > constants.LEAST_DAMPING / 2 else 0.0
    fall = base.value - move.point.value
    # A fall of twice the decrement met no curvature: rounding put the Hessian's there.
    crawled = not state.damping and fall > constants.STRAIGHT_FALL * move.decrement > 0
    if crawled:  # damping gives a straight stretch of the loss a curvature, and so a longer step
        _set_damping(run, constants.LEAST_DAMPING)
    hopeful = (step.solved and not crawled) or fall > constants.HOPEFUL_FALL * abs(base.value)
    state.unsolved = 0 if hopeful else state.unsolved + 1


def _set_damping(run: Run, damping: float) -> None:
    if not objective_of(run).loss.is_quadratic:
        state_of(run).damping = min(damping, 1.0)


def _true_value(run: Run, point: Point) -> float:
    if state_of(run).smoothing:
        return objective_of(run).value(point.theta, point.margins)
    return point.value


def _reported_value(run: Run, point: Point, value: float | None = None) -> float:
    """Return F at `run.w`, whose intercepts round those of the centred columns."""
    objective = objective_of(run)
    if objective.centres is not None:
        return objective.value(objective.to_theta(run.w))
    return point.value if value is None else value


def _raise_floors(run: Run, iteration: _Iteration, duals: PerRow, settled: bool) -> None:
    """Every dual point bounds F* from below, for the rest of the run."""
    true = objective_of(run)
    state = state_of(run)
    point = iteration.move.point
    value = _true_value(run, point)
    if state.direct and linear_of(run).has_least_squares_root and not state.idle:
        return
    if certificate.has_dual(true):
        gap = certificate.duality_gap(true, point.theta, point.margins, duals)
        _raise_proven_floor(run, value, gap)
        proved = value - route_of(run).floor <= run.allowed_gap(value)
        refine = bool(state.idle) and not proved
    else:
        refine = settled or bool(state.smoothing)
    if refine:
        _raise_floors_by_refined_duals(run, iteration, value)


def _raise_floors_by_refined_duals(run: Run, iteration: _Iteration, value: float) -> None:
    true = objective_of(run)
    state = state_of(run)
    point = iteration.move.point
    duals, level = evidence.refined_duals(true, iteration.objective, iteration.base, iteration.step)
    error = evidence.gap_but_for_rounding(true, point, duals, level)
    estimated_floor = value - certificate.bounded(true, error, value)
    state.estimated_floor = max(state.estimated_floor, estimated_floor)
    if certificate.has_dual(true) or true.is_least_squares:
        forgiven = level[: true.features] if true.penalty.is_zero else None
        gap = certificate.duality_gap(true, point.theta, point.margins, duals, forgiven)
        _raise_proven_floor(run, value, gap)


def _raise_proven_floor(run: Run, value: float, gap: float) -> None:
    route = route_of(run)
    route.floor = max(route.floor, value - certificate.bounded(objective_of(run), gap, value))


def _finding(run: Run, point: Point, value: float) -> Finding:
    problem = linear_of(run)
    true = objective_of(run)
    if state_of(run).direct and problem.has_least_squares_root:
        return Finding(*problem.assess(run.w, spare_no_cost=True))
    value = _reported_value(run, point, value)
    gap = certificate.bounded(true, value - route_of(run).floor, value)
    # With no dual point, the loss's least value is still a floor, if a distant one.
    has_gap = certificate.has_dual(true) or true.is_least_squares or gap <= run.allowed_gap(value)
    return Finding(value, gap if has_gap else None)


def _count_idle(run: Run, iteration: _Iteration, found: Finding, value: float) -> None:
    state = state_of(run)
    move = iteration.move
    allowed = run.allowed_gap(value)
    gap = np.inf if found.gap is None else found.gap
    errors = [gap, value - state.estimated_floor, move.decrement]
    errors = [max(error, EPSILON * allowed) for error in errors]
    halved = [new < old / 2 for new, old in zip(errors, state.least_errors, strict=True)]
    is_partial = iteration.step.is_partial and not state.smoothing  # which idle steps sharpen
    useful = constants.USEFUL_PARTIAL_FALL if is_partial else constants.USEFUL_FALL
    fell = move.point.value < state.least_value - useful * allowed
    state.idle = 0 if fell or any(halved) else state.idle + 1
    state.least_errors = np.where(halved, errors, state.least_errors).tolist()
    state.least_value = min(state.least_value, move.point.value)


def _with_estimate(run: Run, point: Point, found: Finding) -> Finding:
    """Where there is a gap, an estimate only counts once steps have stopped lowering that."""
    state = state_of(run)
    value = cast(float, found.value)
    error = value - max(state.estimated_floor, route_of(run).floor)
    patient = state.idle >= constants.IDLE_STEPS_TO_ESTIMATE
    noise = evidence.rounding_of_value(objective_of(run), point) if patient else 0.0
    if patient and objective_of(run).centres is not None:
        # Beside a huge column, the intercept in `w` rounds off digits that `theta` has.
        lost = value - _true_value(run, point)
        noise += np.clip(lost, 0.0, run.allowed_gap(route_of(run).start_value))
    if found.gap is None:
        rule = f"Newton's estimate of it fell below tol = {run.tol:g} (relative), or to rounding"
        return found._replace(estimate=Estimate(error, stopping.without_bound(rule), noise))
    if not patient:
        return found
    basis = (
        "F is at its minimum by Newton's estimate, but rounding forbids a certificate at "
        f"tol = {run.tol:g}: the gap proves only {found.gap:.2g}. Centre and rescale the columns "
        "to get one."
    )
    return found._replace(estimate=Estimate(error, basis, noise))


def _sharpen(run: Run, point: Point) -> Point:
    """Narrow the smoothing, and follow the tangent of the path of minimisers.

    A Newton step on the sharper loss would overshoot, since its curvature is far narrower.
    """
    true = objective_of(run)
    state = state_of(run)
    nudged = smoothed(true, state.smoothing * (1 - _NUDGE)).evaluate(point.theta).gradient
    ahead = point.gradient + (nudged - point.gradient) * (1 - constants.SHARPENING) / _NUDGE
    step = steps.find(run, smoothed(true, state.smoothing), replace(point, gradient=ahead))
    state.smoothing *= constants.SHARPENING
    _forget_progress(run)
    objective = smoothed(true, state.smoothing)
    return line_search.search(run, objective, current_point(run, objective), step.direction).point
