"""Coordinate descent on a quadratic model plus a penalty with a factor for each entry.

An entry's violation is how far its slope is from one that the penalty balances, over its factor.
A `box` has the entries' lower bounds in its first row and their upper bounds in its second.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reshuffle._engine.jit import generic, helper, kernel
from reshuffle._engine.linear import prox
from reshuffle._engine.rows import Rows, add_row, dot, entry, fetch, length
from reshuffle._types import Floats, Indices

#: Stands in for a curvature of zero.
_FLAT = 1e-100
#: Below this share of a column's curvature, what the intercept leaves of it is mere rounding.
_CANCELLED = 1e-10


@helper
def _minimiser(penalty: Any, factor: float, x: float, slope: float, curvature: float) -> Any:
    """Of the penalty plus the parabola that has this slope at `x`, and this second derivative."""
    step = 1 / curvature
    vertex = x - slope * step
    return prox(penalty, vertex, factor * step) if factor > 0 else vertex


@helper
def _clipped(x: float, box: Floats | None, e: int) -> Any:
    return x if box is None else min(max(x, box[0, e]), box[1, e])


@helper
def _violation(change: float, curvature: float, factor: float) -> float:
    return abs(change) * curvature / (factor if factor > 0 else 1.0)


@kernel
def sweep_matrix(
    hessian: Floats,
    slope: Floats,
    penalty: Any,
    factors: Floats,
    box: Floats | None,
    theta: Floats,
    step: Floats,
    sweeps: int,
    enough: float,
) -> bool:
    """Cycle over the `step` from `theta`, keeping `slope`, the model's gradient, up to date.

    True as soon as a sweep meets no violation as large as `enough`.
    """
    for _ in range(sweeps):
        worst = 0.0
        for j in range(len(step)):
            curvature = hessian[j, j]
            x = theta[j] + step[j]
            new = _minimiser(penalty, factors[j], x, slope[j], max(curvature, _FLAT))
            new = _clipped(new, box, j)
            if new != x and (curvature > 0 or abs(new) < abs(x)):
                step[j] = new - theta[j]
                worst = max(worst, _violation(new - x, curvature, factors[j]))
                for other in range(len(step)):
                    slope[other] += (new - x) * hessian[j, other]
        if worst < enough:
            return True
    return False


class Residual(NamedTuple):
    """The model's slope in each margin, for one output. The intercept follows each move exactly."""

    #: After those of the rows comes the slope in the intercept.
    values: Floats
    #: Each row's curvature, times its share of the weight. One number stands for all.
    curvatures: Floats
    #: Each column's product with `curvatures`, as `second_derivative` finds it.
    sums: Floats
    #: The inverse of the model's curvature in the intercept, or zero if there is none.
    inverse_curvature: float

    def column(self, j: int) -> int:
        return j

    def second_derivative(self, columns: Rows, j: int) -> float:
        total = square = 0.0
        stride = np.uint64(len(self.curvatures) > 1)
        for place in range(length(columns, j)):
            i, x = entry(columns, j, place)
            total += self.curvatures[i * stride] * x
            square += self.curvatures[i * stride] * x * x
        self.sums[j] = total
        return float(max(square - total * total * self.inverse_curvature, _CANCELLED * square))

    def derivative(self, columns: Rows, j: int) -> Any:
        product = dot(columns, j, self.values, 0, None, None)[0]
        return product - self.sums[j] * self.inverse_curvature * self.values[-1]

    def update(self, columns: Rows, j: int, change: float) -> None:
        if len(self.curvatures) == 1:
            add_row(columns, j, change * self.curvatures[0], self.values, 0, None)
        else:
            for place in range(length(columns, j)):
                i, x = entry(columns, j, place)
                self.values[i] += change * x * self.curvatures[i]
        self.values[-1] += change * self.sums[j]


