"""This module finds the constants of a linear model that schedules and bounds go by."""

import numpy as np

from reshuffle._types import EPSILON
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective


def smoothness(objective: Objective) -> float | None:
    """Return the largest smoothness constant of a component, or None if there is none."""
    of_loss = objective.loss.smoothness
    if of_loss is None:
        return None
    l2 = float(np.max(objective.penalty.ridge))

    def largest(block: RowBlock) -> float:
        c = block.weighted(np.full((len(block), 1), of_loss))
        along = c * block.squared_norms()
        if not objective.intercept:
            return float(along.max()) + l2
        # The top eigenvalue in the plane of the row and the intercept.
        spread = np.hypot(along + l2 - c, 2 * np.sqrt(c * along))
        return float((along + l2 + c + spread).max() / 2)

    return objective.blocks.reduce(largest, max)


def convexity(objective: Objective) -> float | None:
    """Return a lower bound on the strong convexity of F, or None if none is known."""
    blocks = objective.blocks
    l2 = float(np.min(objective.penalty.ridge))
    least = 0.0 if objective.intercept else l2
    if not objective.loss.is_quadratic:
        return least or None
    if objective.intercept:
        # Leave out the covariance, which only adds: the plane of the mean row remains.
        mean = blocks.reduce(lambda block: block.gather(block.ones()))[:-1] / blocks.n
        trace = float(np.sum(mean**2)) + l2 + 1
        least = 2 * l2 / (trace + max(trace**2 - 4 * l2, 0.0) ** 0.5)
    if objective.fits_square:
        size = objective.shape[0]
        gram = blocks.reduce(lambda block: block.gram(block.ones())) / blocks.n
        gram[np.diag_indices(objective.features)] += np.ravel(objective.penalty.ridge)
        eigenvalues = np.linalg.eigvalsh(gram[:size, :size])
        least = max(least, float(eigenvalues[0] - 4 * size * EPSILON * eigenvalues[-1]))
    return least or None


def value_scale(objective: Objective) -> float:
    """Return what F gains from errors the size of a fitted margin, if curvature has no bound."""
    loss = objective.loss
    if not loss.is_steep:
        return np.inf
    level = loss.best_constant(objective.mean(lambda block: block.targets))
    curvature = objective.mean(
        lambda block: loss.curvature(np.full(block.targets.shape, level), block.targets)
    )
    return curvature * (1 + level**2) if curvature > 0 else np.inf
