"""L-BFGS as a stage of `auto`. Each of its steps counts as an epoch."""

from dataclasses import dataclass, replace

from reshuffle._types import Floats
from reshuffle.methods.base import Finding, Method, Run
from reshuffle.methods.linear import objective_of
from reshuffle.methods.state import Saved, prefixed, to_saved, under
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import InMemory
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.lbfgs import prices
from reshuffle.solver.auto.lbfgs.copies import Copies
from reshuffle.solver.auto.lbfgs.descent import Descent, DescentState
from reshuffle.solver.auto.lbfgs.pairs import Pairs
from reshuffle.solver.auto.route import route_of


@dataclass(frozen=True)
class LBFGS(Method):
    """Its state is a `Descent`."""

    def start(self, run: Run) -> None:
        objective = objective_of(run)
        run.state = descend_from(objective, objective.to_theta(run.w), route_of(run).start_value)

    def visits_rows(self, run: Run) -> bool:
        return False

    def end_epoch(self, run: Run) -> None:
        descent: Descent = run.state
        descent.step(run.allowed_gap(descent.point.value))
        run.w[:] = descent.objective.to_w(descent.point.theta)
        run.finding = descent.finding(run.allowed_gap)
        if run.finding and descent.objective.centres is not None:
            run.finding = _after_rounding(run, run.finding)

    def assess(self, run: Run) -> Finding:
        found = run.finding
        return found if found and found.gap is not None else super().assess(run)

    def is_spent(self, run: Run) -> bool:
        """Without a penalty on every column, only Newton's method can tell if an optimum exists."""
        descent: Descent = run.state
        if descent.is_spent:
            return True
        if descent.objective.is_strongly_convex:
            return False
        is_near = descent.decrement < constants.NEAR_ENOUGH * abs(descent.point.value)
        return is_near or descent.state.passes >= constants.MOST_BATCH_STEPS

    def save_state(self, run: Run) -> Saved:
        state: DescentState = run.state.state
        saved = to_saved(state) | {"pairs": None}
        return prefixed("method", saved) | prefixed("pairs", to_saved(state.pairs))

    def load_state(self, run: Run, saved: Saved) -> None:
        state = DescentState(**under("method", saved))
        state.offer = prices.Offer(*saved["method.offer"])
        state.pairs = Pairs(**under("pairs", saved))
        run.state = Descent(objective_of(run), state, Copies(objective_of(run)))


def applies(objective: Objective, value: float) -> bool:
    """Say whether this is the fastest way to begin, under a smooth penalty and at about this F."""
    blocks = objective.blocks
    # On wide sparse rows, a step's vectors cost more than its pass, and dual ascent needs few.
    is_tall = blocks.n >= constants.SPARSE_ROWS_EACH * objective.features
    if objective.loss.is_kinked(value) or objective.is_least_squares:
        return False
    if not objective.is_strongly_convex:
        return bool(batch_size(objective))
    return blocks.dense or is_tall or objective.features <= constants.SMALL_HESSIAN


def batch_size(objective: Objective) -> int:
    """Return the rows of a first, random batch, or zero if so few would not stand for all."""
    size = objective.blocks.n // constants.BATCH_GROWTH
    enough = size >= constants.BATCH_ROWS_EACH * objective.shape[0] * objective.outputs
    return size if enough and prices.of_pass(objective) > constants.WORTH_A_BATCH else 0


def descend_from(objective: Objective, theta: Floats, value: float) -> Descent:
    """Return a descent from `theta`, where F is `value`, or from the fit to a batch if that is lower.

    The batch starts from a smaller one in turn (Byrd, Chin, Nocedal and Wu, "Sample size selection
    in optimization methods for machine learning", 2012).
    """
    if not theta[: objective.features].any() and (size := batch_size(objective)):
        descent = Descent.starting_at(objective, _fit_batch(objective, theta, size))
        if descent.point.value < value:
            return descent
    return Descent.starting_at(objective, theta)


def _fit_batch(objective: Objective, theta: Floats, size: int) -> Floats:
    """Fit only until the error is below what the batch's own luck adds."""
    rows = objective.blocks.sample(size)
    blocks = InMemory(rows.matrix(), rows.y, rows.weights, objective.outputs, rows.offsets)
    # Rare columns have fewer rows to go by, and need more of a penalty.
    penalty = replace(objective.penalty, l2=objective.penalty.l2 * constants.BATCH_GROWTH**0.5)
    batch = objective.altered(blocks=blocks, penalty=penalty)
    descent = descend_from(batch, theta, batch.value(theta))
    luck = theta.size / len(rows) / 3
    while descent.state.passes < constants.MOST_BATCH_STEPS and not descent.state.is_stalled:
        goal = luck * abs(descent.point.value)
        descent.step(goal * descent.estimated_gap() / descent.decrement)
        if descent.decrement < goal:
            break
    return descent.point.theta


def _after_rounding(run: Run, found: Finding) -> Finding:
    """Beside centred columns, the intercepts in `w` have fewer digits than those in `theta`."""
    value = run.problem.unchecked_value(run.w)
    return Finding(value, found.gap and found.gap + abs(value - found.value))
