"""The Newton finish. Each of its "epochs" is one step, with a line search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from reshuffle._engine.losses import Piecewise
from reshuffle._types import Floats
from reshuffle.methods._base import Finding, Method, Run
from reshuffle.methods._sdca import objective_of
from reshuffle.problems import Linear
from reshuffle.problems.blocks import Block
from reshuffle.problems.linear.certificate import duality_gap, has_dual
from reshuffle.problems.linear.objective import EPSILON, Objective, PerRow, Point, bend
from reshuffle.problems.linear.problem import LARGEST_SQUARE
from reshuffle.solver import stopping
from reshuffle.solver.linear import conjugate, preconditioner, separation
from reshuffle.solver.linear.proximal import proximal_step
from reshuffle.solver.linear.smoothing import Smoothed, is_kinked

_MOST_PRODUCTS = 1000
_IDLE_STEPS = 4


class _Step(NamedTuple):
    direction: Floats
    curvatures: PerRow
    solved: bool  # whether the direction minimises the quadratic model, or nearly


def certify(
    objective: Objective,
    candidate: Point,
    base: Point,
    curvatures: PerRow,
    change: PerRow,
    smoothed: Objective | None = None,
) -> Finding:
    """The gap at `candidate`, from the slopes that a Newton step from `base` predicts.

    These cancel the stiff part of the gradient, which on raw columns would swamp the gap.
    """
    slopes = (smoothed or objective).slopes(base.margins)
    value = objective.value(candidate.theta, candidate.margins) if smoothed else candidate.value

    def duals(block: Block) -> Floats:
        return slopes(block) + bend(curvatures(block), change(block))

    return Finding(value, duality_gap(objective, candidate.theta, candidate.margins, value, duals))


@dataclass(frozen=True)
class Newton(Method):
    """Newton's method: direct, by conjugate gradients, or proximal; on a smoothed loss if need be."""

    def start(self, run: Run) -> None:
        objective, state = objective_of(run), run.state
        value = preconditioner.current_point(run, objective).value
        width = 0.0
        if is_kinked(objective.loss, value):
            error = min(value, 30 * state.get("handed_gap", np.inf))
            width = error / cast(Piecewise, objective.loss).limit
        cheap = run.problem.dim <= 200 or preconditioner.hessian_cost(objective) < 30
        fragile = bool(width) or not objective.l2
        state["direct"] = (
            cheap or fragile or "root" in state
        ) and run.problem.dim <= LARGEST_SQUARE
        state.update(width=width, idle=0, least_gap=np.inf, decrement=np.inf, floor=0.0)

    def _visits_rows(self, run: Run) -> bool:
        return False

    def _label(self, run: Run) -> str:
        if run.problem.l1:
            return "prox-newton"
        exact = cast(Linear, run.problem)._least_squares_root is not None
        return "newton" if exact or run.state["direct"] else "newton-cg"

    def end_epoch(self, run: Run) -> None:
        true, state = objective_of(run), run.state
        width, loss = state["width"], cast(Piecewise, true.loss)
        smoothed = true.with_loss(Smoothed(loss, width)) if width else None
        objective = smoothed or true
        base = preconditioner.current_point(run, objective)
        step = self._step(run, objective, base)
        change = objective.margins(step.direction)
        moved = (base.theta + step.direction)[: true.features]
        l1_change = true.l1 * np.sum(np.abs(moved) - np.abs(base.theta[: true.features]))
        decrement = max(-float(np.vdot(base.gradient, step.direction) + l1_change) / 2, 0.0)
        point, size = _line_search(run, objective, base, step.direction, change, decrement)
        if size != 1 or decrement > state["decrement"] / 100:
            preconditioner.discard(run)
        state["decrement"] = decrement

        # On a smoothed loss, follow the path of its minimisers; near one, the duals are good.
        allowed, bias = run.allowed_gap(point.value), width * loss.limit if width else 0.0
        near = decrement <= (bias / 20 if width else np.sqrt(allowed * abs(point.value)))
        if cast(Linear, run.problem)._least_squares_root is not None:
            found = Finding(*run.problem._assess(run.w, spare_no_cost=True))
        elif has_dual(true) and (near or not size or decrement <= allowed):
            found = certify(true, point, base, step.curvatures, change, smoothed)
        else:
            found = Finding(true.value(point.theta, point.margins) if width else point.value)
        if found.gap is not None and found.value is not None and has_dual(true):
            # Every dual point bounds F* from below, so the best one so far still counts.
            earlier = found.value - state["floor"] + 8 * EPSILON * found.value
            found = found._replace(gap=min(found.gap, max(earlier, 8 * EPSILON * found.value)))
            state["floor"] = max(state["floor"], found.value - min(found.gap, earlier))
        if bias > 1e-3 * allowed and (near or not size):
            state["width"] /= 5
            preconditioner.discard(run)
        elif bias <= 1e-3 * allowed:
            estimate = decrement if step.solved else np.inf
            found = self._verdict(run, objective, point, found, estimate, stuck=not size)
        run.finding = separation.review(true, point, change, found)

    def _step(self, run: Run, objective: Objective, point: Point) -> _Step:
        state, curvatures = run.state, objective.curvatures(point.margins)
        if (root := cast(Linear, run.problem)._least_squares_root) is not None:
            return _Step(-root @ (root.T @ point.gradient), curvatures, True)
        if objective.l1:
            exact = bool(state["width"]) or state["idle"] > 0 or run.epoch > 40
            direction, solved = proximal_step(objective, point, curvatures, exact)
            return _Step(direction, curvatures, solved)
        if not state["direct"]:
            # Once the products have cost as much as the Hessian would, write it out.
            fits = run.problem.dim <= LARGEST_SQUARE
            limit = int(preconditioner.hessian_cost(objective)) if fits else _MOST_PRODUCTS
            kept = conjugate.significant(objective, curvatures)
            enough = run.allowed_gap(point.value)
            direction, solved = conjugate.conjugate_gradients(objective, point, kept, enough, limit)
            if solved or not fits:
                return _Step(direction, kept, solved)
            state["direct"] = True
        return _Step(preconditioner.newton_step(run, objective, point), curvatures, True)

    def _verdict(
        self,
        run: Run,
        objective: Objective,
        point: Point,
        found: Finding,
        estimate: float,
        stuck: bool,
    ) -> Finding:
        """End the run if it has no gap and Newton's `estimate` of F - F* is small, or cannot go on."""
        state, allowed = run.state, run.allowed_gap(point.value)
        if found.gap is not None and found.gap <= allowed:
            return found
        if found.gap is None and not has_dual(objective_of(run)) and estimate <= allowed / 100:
            rule = f"Newton's estimate of it fell below tol = {run.tol:g} (relative)"
            return found._replace(status="converged", message=stopping.without_bound(rule))
        gap = np.inf if found.gap is None else found.gap
        level = max(EPSILON * abs(point.value), _rounding(objective, point) if estimate else 0.0)
        if gap < state["least_gap"] / 2 or not (stuck or estimate <= level):
            state.update(idle=0, least_gap=min(gap, state["least_gap"]))
            return found
        state["idle"] += 1
        if state["idle"] < _IDLE_STEPS:
            return found
        if estimate > max(allowed, level):
            message = "Rounding stalled the solver short of tol: rescale or drop collinear columns."
            return found._replace(status="stopped", message=message)
        message = (
            "F is at its minimum to within rounding, by Newton's estimate, but rounding forbids a "
            f"certificate at tol = {run.tol:g}: the gap proves only {gap:.2g}. Rescale the columns "
            "to get one."
        )
        return found._replace(status="converged", message=message)


def _rounding(objective: Objective, point: Point) -> float:
    """The decrement that the rounding of the margins alone would keep up."""
    curvatures, sizes = objective.curvatures(point.margins), np.abs(point.theta)
    noise = objective.mean(lambda block: curvatures(block) * point.margins(block) ** 2)
    terms = float(np.sum(conjugate.diagonal(objective, curvatures) * sizes**2))
    if objective.offsets is not None:
        terms += objective.mean(curvatures) * float(
            np.sum((np.abs(objective.offsets) @ sizes[:-1]) ** 2)
        )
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
