"""The duality gap: a proven upper bound on F(w) - F*.

For any dual variables `u` in the domain of the loss's conjugate, whose weighted mean is zero if
there is an intercept, and with `v` the weighted mean of `u_i x_i`, weak duality gives

    F(w) - F* <= mean [loss(z_i) + loss*(u_i) - u_i z_i] + [R(w) + R*(-v) + v.w].

Both brackets are sums of terms that are never negative, so no large numbers cancel.
"""

from typing import Any

import numpy as np

from reshuffle._types import EPSILON, Floats
from reshuffle.problems.blocks import Block, bend
from reshuffle.problems.linear.objective import Objective, PerRow


def has_dual(objective: Objective) -> bool:
    return objective.l2 + objective.l1 > 0 and hasattr(objective.loss, "slack")


def duality_gap(objective: Objective, theta: Floats, margins: PerRow, duals: PerRow) -> float:
    """The bound at `theta` from any guess at the dual variables, which is first made feasible."""
    loss: Any = objective.loss
    u = objective.blocks.remember(lambda block: loss.feasible(duals(block), block.targets))
    if objective.intercept:
        balanced = (_balance_signs if objective.outputs == 1 else _balance_classes)(objective, u)
        if balanced is None:
            return np.inf
        u = objective.blocks.remember(balanced)
    w, l2, l1 = theta[: objective.features], objective.l2, objective.l1

    def slack(block: Block, scale: float = 1.0) -> float:
        return block.total(loss.slack(margins(block), block.targets, scale * u(block)))

    # Without an L2 term the duals must first be scaled, which takes a pass of its own.
    pull, total = objective.reduce(lambda block: (block.gather(u(block)), l2 and slack(block)))
    pull = pull[: objective.features] / -objective.blocks.n
    with np.errstate(all="ignore"):
        scale = 1.0 if l2 else l1 / max(l1, np.abs(pull).max())
        absorbed = np.clip(scale * pull, -l1, l1)
        gap = np.sum(l1 * np.abs(w) - absorbed * w) if l1 else 0.0
        if l2:
            gap += np.sum((l2 * w - pull + absorbed) ** 2) / (2 * l2)
        else:
            total = objective.reduce(lambda block: slack(block, scale))
        return float(gap + total / objective.blocks.n)


def at_most_value(gap: float, value: float) -> float:
    """Allow for the rounding of F itself, and use that F* is not negative."""
    return float(np.fmin(np.maximum(gap, 0.0) + 8 * EPSILON * value, value))


def _balance_signs(objective: Objective, u: PerRow) -> PerRow:
    """Shrink the entries of the heavier sign. Zero is in every domain, so they stay feasible."""

    def sides(block: Block) -> tuple[float, float]:
        return block.total(np.maximum(u(block), 0)), -block.total(np.minimum(u(block), 0))

    above, below = objective.reduce(sides)
    heavier = np.maximum if above > below else np.minimum
    excess = abs(above - below) / max(above, below) if above != below else 0.0
    return lambda block: (duals := u(block)) - excess * heavier(duals, 0)


def _balance_classes(objective: Objective, u: PerRow) -> PerRow | None:
    """Tilt each row's probabilities, as a change of intercepts would, to match the class shares.

    None if no small tilt does that: the point is then far from the optimum.
    """
    classes = np.arange(objective.outputs)

    def probabilities(block: Block) -> Floats:
        p: Floats = u(block) + (block.targets == classes)
        return p

    def moments(block: Block) -> tuple[Floats, Floats, float]:
        p, weighted = probabilities(block), block.weighted(u(block))
        return weighted.sum(axis=0), block.weighted(p).T @ p, float(np.abs(weighted).sum())

    excess, pairs, size = objective.reduce(moments)
    np.fill_diagonal(pairs, 0)
    hessian = np.diag(pairs.sum(axis=1)) - pairs
    if not np.isfinite(hessian).all():
        return None
    tilt = np.linalg.lstsq(hessian, -excess, rcond=1e-14)[0]
    if np.ptp(tilt) > 1 or np.abs(hessian @ tilt + excess).sum() > 1e-13 * size:
        return None
    return lambda block: u(block) + bend(probabilities(block), tilt)
