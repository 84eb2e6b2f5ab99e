"""These kernels minimise a quadratic model plus a penalty by coordinate descent.

The updates are glmnet's (Friedman, Hastie and Tibshirani, 2010).
An entry's violation is how far its slope is from one that the penalty balances, over its factor.
A `box` has the entries' lower bounds in its first row and their upper bounds in its second.
"""

from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.linear import prox
from reshuffle._engine.rows import Rows, add_row, dot, entry, fetch, length, squared_norm
from reshuffle._types import Floats, Indices

#: Stands in for a curvature of zero.
_FLAT = 1e-100
#: Below this share of a column's curvature, what the intercept leaves of it is mere rounding.
_CANCELLED = 1e-10
#: A probability counts as at least this far from 1.
_LEAST_DOUBT = 1e-12


@helper
def _minimiser(
    penalty: Any,
    factor: float,
    box: Floats | None,
    e: int,
    x: float,
    slope: float,
    curvature: float,
) -> Any:
    """Minimise entry e's penalty plus the parabola that has this slope at `x`."""
    step = 1 / curvature
    new = x - slope * step
    if factor > 0:
        new = prox(penalty, new, factor * step)
    return new if box is None else min(max(new, box[0, e]), box[1, e])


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

    Returns True as soon as a sweep meets no violation as large as `enough`.
    """
    for _ in range(sweeps):
        worst = 0.0
        for j in range(len(step)):
            curvature = hessian[j, j]
            x = theta[j] + step[j]
            new = _minimiser(penalty, factors[j], box, j, x, slope[j], max(curvature, _FLAT))
            if new != x and (curvature > 0 or abs(new) < abs(x)):
                step[j] = new - theta[j]
                worst = max(worst, _violation(new - x, curvature, factors[j]))
                for other in range(len(step)):
                    slope[other] += (new - x) * hessian[j, other]
        if worst < enough:
            return True
    return False


class Residual(NamedTuple):
    """This models one output. Its intercept follows each move exactly, which centres columns."""

    #: The slope in each row's margin, and last that in the intercept.
    slopes: Floats
    #: Each row's curvature, times its share of the weight. One number may stand for all.
    curvatures: Floats
    #: The inverse of the curvature in the intercept, or zero if there is no intercept.
    inverse: float


class Softmax(NamedTuple):
    """This models several classes, which take turns in the `Residual`.

    With `D` the change of a class's margins and `B = shares p D`, its slopes are those at the start
    plus `B - p sum(B)`.
    """

    #: For each class, the slopes at the start plus `B`, then the intercept's move. Last, `sum(B)`.
    state: Floats
    probabilities: Floats
    shares: Floats
    #: Each intercept's slope apart from the rows'. It is empty if there are no intercepts.
    linear: Floats


class Movable(NamedTuple):
    """These entries may move. An entry's slope is `linear + ridge x` and that of the rows."""

    #: The entries of output k are those from `starts[k]` to `starts[k + 1]`.
    starts: Indices
    columns: Indices
    x: Floats
    linear: Floats
    ridge: Floats
    factors: Floats
    #: A column's product with the curvatures, and its second derivative. Zero asks to find both.
    sums: Floats
    diagonal: Floats


class Inertia(NamedTuple):
    """One call of `descend` hands this to the next."""

    #: The entries after the last sweep but one. The model's state, now and then.
    x: Floats
    state: Floats
    earlier_state: Floats
    #: The order of the outputs, and of each one's entries. From `resting` on, they rest at zero.
    outputs: Indices
    order: Indices
    resting: Indices
    #: The number of all sweeps so far, and the number that the momentum goes by.
    counts: Indices
    #: What is left to prefetch of the next column.
    queue: Indices


@helper
def _column_sums(columns: Rows, j: int, weights: Floats) -> tuple[float, float]:
    total = square = 0.0
    if len(weights) == 1:
        for place in range(length(columns, j)):
            x = entry(columns, j, place)[1]
            total += x
            square += x * x
        return weights[0] * total, weights[0] * square
    for place in range(length(columns, j)):
        i, x = entry(columns, j, place)
        total += weights[i] * x
        square += weights[i] * x * x
    return total, square


