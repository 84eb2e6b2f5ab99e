"""This module finds the duality gap, a proven upper bound on F(w) - F*.

For any dual variables `u` in the domain of the loss's conjugate, whose weighted mean is zero if
there is an intercept, and with `v` the weighted mean of `u_i x_i`, weak duality gives

    F(w) - F* <= mean [loss(z_i) + loss*(u_i) - u_i z_i] + [R(w) + R*(-v) + v.w].

Both brackets are sums of terms that are never negative, so no large numbers cancel.

For a coefficient with no penalty, `R*` is finite only where `v` is zero or points at a bound. There
an entry of `v` that is within rounding of zero counts as zero. The bound then holds exactly for
columns that differ from the given ones by rounding, as does any answer from a QR factorisation.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from reshuffle._types import EPSILON, Array, Floats
from reshuffle.losses.multinomial import probabilities_of
from reshuffle.problems.blocks import RowBlock, bend
from reshuffle.problems.linear import hessian
from reshuffle.problems.linear.objective import Objective, PerRow

#: Rounds of iterative refinement that take the pull on free columns down to rounding.
_REFINEMENTS = 4


def has_dual(objective: Objective) -> bool:
    penalty = objective.penalty
    return objective.loss.slack is not None and penalty.has_conjugate and not penalty.is_zero


def duality_gap(
    objective: Objective,
    theta: Floats,
    margins: PerRow,
    duals: PerRow,
    forgiven: Floats | None = None,
) -> float:
    """Return the bound at `theta` from any guess at the duals, which is first made feasible.

    Each entry of `v` may be moved by up to `forgiven` towards the value that is best for the bound.
    """
    loss = objective.loss
    penalty = objective.penalty
    n = objective.blocks.n
    u = _feasible(objective, duals)
    w = theta[: objective.features]
    if not penalty.is_zero and (loose := penalty.is_loose(w.shape)).any():
        level = rounding_of_pull(objective, u)
        left, right = penalty.slopes(w)
        u = _balance_free_entries(objective, u, level, loose & (left == right))
        of_free = level[: objective.features] * loose
        forgiven = of_free if forgiven is None else np.maximum(forgiven, of_free)
    if objective.intercept:
        balance = _balance_signs if objective.outputs == 1 else _balance_classes
        balanced = balance(objective, u)
        if balanced is None:
            return np.inf
        u = balanced

    def slack(block: RowBlock, scale: float = 1.0) -> float:
        z = margins(block)
        y = block.targets
        scaled = u(block) if scale == 1 else scale * u(block)
        # Shrinking keeps `u` feasible only if zero is, which takes a loss with a least value.
        bottomless = loss.least_value == -np.inf
        if bottomless and not np.allclose(loss.feasible(scaled, y), scaled, rtol=1e-14, atol=0):
            return np.inf
        return block.total(loss.slack(z, y, scaled))

    def gap_at(scale: float, of_rows: float) -> float:
        gap = of_rows / n + penalty.slack(w, scale * pull)
        if len(objective.left_out):
            gap += _gain_of_left_out_columns(objective, lambda block: scale * u(block))
        return float(gap) if gap == gap else np.inf

    # Without an L2 term the duals must first be scaled, which takes a pass of its own.
    unscaled = objective.is_strongly_convex
    pull, total = objective.reduce(
        lambda block: (block.gather(u(block)), unscaled and slack(block))
    )
    pull = pull[: objective.features] / -n
    with np.errstate(all="ignore"):
        if forgiven is not None:
            ideal = penalty.nearest_gradient(w, pull)
            near = np.abs(ideal - pull) <= forgiven
            pull = np.where(near, ideal, pull + np.sign(ideal - pull) * forgiven)
        if unscaled:
            return gap_at(1.0, total)
        scales = penalty.feasible_scales(w, pull)
        return min(gap_at(scale, objective.reduce(partial(slack, scale=scale))) for scale in scales)


def rounding_of_pull(objective: Objective, slopes: PerRow) -> Floats:
    """Return how much of the mean of `slopes` times each column rounding may hide."""
    size = np.sqrt(objective.mean(lambda block: slopes(block) ** 2))
    hidden: Floats = objective.resolution * size * np.sqrt(objective.column_squares(RowBlock.ones))
    return hidden


def bounded(objective: Objective, gap: float, value: float) -> float:
    """Allow for the rounding of F itself, and use that F* is at least the loss's least value."""
    gap = np.maximum(gap, 0.0) + 8 * EPSILON * abs(value)
    return float(np.fmin(gap, value - objective.loss.least_value))


