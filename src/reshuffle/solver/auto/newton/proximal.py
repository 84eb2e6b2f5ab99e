"""Newton steps under a penalty with kinks: the quadratic model is minimised over a working set."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from reshuffle._engine.lasso import AnyResidual, ClassResidual, Entries, Residual
from reshuffle._types import EPSILON, Array, Floats, Indices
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
    small, outputs = constants.SMALL_MODEL, objective.outputs
    free, complete = _working_set(objective, point)
    rows = np.flatnonzero(free.any(axis=1))
    in_memory, limit = objective.blocks.whole is not None, max(objective.largest_square, small)
    if not in_memory and len(rows) * outputs > limit:
        # Exact steps on some rows at a time: each gains, however many it takes to cover all.
        rows, complete = _most_urgent(objective, point, limit // outputs), True
    step, size = np.zeros_like(point.theta), len(rows) * outputs
    if size == 0:
        return step, complete
    penalty = objective.penalty.on_rows(rows, objective.features, outputs)
    if size <= small or not in_memory or (exact and size <= min(limit, 2 * small)):
        if exact:
            penalty = _aimed_inside(objective, point, penalty, rows)
        matrix = hessian(objective, curvatures, rows[rows < objective.features])
        flat = replace(penalty, factors=penalty.factors.ravel())
        gradient, theta = point.gradient[rows].ravel(), point.theta[rows].ravel()
        found, solved = active_set.minimise(matrix, gradient, flat, theta)
        step[rows] = found.reshape(len(rows), -1)
    else:
        rounds = constants.MODEL_ROUNDS if complete else 2  # the working set is about to change
        reduction = constants.TIGHT_SOLVE if exact else constants.LOOSE_SWEEPS
        strength = _strength(Regulariser(term=penalty.term), point.theta[rows]).min()
        enough = 0.0 if exact else strength * allowed / (4 * abs(point.value) or np.inf)
        goal = columns.Goal(rounds, enough, reduction)
        step[rows], solved = _through_columns(objective, point, curvatures, rows, free[rows], goal)
    return step, solved and complete


def _through_columns(
    objective: Objective,
    point: Point,
    curvatures: PerRow,
    rows: Indices,
    free: Array,
    goal: columns.Goal,
) -> tuple[Floats, bool]:
    """The step in the `free` entries of these `rows` of `theta`, by coordinate descent."""
    n, features = objective.blocks.n, rows[rows < objective.features]
    X = replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres).columns(features)
    X, ones = X.matrix(), np.ones((n, len(rows) - len(features)))
    X = sparse.hstack([X.tocsc(), sparse.csc_array(ones)]) if sparse.issparse(X) else np.c_[X, ones]
    c = np.vstack(objective.reduce(lambda block: [curvatures(block)]))
    weighted = cast(RowBlock, objective.blocks.whole).weighted(c).T.copy() / n
    theta, gradient = point.theta[rows], point.gradient[rows]
    penalty = objective.penalty.on_rows(rows, objective.features, objective.outputs)
    damping = np.zeros_like(theta)
    if objective.loss.lead is not None:
        # Its curvature dies away, which leaves the model flat where F is not. This damping bounds
        # the step of each entry, and vanishes at the optimum.
        largest = abs(X).max(axis=0).reshape(-1, 1)
        largest = largest.toarray() if sparse.issparse(largest) else largest
        damping = np.maximum(penalty.violation(theta, gradient), 0) * largest
        damping /= constants.TRUSTED_MARGIN
    residual: AnyResidual
    softness = 0.0
    if objective.outputs > 1:
        residual = ClassResidual(np.zeros(weighted.size + n), weighted, c.T.copy())
    else:
        values = np.zeros(n + 1)
        if objective.intercept and (stiffness := float(weighted.sum() + damping[-1, 0])) > 0:
            values[-1], softness, free[-1] = gradient[-1, 0], 1 / stiffness, False
        residual = Residual(values, weighted[0], np.zeros(len(rows)), softness)
    stored, numbers = columns.columns_of(X), np.flatnonzero(free)
    x, ridge = theta[free], (penalty.ridge + damping)[free]
    diagonal = columns.diagonal_of(stored, residual, numbers, ridge)
    entries = Entries(
        numbers, x, gradient[free] - ridge * x, ridge, penalty.factors[free], diagonal
    )
    solved = columns.minimise(stored, residual, entries, penalty.term, goal)
    step = np.zeros_like(theta)
    step[free] = x - theta[free]
    step[-1] -= softness * residual.values[-1]
    return step, solved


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
    penalty, w = objective.penalty, point.theta[: objective.features]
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
    features, urgency = objective.features, np.full(len(point.theta), np.inf)
    violation = objective.penalty.violation(point.theta[:features], point.gradient[:features])
    urgency[:features] = violation.max(axis=1)
    return np.sort(np.argsort(-urgency, kind="stable")[: max(count, 2)])
