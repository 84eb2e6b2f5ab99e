"""Dual coordinate ascent."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._engine import dual
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import check_rows_in_memory, has_ascent, linear_of, objective_of
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem
from reshuffle.problems.blocks import Block
from reshuffle.problems.linear.certificate import at_most_value, duality_gap


@dataclass(frozen=True)
class SDCA(Method):
    """Reshuffled dual coordinate ascent, for a linear model with an L2 term. It has no step.

    Each visit maximises the dual objective over one row's variables `u_i`, and keeps
    `w = soft(-mean(u_i x_i), l1) / l2`. The intercept acts as a constant column, whose penalty is
    centred anew after each epoch, so that the limit does not penalise it.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[1.0], [2.0], [3.0]], [0, 1, 1], loss="hinge", l2=0.1)
    >>> rs.solve(problem, method=SDCA(), tol=1e-9).w.round(3)
    array([ 2., -3.])

    References
    ----------
    Shalev-Shwartz and Zhang, "Stochastic Dual Coordinate Ascent Methods for Regularized Loss
    Minimization", JMLR 2013.
    """

    proximal = True
    autonomous = True

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if not isinstance(problem, Linear) or not problem.l2 or not has_ascent(problem.objective):
            raise ValueError(
                "sdca needs a Linear problem with l2 > 0 and a loss with a dual step: use svrg"
            )
        check_rows_in_memory(self, problem)
        if order.repeats or order.needs_gradients:
            raise ValueError(
                f"sdca needs a fresh random order each epoch, and stalls under {order.name}: "
                "use reshuffle, or the method svrg"
            )
        if batch_size > 1:
            raise ValueError(
                f"sdca visits one row at a time: batch_size must be 1, not {batch_size}"
            )

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        start, features = objective.arrange(run.w), objective.features
        duals = np.zeros((objective.blocks.n, objective.outputs))
        theta = np.zeros((features + 1, objective.outputs))
        theta[features : len(start)] = start[features:]
        norms = objective.sample.squared_norms()
        typical = float(np.median(norms) or norms.mean() or 1)
        constant = 0.1 * typical if objective.intercept else 0.0
        run.state.update(duals=duals, theta=theta, centre=theta[-1].copy(), constant=constant)
        run.state.update(gain=0.0, gap_per_gain=0.0, last_value=run.first_value, checked=0)
        if start[:features].any():
            self._warm_start(run)

    def _resume(self, run: Run) -> None:
        raise ValueError("sdca's state belongs to its rows, so it cannot go on to others: use auto")

    def _warm_start(self, run: Run) -> None:
        """Start from the slopes at `w`, if it is so near the optimum that they beat zero."""
        objective, duals = objective_of(run), run.state["duals"]
        value, gap = run.problem.assess(run.w, spare_no_cost=False)
        if gap is None or value is None or gap >= value:
            return
        slopes = objective.slopes(objective.margins(objective.to_theta(run.w)))

        def keep(block: Block) -> Floats:
            rows = duals[block.start : block.start + len(block)]
            rows[:] = slopes(block)
            return block.gather(rows)

        pull = objective.blocks.reduce(keep)[:-1]
        run.state["theta"][:-1] = -pull / (objective.l2 * objective.blocks.n)

    def begin_epoch(self, run: Run) -> None:
        run.state["gain"] = 0.0

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        objective, state = objective_of(run), run.state
        terms, local = linear_of(run).terms(indices)
        cut = objective.l1 / objective.l2 if objective.l1 else None
        softness = 1 / (objective.loss.smoothness or np.inf)
        arrays = state["duals"], state["theta"].reshape(-1)
        state["gain"] = dual.ascend(
            terms, local, *arrays, cut, state["constant"], softness, state["gain"]
        )

    def end_epoch(self, run: Run) -> None:
        objective, state = objective_of(run), run.state
        theta, cut = state["theta"], objective.l1 / objective.l2
        run.w[:] = objective.flatten(theta[: objective.shape[0]])
        if cut:
            coefficients = run.w[: theta[:-1].size]
            coefficients -= np.clip(coefficients, -cut, cut)
        theta[-1], state["centre"] = 2 * theta[-1] - state["centre"], theta[-1].copy()
        if run.tol is not None:
            self._watch_gap(run)

    def _watch_gap(self, run: Run) -> None:
        """A certificate costs an epoch, so wait until the dual's gain predicts success."""
        state = run.state
        predicted = state["gain"] * (state["gap_per_gain"] or 0.3)
        overdue = run.epoch >= max(2 * state["checked"], 16)
        if predicted <= run.allowed_gap(state["last_value"]) or overdue:
            run.finding = self.assess(run)
            value, gap = cast(tuple[float, float], run.finding[:2])
            state.update(last_value=min(value, run.first_value), checked=run.epoch)
            telling = state["gain"] and gap < value
            state["gap_per_gain"] = gap / state["gain"] / 2 if telling else 0.0

    def assess(self, run: Run) -> Finding:
        objective, duals = objective_of(run), run.state["duals"]
        theta = objective.to_theta(run.w)
        margins = objective.margins(theta)

        def own(block: Block) -> Floats:
            rows: Floats = duals[block.start : block.start + len(block)]
            return rows

        gap = duality_gap(objective, theta, margins, own)  # first, so that one pass serves both
        value = objective.value(theta, margins)
        return Finding(value, at_most_value(gap, value))