def _gain_of_left_out_columns(objective: Objective, u: PerRow) -> float:
    """Return their terms of the bound, with `v` as large as Cauchy-Schwarz allows."""
    size = np.sqrt(objective.mean(lambda block: u(block) ** 2))
    penalty = replace(objective.penalty, factors=1.0, bounds=None)
    worst = np.append(objective.left_out, -objective.left_out) * size
    zero = np.zeros_like(worst)
    return penalty.slack(zero, worst) if penalty.feasible_scales(zero, worst) == {1} else np.inf


def _feasible(objective: Objective, u: PerRow) -> PerRow:
    loss = objective.loss
    return objective.blocks.remember(lambda block: loss.feasible(u(block), block.targets))


def _balance_free_entries(objective: Objective, u: PerRow, level: Floats, free: Array) -> PerRow:
    """Tilt `u` within the conjugate's domain, until its pull on `free` entries is within `level`.

    Each entry moves in proportion to its size; with several classes, to its probabilities. Where no
    small tilt will do, `u` comes back as it was, and the bound is a poor one.
    """
    outputs = objective.outputs
    columns = np.flatnonzero(free.any(axis=1))
    free = np.vstack([free, np.ones((objective.intercept * 1, outputs), bool)])
    kept = free[free.any(axis=1)].ravel()
    if not len(columns) or len(kept) > objective.largest_square:
        return u

    def metric(block: RowBlock) -> Floats:
        return np.abs(u(block)) if outputs == 1 else _probabilities(u, block)

    def tilted(change: PerRow, scale: float = 1.0) -> PerRow:
        return objective.blocks.remember(
            lambda block: scale * (u(block) + bend(metric(block), change(block)))
        )

    solve = hessian.solver(hessian.hessian(objective, metric, columns)[np.ix_(kept, kept)])
    tilt = np.zeros(objective.shape)
    change = objective.changes(tilt.copy())
    for _ in range(_REFINEMENTS):
        pull = objective.gather(tilted(change))[free]
        if not (np.abs(pull) > np.broadcast_to(level, free.shape)[free] / 4).any():
            break
        tilt[free] -= solve(pull[:, None])[:, 0]
        change = objective.changes(tilt.copy())

    def largest(block: RowBlock) -> float:
        counted = block.weighted(np.abs(u(block))).any(axis=1)
        return float(np.abs(change(block)[counted]).max(initial=0))

    reach = objective.reduce(largest, np.maximum)
    if not reach < 0.5:
        return u
    # Shrinking all entries undoes the growth of any, and leaves a pull of zero at zero.
    return _feasible(objective, tilted(change, 1 / (1 + reach) if outputs == 1 else 1.0))


def _probabilities(u: PerRow, block: RowBlock) -> Floats:
    return probabilities_of(u(block), block.targets)


def _balance_signs(objective: Objective, u: PerRow) -> PerRow:
    """Shrink the entries of the heavier sign. That moves them towards zero, which is feasible."""

    def sides(block: RowBlock) -> tuple[float, float]:
        return block.total(u(block).clip(0, np.inf)), -block.total(u(block).clip(-np.inf, 0))

    above, below = objective.reduce(sides)
    heavier = (0, np.inf) if above > below else (-np.inf, 0)
    excess = abs(above - below) / max(above, below) if above != below else 0.0
    return objective.blocks.remember(lambda block: u(block) - excess * u(block).clip(*heavier))


def _balance_classes(objective: Objective, u: PerRow) -> PerRow | None:
    """Tilt each row's probabilities, as a change of intercepts would, to match the class shares.

    None if no small tilt does that: the point is then far from the optimum.
    """

    def moments(block: RowBlock) -> tuple[Floats, Floats, float]:
        p = _probabilities(u, block)
        weighted = block.weighted(u(block))
        return weighted.sum(axis=0), block.weighted(p).T @ p, float(np.abs(weighted).sum())

    excess, pairs, size = objective.reduce(moments)
    np.fill_diagonal(pairs, 0)
    laplacian = np.diag(pairs.sum(axis=1)) - pairs
    if not np.isfinite(laplacian).all():
        return None
    tilt = linalg.lstsq(laplacian, -excess, 1e-14, check_finite=False, lapack_driver="gelsy")[0]
    if np.ptp(tilt) > 1 or np.abs(laplacian @ tilt + excess).sum() > 1e-13 * size:
        return None
    return _feasible(objective, lambda block: u(block) + bend(_probabilities(u, block), tilt))
