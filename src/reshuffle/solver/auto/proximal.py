"""The stages of `auto` that finish in one epoch: proximal Newton, and ridge on few rows.

Neither keeps a state, and either leaves what it cannot prove to the careful Newton stage.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import has_ascent, objective_of
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import certificate
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.solver.auto import constants, prices, sdca
from reshuffle.solver.auto.lbfgs.buyer import are_correlated
from reshuffle.solver.newton import descent, ridge
from reshuffle.solver.newton.by_columns import ByColumns
from reshuffle.solver.newton.by_gradient import ByGradient
from reshuffle.solver.newton.by_hessian import ByHessian
from reshuffle.solver.newton.by_working_set import ByWorkingSet
from reshuffle.solver.newton.proximal import ProximalNewton, moments_of, whole_of


def form_for(objective: Objective, affordable: float) -> type[ProximalNewton[Any]]:
    """Return the form of the solver that suits rows in memory, if a Hessian may cost so much."""
    if prices.hessian_passes(objective) <= affordable and objective.blocks.n > objective.features:
        return ByHessian
    return ByColumns if objective.outputs == 1 else ByWorkingSet


def first_stage(objective: Objective, value: float) -> str:
    """Return the stage here that suits an objective of about this value, or an empty string."""
    if objective.blocks.whole is None:  # an epoch of many passes could not be saved or shown
        return ""
    if not objective.penalty.is_smooth:
        applies = ProximalNewton.applies(objective, value / constants.LIKELY_FALL)
        return "proximal" if applies and not _suits_dual_ascent(objective) else ""
    if not (ridge.applies(objective) and objective.penalty.l2):
        return ""
    if ridge.is_wide(objective):
        passes = prices.row_product_passes(objective)
        is_affordable = passes < constants.AFFORDABLE_PRODUCTS
        pays = passes < constants.CHEAP_GRAM or (is_affordable and not sdca.is_easy(objective))
        return "ridge" if pays else ""
    return "ridge" if prices.hessian_passes(objective) < constants.CHEAP_GRAM else ""


def _suits_dual_ascent(objective: Objective) -> bool:
    """Say whether an elastic net's L2 term lets SDCA finish on sparse rows in a few epochs."""
    if objective.blocks.dense or not (sdca.is_easy(objective) and has_ascent(objective)):
        return False
    return form_for(objective, constants.AFFORDABLE_HESSIAN) is not ByHessian


class _OneEpoch(Method):
    def visits_rows(self, run: Run) -> bool:
        return False

    def assess(self, run: Run) -> Finding:
        return run.finding or super().assess(run)

    def is_spent(self, run: Run) -> bool:
        return True


@dataclass(frozen=True)
class ProximalStage(_OneEpoch):
    name = "prox-newton"

    def end_epoch(self, run: Run) -> None:
        objective = objective_of(run)
        theta, run.finding = _minimise_on_few_columns(
            objective, objective.to_theta(run.w), run.allowed_gap
        )
        run.w[:] = objective.to_w(theta)


@dataclass(frozen=True)
class RidgeStage(_OneEpoch):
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


STAGES: dict[str, Method] = {"proximal": ProximalStage(), "ridge": RidgeStage()}


def _minimise_on_few_columns(
    objective: Objective, theta: Floats, allowed_gap: Callable[[float], float]
) -> tuple[Floats, Finding]:
    """Solve on a growing set of columns, until the gap of all columns bears the result out."""
    blocks, penalty, features = objective.blocks, objective.penalty, objective.features
    is_large = _is_large(objective)
    most = constants.NARROW_SHARE * features
    kept = np.empty(0, np.int64)
    margins: PerRow = objective.margins(theta)
    while is_large and objective.centres is None and penalty.grip:
        w = theta[:features]
        gradient = objective.gather(objective.slopes(margins))[:features] + penalty.ridge * w
        urge = penalty.violation(w, gradient)
        if len(kept) and np.delete(urge, kept, axis=0).max() <= 0:
            value = objective.value(theta, margins)
            gap = certificate.duality_gap(objective, theta, margins, objective.slopes(margins))
            return theta, Finding(value, certificate.bounded(objective, gap, value))
        wanted = (w != 0) | (urge > 0)
        entering = np.flatnonzero(wanted.any(axis=1))
        is_crowded = not len(kept) and len(entering) > most and not w.any()
        if is_crowded and are_correlated(objective):
            # Correlated columns all want to move at first, and most stop once a few have.
            entering = np.argsort(-urge.max(axis=1))[: int(constants.TRIAL_SHARE * features)]
        earlier = len(kept)
        kept = np.union1d(kept, entering)
        if not earlier < len(kept) <= most:
            break
        few = replace(objective, blocks=blocks.narrowed(kept), penalty=penalty.on_columns(kept))
        rows = np.append(kept, np.arange(features, len(theta)))
        theta[rows], _ = _minimise(few, theta[rows], lambda value: allowed_gap(value) / 2)
        whole = whole_of(few)
        margins = partial(RowBlock.own_part, values=whole.with_offsets(whole.times(theta[rows])))
    return _minimise(objective, theta, allowed_gap)


def _is_large(objective: Objective) -> bool:
    """Say whether a dense X is large enough to look for a cheaper way than through all of it."""
    if not (objective.blocks.dense and objective.blocks.entries >= constants.WORTH_NARROWING):
        return False
    return prices.hessian_passes(objective) > constants.WORTH_AVOIDING


def _suits_gradient_steps(objective: Objective) -> bool:
    penalty = objective.penalty
    is_plain = objective.outputs == 1 and penalty.l1 is not None and penalty.is_uniform
    is_tall = objective.blocks.n > objective.features
    return is_plain and is_tall and _is_large(objective) and not are_correlated(objective)


def _by_gradient_steps(
    solver: ByGradient, allowed_gap: Callable[[float], float]
) -> tuple[Floats, Finding | None]:
    """Return where they lead, with no finding if they grew slow before the gap was allowed."""
    earlier_gap = np.inf
    while True:
        found = solver.minimise(solver.objective.penalty, 0.0, allowed_gap)
        value, gap = cast(float, found.value), cast(float, found.gap)
        if gap <= allowed_gap(value):
            return solver.current.theta, found
        if not constants.GRADIENT_GAIN * gap < min(earlier_gap, abs(value)):
            return solver.current.theta, None
        earlier_gap = gap


def _minimise(
    objective: Objective, start: Floats, allowed_gap: Callable[[float], float]
) -> tuple[Floats, Finding]:
    """Return the optimum of one objective in memory, or the nearest point that was reached."""
    moments = moments_of(objective)
    if _suits_gradient_steps(objective):
        start, found = _by_gradient_steps(ByGradient(objective, moments, start), allowed_gap)
        if found is not None:
            return start, found
    form = form_for(objective, constants.AFFORDABLE_HESSIAN)
    if objective.loss.smoothed and objective.loss.is_kinked(objective.value(start)):
        form = form_for(objective, 0)  # few rows are curved as yet, so the Hessian is singular
    solver: ProximalNewton[Any]
    if form is ByHessian:
        solver = ByHessian(objective, moments, start, prices.hessian_passes(objective), None)
    elif form is ByColumns:
        solver = ByColumns(
            objective, moments, start, descent.columns_of(whole_of(objective).matrix())
        )
    else:
        solver = ByWorkingSet(objective, moments, start)
    found = solver.minimise(objective.penalty, 0.0, allowed_gap)
    return solver.current.theta, found
