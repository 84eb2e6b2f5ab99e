"""Coordinate descent on a quadratic model plus an L1 term."""

import math

from reshuffle._engine.jit import kernel
from reshuffle._engine.rows import Rows, entry, length, soft
from reshuffle._types import Floats, Indices


@kernel
def sweep_matrix(
    hessian: Floats, slope: Floats, l1: Floats, theta: Floats, step: Floats, sweeps: int
) -> None:
    """Cycle over the `step` from `theta`, keeping `slope`, the model's gradient, up to date."""
    for _ in range(sweeps):
        for j in range(len(step)):
            height, x = hessian[j, j], theta[j] + step[j]
            pull = height * x - slope[j]
            if abs(pull) <= l1[j]:
                change, step[j] = -x, -theta[j]
            elif height > 0:
                change = -(slope[j] + math.copysign(l1[j], pull)) / height
                step[j] += change
            else:
                continue
            if change != 0:
                for other in range(len(step)):
                    slope[other] += change * hessian[j, other]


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
    l1: Floats,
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
        new = soft(diagonal[j, k] * x[j, k] - slope, l1[j, k]) / diagonal[j, k]
        change, x[j, k] = new - x[j, k], new
        if change != 0:
            gain += diagonal[j, k] * change * change
            for place in range(length(columns, j)):
                i, value = entry(columns, j, place)
                dz[k, i] += change * value
                if mean_dz is not None:
                    mean_dz[i] += change * value * c[k, i]
    return gain
