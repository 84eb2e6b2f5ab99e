"""These kernels run dual coordinate ascent on linear models (Shalev-Shwartz and Zhang, 2013)."""

from reshuffle._engine.heads import improve, outputs
from reshuffle._engine.jit import kernel
from reshuffle._engine.linear import LinearTerms, look_ahead, offset, weight
from reshuffle._engine.rows import add_row, collect, spread
from reshuffle._engine.vectors import prefetch
from reshuffle._types import Floats, Indices


@kernel
def ascend(
    terms: LinearTerms,
    indices: Indices,
    duals: Floats,
    theta: Floats,
    cut: float | None,
    constant: float,
    softness: float,
    gain: float,
) -> float:
    """Maximise the dual over each row in turn. Returns `gain` plus a lower bound on its rise.

    `theta` is the flat (features + 1, outputs) matrix whose soft threshold at `cut` is the iterate.
    The intercepts in its last row act as a column whose square is `constant`. `softness` is the
    strong convexity of the loss's conjugate.
    """
    z, count, n = terms.z, outputs(terms.head), len(duals)
    first_intercept = terms.features * count
    for position in range(len(indices)):
        prefetch(duals, 8 * count * look_ahead(terms, indices, position))
        i = indices[position]
        reach = weight(terms, i) / (terms.l2 * n)
        q = reach * (collect(terms.rows, i, theta, count, cut, z, terms.queue) + constant)
        for k in range(count):
            z[k] += theta[first_intercept + k] + offset(terms, i)
        improve(terms.head, z, terms.y[i], duals, i, q)
        moved = 0.0
        for k in range(count):
            change, duals[i, k] = z[k] - duals[i, k], z[k]
            moved += change * change
            z[k] = -reach * change
            theta[first_intercept + k] += constant * z[k]
        if moved != 0:
            spread(terms.rows, i, z, count, theta, terms.queue)
            gain += weight(terms, i) * (q + softness) * moved / (2 * n)
    return gain


@kernel
def move(
    terms: LinearTerms, indices: Indices, new: Floats, duals: Floats, theta: Floats, constant: float
) -> None:
    """Give some rows `new` dual variables, one each, and keep `theta` in step."""
    for position in range(len(indices)):
        i = indices[position]
        factor = weight(terms, i) / (terms.l2 * len(duals)) * (duals[i, 0] - new[position])
        duals[i, 0] = new[position]
        add_row(terms.rows, i, factor, theta, 0, None)
        theta[terms.features] += constant * factor
