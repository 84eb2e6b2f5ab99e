"""These stages of `auto` take proximal Newton steps, or solve ridge in closed form.

Either leaves what it cannot prove to the careful Newton stage.
"""

from dataclasses import dataclass

from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.state import Saved, prefixed, under
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.auto import constants, prices, sdca
from reshuffle.solver.auto.route import PassStage, route_of
from reshuffle.solver.newton import descent, ridge
from reshuffle.solver.newton.by_columns import ByColumns
from reshuffle.solver.newton.by_hessian import ByHessian
from reshuffle.solver.newton.proximal import ProximalNewton, whole_of


def suits_hessian(objective: Objective, affordable: float) -> bool:
    """Say whether to write out the Hessian of rows in memory, if it may cost so many passes.

    With fewer rows than coefficients it is nearly singular, and its model is slow to minimise.
    """
    is_tall = objective.blocks.n > objective.features * objective.outputs
    return is_tall and prices.hessian_passes(objective) <= affordable


def first_stage(objective: Objective, value: float) -> str:
    """Return the stage here that suits an objective of about this value, or an empty string."""
    if objective.blocks.whole is None:
        return ""
    if not objective.penalty.is_smooth:
        applies = ProximalNewton.applies(objective, value / constants.LIKELY_FALL)
        return "proximal" if applies else ""
    if not (ridge.applies(objective) and objective.penalty.l2):
        return ""
    if ridge.is_wide(objective):
        passes = prices.row_product_passes(objective)
        is_affordable = passes < constants.AFFORDABLE_PRODUCTS
        pays = passes < constants.CHEAP_GRAM or (is_affordable and not sdca.is_easy(objective))
        return "ridge" if pays else ""
    return "ridge" if prices.hessian_passes(objective) < constants.CHEAP_GRAM else ""


@dataclass(frozen=True)
class ProximalStage(PassStage):
    """An epoch is one step, or all of them where they need not read the rows."""

    name = "prox-newton"

    def start(self, run: Run) -> None:
        objective = objective_of(run).with_confirmed_centres()
        theta = objective.to_theta(run.w)
        # Near a kink few rows are curved as yet, so the Hessian is singular.
        is_curved = not objective.loss.is_kinked(route_of(run).start_value)
        if is_curved and suits_hessian(objective, constants.AFFORDABLE_HESSIAN):
            run.state = ByHessian(objective, theta, prices.hessian_passes(objective))
        else:
            run.state = ByColumns(
                objective, theta, descent.columns_of(whole_of(objective).matrix())
            )

    def end_epoch(self, run: Run) -> None:
        solver: ProximalNewton = run.state
        if isinstance(solver, ByHessian) and solver.objective.loss.is_quadratic:
            run.finding = solver.minimise(solver.penalty, 0.0, run.allowed_gap)
        else:
            run.finding = solver.step(run.allowed_gap)
        run.w[:] = solver.objective.to_w(solver.current.theta)

    def is_spent(self, run: Run) -> bool:
        return bool(run.state.is_spent)

    def save_state(self, run: Run) -> Saved:
        return prefixed("method", run.state.to_saved())

    def load_state(self, run: Run, saved: Saved) -> None:
        self.start(run)
        run.state.resume(under("method", saved))


@dataclass(frozen=True)
class RidgeStage(PassStage):
    name = "newton"

    def end_epoch(self, run: Run) -> None:
        objective = objective_of(run)
        theta, (value,), (gap,), _ = ridge.fit_once(objective)
        if gap < value:
            run.w[:] = objective.to_w(theta)
        if gap <= run.allowed_gap(value):
            run.finding = Finding(float(value), certificate.bounded(objective, gap, value))
        else:  # that gap allows for the worst rounding, and the rows may show a smaller one
            run.finding = Finding(*run.problem.assess(run.w, spare_no_cost=False))

    def is_spent(self, run: Run) -> bool:
        return True


STAGES: dict[str, Method] = {"proximal": ProximalStage(), "ridge": RidgeStage()}
