"""This module chooses the first stage for a linear model, and hands over to Newton's method."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import has_ascent, linear_of, objective_of
from reshuffle.methods.state import Saved, prefixed, to_saved, under
from reshuffle.orders import Order
from reshuffle.problems import Linear, Problem
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.auto import proximal, small
from reshuffle.solver.auto.lbfgs import stage as lbfgs
from reshuffle.solver.auto.newton.method import Newton
from reshuffle.solver.auto.route import Route, point_at_w, route_of
from reshuffle.solver.auto.sdca import RevisitingSDCA, has_orthogonal_rows, is_easy

#: Raise it with any change to the states of the stages. A checkpoint of another revision still
#: resumes, from its iterate and its dual variables.
_REVISION = 4
#: So few entries in float32 are converted once, rather than for each product.
_FEW_ENTRIES = 2**17
#: Sparse rows with this share of entries are written out, unless that takes more than so many.
_MOSTLY_FILLED = 1 / 3
_MOST_WRITTEN_OUT = 2**24
_STAGES = {
    "small": small.SmallNewton(),
    "lbfgs": lbfgs.LBFGS(),
    "sdca": RevisitingSDCA(),
    "newton": Newton(),
    **proximal.STAGES,
}


@dataclass(frozen=True)
class Auto(Method):
    """It runs the fastest stage for a problem for as long as that gains, and then Newton's method.

    A first stage is a method with one more hook: `is_spent(run)` says after each epoch whether it
    has nothing more to give.
    """

    proximal = True
    autonomous = True
    carries_state = False

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if order.needs_gradients:
            raise ValueError(
                f"auto forms no gradients of single rows for {order.name} to balance: "
                "give a schedule, or choose a method such as sgd"
            )

    def place(self, problem: Problem, seed: int) -> Problem:
        placed = cast(Linear, problem).narrowed()
        objective = _in_quickest_form(placed.objective)
        return placed if objective is placed.objective else placed.with_objective(objective)

    def first_stage(self, run: Run) -> str:
        problem = linear_of(run)
        objective = objective_of(run)
        value = route_of(run).start_value
        if stage := proximal.first_stage(objective, value):
            return stage
        if not problem.composite and small.applies(objective, value):
            return "small"
        # Compiled steps cannot centre columns, and a steep F may overflow at a dual's iterates.
        ascends = problem.l2 and objective.blocks.whole is not None and has_ascent(objective)
        ascends = ascends and objective.centres is None and not objective.loss.is_steep
        has_pieces = objective.loss.smoothed is not None  # whose seams slow L-BFGS down
        if ascends and has_pieces and has_orthogonal_rows(objective):
            return "sdca"
        if not problem.composite and lbfgs.applies(objective, value):
            return "lbfgs"
        if objective.loss.is_quadratic and not (problem.composite or is_easy(objective)):
            return "newton"  # whose conjugate gradients are at their best on a quadratic
        return "sdca" if ascends else "newton"

    def _stage(self, run: Run) -> Method:
        return _STAGES[route_of(run).stage]

    def start(self, run: Run) -> None:
        self._plan(run, run.first_value)
        if run.w.any():
            found = Finding(*run.problem.assess(run.w, spare_no_cost=False))
            if found.gap is not None and found.gap <= run.allowed_gap(run.first_value):
                run.finding = found

    def _plan(self, run: Run, value: float) -> None:
        """Start from `w` or a constant model: a bad `w` may lie where there is no curvature."""
        objective = objective_of(run)
        run.state = {}
        run.tuning = route = Route(run.w.copy(), value, objective.loss.least_value)
        for theta in np.zeros(objective.shape), objective.constant_model():
            constant = objective.flatten(theta)
            if (constant != route.start).any() and (other := objective.value(theta)) < value:
                route.start = constant
                route.start_value = value = other
        route.upcoming = self.first_stage(run)

    def begin_epoch(self, run: Run) -> None:
        route = route_of(run)
        if route.upcoming:
            self._enter(run)
        run.finding = None
        self._stage(run).begin_epoch(run)

    def _enter(self, run: Run) -> None:
        route = route_of(run)
        if not (route.stage and point_at_w(run, objective_of(run)).value <= route.start_value):
            run.w[:] = route.start
        route.stage = route.upcoming
        route.upcoming = ""
        self._stage(run).start(run)

    def visits_rows(self, run: Run) -> bool:
        return self._stage(run).visits_rows(run)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        self._stage(run).advance(run, indices, steps)

    def end_epoch(self, run: Run) -> None:
        stage = self._stage(run)
        route = route_of(run)
        stage.end_epoch(run)
        if stage.route(run) not in route.route:
            route.route.append(stage.route(run))
        if route.stage != "newton" and cast(Any, stage).is_spent(run):
            route.upcoming = "newton"
            if objective_of(run).loss.is_kinked(route.start_value):  # to size the smoothing by
                found = run.finding or stage.assess(run)
                if found.value is not None and found.gap is not None:
                    route.floor = max(route.floor, found.value - found.gap)

    def assess(self, run: Run) -> Finding:
        return self._stage(run).assess(run) if route_of(run).stage else super().assess(run)

    def route(self, run: Run) -> str:
        return "+".join(route_of(run).route) or "auto"

    def save_state(self, run: Run) -> Saved:
        route = prefixed("tuning", to_saved(run.tuning))
        of_stage = self._stage(run).save_state(run) if route_of(run).stage else {}
        return {"revision": _REVISION, **route, **of_stage}

    def load_state(self, run: Run, saved: Saved) -> None:
        if saved.get("revision") == _REVISION:
            run.tuning = route = Route(**under("tuning", saved))
            if route.stage:
                self._stage(run).load_state(run, saved)
            return
        run.position = 0
        self._plan(run, linear_of(run).unchecked_value(run.w))
        route = route_of(run)
        route.route = saved["tuning.route"]
        if "method.duals" in saved and route.upcoming == "sdca":
            route.stage = "sdca"
            route.upcoming = ""
            stage = RevisitingSDCA()
            stage.start(run)
            stage.set_duals(run, saved["method.duals"])


def _in_quickest_form(objective: Objective) -> Objective:
    """Return the objective with a copy of its rows, if a smooth fit repays one."""
    blocks = objective.blocks
    if blocks.whole is None or not objective.penalty.is_smooth:
        return objective
    cells = blocks.n * blocks.features
    if not blocks.dense and cells <= min(blocks.entries / _MOSTLY_FILLED, _MOST_WRITTEN_OUT):
        objective = objective.with_matrix(blocks.whole.matrix().toarray())
    return objective.in_float64() if cells <= _FEW_ENTRIES else objective
