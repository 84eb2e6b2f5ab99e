"""With these single proximal Newton steps, `auto` finishes a hard problem.

They keep nothing from one to the next, so they take any curvatures, smoothed or damped.
"""

from dataclasses import replace

import numpy as np

from reshuffle._types import EPSILON, Array, Floats, Indices
from reshuffle.penalties import Regulariser
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.newton import active_set, descent
from reshuffle.solver.newton.proximal import whole_of

#: Up to this size a model is written out and minimised exactly, however it is conditioned.
_SMALL_MODEL = 500
#: An entry may move if its slope is within this share of overcoming the L1 term.
_NEARLY_MOVING = 0.05


def careful_step(
    objective: Objective, point: Point, curvatures: PerRow, exact: bool, allowed: float
) -> tuple[Floats, bool, bool]:
    """Return the step, whether it truly minimises the model, and whether memory held it to a part.

    `exact` asks for a true minimum at any cost. Otherwise there is no point in a step that would
    leave far less than the `allowed` gap.
    """
    features, outputs, penalty = objective.features, objective.outputs, objective.penalty
    w, gradient = point.theta[:features], point.gradient[:features]
    violation = penalty.violation(w, gradient)
    free = np.ones(point.theta.shape, bool)
    if free.size > _SMALL_MODEL:
        free[:features] = False
        free.flat[descent.working_set(penalty, w, gradient, outputs)] = True
        free[:features] &= violation >= -_NEARLY_MOVING * penalty.grip * penalty.factors
    complete = not (violation[~free[:features]] > 0).any()
    rows = np.flatnonzero(free.any(axis=1))
    size = len(rows) * outputs
    limit = max(objective.largest_square, _SMALL_MODEL)
    is_partial = objective.blocks.whole is None and size > limit
    if is_partial:  # each exact step on some rows gains, however many it takes to cover all
        urgency = np.append(violation.max(axis=1), [np.inf] * objective.intercept)
        rows = np.sort(np.argsort(-urgency, kind="stable")[: max(limit // outputs, 2)])
        complete = True
    elif objective.blocks.whole is not None and size > _SMALL_MODEL * (1 + exact):
        tolerance = 0.0 if exact else penalty.grip * allowed / (4 * abs(point.value) or 1)
        step, solved = _through_columns(
            objective, point, curvatures, free[:features], tolerance, complete
        )
        return step, solved and complete, False
    step, solved = _through_hessian(objective, point, curvatures, rows, exact)
    return step, solved and complete, is_partial


def _through_hessian(
    objective: Objective, point: Point, curvatures: PerRow, rows: Indices, exact: bool
) -> tuple[Floats, bool]:
    """Return the step in these `rows` of `theta`, from their Hessian written out."""
    step = np.zeros_like(point.theta)
    if not len(rows):
        return step, True
    penalty = objective.penalty.on_entries(np.repeat(rows, objective.outputs), objective.features)
    if exact:
        penalty = _aimed_inside(objective, point, penalty, rows)
    matrix = hessian(objective, curvatures, rows[rows < objective.features])
    gradient, x = point.gradient[rows].ravel(), point.theta[rows].ravel()
    flat, solved = active_set.minimise(matrix, gradient, penalty, x)
    step[rows] = flat.reshape(len(rows), -1)
    return step, solved


def _aimed_inside(
    objective: Objective, point: Point, penalty: Regulariser, rows: Indices
) -> Regulariser:
    """Weaken the penalty by the rounding of each column's pull, which F does not notice.

    On a huge column, rounding alone would push the dual past what the penalty allows, and void the
    certificate.
    """
    slopes = objective.slopes(point.margins)
    squares = objective.column_squares(lambda block: slopes(block) ** 2)[rows].ravel()
    left, right = penalty.slopes(point.theta[rows].ravel())
    gentler = np.minimum(np.abs(left), np.abs(right))
    noise = 64 * EPSILON * np.sqrt(squares)
    share = np.divide(noise, gentler, out=np.zeros_like(noise), where=gentler > 0)
    return replace(penalty, factors=penalty.factors * (1 - np.minimum(share, 0.5)))


def _through_columns(
    objective: Objective,
    point: Point,
    curvatures: PerRow,
    free: Array,
    tolerance: float,
    complete: bool,
) -> tuple[Floats, bool]:
    """Return the step in the `free` entries, by coordinate descent on a copy of their columns."""
    features, whole = objective.features, whole_of(objective)
    chosen = np.flatnonzero(free.any(axis=1))
    outputs, places = np.nonzero(free[chosen].T)
    columns = chosen[places]
    penalty = objective.penalty.on_entries(columns, features)
    start = point.theta[columns, outputs]
    entries = descent.movable(outputs, objective.outputs, places.copy(), start.copy(), penalty)
    entries.linear[:] = point.gradient[columns, outputs] - entries.ridge * start

    c = objective.stacked(curvatures)
    c = np.ascontiguousarray((whole.weighted(c) / len(c) if objective.outputs == 1 else c).T)
    shares = whole.weighted(whole.ones())[:, 0] / len(whole)
    model = descent.RowModel(np.zeros(c.shape), c, shares, point.gradient[features:].flatten())
    stored = descent.columns_of(whole.columns(chosen).matrix())
    step = np.zeros_like(point.theta)
    step[features:], solved = descent.minimise(
        stored, model, entries, penalty, tolerance, not complete
    )
    step[columns, outputs] = entries.x - start
    return step, solved
