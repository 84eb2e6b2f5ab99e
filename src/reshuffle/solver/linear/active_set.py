"""A quadratic model with an L1 term, written out and minimised exactly."""

import numpy as np

from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.problems.linear.hessian import solver


def minimise(matrix: Floats, gradient: Floats, l1: Floats, theta: Floats) -> tuple[Floats, bool]:
    """Coordinate descent proposes the signs; with them fixed, the model is a linear system.

    The step is carried, not `theta + step`: the certificate needs all of its digits.
    """
    step, slope = np.zeros_like(theta), gradient.copy()
    creeps = 2 + 10**9 // len(step) ** 3  # each may factorise the matrix hundreds of times
    for _ in range(50 + len(step)):
        lasso.sweep_matrix(matrix, slope, l1, theta, step, 5)
        if not _leap(matrix, slope, l1, theta, step):
            if (creeps := creeps - 1) < 0:
                break
            _creep(matrix, gradient, slope, l1, theta, step)
        slope = gradient + matrix @ step
        rounding = 16 * EPSILON * (np.abs(gradient) + np.abs(matrix) @ np.abs(step))
        if (np.abs(slope) <= l1 + rounding)[(theta + step == 0) & (l1 > 0)].all():
            return step, True
    return step, False


def _solve(matrix: Floats, free: Indices, pull: Floats) -> Floats:
    if not len(free):
        return np.empty(0)
    return solver(matrix[np.ix_(free, free)])(pull[free, None]).ravel()


def _leap(matrix: Floats, slope: Floats, l1: Floats, theta: Floats, step: Floats) -> bool:
    """Drop all entries that would change sign at once, until none does. True if that gains."""
    x = theta + step
    signs, free = np.sign(x) * (l1 > 0), (x != 0) | (l1 == 0)
    pull, move = -(slope + l1 * signs), np.zeros_like(x)
    while True:
        move[free] += _solve(matrix, np.flatnonzero(free), pull - matrix @ move)
        if not (crossed := free & (signs != 0) & ((x + move) * signs <= 0)).any():
            break
        move[crossed], free[crossed] = -x[crossed], False
    if not move @ (pull - matrix @ move / 2) >= 0:
        return False
    step[:] = np.where(free, step + move, -theta)
    return True


def _creep(
    matrix: Floats, gradient: Floats, slope: Floats, l1: Floats, theta: Floats, step: Floats
) -> None:
    """Drop them one at a time, which always gains."""
    for _ in range(len(step)):
        x = theta + step
        free = np.flatnonzero((x != 0) | (l1 == 0))
        move = _solve(matrix, free, -(slope + l1 * np.sign(x)))
        crossing = (l1[free] > 0) & (x[free] * (x[free] + move) <= 0)
        reach = np.where(crossing, -x[free] / np.where(crossing, move, 1), 1.0)
        step[free] += reach.min(initial=1) * move
        zeroed = free[crossing & (reach == reach.min(initial=1))]
        step[zeroed] = -theta[zeroed]
        if not crossing.any():
            return
        slope = gradient + matrix @ step
