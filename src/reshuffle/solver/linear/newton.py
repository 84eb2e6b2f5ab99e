"""The Newton finish. Each of its "epochs" is one step, with a line search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from reshuffle._engine.losses import Piecewise, Squared
from reshuffle._types import EPSILON, Floats
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import linear_of, objective_of
from reshuffle.problems.blocks import bend
from reshuffle.problems.linear.certificate import at_most_value, duality_gap, has_dual
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver import stopping
from reshuffle.solver.linear import conjugate, few_rows, preconditioner, separation
from reshuffle.solver.linear.proximal import proximal_step
from reshuffle.solver.linear.smoothing import is_kinked, smoothed

_MOST_PRODUCTS = 1000
_IDLE_STEPS = 4
_UNSOLVED_STEPS = 12
_SHARPENING = 0.2
_TOO_HARD = (
    "The problem is too wide and too ill-conditioned to reach tol: raise the penalty, scale the "
    "rows to unit length, or loosen tol."
)


class _Step(NamedTuple):
    direction: Floats
    curvatures: PerRow
    solved: bool  # whether the direction minimises the quadratic model, or nearly


def predicted_duals(
    objective: Objective, base: Point, curvatures: PerRow, change: PerRow
) -> PerRow:
    """The slopes that a Newton step from `base` predicts.

    They cancel the stiff part of the gradient, which on raw columns would swamp the gap.
    """
    slopes = objective.slopes(base.margins)
    return lambda block: slopes(block) + bend(curvatures(block), change(block))


@dataclass(frozen=True)
class Newton(Method):
    """Newton's method: direct, by conjugate gradients, or proximal. Kinks are smoothed."""

    def start(self, run: Run) -> None:
        objective, state = objective_of(run), run.state
        value = preconditioner.current_point(run, objective).value
        width, floor = 0.0, state.setdefault("floor", 0.0)
        if is_kinked(objective.loss, value):
            error = min(value, 30 * max(value - floor, EPSILON * value))
            width = error / cast(Piecewise, objective.loss).limit
        cheap = run.problem.dim <= 200 or preconditioner.hessian_cost(objective) < 30
        fragile = bool(width) or not objective.l2
        state["direct"] = (cheap or fragile or "root" in state) and objective.fits_square
        state.update(width=width, least_width=1e-15 * width, decrement=np.inf)
        state.update(idle=0, unsolved=0, least_gap=np.inf, least_estimate=np.inf)

    def visits_rows(self, run: Run) -> bool:
        return False

    def route(self, run: Run) -> str:
        if run.problem.l1:
            return "prox-newton"
        exact = linear_of(run).least_squares_root is not None
        return "newton" if exact or run.state["direct"] else "newton-cg"

    def end_epoch(self, run: Run) -> None:
        true, state = objective_of(run), run.state
        objective = smoothed(true, state["width"])
        base = preconditioner.current_point(run, objective)
        step = self._step(run, objective, base)
        change, decrement = objective.margins(step.direction), _decrement(true, base, step)
        point, size = _line_search(run, objective, base, step.direction, change, decrement)
        if size != 1 or decrement > state["decrement"] / 100 or state["width"]:
            preconditioner.discard(run)
        hopeful = step.solved or point.value < (1 - 1e-3) * base.value
        state.update(decrement=decrement, unsolved=0 if hopeful else state["unsolved"] + 1)

        value = true.value(point.theta, point.margins) if state["width"] else point.value
        allowed, bias = run.allowed_gap(value), point.value - value
        near = decrement <= (bias / 10 if state["width"] else np.sqrt(allowed * abs(value)))
        found = Finding(value)
        if linear_of(run).least_squares_root is not None:
            found = Finding(*run.problem.assess(run.w, spare_no_cost=True))
        elif has_dual(true):
            gap = value - state["floor"]  # every dual point so far bounds F* from below
            arrived = step.solved and isinstance(true.loss, Squared)  # the model is F itself
            if near or arrived or not size or decrement <= allowed:
                duals = predicted_duals(objective, base, step.curvatures, change)
                proved = duality_gap(true, point.theta, point.margins, duals)
                gap = min(gap, at_most_value(proved, value))
            state["floor"] = max(state["floor"], value - gap)
            found = Finding(value, at_most_value(gap, value))
        elif hasattr(true.loss, "slack") and value <= allowed:
            found = Finding(value, value)
        if found.gap is not None and found.gap <= allowed:
            found = found._replace(status="converged")
        elif state["unsolved"] >= _UNSOLVED_STEPS:
            found = found._replace(status="stopped", message=_TOO_HARD)
        elif bias <= 1e-2 * allowed or 0 < state["width"] < state["least_width"]:
            found = self._verdict(run, objective, point, found, step, stuck=not size)
        elif near or not size:
            found = self._sharpen(run, point, found)
        run.finding = separation.review(true, point, change, found)

    def _sharpen(self, run: Run, point: Point, found: Finding) -> Finding:
        """Narrow the smoothing, and follow the tangent of the path of minimisers.

        A Newton step on the sharper loss would overshoot, since its curvature is far narrower.
        """
        true, width = objective_of(run), run.state["width"]
        nudged = smoothed(true, width * (1 - 1e-3)).evaluate(point.theta).gradient
        ahead = point.gradient + (nudged - point.gradient) * (1 - _SHARPENING) / 1e-3
        step = self._step(run, smoothed(true, width), replace(point, gradient=ahead))
        preconditioner.discard(run)
        run.state["width"] = width * _SHARPENING
        objective = smoothed(true, run.state["width"])
        base = preconditioner.current_point(run, objective)
        change, decrement = objective.margins(step.direction), _decrement(true, base, step)
        point = _line_search(run, objective, base, step.direction, change, decrement)[0]
        value = true.value(point.theta, point.margins)
        return Finding(value, found.gap and at_most_value(value - run.state["floor"], value))

    def _step(self, run: Run, objective: Objective, point: Point) -> _Step:
        state, curvatures = run.state, objective.curvatures(point.margins)
        if (root := linear_of(run).least_squares_root) is not None:
            return _Step(-root @ (root.T @ point.gradient), curvatures, True)
        if objective.l1:
            exact = bool(state["width"]) or state["idle"] > 0 or run.epoch > 40
            direction, solved = proximal_step(objective, point, curvatures, exact)
            return _Step(direction, curvatures, solved)
        if not state["direct"]:
            # Once the products have cost as much as an exact step would, take exact steps.
            cost = _cost_of_exact_step(run, objective)
            step = _iterative_step(run, objective, point, curvatures, cost or _MOST_PRODUCTS)
            if step.solved or cost is None:
                return step
            state["direct"] = True
        if objective.fits_square:
            return _Step(preconditioner.newton_step(run, objective, point), curvatures, True)
        if (exact_step := few_rows.newton_step(run, objective, point, curvatures)) is not None:
            return _Step(exact_step, curvatures, True)
        state.update(direct=False, cancels=True)
        return self._step(run, objective, point)

    def _verdict(
        self, run: Run, objective: Objective, point: Point, found: Finding, step: _Step, stuck: bool
    ) -> Finding:
        """End a run without a certificate, if there can be none, or if steps no longer help."""
        state, allowed = run.state, run.allowed_gap(point.value)
        estimate = state["decrement"]
        if found.gap is None and step.solved and estimate <= allowed / 100:
            rule = f"Newton's estimate of it fell below tol = {run.tol:g} (relative)"
            return found._replace(status="converged", message=stopping.without_bound(rule))
        gap = np.inf if found.gap is None else found.gap
        estimate = max(estimate, EPSILON * allowed)
        if gap < state["least_gap"] / 2 or estimate < state["least_estimate"] / 2:
            state.update(idle=0, least_gap=min(gap, state["least_gap"]))
            state["least_estimate"] = min(estimate, state["least_estimate"])
            return found
        level = max(allowed, _rounding(objective, point))
        state["idle"] += int(stuck or estimate <= level)
        if state["idle"] < _IDLE_STEPS:
            return found
        if estimate > level or not step.solved:
            message = "Rounding stalled the solver short of tol: rescale or drop collinear columns."
            return found._replace(status="stopped", message=message)
        proof = "" if found.gap is None else f": the gap proves only {gap:.2g}"
        message = (
            "F is at its minimum by Newton's estimate, but rounding forbids a certificate at "
            f"tol = {run.tol:g}{proof}. Centre and rescale the columns to get one."
        )
        return found._replace(status="converged", message=message)


