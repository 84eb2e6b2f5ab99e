"""Newton steps under a penalty with kinks: the quadratic model is minimised over a working set."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from reshuffle._engine.lasso import AnyResidual, ClassResidual, Entries, Residual
from reshuffle._types import EPSILON, Array, Floats, Indices, MatrixLike
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.newton import active_set, columns


def proximal_step(
    objective: Objective, point: Point, curvatures: PerRow, exact: bool, allowed: float
) -> tuple[Floats, bool]:
    """The step, and whether it truly minimises the model. `exact` asks for that at any cost.

    Otherwise there is no point in a step that would leave far less than the `allowed` gap.
    """
    small = constants.SMALL_MODEL
    outputs = objective.outputs
    free, complete = _working_set(objective, point)
    rows = np.flatnonzero(free.any(axis=1))
    in_memory = objective.blocks.whole is not None
    limit = max(objective.largest_square, small)
    if not in_memory and len(rows) * outputs > limit:
        # Exact steps on some rows at a time: each gains, however many it takes to cover all.
        rows = _most_urgent(objective, point, limit // outputs)
        complete = True
    step = np.zeros_like(point.theta)
    size = len(rows) * outputs
    if size == 0:
        return step, complete
    penalty = objective.penalty.on_rows(rows, objective.features, outputs)
    if size <= small or not in_memory or (exact and size <= min(limit, 2 * small)):
        if exact:
            penalty = _aimed_inside(objective, point, penalty, rows)
        step[rows], solved = _through_hessian(objective, point, curvatures, rows, penalty)
    else:
        rounds = constants.MODEL_ROUNDS if complete else constants.PASSING_ROUNDS
        reduction = constants.TIGHT_SOLVE if exact else constants.LOOSE_SWEEPS
        strength = _strength(Regulariser(term=penalty.term), point.theta[rows]).min()
        enough = 0.0 if exact else strength * allowed / (4 * abs(point.value) or np.inf)
        goal = columns.Goal(rounds, enough, reduction)
        step[rows], solved = _through_columns(objective, point, curvatures, rows, free[rows], goal)
    return step, solved and complete


def _through_hessian(
    objective: Objective, point: Point, curvatures: PerRow, rows: Indices, penalty: Regulariser
) -> tuple[Floats, bool]:
    """The step in these `rows` of `theta`, from their Hessian written out."""
    matrix = hessian(objective, curvatures, rows[rows < objective.features])
    flat_penalty = replace(penalty, factors=penalty.factors.ravel())
    gradient = point.gradient[rows].ravel()
    step, solved = active_set.minimise(matrix, gradient, flat_penalty, point.theta[rows].ravel())
    return step.reshape(len(rows), -1), solved


def _through_columns(
    objective: Objective,
    point: Point,
    curvatures: PerRow,
    rows: Indices,
    free: Array,
    goal: columns.Goal,
) -> tuple[Floats, bool]:
    """The step in the `free` entries of these `rows` of `theta`, by coordinate descent."""
    X = _columns_for(objective, rows)
    theta = point.theta[rows]
    gradient = point.gradient[rows]
    penalty = objective.penalty.on_rows(rows, objective.features, objective.outputs)
    damping = np.zeros_like(theta)
    if objective.loss.lead is not None:
        damping = _trust_damping(X, penalty.violation(theta, gradient))
    residual, softness = _first_residual(objective, curvatures, gradient, damping)
    if softness:  # the residual keeps the intercept at its best
        free[-1] = False

    stored = columns.columns_of(X)
    numbers = np.flatnonzero(free)
    x = theta[free]
    ridge = (penalty.ridge + damping)[free]
    slope = gradient[free] - ridge * x
    diagonal = columns.diagonal_of(stored, residual, numbers, ridge)
    entries = Entries(numbers, x, slope, ridge, penalty.factors[free], diagonal)
    solved = columns.minimise(stored, residual, entries, penalty.term, goal)

    step = np.zeros_like(theta)
    step[free] = x - theta[free]
    step[-1] -= softness * residual.values[-1]
    return step, solved


def _columns_for(objective: Objective, rows: Indices) -> MatrixLike:
    """The centred column that each of these `rows` of `theta` multiplies; ones for intercepts."""
    features = rows[rows < objective.features]
    whole = replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres)
    X = whole.columns(features).matrix()
    ones = np.ones((len(whole), len(rows) - len(features)))
    if sparse.issparse(X):
        return sparse.hstack([X.tocsc(), sparse.csc_array(ones)])
    return np.c_[X, ones]


def _trust_damping(X: MatrixLike, violation: Floats) -> Floats:
    """Where a loss's curvature dies away, the model is flat though F is not.

    This damping bounds the step of each entry, and vanishes at the optimum.
    """
    largest = abs(X).max(axis=0).reshape(-1, 1)
    if sparse.issparse(largest):
        largest = largest.toarray()
    damping: Floats = np.maximum(violation, 0) * largest / constants.TRUSTED_MARGIN
    return damping


def _first_residual(
    objective: Objective, curvatures: PerRow, gradient: Floats, damping: Floats
) -> tuple[AnyResidual, float]:
    """Before any step. With it comes 1 over the intercept's curvature, if it solves for that."""
    n = objective.blocks.n
    c = np.vstack(objective.reduce(lambda block: [curvatures(block)]))
    weighted = cast(RowBlock, objective.blocks.whole).weighted(c).T.copy() / n
    if objective.outputs > 1:
        return ClassResidual(np.zeros(weighted.size + n), weighted, c.T.copy()), 0.0
    values = np.zeros(n + 1)
    softness = 0.0
    if objective.intercept and (stiffness := float(weighted.sum() + damping[-1, 0])) > 0:
        values[-1] = gradient[-1, 0]
        softness = 1 / stiffness
    return Residual(values, weighted[0], np.zeros(len(gradient)), softness), softness


