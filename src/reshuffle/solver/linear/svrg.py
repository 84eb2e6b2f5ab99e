"""Reshuffled SVRG, preconditioned by the inverse Hessian, so that raw columns do no harm."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import rules
from reshuffle._engine.linear import AnchoredTerms, LinearTerms
from reshuffle._engine.loop import Terms
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import linear_of, objective_of
from reshuffle.problems.linear.certificate import at_most_value, duality_gap, has_dual
from reshuffle.problems.storage import InMemory
from reshuffle.solver.linear import preconditioner, separation
from reshuffle.solver.linear.newton import Newton, predicted_duals


@dataclass(frozen=True)
class PreconditionedSVRG(Method):
    """Sets `state["stalled"]` once its epochs gain less than Newton steps would."""

    name = "svrg"

    def start(self, run: Run) -> None:
        problem, state = run.problem, run.state
        # Batches large enough to outweigh the product with the preconditioner.
        wanted = max(8 * problem.dim**2 // problem.work, 64)
        run.batch_size = max(min(wanted, problem.n // 32, problem.chunk or wanted), 1)
        state.update(caution=1.0, setbacks=0, decrement=np.inf, stalled=False)
        _start_from_a_sample(run)
        self._anchor(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        state = run.state
        # Steps that fall to zero over the epoch leave far less noise than equal ones.
        middles = run.position + run.batch_size * (np.arange(len(steps)) + 0.5)
        steps *= 2 * np.maximum(1 - middles / run.problem.n, 0)

        def anchored(terms: Terms) -> Terms:
            return AnchoredTerms(cast(LinearTerms, terms), state["anchor"], state["full"])

        run.sweep(rules.Preconditioned(state["inverse"]), indices, steps, anchored)

    def end_epoch(self, run: Run) -> None:
        state = run.state
        if preconditioner.current_point(run, objective_of(run)).value < state["anchor_value"]:
            self._anchor(run)
            return
        run.w[:] = state["anchor"]
        state.update(caution=state["caution"] * 3, setbacks=state["setbacks"] + 1)
        state["stalled"] = state["setbacks"] > 1
        run.step, run.finding = run.step / 3, Finding(state["anchor_value"])

    def _anchor(self, run: Run) -> None:
        objective, state = objective_of(run), run.state
        point = preconditioner.current_point(run, objective)
        old_root = state.get("root")
        # Far from the optimum any fair Hessian will do. Near it, rare columns must not be missed.
        size = run.problem.dim + 30
        if not state["setbacks"] and state["decrement"] > 0.1 * point.value:
            rows = 50.0 * size
        else:
            in_a_tenth_of_a_pass = 0.1 * run.problem.n / preconditioner.hessian_cost(objective)
            rows = max(400 * size if objective.blocks.dense else np.inf, in_a_tenth_of_a_pass)
        fraction = rows / run.problem.n if 2 * rows < run.problem.n else 1.0
        step = preconditioner.newton_step(run, objective, point, fraction)
        decrement, allowed = -float(np.vdot(step, point.gradient)) / 2, run.allowed_gap(point.value)
        change = objective.margins(step)
        run.finding = separation.review(objective, point, change, Finding(point.value))
        if decrement <= allowed and has_dual(objective):
            duals = predicted_duals(objective, point, objective.curvatures(point.margins), change)
            gap = duality_gap(objective, point.theta, point.margins, duals)
            run.finding = Finding(point.value, gap := at_most_value(gap, point.value))
            if gap > 100 * allowed:  # only an exact Hessian cancels so stiff a gradient
                preconditioner.discard(run)
        far = decrement > 1e-3 * point.value
        slow = decrement > state["decrement"] / (1.2 if far else 8)
        state["stalled"] = bool(decrement <= allowed or slow)
        state.update(anchor=run.w.copy(), anchor_value=point.value, decrement=decrement)
        state["full"] = objective.flatten(point.gradient)
        if state["root"] is not old_root or "inverse" not in state:
            layout = objective.flatten(np.arange(step.size).reshape(step.shape))
            state["inverse"] = (root := state["root"][layout]) @ root.T
        # An epoch's steps add up to `reach` Newton steps: more where more rows average the noise
        # out, and more while the curvature is still falling.
        rows_each = run.problem.n / run.problem.dim
        reach = min(rows_each**0.5 / 2, 12 if far else 1.5 + np.log(rows_each) / 2)
        run.step = reach / state["caution"] * run.batch_size / run.problem.n


def _start_from_a_sample(run: Run) -> None:
    """On very many rows, the optimum of a few is as good as a first epoch, and far cheaper."""
    objective, count = objective_of(run), 100 * (run.problem.dim + 30)
    if run.problem.n < 20 * count or run.w[: objective.features * objective.outputs].any():
        return
    sample = objective.blocks.sample(count)
    rows = InMemory(sample.matrix(), sample.y, sample.weights, objective.outputs)
    start, newton = run.w.copy(), Newton()
    short = Run(linear_of(run).on(rows), run.w, tol=1e-3, first_value=run.first_value)
    newton.start(short)
    for _ in range(10):
        newton.end_epoch(short)
        found = cast(Finding, short.finding)
        if found.status or short.state["decrement"] < 1e-2 * (found.value or 0):
            break
    if not preconditioner.current_point(run, objective).value < run.state["start_value"]:
        run.w[:] = start
