"""This module applies the inverse Hessian of L-BFGS, by the two loops of Nocedal (1980).

It starts from a multiple of a preconditioner M, and is corrected by pairs: moves, with the changes
of the gradient that they caused.
"""

import numpy as np
from scipy.linalg.blas import daxpy, ddot

from reshuffle._types import Floats


def with_pair(pairs: list[Floats], move: Floats, change: Floats, bent: Floats) -> list[Floats]:
    """Return the pairs and one more, where `bent` is M times `change`.

    A pair that shows no curvature would make the Hessian indefinite, and is passed over.
    """
    pair = np.array([move, change, bent]).reshape(3, -1)
    curvature, length = pair[::2] @ pair[1]
    if not (curvature > 0 and length > 0):
        return pairs
    pair *= curvature**-0.5  # so that the loops need not divide by it
    return [*pairs, pair]


def inverse_times(pairs: list[Floats], gradient: Floats, preconditioned: Floats) -> Floats:
    """Return the inverse Hessian times a gradient, given also M times that."""
    rest, step = np.array([gradient, preconditioned], np.float64).reshape(2, -1)
    shares = []
    for pair in reversed(pairs):
        shares.append(ddot(pair[0], rest))
        daxpy(pair[1], rest, a=-shares[-1])
        daxpy(pair[2], step, a=-shares[-1])
    if pairs:
        step /= ddot(pairs[-1][1], pairs[-1][2])
    for pair in pairs:
        daxpy(pair[0], step, a=shares.pop() - ddot(pair[1], step))
    return step.reshape(gradient.shape)
