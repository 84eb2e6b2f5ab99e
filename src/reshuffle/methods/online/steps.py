"""Compiled loops of dual averaging with implicit steps.

After rows that weigh `W` in all, a column's coefficients are
`soft(theta, W l1) / (stiffness + W l2)`. So the penalties act on a column without touching it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.heads import Head, ascend, improve, outputs
from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.rows import Sparse, collect, entry, length, soft, spread
from reshuffle._engine.vectors import prefetch
from reshuffle._types import Array, Floats, Indices

#: Columns by which memory is asked for in advance.
_AHEAD = 8


class AgainstRest(NamedTuple):
    """The head that sets each class against the rest, under a loss of one margin."""

    loss: Any
    classes: int

    def outputs(self) -> int:
        return self.classes

    def improve(self, z: Floats, y: float, duals: Floats, i: int, q: float) -> None:
        for k in range(self.classes):
            z[k] = ascend(self.loss, z[k], 1.0 if k == y else -1.0, duals[i, k], q)


class Strengths(NamedTuple):
    """The penalties on some columns."""

    l2: float
    l1: float
    factors: Floats  # empty if all are 1


@helper
def _summed(strengths: Strengths, j: int, weight: float) -> tuple[float, float]:
    """The L2 and L1 terms on a column, summed over rows of this total weight."""
    if len(strengths.factors):
        weight *= strengths.factors[j]
    return weight * strengths.l2, weight * strengths.l1


@kernel
def gather(
    theta: Floats,
    stiffness: Floats,
    slots: Indices,
    strengths: Strengths,
    weight: float,
    w: Floats,
    pull: Floats,
) -> None:
    """Write these columns' coefficients to `w`, and the penalties' share of `theta` to `pull`."""
    for place in range(len(slots)):
        soon = slots[min(place + _AHEAD, len(slots) - 1)]
        prefetch(theta, theta.strides[0] * soon)
        prefetch(stiffness, 8 * soon)
        slot = slots[place]
        ridge, cut = _summed(strengths, place, weight)
        give = 1 / (stiffness[slot] + ridge) if stiffness[slot] else 0.0
        for k in range(w.shape[1]):
            held = min(max(theta[slot, k], -cut), cut)
            w[place, k] = (theta[slot, k] - held) * give
            pull[place, k] = held + ridge * w[place, k]


@kernel
def tame(scales: Array, earlier_means: Floats, reach: float, w: Floats, intercepts: Floats) -> None:
    """The first few cells understate a spread, and what they taught must shrink as it grows.

    One spread of a column may move a margin by about `reach`. The first columns were centred at
    `earlier_means`, where the margins stay as they were.
    """
    for place in range(len(scales)):
        earlier, now = scales[place]["earlier_spread"], scales[place]["spread"]
        if 0 < earlier < now:
            kept = earlier / now
            plausible = reach / now * math.sqrt(kept)
            for k in range(w.shape[1]):
                if abs(w[place, k]) > plausible:
                    tamed = math.copysign(max(abs(w[place, k]) * kept, plausible), w[place, k])
                    if place < len(earlier_means):
                        intercepts[k] += earlier_means[place] * (w[place, k] - tamed)
                    w[place, k] = tamed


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
def descend(
    head: Head,
    rows: Sparse,
    y: Floats,
    weights: Floats,
    offsets: Floats,
    theta: Floats,
    stiffness: Floats,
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
        reach = intercept_step
        for k in range(count):
            z[k] = intercepts[k] + (offsets[i] if len(offsets) else 0.0)
        for place in range(length(rows, i)):
            j, x = entry(rows, i, place)
            ridge, cut = _summed(strengths, j, weight)
            give = x / (stiffness[j] + ridge)
            reach += x * give
            first = j * np.uint64(count)
            for k in range(np.uint64(count)):
                z[k] += give * soft(theta[first + k], cut)
        improve(head, z, y[i], no_duals, 0, weights[i] * reach)
        for k in range(count):
            z[k] *= -weights[i]
            intercepts[k] += intercept_step * z[k]
        spread(rows, i, z, count, theta, None)