@kernel
def measure(columns: Rows, weights: Floats, sums: Floats, squares: Floats) -> None:
    """Find the weighted sum of each column, and of its squares."""
    for j in range(len(sums)):
        sums[j], squares[j] = _column_sums(columns, j, weights)


@helper
def _begin_turn(softmax: Softmax, k: int, residual: Residual) -> float:
    """Write the model of class k into the residual, and return its `inverse`."""
    state, n = softmax.state, len(softmax.shares)
    last = len(state) - 1
    slope = curvature = 0.0
    for i in range(n):
        p = softmax.probabilities[k, i]
        own_slope = state[k, i] - p * state[last, i]
        own_curvature = softmax.shares[i] * p * max(1 - p, _LEAST_DOUBT)
        residual.slopes[i], residual.curvatures[i] = own_slope, own_curvature
        slope += own_slope
        curvature += own_curvature
    if not (len(softmax.linear) and curvature > 0):
        return 0.0
    residual.slopes[n] = slope + softmax.linear[k]
    return 1 / curvature


@helper
def _end_turn(softmax: Softmax, k: int, residual: Residual, move: float) -> None:
    """Take what class k's entries did to the residual, and this move of its intercept."""
    state, n = softmax.state, len(softmax.shares)
    last = len(state) - 1
    state[k, n] += move
    for i in range(n):
        p = softmax.probabilities[k, i]
        before = state[k, i] - p * state[last, i]
        after = residual.slopes[i] + move * residual.curvatures[i]
        change = (after - before) / max(1 - p, _LEAST_DOUBT)
        state[k, i] += change
        state[last, i] += change


@helper
def _add_column(columns: Rows, j: int, change: float, residual: Residual, queue: Indices) -> None:
    if len(residual.curvatures) == 1:
        add_row(columns, j, change * residual.curvatures[0], residual.slopes, 0, queue)
    else:
        for place in range(length(columns, j)):
            i, x = entry(columns, j, place)
            residual.slopes[i] += change * x * residual.curvatures[i]


@helper
def _shuffle(order: Indices, start: int, stop: int, seed: int) -> None:
    """Fisher and Yates's shuffle of some entries, by Knuth's congruential generator."""
    state = np.uint64(seed)
    half = np.uint64(32)
    for place in range(start, stop):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.uint64(start) + ((state >> half) * np.uint64(place - start + 1) >> half)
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
    residual: Residual,
    softmax: Softmax | None,
    entries: Movable,
    penalty: Any,
    box: Floats | None,
    inertia: Inertia,
    sweeps: int,
    enough: float,
) -> tuple[float, float]:
    """Make reshuffled sweeps with Nesterov's momentum, which is cut back when it leads uphill.

    They end once one meets no violation as large as `enough`. Entries at rest at zero are visited
    only by the first sweep and by that one. Returns the last one's worst violation and least gain.
    """
    order, counts, queue, slopes = inertia.order, inertia.counts, inertia.queue, residual.slopes
    worst = gain = 0.0
    for sweep in range(sweeps):
        share = max(counts[1] - 1, 0) / (counts[1] + 2)
        _extrapolate(entries.x, inertia.x, share)
        _extrapolate(inertia.state, inertia.earlier_state, share)
        counts[0] += 1
        _shuffle(inertia.outputs, 0, len(inertia.outputs), counts[0])
        worst = gain = uphill = 0.0
        for k in inertia.outputs:
            inverse = residual.inverse if softmax is None else _begin_turn(softmax, k, residual)
            kept, stop = entries.starts[k], entries.starts[k + 1]
            resting = inertia.resting[k] if sweep else stop
            _shuffle(order, kept, resting, counts[0])
            for place in range(kept, stop):
                if place == resting and worst >= enough:
                    break
                fetch(columns, entries.columns[order[min(place + 2, stop - 1)]], 0, queue)
                e = order[place]
                j, x, factor = entries.columns[e], entries.x[e], entries.factors[e]
                if entries.diagonal[e] == 0:
                    entries.sums[e], square = _column_sums(columns, j, residual.curvatures)
                    centred = max(square - inverse * entries.sums[e] ** 2, _CANCELLED * square)
                    if centred + entries.ridge[e] == 0:  # no row of the column is curved
                        centred = _CANCELLED * squared_norm(columns, j) / len(slopes) + _FLAT
                    entries.diagonal[e] = centred + entries.ridge[e]
                curvature = entries.diagonal[e]
                slope = dot(columns, j, slopes, 0, None, queue)[0]
                slope += entries.linear[e] + entries.ridge[e] * x
                slope -= entries.sums[e] * inverse * slopes[-1]
                new = _minimiser(penalty, factor, box, e, x, slope, curvature)
                if new != x:
                    _add_column(columns, j, new - x, residual, queue)
                    slopes[-1] += (new - x) * entries.sums[e]
                    entries.x[e] = new
                    gain += curvature * (new - x) ** 2 / 2
                    uphill += curvature * (x - new) * (new - inertia.x[e])
                    worst = max(worst, _violation(new - x, curvature, factor))
                if new != 0 or inertia.x[e] != 0:
                    order[place], order[kept] = order[kept], e
                    kept += 1
            inertia.resting[k] = kept
            if softmax is not None:
                _end_turn(softmax, k, residual, -inverse * slopes[-1])
        counts[1] = counts[1] // 2 if uphill > 0 else counts[1] + 1
        if worst < enough:
            break
    return worst, gain


