"""Exact Newton steps for many columns but few rows, through the products of the rows."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from reshuffle._types import Floats
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock
from reshuffle.problems.linear.hessian import solver
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.auto.newton.state import NewtonState


def applies(objective: Objective) -> bool:
    blocks = objective.blocks
    few = blocks.whole is not None and blocks.n <= objective.largest_square
    plain_ridge = objective.penalty.is_uniform and objective.penalty.l2 > 0
    return few and plain_ridge and objective.outputs == 1


def newton_step(
    state: NewtonState, objective: Objective, point: Point, curvatures: PerRow
) -> Floats | None:
    """With `A = sqrt(c / n) X`, Woodbury's identity inverts `l2 + A'A` by inverting `l2 + AA'`.

    It takes a difference that cancels on a huge column. The result is then None.
    """
    if state.row_products is None:
        whole = replace(cast(RowBlock, objective.blocks.whole), centres=objective.centres)
        X = whole.matrix().astype(np.float64, copy=False)
        state.row_products = (X @ X.T).toarray() if sparse.issparse(X) else X @ X.T
    c = np.vstack(objective.reduce(lambda block: [block.weighted(curvatures(block))]))
    root = np.sqrt(c / len(c))
    l2 = objective.penalty.l2
    features = objective.features
    inverse_times = solver(root * state.row_products * root.T + l2 * np.eye(len(c)))
    gradient = point.gradient[:features]
    step = np.zeros_like(point.theta)
    pull = inverse_times(root * np.vstack(objective.reduce(lambda block: [block.times(gradient)])))
    if objective.intercept and root.any():
        level = inverse_times(root)
        step[-1] = (np.vdot(root, pull) - point.gradient[-1]) / (l2 * np.vdot(root, level))
        pull -= l2 * step[-1] * level
    u = root * pull

    def gather(block: RowBlock) -> Floats:  # the weights are in `root` already
        return replace(block, weights=UNWEIGHTED).gather(u[block.start :][: len(block)])

    step[:features] = (objective.reduce(gather)[:features] - gradient) / l2
    # Any step that gains will do: the next one takes up what rounding has left.
    bend = np.vdot(step, objective.hessian_times(curvatures, step))
    return step if 0 < bend < -1.5 * np.vdot(step, point.gradient) else None
