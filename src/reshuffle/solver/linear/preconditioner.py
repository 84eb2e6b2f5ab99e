"""The inverse Hessian that the stages of `auto` share, kept until the iterate has moved on."""

import numpy as np

from reshuffle._engine.rows import Sparse
from reshuffle._types import Floats
from reshuffle.methods.base import Run
from reshuffle.problems.linear.hessian import inverse_root
from reshuffle.problems.linear.objective import Objective, Point

#: The sum of relative Newton decrements after which a Hessian is out of date.
_SHELF_LIFE = 1e-3


def current_point(run: Run, objective: Objective) -> Point:
    """The pass at `run.w`, made once."""
    loss, w, point = run.cache.get("point", (None, None, None))
    if loss != objective.loss or not np.array_equal(w, run.w):
        point = objective.evaluate(objective.to_theta(run.w))
        run.cache["point"] = objective.loss, run.w.copy(), point
    found: Point = point
    return found


def discard(run: Run) -> None:
    run.state["staleness"] = np.inf


def newton_step(run: Run, objective: Objective, point: Point, fraction: float = 1.0) -> Floats:
    """The step from `point`, by a Hessian that is renewed, from a `fraction` of rows, if stale."""
    state = run.state
    if state.get("staleness", np.inf) > _SHELF_LIFE:
        root = inverse_root(objective, objective.curvatures(point.margins), fraction)
        state.update(root=root, staleness=0.0)
    whitened = point.gradient.ravel() @ state["root"]
    state["staleness"] += float(whitened @ whitened / 2 / abs(point.value or 1))
    step: Floats = -(state["root"] @ whitened).reshape(objective.shape)
    return step


def hessian_cost(objective: Objective) -> float:
    """The time to write out and factorise the Hessian, in passes over the data."""
    blocks, outputs = objective.blocks, objective.outputs
    width, size = blocks.entries / blocks.n + 1, objective.shape[0] * outputs
    pairs = max(outputs * (outputs - 1) / 2, 1)
    if isinstance(rows := objective.sample.rows, Sparse):
        each = float(np.mean(np.diff(rows.starts).astype(float) ** 2)) / 2
    else:
        each = width**2 / 40  # BLAS multiplies some twenty times as fast as a pass reads
    products = blocks.n * pairs * (width + each)
    return float((products + size**3 / 40) / (blocks.n * outputs * (width + 10)))