class ClassResidual(NamedTuple):
    """The same for a softmax. Entries are numbered as in the flat `theta`."""

    #: The change of the margins, class by class, and then its mean under the `probabilities`.
    values: Floats
    #: These have a row for each class.
    curvatures: Floats
    probabilities: Floats

    def column(self, flat: int) -> int:
        return flat // len(self.curvatures)

    def second_derivative(self, columns: Rows, flat: int) -> float:
        j, k = divmod(flat, len(self.curvatures))
        square = 0.0
        for place in range(length(columns, j)):
            i, x = entry(columns, j, place)
            square += self.curvatures[k, i] * (1 - self.probabilities[k, i]) * x * x
        return square

    def derivative(self, columns: Rows, flat: int) -> Any:
        j, k = divmod(flat, len(self.curvatures))
        own = np.uint64(k * self.curvatures.shape[1])
        mean = np.uint64(self.curvatures.size)
        total = 0.0
        for place in range(length(columns, j)):
            i, x = entry(columns, j, place)
            total += x * self.curvatures[k, i] * (self.values[own + i] - self.values[mean + i])
        return total

    def update(self, columns: Rows, flat: int, change: float) -> None:
        j, k = divmod(flat, len(self.curvatures))
        own = np.uint64(k * self.curvatures.shape[1])
        mean = np.uint64(self.curvatures.size)
        for place in range(length(columns, j)):
            i, x = entry(columns, j, place)
            self.values[own + i] += change * x
            self.values[mean + i] += change * x * self.probabilities[k, i]


AnyResidual: TypeAlias = Residual | ClassResidual


@generic
def column(residual: AnyResidual, j: int) -> int:
    """The column of an entry."""
    return residual.column(j)


@generic
def second_derivative(residual: AnyResidual, columns: Rows, j: int) -> float:
    """The model's second derivative in an entry."""
    return residual.second_derivative(columns, j)


@generic
def derivative(residual: AnyResidual, columns: Rows, j: int) -> Any:
    """The residual's part of the model's slope in an entry."""
    return residual.derivative(columns, j)


@generic
def update(residual: AnyResidual, columns: Rows, j: int, change: float) -> None:
    """Bring the residual up to date after an entry has changed."""
    residual.update(columns, j, change)


class Movable(NamedTuple):
    """The entries that may move. The model's slope in one is `linear + ridge x + derivative`."""

    numbers: Indices
    x: Floats
    linear: Floats
    ridge: Floats
    factors: Floats
    diagonal: Floats


class Inertia(NamedTuple):
    """What one call of `descend` hands to the next."""

    #: The entries and the residual after the last sweep but one.
    x: Floats
    values: Floats
    #: The order of the visits, with the entries that are at rest at its end.
    order: Indices
    #: The number of all sweeps so far, and the number that the momentum goes by.
    counts: Indices


@kernel
def find_diagonal(columns: Rows, residual: AnyResidual, numbers: Indices, out: Floats) -> None:
    for e in range(len(numbers)):
        out[e] = second_derivative(residual, columns, numbers[e])


@helper
def _shuffle(order: Indices, count: int, seed: int) -> None:
    """Fisher and Yates's shuffle of the first entries, by Knuth's congruential generator."""
    state = np.uint64(seed)
    half = np.uint64(32)
    for place in range(count):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> half) * np.uint64(place + 1) >> half
        order[place], order[other] = order[other], order[place]


@helper
def _extrapolate(now: Floats, before: Floats, share: float) -> None:
    for i in range(len(now)):
        move = now[i] - before[i]
        before[i] = now[i]
        now[i] += share * move


@kernel
def descend(
    columns: Rows,
    residual: AnyResidual,
    entries: Movable,
    penalty: Any,
    box: Floats | None,
    momentum: Inertia,
    sweeps: int,
    enough: float,
) -> tuple[float, float]:
    """Reshuffled sweeps with Nesterov's momentum, which is cut back when it leads uphill.

    They end once one meets no violation as large as `enough`. Entries at rest at zero are visited
    only by the first and the last. Returns the last one's worst violation, and its least gain.
    """
    order, counts, numbers = momentum.order, momentum.counts, entries.numbers
    moving = len(order)
    worst = gain = 0.0
    for sweep in range(sweeps):
        share = max(counts[1] - 1, 0) / (counts[1] + 2)
        _extrapolate(entries.x, momentum.x, share)
        _extrapolate(residual.values, momentum.values, share)
        counts[0] += 1
        _shuffle(order, moving, counts[0])
        worst = gain = uphill = 0.0
        kept = 0
        for place in range(len(order)):
            if place == moving and not (worst < enough or sweep == sweeps - 1):
                break
            if place + 2 < len(order):
                fetch(columns, column(residual, numbers[order[place + 2]]), 0, None)
            e = order[place]
            x = entries.x[e]
            factor = entries.factors[e]
            curvature = entries.diagonal[e]
            of_residual = derivative(residual, columns, numbers[e])
            slope = of_residual + entries.linear[e] + entries.ridge[e] * x
            new = _clipped(_minimiser(penalty, factor, x, slope, curvature), box, e)
            if new != x:
                update(residual, columns, numbers[e], new - x)
                entries.x[e] = new
                gain += curvature * (new - x) ** 2 / 2
                uphill += curvature * (x - new) * (new - momentum.x[e])
                worst = max(worst, _violation(new - x, curvature, factor))
            if new != 0 or momentum.x[e] != 0:
                order[place], order[kept] = order[kept], e
                kept += 1
        counts[1] = counts[1] // 2 if uphill > 0 else counts[1] + 1
        moving = kept
        if worst < enough:
            break
    return worst, gain


