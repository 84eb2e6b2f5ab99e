"""Newton steps under an L1 term: the quadratic model is minimised over a working set."""

import numpy as np

from reshuffle._types import EPSILON, Array, Floats, Indices
from reshuffle.problems.linear.hessian import hessian
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.linear import active_set
from reshuffle.solver.linear.columns import ColumnModel, violation
from reshuffle.solver.linear.conjugate import squares

#: Up to this size the model is written out and minimised exactly, however it is conditioned.
_SMALL = 500
_ROUNDS = 10


def proximal_step(
    objective: Objective, point: Point, curvatures: PerRow, exact: bool
) -> tuple[Floats, bool]:
    """The step, and whether it truly minimises the model. `exact` asks for that at any cost."""
    free, complete = _working_set(objective, point)
    rows = np.flatnonzero(free.any(axis=1))
    in_memory, limit = objective.blocks.whole is not None, max(objective.largest_square, _SMALL)
    if not in_memory and len(rows) * objective.outputs > limit:
        # Exact steps on some rows at a time: each gains, however many it takes to cover all.
        rows, complete = _most_urgent(objective, point, limit // objective.outputs), True
    step, size = np.zeros_like(point.theta), len(rows) * objective.outputs
    features = rows[rows < objective.features]
    if size == 0:
        return step, complete
    if size <= _SMALL or not in_memory or (exact and size <= min(limit, 2 * _SMALL)):
        l1 = np.repeat(objective.l1 * (rows < objective.features), objective.outputs)
        theta, gradient = point.theta[rows].ravel(), point.gradient[rows].ravel()
        if exact:
            # On a huge column, rounding alone would push the dual out of the box that l1 allows,
            # and void the certificate. Aim inside it by that much: F does not notice.
            slopes = objective.slopes(point.margins)
            pull = np.sqrt(squares(objective, lambda block: slopes(block) ** 2))[rows].ravel()
            l1 -= np.minimum(l1 / 2, 64 * EPSILON * pull)
        found, solved = active_set.minimise(
            hessian(objective, curvatures, features), gradient, l1, theta
        )
        step[rows] = found.reshape(len(rows), -1)
    else:
        rounds = _ROUNDS if complete else 1  # the working set is about to change
        model = ColumnModel(objective, point, curvatures, rows)
        step[rows], solved = model.minimise(free[rows], rounds, 1e-2 if exact else 0.1)
    return step, solved and complete


def _working_set(objective: Objective, point: Point) -> tuple[Array, bool]:
    """The entries that are non-zero or most want to be, and whether none was left out."""
    if point.theta.size <= _SMALL:
        return np.ones(point.theta.shape, dtype=bool), True
    free = point.theta != 0
    free[objective.features :] = True
    pull = np.where(free, 0.0, np.abs(point.gradient) / objective.l1).ravel()
    wanting, room = np.flatnonzero(pull > 0.95), max(np.count_nonzero(free), 100 * free.shape[1])
    if len(wanting) > room:
        wanting = wanting[np.argpartition(-pull[wanting], room)[:room]]
    free.flat[wanting], pull[wanting] = True, 0.0
    return free, bool(pull.max() <= 1)


def _most_urgent(objective: Objective, point: Point, count: int) -> Indices:
    """The rows of `theta` that are farthest from optimal, with the intercepts."""
    urgency = violation(point.theta, point.gradient, objective.l1).max(axis=1)
    urgency[objective.features :] = np.inf
    return np.sort(np.argsort(-urgency, kind="stable")[: max(count, 2)])