def _cost_of_exact_step(run: Run, objective: Objective) -> float | None:
    """In passes over the data; None if there is no such step."""
    if objective.fits_square:
        return preconditioner.hessian_cost(objective)
    possible = few_rows.applies(objective) and not run.state.get("cancels")
    return few_rows.cost(objective) if possible else None


def _iterative_step(
    run: Run, objective: Objective, point: Point, curvatures: PerRow, passes: float
) -> _Step:
    kept = conjugate.significant(objective, curvatures)
    reduction, enough = 1e-2, run.allowed_gap(point.value)
    if run.state["width"] or run.state["idle"]:
        reduction, enough = 1e-6, 0.0
    elif isinstance(objective.loss, Squared):  # the model is exact: a restart only loses
        reduction = 1e-20
    step, solved = conjugate.newton_step(objective, point, kept, reduction, enough, int(passes))
    return _Step(step, kept, solved)


def _decrement(objective: Objective, base: Point, step: _Step) -> float:
    """Half the fall of F that its slope promises for the step: Newton's estimate of F - F*."""
    w, move = base.theta[: objective.features], step.direction[: objective.features]
    rate = np.vdot(base.gradient, step.direction)
    if objective.l1:
        kept = np.sign(w) == np.sign(w + move)
        rate += objective.l1 * np.where(kept, np.sign(w) * move, np.abs(w + move) - np.abs(w)).sum()
    return max(-float(rate) / 2, 0.0)