@kernel
def combine(columns: Rows, numbers: Indices, w: Floats, out: Floats) -> None:
    """Add to `out` some columns, each times its entry of `w`."""
    for e in range(len(numbers)):
        if w[e] != 0:
            add_row(columns, numbers[e], w[e], out, 0, None)


class Screening(NamedTuple):
    """Safe screening: a column's `|gradient| / factor` is at most `base + rate * distance`.

    Since it was last found, it has changed by at most the column's deviation times the distance
    that the slopes have travelled (Cauchy-Schwarz). So most need not be found again.
    """

    bases: Floats
    rates: Floats
    means: Floats
    factors: Floats


@kernel
def screen(
    columns: Rows,
    bounds: Screening,
    slopes: Floats,
    w: Floats,
    distance: float,
    shift: float,
    limits: tuple[float, float],
    found: Indices,
    gradient: Floats,
) -> int:
    """List, with their gradient, the columns in use and those where it exceeds the first limit.

    One is passed over if its bound is under the second. Both allow for slopes that are off by a
    distance of `shift`. Returns how many there are.
    """
    near, safe = limits
    due = count = 0
    total = 0.0
    for j in range(len(w)):
        found[due] = j
        due += not bounds.bases[j] + bounds.rates[j] * (distance + shift) <= safe
    for i in range(len(slopes)):
        total += slopes[i]
    for place in range(due):
        j = found[place]
        fetch(columns, found[min(place + 4, due - 1)], found[min(place + 8, due - 1)], None)
        product = dot(columns, j, slopes, 0, None, None)[0] - bounds.means[j] * total
        strength = abs(product) / bounds.factors[j]
        if w[j] == 0 and strength + bounds.rates[j] * shift <= near:
            bounds.bases[j] = strength - bounds.rates[j] * distance
        else:
            bounds.bases[j] = np.inf
            found[count] = j
            gradient[count] = product
            count += 1
    return count


@kernel
def elastic_slacks(
    w: Floats, gradient: Floats, errors: Floats, factors: Floats, l1: float, l2: float
) -> tuple[float, float, float, float]:
    """An elastic net's part of the gap, for any `v` within `errors` of `-gradient`.

    Returns the scale that brings `v` within the L1 term's reach, `R(w) + R*(v) - v.w` at that
    scale, the same with no scaling, and the worst violation over `l1`. Entries with a factor of
    zero are left out.
    """
    strongest = net = l1
    for j in range(len(w)):
        if factors[j] > 0:
            strongest = max(strongest, (abs(gradient[j]) + errors[j]) / factors[j])
            net = max(net, abs(gradient[j] / factors[j] + l2 * w[j]) + errors[j] / factors[j])
    scale = l1 / strongest if strongest > l1 else 1.0
    scaled = unscaled = 0.0
    for j in range(len(w)):
        if factors[j] > 0:
            own = factors[j] * (l1 * abs(w[j]) + l2 / 2 * w[j] * w[j])
            scaled += own + scale * (gradient[j] * w[j] + errors[j] * abs(w[j]))
            worst = 0.0
            for side in range(-1, 2, 2):  # it is convex in `v`
                v = side * errors[j] - gradient[j]
                excess = max(abs(v) - l1 * factors[j], 0.0)
                worst = max(worst, own - v * w[j] + excess * excess / (2 * l2 * factors[j]))
            unscaled += worst
    return scale, scaled, unscaled if l2 > 0 else np.inf, net / l1 - 1 if l1 > 0 else 0.0