@kernel
def combine(columns: Rows, numbers: Indices, offsets: Indices, w: Floats, out: Floats) -> None:
    """Add each numbered column, times its entry of `w`, to `out` from its offset on."""
    for e in range(len(numbers)):
        if w[e] != 0:
            add_row(columns, numbers[e], w[e], out, offsets[e], None)


class Screening(NamedTuple):
    """Safe screening: an entry's `|gradient| / factor` is at most `base + rate * distance`.

    Since it was last found, it has changed by at most the column's deviation times the distance
    that the slopes have travelled (Cauchy-Schwarz). So most need not be found again.
    """

    #: It has a row for each output, and is infinite for the entries that were last listed.
    bases: Floats
    rates: Floats
    means: Floats
    factors: Floats
    #: These take the output, the column and the gradient of each listed entry.
    outputs: Indices
    columns: Indices
    gradient: Floats


@kernel
def screen(
    columns: Rows,
    bounds: Screening,
    slopes: Floats,
    theta: Floats,
    scale: float,
    distance: float,
    shift: float,
    limit: float,
) -> int:
    """List and count the entries that are not zero, or whose `|gradient| / factor` passes a limit.

    It allows for slopes that are off by a distance of `shift`. That, the limit and the bounds are
    in units of `scale`.
    """
    found, count = bounds.columns, 0
    n = len(slopes) // len(bounds.bases)
    for k in range(len(bounds.bases)):
        due, total = count, 0.0
        for j in range(len(bounds.rates)):
            found[due] = j
            due += not bounds.bases[k, j] + bounds.rates[j] * (distance + shift) <= limit
        for i in range(n):
            total += slopes[np.uint64(k * n + i)]
        for place in range(count, due):
            j = found[place]
            fetch(columns, found[min(place + 4, due - 1)], found[min(place + 8, due - 1)], None)
            product = dot(columns, j, slopes, k * n, None, None)[0] - bounds.means[j] * total
            strength = abs(product) / (scale * bounds.factors[j])
            if theta[j, k] == 0 and strength + bounds.rates[j] * shift <= limit:
                bounds.bases[k, j] = strength - bounds.rates[j] * distance
            else:
                bounds.bases[k, j] = np.inf
                bounds.outputs[count], found[count], bounds.gradient[count] = k, j, product
                count += 1
    return count


@kernel
def elastic_slacks(
    w: Floats, gradient: Floats, errors: Floats, factors: Floats, l1: float, l2: float
) -> tuple[float, float, float, float]:
    """Bound an elastic net's part of the gap, for any `v` within `errors` of `-gradient`.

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
