"""Reshuffled SVRG, preconditioned by the inverse Hessian, so that raw columns do no harm."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import rules
from reshuffle._engine.linear import AnchoredTerms, LinearTerms
from reshuffle._types import Floats, Indices
from reshuffle.methods._base import Finding, Method, Run
from reshuffle.methods._sdca import objective_of
from reshuffle.problems.linear.certificate import duality_gap, has_dual
from reshuffle.solver.linear import preconditioner, separation
from reshuffle.solver.linear.newton import predicted_duals


@dataclass(frozen=True)
class PreconditionedSVRG(Method):
    """Sets `state["stalled"]` once its epochs gain less than Newton steps would."""

    name = "svrg"

    def start(self, run: Run) -> None:
        problem, state = run.problem, run.state
        # Batches large enough to outweigh the product with the preconditioner.
        wanted = max(8 * problem.dim**2 // problem._work, 64)
        run.batch_size = max(min(wanted, problem.n // 16, problem._chunk or wanted), 1)
        # An epoch's steps add up to `reach` Newton steps: more where more rows average the noise.
        reach = float(np.clip(np.sqrt(problem.n / problem.dim) / 8, 2, 9))
        sample = min(max(400 * problem.dim, 20_000) / problem.n, 1.0)
        dense = objective_of(run).blocks.dense
        state.update(reach=reach, sample=sample if dense and sample < 0.5 else 1.0, setbacks=0)
        state.update(decrement=np.inf, stalled=False)
        self._anchor(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        state = run.state
        arrays = state["anchor"], state["full"]
        steps[-1] *= ((len(indices) - 1) % run.batch_size + 1) / run.batch_size
        rule = rules.Preconditioned(state["inverse"])
        run.sweep(
            rule, indices, steps, lambda terms: AnchoredTerms(cast(LinearTerms, terms), *arrays)
        )

    def end_epoch(self, run: Run) -> None:
        state = run.state
        if preconditioner.current_point(run, objective_of(run)).value < state["anchor_value"]:
            self._anchor(run)
            return
        run.w[:] = state["anchor"]
        state.update(reach=state["reach"] / 3, setbacks=state["setbacks"] + 1)
        state["stalled"] = state["setbacks"] > 1 or state["reach"] < 1
        run.step, run.finding = run.step / 3, Finding(state["anchor_value"])

    def _anchor(self, run: Run) -> None:
        objective, state = objective_of(run), run.state
        point = preconditioner.current_point(run, objective)
        old_root = state.get("root")
        step = preconditioner.newton_step(run, objective, point, state["sample"])
        decrement, allowed = -np.vdot(step, point.gradient) / 2, run.allowed_gap(point.value)
        change = objective.margins(step)
        run.finding = separation.review(objective, point, change, Finding(point.value))
        if decrement <= allowed and has_dual(objective):
            duals = predicted_duals(objective, point, objective.curvatures(point.margins), change)
            gap = duality_gap(objective, point.theta, point.margins, point.value, duals)
            run.finding = Finding(point.value, gap)
        slow = decrement > state["decrement"] / 4 and decrement < 0.01 * point.value
        state["setbacks"] += int(slow)
        state["stalled"] = bool(decrement <= allowed or state["setbacks"] > 1)
        state.update(anchor=run.w.copy(), anchor_value=point.value, decrement=float(decrement))
        state["full"] = objective.flatten(point.gradient)
        if state["root"] is not old_root or "inverse" not in state:
            layout = objective.flatten(np.arange(step.size).reshape(step.shape))
            state["inverse"] = (root := state["root"][layout]) @ root.T
        run.step = state["reach"] * run.batch_size / run.problem.n