def _aimed_inside(
    objective: Objective, point: Point, penalty: Regulariser, rows: Indices
) -> Regulariser:
    """The penalty, weaker by the rounding of each column's pull. F does not notice.

    On a huge column, rounding alone would push the dual past what the penalty allows, and void the
    certificate.
    """
    slopes = objective.slopes(point.margins)
    noise = 64 * EPSILON * np.sqrt(objective.column_squares(lambda block: slopes(block) ** 2))[rows]
    strength = _strength(penalty, point.theta[rows])
    share = np.divide(noise, strength, out=np.zeros_like(noise), where=strength > 0)
    return replace(penalty, factors=penalty.factors * (1 - np.minimum(share, 0.5)))


def _strength(penalty: Regulariser, w: Floats) -> Floats:
    """The size of the penalty's slope at each entry; at a kink, of the gentler one."""
    left, right = penalty.slopes(w)
    gentler: Floats = np.minimum(np.abs(left), np.abs(right))
    return gentler


def _working_set(objective: Objective, point: Point) -> tuple[Array, bool]:
    """The entries that are off a kink or most want to be, and whether none was left out."""
    free = np.ones(point.theta.shape, dtype=bool)
    if free.size <= constants.SMALL_MODEL:
        return free, True
    penalty = objective.penalty
    w = point.theta[: objective.features]
    left, right = penalty.slopes(w)
    held = left < right
    free[: len(w)] = ~held
    urge = np.where(held, penalty.violation(w, point.gradient[: len(w)]), -np.inf).ravel()
    wanting = np.flatnonzero(urge > -constants.NEARLY_MOVING * _strength(penalty, w).ravel())
    room = max(int(free.sum()), constants.WORKING_SET_GROWTH * objective.outputs)
    if len(wanting) > room:
        wanting = wanting[np.argpartition(-urge[wanting], room)[:room]]
    free.flat[wanting] = True
    urge[wanting] = 0.0
    return free, bool(urge.max() <= 0)


def _most_urgent(objective: Objective, point: Point, count: int) -> Indices:
    """The rows of `theta` that are farthest from optimal, with the intercepts."""
    features = objective.features
    urgency = np.full(len(point.theta), np.inf)
    violation = objective.penalty.violation(point.theta[:features], point.gradient[:features])
    urgency[:features] = violation.max(axis=1)
    return np.sort(np.argsort(-urgency, kind="stable")[: max(count, 2)])
