"""Which stage runs first, and when it hands over to the next."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import has_ascent, linear_of, objective_of
from reshuffle.orders import Order
from reshuffle.problems import Problem
from reshuffle.problems.linear.certificate import has_dual
from reshuffle.solver.linear import preconditioner
from reshuffle.solver.linear.newton import Newton
from reshuffle.solver.linear.sdca import RevisitingSDCA
from reshuffle.solver.linear.smoothing import is_kinked
from reshuffle.solver.linear.svrg import PreconditionedSVRG

#: Steady but slow progress must leave the next stage enough epochs to finish.
_MOST_SDCA_EPOCHS = 500


@dataclass(frozen=True)
class Auto(Method):
    """SDCA, preconditioned SVRG and Newton, each for as long as it is the fastest that applies."""

    proximal = True
    autonomous = True

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if order.needs_gradients:
            raise ValueError(
                f"auto forms no gradients of single rows for {order.name} to balance: "
                "give a schedule, or choose a method such as sgd"
            )

    def _stages(self) -> dict[str, Method]:
        return {"sdca": RevisitingSDCA(), "svrg": PreconditionedSVRG(), "newton": Newton()}

    def _stage(self, run: Run) -> Method:
        return self._stages()[run.state["stage"]]

    def start(self, run: Run) -> None:
        objective, state = objective_of(run), run.state
        state.update(route=[], start=run.w.copy(), start_value=run.first_value, gains=[])
        if run.w.any():
            found = Finding(*run.problem.assess(run.w, spare_no_cost=False))
            if found.gap is not None and found.gap <= run.allowed_gap(run.first_value):
                state["stage"], run.finding = "newton", found
                return
        cold = np.zeros_like(run.w)
        centred = objective.intercept and linear_of(run).classes is None
        if centred:
            cold[-1] = objective.mean(lambda block: block.targets)
        if centred or run.w.any():
            # A worse start than none may lie where the loss has no curvature to steer by.
            value = linear_of(run).unchecked_value(cold)
            if not run.w.any() or value < run.first_value:
                state.update(start=cold, start_value=value)
        state["stage"], state["entering"] = self._first_stage(run), True

    def _first_stage(self, run: Run) -> str:
        objective = objective_of(run)
        if linear_of(run).least_squares_root is not None:
            return "newton"
        if objective.offsets is not None:
            return "newton"  # compiled steps work on the raw columns
        dual = objective.l2 and objective.blocks.whole is not None and has_ascent(objective)
        if not self._can_precondition(run):
            return "sdca" if dual else "newton"
        if not dual:
            return "svrg"
        # SDCA's epochs are the cheapest. They gain a digit each if this condition number is small.
        size = objective.sample.squared_norms().mean() * (objective.loss.smoothness or np.inf)
        condition = size / (objective.l2 * objective.blocks.n)
        cost = preconditioner.hessian_cost(objective)
        sampled = objective.blocks.dense and cost < 6
        return "sdca" if not sampled and condition < max(1, cost / 2) else "svrg"

    def _can_precondition(self, run: Run) -> bool:
        objective, problem = objective_of(run), run.problem
        smooth = not objective.l1 and not is_kinked(objective.loss, run.state["start_value"])
        narrow = objective.fits_square and preconditioner.hessian_cost(objective) < 30
        return smooth and narrow and problem.n >= 20 * problem.dim

    def begin_epoch(self, run: Run) -> None:
        state = run.state
        while state.pop("entering", False):
            gained = state["route"] and (
                preconditioner.current_point(run, objective_of(run)).value <= state["start_value"]
            )
            if not gained:
                run.w[:] = state["start"]
            self._stage(run).start(run)
            if state["stage"] == "svrg" and state["stalled"]:
                state.update(stage="newton", entering=True)
        run.finding = None
        self._stage(run).begin_epoch(run)

    def visits_rows(self, run: Run) -> bool:
        return self._stage(run).visits_rows(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        self._stage(run).advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        stage, state = self._stage(run), run.state
        stage.end_epoch(run)
        if stage.route(run) not in state["route"]:
            state["route"].append(stage.route(run))
        if state["stage"] == "svrg" and state["stalled"]:
            state.update(stage="newton", entering=True)
        elif state["stage"] == "sdca" and self._sdca_stalled(run):
            state.update(stage="svrg" if self._can_precondition(run) else "newton", entering=True)
            if is_kinked(objective_of(run).loss, state["start_value"]):
                value, gap = cast(tuple[float, float], (run.finding or stage.assess(run))[:2])
                state["floor"] = value - gap
            for name in "duals", "earlier_duals", "theta":
                state.pop(name, None)

    def _sdca_stalled(self, run: Run) -> bool:
        """Whether the dual's gain shrinks too slowly, given what the next stage would cost."""
        objective, gains = objective_of(run), run.state["gains"]
        gains.append(run.state["gain"])
        cost = preconditioner.hessian_cost(objective) if objective.fits_square else np.inf
        if is_kinked(objective.loss, run.state["start_value"]):
            window = int(min(4 + 2 * cost, 200))
        elif objective.outputs > 1 and objective.blocks.dense and objective.features < 50:
            window = 1  # on short rows, the exponentials make an epoch cost ten Newton products
        else:
            window = 1 if cost < 6 else 2 if cost < 30 else 8
        slow = len(gains) > window + 1 and not gains[-1] < gains[-1 - window] / 4
        return slow or len(gains) >= _MOST_SDCA_EPOCHS

    def assess(self, run: Run) -> Finding:
        if run.state["stage"] == "sdca" and "duals" in run.state:
            return self._stage(run).assess(run)
        if run.finding and not has_dual(objective_of(run)) and run.finding.status:
            return run.finding
        return super().assess(run)

    def route(self, run: Run) -> str:
        return "+".join(run.state["route"]) or "auto"
