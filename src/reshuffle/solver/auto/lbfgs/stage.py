"""This module makes L-BFGS a stage of `auto`. It starts from the fit to a random batch of rows."""

from dataclasses import dataclass, replace

import numpy as np

from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Run
from reshuffle.methods.linear import linear_of, objective_of
from reshuffle.methods.state import Saved, prefixed, to_saved, under
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import InMemory
from reshuffle.solver.auto import constants, prices, sdca
from reshuffle.solver.auto.lbfgs.buyer import Buyer, Purchase
from reshuffle.solver.auto.lbfgs.copies import RowCopies
from reshuffle.solver.auto.lbfgs.descent import DescentState, SmoothDescent
from reshuffle.solver.auto.route import PassStage, route_of


@dataclass(frozen=True)
class LBFGS(PassStage):
    """Each of its epochs is one step of a `SmoothDescent`, which is its state."""

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        run.state = _descend_from(objective, objective.to_theta(run.w), route_of(run).start_value)

    def end_epoch(self, run: Run) -> None:
        descent: SmoothDescent = run.state
        descent.step_towards(run.allowed_gap)
        run.w[:] = descent.objective.to_w(descent.point.theta)
        run.finding = found = descent.finding(run.allowed_gap)
        if found and found.value is not None and descent.objective.centres is not None:
            # Beside centred columns, the intercepts in `w` have fewer digits than those in `theta`.
            value = linear_of(run).unchecked_value(run.w)
            gap = None if found.gap is None else found.gap + abs(value - found.value)
            run.finding = Finding(value, gap)

    def is_spent(self, run: Run) -> bool:
        """Without a penalty on every column, only Newton's method can tell if an optimum exists."""
        descent: SmoothDescent = run.state
        if descent.objective.is_strongly_convex:
            return descent.is_spent
        return _is_warm(descent, constants.NEAR_ENOUGH)

    def save_state(self, run: Run) -> Saved:
        saved = to_saved(run.state.state)
        saved["pairs"] = np.array(saved["pairs"])
        purchase = to_saved(saved.pop("purchase"))
        return prefixed("method", saved | prefixed("purchase", purchase))

    def load_state(self, run: Run, saved: Saved) -> None:
        saved = under("method", saved)
        purchase = under("purchase", saved)
        purchase["offer"] = prices.Offer(*purchase["offer"])
        fields = {name: item for name, item in saved.items() if "." not in name}
        fields["pairs"] = list(fields["pairs"])
        state = DescentState(purchase=Purchase(**purchase), **fields)
        objective = objective_of(run)
        run.state = SmoothDescent(Buyer(objective), RowCopies(objective), state)


def applies(objective: Objective, value: float) -> bool:
    """Say whether this is the fastest way to begin, under a smooth penalty and at about this F."""
    if objective.loss.is_kinked(value) or objective.is_least_squares:
        return False
    if not objective.is_strongly_convex:
        return bool(_batch_size(objective))
    # On wide sparse rows, a step's vectors cost more than its pass, and dual ascent needs few.
    suits_ascent = objective.loss.smoothed is not None or sdca.is_easy(objective)
    rows_each = constants.SPARSE_ROWS_EACH if suits_ascent else 1
    is_tall = objective.blocks.n >= rows_each * objective.features
    is_small = prices.hessian_passes(objective) < constants.CHEAP_HESSIAN
    return objective.blocks.dense or is_tall or is_small or objective.loss.is_steep


def _descend_from(objective: Objective, theta: Floats, value: float) -> SmoothDescent:
    """Return a descent from `theta`, where F is `value`, or from a batch's fit if that is lower.

    The batch starts from a smaller one in turn (Byrd, Chin, Nocedal and Wu, "Sample size selection
    in optimization methods for machine learning", 2012).
    """
    if not theta[: objective.features].any() and (size := _batch_size(objective)):
        descent = SmoothDescent.starting_at(objective, _fit_batch(objective, theta, size))
        if descent.point.value < value:
            return descent
    return SmoothDescent.starting_at(objective, theta)


def _batch_size(objective: Objective) -> int:
    """Return the rows of a random batch to start from, or zero if so few cannot stand for all."""
    size = min(objective.blocks.n // constants.BATCH_GROWTH, objective.blocks.window)
    is_enough = size >= constants.BATCH_ROWS_EACH * objective.shape[0] * objective.outputs
    return size if is_enough and prices.of_pass(objective) > constants.WORTH_A_BATCH else 0


def _fit_batch(objective: Objective, theta: Floats, size: int) -> Floats:
    """Fit only until the error is below what the batch's own luck adds."""
    rows = objective.blocks.sample(size)
    blocks = InMemory(rows.matrix(), rows.y, rows.weights, objective.outputs, rows.offsets)
    blocks.memory = objective.blocks.memory
    # Rare columns have fewer rows to go by, and need more of a penalty.
    penalty = replace(objective.penalty, l2=objective.penalty.l2 * constants.BATCH_GROWTH**0.5)
    batch = objective.altered(blocks=blocks, penalty=penalty)
    descent = _descend_from(batch, theta, batch.value(theta))
    luck = theta.size / len(rows) / 3
    descent.step(descent.relative_decrement / luck)
    while not _is_warm(descent, luck):
        descent.step(descent.relative_decrement / luck)
    return descent.point.theta


def _is_warm(descent: SmoothDescent, goal: float) -> bool:
    """Say whether a descent that only gives another its start has gone far enough."""
    is_over = descent.is_spent or descent.state.passes >= constants.MOST_BATCH_STEPS
    return is_over or descent.relative_decrement < goal
