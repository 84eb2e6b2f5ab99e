"""These loops run dual averaging with implicit steps.

After rows that weigh `W` in all, a column's coefficients are
`soft(theta, W l1) / (inverse step + W l2)`. So the penalties act on a column without touching it.
This is FTRL-Proximal (McMahan, AISTATS 2011), with the implicit steps of Kulis and Bartlett (ICML
2010).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.heads import Head, ascend, improve, outputs
from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.rows import Sparse, collect, entry, length, plus, soft, spread
from reshuffle._engine.vectors import prefetch
from reshuffle._types import Floats, Indices

#: Columns by which memory is asked for in advance.
_AHEAD = 96
_TINY = 1e-300
#: A spread has grown if it was less than this share of what it is.
_GROWN = 0.99


class AgainstRest(NamedTuple):
    """This head sets each class against the rest, under a loss of one margin."""

    loss: Any
    classes: int

    def outputs(self) -> int:
        return self.classes

    def improve(self, z: Floats, y: float, duals: Floats, i: int, q: float) -> None:
        for k in range(self.classes):
            z[k] = ascend(self.loss, z[k], 1.0 if k == y else -1.0, duals[i, k], q)


class Strengths(NamedTuple):
    """These are the penalties on some columns."""

    l2: float
    l1: float
    factors: Floats  # empty if all are 1


@helper
def _summed(strengths: Strengths, j: int, weight: float) -> tuple[float, float]:
    """Return the L2 and L1 terms on a column, summed over rows of this total weight."""
    if len(strengths.factors):
        weight *= strengths.factors[j]
    return weight * strengths.l2, weight * strengths.l1


@kernel
def gather(
    sums: Floats, slots: Indices, strengths: Strengths, weight: float, w: Floats, rest: Floats
) -> None:
    """Write these columns' coefficients to `w`, and what the penalties take of `theta` to `rest`.

    A row of `sums` is a column's `theta`, then its inverse step.
    """
    count = w.shape[1]
    for place in range(len(slots)):
        prefetch(sums, sums.strides[0] * slots[min(place + _AHEAD, len(slots) - 1)])
        row = sums[np.uint64(slots[place])]
        ridge, cut = _summed(strengths, place, weight)
        step = 1 / max(row[count] + ridge, _TINY)
        if count == 1:  # a loop that is set up for vectors costs more than this
            w[place, 0], rest[place, 0] = _split(row[0], cut, step, ridge)
            continue
        for k in range(count):
            w[place, k], rest[place, k] = _split(row[k], cut, step, ridge)


@helper
def _split(theta: float, cut: float, step: float, ridge: float) -> tuple[float, float]:
    thresholded = min(max(theta, -cut), cut)
    w = (theta - thresholded) * step
    return w, thresholded + ridge * w


@kernel
def shrink(
    earlier_spreads: Floats,
    spreads: Floats,
    earlier_means: Floats,
    largest_move: float,
    w: Floats,
    intercepts: Floats,
) -> None:
    """The first few cells understate a spread, and what they taught must shrink as it grows.

    One spread of a column may always move a margin by `largest_move`. The first columns were
    centred at `earlier_means`, where the margins stay as they were.
    """
    for j in range(len(spreads)):
        if (earlier_spreads[j] > 0) & (earlier_spreads[j] < _GROWN * spreads[j]):
            kept = earlier_spreads[j] / spreads[j]
            plausible = largest_move / spreads[j] * kept**2
            for k in range(len(intercepts)):
                learnt = w[j, k]
                limit = max(abs(learnt) * kept, plausible)
                w[j, k] = min(max(learnt, -limit), limit)
                if j < len(earlier_means):
                    intercepts[k] += earlier_means[j] * (learnt - w[j, k])


@kernel
def products(rows: Sparse, w: Floats, weights: Floats, z: Floats, out: Floats) -> float:
    """Multiply the rows by the flat (columns, outputs) matrix `w`.

    Returns the root mean square of each row's largest product.
    """
    squares = weight = 0.0
    for i in range(len(out)):
        collect(rows, i, w, len(z), None, z, None)
        largest = 0.0
        for k in range(len(z)):
            out[i, k] = z[k]
            largest = max(largest, abs(z[k]))
        squares += weights[i] * largest**2
        weight += weights[i]
    return math.sqrt(squares / weight)


@kernel
def restate(w: Floats, inverse_steps: Floats, rest: Floats) -> None:
    """Turn `rest` into the `theta` that stands for the coefficients `w` under these steps."""
    if w.shape[1] == 1:
        for place in range(len(w)):
            rest[place, 0] += w[place, 0] * inverse_steps[place]
        return
    for place in range(len(w)):
        for k in range(w.shape[1]):
            rest[place, k] += w[place, k] * inverse_steps[place]


@kernel
def descend(
    head: Head,
    rows: Sparse,
    y: Floats,
    weights: Floats,
    offsets: Floats,
    theta: Floats,
    inverse_steps: Floats,
    strengths: Strengths,
    intercepts: Floats,
    intercept_step: float,
    weight: float,
    z: Floats,
    no_duals: Floats,
) -> None:
    """Take each row's slope at the point that its own step leads to, and subtract it from `theta`.

    Here `theta` is flat. Earlier rows weighed `weight`. `no_duals` is one row of zeros.
    """
    count = outputs(head)
    for i in range(len(y)):
        weight += weights[i]
        reach = intercept_step  # how far a slope of 1 moves the margin
        first_margin = 0.0
        for k in range(count):
            z[k] = intercepts[k] + (offsets[i] if len(offsets) else 0.0)
        for place in range(length(rows, i)):
            j, x = entry(rows, i, place)
            ridge, cut = _summed(strengths, j, weight)
            step = x / (inverse_steps[j] + ridge)
            reach = plus(reach, x * step)
            if count == 1:
                first_margin = plus(first_margin, step * soft(theta[j], cut))
                continue
            for k in range(np.uint64(count)):
                z[k] += step * soft(theta[j * np.uint64(count) + k], cut)
        z[0] += first_margin
        improve(head, z, y[i], no_duals, 0, weights[i] * reach)
        for k in range(count):
            z[k] *= -weights[i]
            intercepts[k] += intercept_step * z[k]
        spread(rows, i, z, count, theta, None)


@kernel
def scatter(theta: Floats, inverse_steps: Floats, slots: Indices, sums: Floats) -> None:
    """Put back the state of some columns."""
    count = theta.shape[1]
    for place in range(len(slots)):
        prefetch(sums, sums.strides[0] * slots[min(place + _AHEAD, len(slots) - 1)])
        row = sums[np.uint64(slots[place])]
        row[count] = inverse_steps[place]
        row[0] = theta[place, 0]
        for k in range(np.uint64(1), np.uint64(count)):
            row[k] = theta[place, k]
