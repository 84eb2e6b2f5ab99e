"""A pass of a linear model over a stream's rows, with steps that cannot overshoot."""

import numpy as np

from reshuffle._engine.heads import improve, outputs
from reshuffle._engine.jit import kernel
from reshuffle._engine.linear import LinearTerms, look_ahead, weight
from reshuffle._engine.rows import entry, length, soft, spread
from reshuffle._types import Floats, Indices


@kernel
def absorb(
    terms: LinearTerms,
    indices: Indices,
    theta: Floats,
    stiffness: Floats,
    no_duals: Floats,
    seen: float,
    worth: float,
) -> None:
    """Take each row's slope at the point that its own step leads to, and subtract it from `theta`.

    `theta` is a flat (features + 1, outputs) matrix. After `seen` rows, to which each new one adds
    `worth`, the coefficients are `soft(theta, seen l1) / (stiffness + seen l2)`, and the intercepts
    are `theta / stiffness`. `no_duals` is one row of zeros.
    """
    z, count = terms.z, outputs(terms.head)
    first_intercept = terms.features * count
    for position in range(len(indices)):
        look_ahead(terms, indices, position)
        i, seen = indices[position], seen + worth
        reach = 1 / stiffness[-1]
        for k in range(count):
            z[k] = theta[first_intercept + k] * reach
        for place in range(length(terms.rows, i)):
            j, x = entry(terms.rows, i, place)
            give = x / (stiffness[j] + seen * terms.l2)
            reach += x * give
            for k in range(count):
                z[k] += give * soft(theta[np.int64(j) * count + k], seen * terms.l1)
        share = worth * weight(terms, i)
        improve(terms.head, z, terms.y[i], no_duals, 0, share * reach)
        for k in range(count):
            z[k] *= -share
            theta[first_intercept + k] += z[k]
        spread(terms.rows, i, z, count, theta, terms.queue)