def _rounding(objective: Objective, point: Point) -> float:
    """The decrement that the rounding of the margins alone would keep up."""
    curvatures, sizes = objective.curvatures(point.margins), np.abs(point.theta)
    noise = objective.mean(lambda block: curvatures(block) * point.margins(block) ** 2)
    terms = float(np.sum(conjugate.diagonal(objective, curvatures) * sizes**2))
    if objective.offsets is not None:
        shifts = np.abs(objective.offsets) @ sizes[:-1]
        terms += objective.mean(curvatures) * float(np.sum(shifts**2))
    return (4 * EPSILON) ** 2 * (noise + terms)


def _line_search(
    run: Run, objective: Objective, base: Point, direction: Floats, change: PerRow, decrement: float
) -> tuple[Point, float]:
    """Move `run.w` along the direction: the whole step if that is good, else near the least F."""

    def move(size: float) -> Point:
        run.w[:] = objective.to_w(base.theta + size * direction)
        return preconditioner.current_point(run, objective)

    def slope(size: float) -> float:
        slopes = objective.slopes(lambda block: base.margins(block) + size * change(block))
        along = direction[: objective.features]
        w = base.theta[: objective.features] + size * along
        penalty = np.vdot(objective.l2 * w + objective.l1 * np.sign(w), along)
        return objective.mean(lambda block: slopes(block) * change(block)) + float(penalty)

    point = move(1.0)
    if point.value <= base.value - 0.2 * decrement + 16 * EPSILON * abs(base.value):
        return point, 1.0
    size = _last_descent(slope, -2 * decrement)
    return move(size), size


def _last_descent(slope: Callable[[float], float], first: float) -> float:
    """A size in [0, 1) at which a convex function still falls, but barely."""
    low, high = 0.0, 1.0
    for _ in range(40):
        size = float(np.sqrt(low * high)) if low else high / 4
        if not (rate := slope(size)) <= 0:
            high = size
        elif (low := size) and rate > 0.05 * first:
            break
        if high < 1.02 * low:
            break
    return low
