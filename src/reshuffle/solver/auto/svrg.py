"""Reshuffled SVRG, preconditioned by the inverse Hessian, so that raw columns do no harm."""

from dataclasses import dataclass

import numpy as np

from reshuffle._engine import rules
from reshuffle._engine.linear import AnchoredTerms
from reshuffle._engine.loop import advance
from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import linear_of, objective_of
from reshuffle.methods.state import derived
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Point
from reshuffle.solver.auto import constants, costs, separation
from reshuffle.solver.auto.newton.evidence import predicted_duals
from reshuffle.solver.auto.route import point_at_w, route_of


@dataclass
class Anchor:
    """The epoch's start, with F, its gradient and Newton's decrement there."""

    w: Floats
    value: float = np.inf
    gradient: Floats | None = None
    decrement: float = np.inf
    #: How many epochs have raised F, and were undone.
    setbacks: int = 0
    inverse: Floats | None = derived()  # noqa: RUF009


@dataclass(frozen=True)
class PreconditionedSVRG(Method):
    name = "svrg"
    state_type = Anchor

    def start(self, run: Run) -> None:
        problem = run.problem
        wanted = max(
            constants.SVRG_BATCH_WORK * problem.dim**2 // problem.work, constants.SVRG_BATCH
        )
        most = min(problem.n // constants.SVRG_UPDATES, problem.chunk or wanted)
        run.batch_size = max(min(wanted, most), 1)
        run.state = Anchor(run.w)
        self._move_anchor(run)

    def inverse(self, run: Run) -> Floats:
        """Of the Hessian, in the layout of `w`."""
        anchor: Anchor = run.state
        if anchor.inverse is None:
            objective = objective_of(run)
            layout = objective.flatten(np.arange(run.problem.dim).reshape(objective.shape))
            root = route_of(run).inverse_root(objective)[layout]
            anchor.inverse = root @ root.T
        return anchor.inverse

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        problem = linear_of(run)
        anchor = run.state
        # Steps that fall to zero over the epoch leave far less noise than equal ones.
        middles = run.position + run.batch_size * (np.arange(len(steps)) + 0.5)
        steps = steps * 2 * np.maximum(1 - middles / problem.n, 0)
        rows, local = problem.row_terms(indices[None])
        terms = AnchoredTerms(
            rows, anchor.w, anchor.gradient, problem.l2 * problem.penalty_factors()
        )
        rule = rules.Preconditioned(self.inverse(run))
        advance(terms, rule, run.w, np.empty_like(run.w), local, steps[None], run.batch_size)

    def end_epoch(self, run: Run) -> None:
        anchor: Anchor = run.state
        if point_at_w(run, objective_of(run)).value < anchor.value:
            self._move_anchor(run)
            return
        run.w[:] = anchor.w
        run.step /= constants.SVRG_CAUTION
        anchor.setbacks += 1
        run.finding = Finding(anchor.value)

    def error(self, run: Run) -> float | None:
        """At the optimum it is Newton's method that finds the certificate, if this has not."""
        anchor: Anchor = run.state
        if anchor.setbacks >= constants.SVRG_SETBACKS:
            return None
        return anchor.decrement if anchor.decrement > run.allowed_gap(anchor.value) else None

    def _move_anchor(self, run: Run) -> None:
        objective = objective_of(run)
        route = route_of(run)
        anchor: Anchor = run.state
        point = point_at_w(run, objective)
        old_root = route.root
        step = route.newton_step(objective, point, _fraction_to_sample(run, point))
        if route.root is not old_root:
            anchor.inverse = None
        anchor.w = run.w.copy()
        anchor.value = point.value
        anchor.gradient = objective.flatten(point.gradient)
        anchor.decrement = -float(np.vdot(step, point.gradient)) / 2
        run.finding = _certify(run, point, step)
        # An epoch's steps add up to `reach` Newton steps: more where more rows average the noise
        # out, and more while the curvature is still falling.
        rows_each = run.problem.n / run.problem.dim
        far = anchor.decrement > constants.FAR * abs(point.value)
        near_reach = constants.SVRG_NEAR_REACH + np.log(rows_each) / 2
        reach = min(rows_each**0.5 / 2, constants.SVRG_REACH if far else near_reach)
        run.step = reach / constants.SVRG_CAUTION**anchor.setbacks * run.batch_size / run.problem.n


def _fraction_to_sample(run: Run, point: Point) -> float:
    """Far from the optimum any fair Hessian will do. Near it, rare columns must not be missed."""
    objective = objective_of(run)
    n = run.problem.n
    anchor: Anchor = run.state
    size = run.problem.dim + constants.SAMPLE_MARGIN
    rows: float
    if not anchor.setbacks and anchor.decrement > constants.VERY_FAR * abs(point.value):
        rows = constants.ROUGH_SAMPLE * size
    elif objective.blocks.dense:
        rows = max(
            constants.FINE_SAMPLE * size, constants.SAMPLE_COST * n / costs.hessian(objective)
        )
    else:
        rows = n
    return rows / n if 2 * rows < n else 1.0


def _certify(run: Run, point: Point, step: Floats) -> Finding:
    objective = objective_of(run)
    allowed = run.allowed_gap(point.value)
    if run.state.decrement > allowed or not certificate.has_dual(objective):
        return Finding(point.value, obstacle=separation.complete(objective, point))
    curvatures = objective.curvatures(point.margins)
    duals = predicted_duals(objective, point, curvatures, objective.changes(step))
    gap = certificate.duality_gap(objective, point.theta, point.margins, duals)
    if gap > constants.STIFF_GAP * allowed:
        route_of(run).discard_hessian()
    return Finding(point.value, certificate.bounded(objective, gap, point.value))
