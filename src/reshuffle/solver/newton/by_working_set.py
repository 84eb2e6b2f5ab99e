"""Proximal Newton steps on the entries that are off a kink, or that most want to be.

This form keeps nothing between steps, so it takes any curvatures: those of many classes, and the
smoothed or damped ones with which `auto` finishes a hard problem.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from reshuffle._engine.lasso import AnyResidual, ClassResidual, Movable, Residual
from reshuffle._types import EPSILON, Array, Floats, Indices
from reshuffle.penalties import Regulariser
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.newton import active_set, descent
from reshuffle.solver.newton.passes import ByPasses, SummedIterate
from reshuffle.solver.newton.proximal import whole_of

#: Up to this size a model is written out and minimised exactly, however it is conditioned.
_SMALL_MODEL = 500
#: An entry joins the working set when it is within this share of wanting to move.
_NEARLY_MOVING = 0.05
#: The working set may double in a step, or grow by this many columns.
_GROWTH = 100
#: Whatever `tol` allows, violations are at most this share of the L1 term.
_LARGEST_VIOLATION = 0.01
#: A step takes whole passes here, so it pays to solve its model this much further than is asked.
_FINER = 0.1
#: Far from the optimum, violations need fall only to this share, or to that of the L1 term.
_LOOSE_FALL = 0.03
_LOOSE_VIOLATION = 0.1


class ByWorkingSet(ByPasses):
    def accept(self, iterate: SummedIterate, penalty: Regulariser) -> None:
        self.current = iterate

    def propose(
        self, penalty: Regulariser, extrapolation: float | None, tolerance: float
    ) -> Floats:
        objective = self.objective.altered(penalty=penalty)
        features = objective.features
        base = self.read(self.ahead(extrapolation, penalty)) if extrapolation else self.current
        theta = base.theta.copy()
        gradient = base.gradient.reshape(theta.shape).copy()
        gradient[:features] += self.means[:, None] * gradient[-1] + penalty.ridge * theta[:features]
        free, _ = working_set(objective, theta, gradient)
        curvatures = objective.curvatures(cast(PerRow, base.margins))
        tolerance = _FINER * min(tolerance, _LARGEST_VIOLATION * penalty.grip)
        tolerance = max(tolerance, self._what_a_step_leaves(penalty, theta, gradient))
        step, _ = _through_columns(objective, theta, gradient, curvatures, free, tolerance)
        theta[:features] = penalty.moved(theta[:features], step[:features])
        theta[features:] += step[features:]
        return theta

    def _what_a_step_leaves(self, penalty: Regulariser, theta: Floats, gradient: Floats) -> float:
        """Return violations that the model's own error would dwarf, which shrinks quadratically."""
        if not penalty.grip:
            return 0.0
        features = self.objective.features
        violations = penalty.violation(theta[:features], gradient[:features]).ravel()
        worst = np.max(violations / np.where(self.factors, self.factors, np.inf), initial=0.0)
        share = float(worst) / penalty.grip
        return penalty.grip * min(_LOOSE_FALL * share * min(share, 1), _LOOSE_VIOLATION)


