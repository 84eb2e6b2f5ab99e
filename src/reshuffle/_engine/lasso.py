"""Coordinate descent on a quadratic model plus a penalty, which each entry has a factor of."""

from typing import Any

from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.linear import prox
from reshuffle._engine.rows import Rows, entry, length
from reshuffle._types import Floats, Indices

#: Stands in for a curvature of zero.
_FLAT = 1e-100


@helper
def _minimiser(penalty: Any, factor: float, x: float, slope: float, height: float) -> Any:
    """Of the penalty plus the parabola that has this slope at `x`, and this second derivative."""
    goal = x - slope / height
    return prox(penalty, goal, factor / height) if factor > 0 else goal


@kernel
def sweep_matrix(
    hessian: Floats,
    slope: Floats,
    penalty: Any,
    factors: Floats,
    theta: Floats,
    step: Floats,
    sweeps: int,
) -> None:
    """Cycle over the `step` from `theta`, keeping `slope`, the model's gradient, up to date."""
    for _ in range(sweeps):
        for j in range(len(step)):
            height, x = hessian[j, j], theta[j] + step[j]
            new = _minimiser(penalty, factors[j], x, slope[j], max(height, _FLAT))
            if new != x and (height > 0 or abs(new) < abs(x)):
                step[j] = new - theta[j]
                for other in range(len(step)):
                    slope[other] += (new - x) * hessian[j, other]


@kernel
def sweep_columns(
    columns: Rows,
    visit: Indices,
    c: Floats,
    weighted_c: Floats,
    diagonal: Floats,
    gradient: Floats,
    theta: Floats,
    x: Floats,
    dz: Floats,
    mean_dz: Floats | None,
    l2: Floats,
    penalty: Any,
    factors: Floats,
) -> float:
    """Visit some entries of `x`, a matrix like `theta`, given as flat indices.

    The Hessian is never formed: `dz`, a row for each output, holds the change of the margins, and
    `mean_dz` its mean under the probabilities `c` if there are several outputs. Returns twice the
    decrease of the model, or less.
    """
    gain = 0.0
    for flat in visit:
        j, k = divmod(flat, x.shape[1])
        slope = gradient[j, k] + l2[j, k] * (x[j, k] - theta[j, k])
        for place in range(length(columns, j)):
            i, value = entry(columns, j, place)
            moved = dz[k, i] if mean_dz is None else dz[k, i] - mean_dz[i]
            slope += value * weighted_c[k, i] * moved
        new = _minimiser(penalty, factors[j, k], x[j, k], slope, diagonal[j, k])
        change, x[j, k] = new - x[j, k], new
        if change != 0:
            gain += diagonal[j, k] * change * change
            for place in range(length(columns, j)):
                i, value = entry(columns, j, place)
                dz[k, i] += change * value
                if mean_dz is not None:
                    mean_dz[i] += change * value * c[k, i]
    return gain