def careful_step(
    objective: Objective, point: Point, curvatures: PerRow, exact: bool, allowed: float
) -> tuple[Floats, bool]:
    """Return the step, and whether it truly minimises the model. `exact` asks for that at any cost.

    Otherwise there is no point in a step that would leave far less than the `allowed` gap.
    """
    theta, gradient = point.theta, point.gradient
    free, complete = np.ones(theta.shape, bool), True
    if free.size > _SMALL_MODEL:
        free, complete = working_set(objective, theta, gradient)
    rows = np.flatnonzero(free.any(axis=1))
    size = len(rows) * objective.outputs
    limit = max(objective.largest_square, _SMALL_MODEL)
    if objective.blocks.whole is None:
        if size > limit:  # each exact step on some rows gains, however many it takes to cover all
            rows, complete = _most_urgent(objective, point, limit // objective.outputs), True
    elif size > _SMALL_MODEL * (1 + exact):
        tolerance = 0.0 if exact else objective.penalty.grip * allowed / (4 * abs(point.value) or 1)
        step, solved = _through_columns(objective, theta, gradient, curvatures, free, tolerance)
        return step, solved and complete
    step, solved = _through_hessian(objective, point, curvatures, rows, exact)
    return step, solved and complete


def working_set(objective: Objective, theta: Floats, gradient: Floats) -> tuple[Array, bool]:
    """Return the entries that are off a kink or most want to be, and whether none was left out."""
    penalty = objective.penalty
    w = theta[: objective.features]
    left, right = penalty.slopes(w)
    held = left < right
    free = np.ones(theta.shape, dtype=bool)
    free[: len(w)] = ~held
    urge = np.maximum(left + gradient[: len(w)], -gradient[: len(w)] - right)
    wanting = np.flatnonzero(held & (urge > -_NEARLY_MOVING * penalty.grip * penalty.factors))
    room = max(int(np.count_nonzero(free)), _GROWTH * objective.outputs)
    complete = True
    if len(wanting) > room:
        ranked = wanting[np.argpartition(-urge.flat[wanting], room)]
        wanting = ranked[:room]
        complete = bool(urge.flat[ranked[room]] <= 0)
    free.flat[wanting] = True
    return free, complete


def _most_urgent(objective: Objective, point: Point, count: int) -> Indices:
    """Return the rows of `theta` that are farthest from optimal, with the intercepts."""
    features = objective.features
    urgency = np.full(len(point.theta), np.inf)
    violation = objective.penalty.violation(point.theta[:features], point.gradient[:features])
    urgency[:features] = violation.max(axis=1)
    return np.sort(np.argsort(-urgency, kind="stable")[: max(count, 2)])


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
    theta: Floats,
    gradient: Floats,
    curvatures: PerRow,
    free: Array,
    tolerance: float,
) -> tuple[Floats, bool]:
    """Return the step in the `free` entries, by coordinate descent on a copy of their columns."""
    features, outputs = objective.features, objective.outputs
    whole = whole_of(objective)
    chosen = np.flatnonzero(free[:features].any(axis=1))
    X = whole.columns(chosen).matrix()
    c = objective.stacked(curvatures)
    weighted = np.ascontiguousarray(whole.weighted(c).T) / len(c)
    rows = np.append(chosen, np.arange(features, len(theta)))
    free, slopes = free[rows], gradient[rows]
    means = np.zeros(len(chosen))
    residual: AnyResidual
    if outputs == 1:  # the residual itself keeps the intercept at its best
        free[len(chosen) :] = False
        softness = objective.intercept / (float(weighted.sum()) or np.inf)
        values = np.append(np.zeros(len(c)), slopes[len(chosen) :].sum())
        residual = Residual(values, weighted[0], np.zeros(len(rows)), softness)
    else:
        residual = ClassResidual(np.zeros(weighted.size + len(c)), weighted, c.T.copy())
        if objective.intercept and sparse.issparse(X):
            X = sparse.hstack([X.tocsc(), sparse.csc_array(np.ones((len(c), 1)))])
        elif objective.intercept:  # centred columns hardly trade against the intercepts
            shares = (weighted * (1 - c.T)).sum(axis=0)
            means = shares @ X / (shares.sum() or 1)
            X = np.hstack([X - means, np.ones((len(c), 1))])
            slopes[:-1] -= means[:, None] * slopes[-1]

    columns = descent.columns_of(X)
    numbers = np.flatnonzero(free)
    penalty = objective.penalty.on_entries(rows[numbers // outputs], features)
    start = theta[rows][free]
    x = start.copy()
    diagonal = descent.diagonal_of(columns, residual, numbers, penalty.ridge)
    linear = slopes[free] - penalty.ridge * x
    entries = Movable(numbers, x, linear, penalty.ridge, penalty.factors, diagonal)
    solved = descent.minimise(columns, residual, entries, penalty, float(tolerance))

    step = np.zeros_like(theta)
    step[rows[numbers // outputs], numbers % outputs] = x - start
    step[features:] -= means @ step[chosen]
    if isinstance(residual, Residual):
        step[features:] -= residual.inverse_curvature * residual.values[-1]
    else:  # a shift of all intercepts changes nothing, so they keep their sum
        step[features:] -= step[features:].mean(axis=1, keepdims=True)
    return step, solved
