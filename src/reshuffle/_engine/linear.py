"""This module has linear models' terms, and steps that cost O(non-zeros), penalties included."""

from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.heads import Head, differentiate, evaluate, outputs
from reshuffle._engine.jit import generic, helper, kernel, ordered
from reshuffle._engine.loop import mean_gradient
from reshuffle._engine.rows import Rows, add_row, dot, entry, fetch, length, soft
from reshuffle._engine.samples import mean_value
from reshuffle._engine.vectors import index_at, prefetch_item
from reshuffle._types import Floats, Indices

_SMALLEST_SCALE = 1e-60


class LinearTerms(NamedTuple):
    """`w` holds the coefficients of each output in turn, then any intercepts."""

    rows: Rows
    y: Floats
    weights: Floats  # empty if all are 1
    offsets: Floats  # empty if all are 0
    head: Head
    features: int
    l2: float
    l1: float
    z: Floats  # scratch, twice as long as there are outputs
    queue: Indices  # scratch, for `fetch`

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        for j in range(len(w)):
            out[j] = self.l2 * w[j] if j < coefficients(self) else 0.0
        for position in range(start, stop):
            look_ahead(self, indices, position)
            _find_slopes(self, indices[position], w, 1.0)
            _add_slopes(self, indices[position], 1 / (stop - start), 1 / (stop - start), out)

    def mean_value(self, indices: Indices, w: Floats) -> Any:
        total = squares = 0.0
        for i in indices:
            if weight(self, i):
                _find_margins(self, i, w, 1.0)
                total += weight(self, i) * evaluate(self.head, self.z, self.y[i])
        for j in range(coefficients(self) if self.l2 else 0):
            squares += w[j] * w[j]
        return total / len(indices) + self.l2 / 2 * squares

    def shrink(self, w: Floats, step: float) -> None:
        if self.l1 > 0:
            for j in range(coefficients(self)):
                w[j] = soft(w[j], step * self.l1)


@helper
def coefficients(terms: LinearTerms) -> int:
    return terms.features * outputs(terms.head)


@helper
def weight(terms: LinearTerms, i: int) -> float:
    return terms.weights[i] if len(terms.weights) else 1.0


@helper
def offset(terms: LinearTerms, i: int) -> float:
    return terms.offsets[i] if len(terms.offsets) else 0.0


@helper
def look_ahead(terms: LinearTerms, indices: Indices, position: int) -> int:
    """A shuffled pass is bound by cache misses: ask early for the rows to come. Returns one."""
    last = len(indices) - 1
    later: int = index_at(indices, min(position + 16, last))
    fetch(terms.rows, index_at(indices, min(position + 6, last)), later, terms.queue)
    fetch_target(terms, later)
    return later


@helper
def fetch_target(terms: LinearTerms, i: int) -> None:
    """Ask for all that belongs to row i, but for the row itself."""
    prefetch_item(terms.y, i)
    if len(terms.weights):
        prefetch_item(terms.weights, i)
    if len(terms.offsets):
        prefetch_item(terms.offsets, i)


@helper
def make_margins(terms: LinearTerms, i: int, z: Floats, w: Floats, scale: Any) -> None:
    """Turn row i's products into its margins, with the coefficients times `scale`."""
    first_intercept = coefficients(terms)
    for k in range(outputs(terms.head)):
        intercept = w[first_intercept + k] if len(w) > first_intercept else 0.0
        z[k] = scale * z[k] + (intercept + offset(terms, i))


@helper
def make_slopes(terms: LinearTerms, i: int, z: Floats) -> None:
    """Turn row i's margins into its weighted slopes."""
    differentiate(terms.head, z, terms.y[i])
    for k in range(outputs(terms.head) if len(terms.weights) else 0):
        z[k] = z[k] * terms.weights[i] if terms.weights[i] else 0.0  # a slope may be infinite


@helper
def _find_margins(terms: LinearTerms, i: int, w: Floats, scale: float) -> None:
    """Leave them in `terms.z`."""
    for k in range(outputs(terms.head)):
        terms.z[k] = dot(terms.rows, i, w, k * terms.features, None, terms.queue)[0]
    make_margins(terms, i, terms.z, w, scale)


@helper
def _find_slopes(terms: LinearTerms, i: int, w: Floats, scale: float) -> None:
    _find_margins(terms, i, w, scale)
    make_slopes(terms, i, terms.z)


@ordered  # or a division would be moved to where it must wait for the slope
def _add_slopes(terms: LinearTerms, i: int, factor: float, for_intercept: float, w: Floats) -> None:
    """Add multiples of the gradient whose slopes are in `terms.z`."""
    first_intercept = coefficients(terms)
    for k in range(outputs(terms.head)):
        if terms.z[k] != 0:
            add_row(terms.rows, i, factor * terms.z[k], w, k * terms.features, terms.queue)
            if len(w) > first_intercept:
                w[first_intercept + k] += for_intercept * terms.z[k]


@generic
def prox(penalty: Any, w: float, step: float) -> Any:
    return penalty.prox(w, step)


class PenalisedTerms(NamedTuple):
    """These terms take any penalty, at O(dim) a step. Those in `terms` must have none."""

    terms: Any
    l2: float
    penalty: Any
    factors: Floats  # for each entry of `w`, as are the bounds
    low: Floats
    high: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        mean_gradient(self.terms, indices, start, stop, w, out)
        for j in range(len(w)):
            out[j] += self.l2 * self.factors[j] * w[j]

    def mean_value(self, indices: Indices, w: Floats) -> Any:
        squares = 0.0
        for j in range(len(w)):
            squares += self.factors[j] * w[j] * w[j]
        return mean_value(self.terms, indices, w) + self.l2 / 2 * squares

    def shrink(self, w: Floats, step: float) -> None:
        for j in range(len(w)):
            if self.factors[j] > 0:
                w[j] = prox(self.penalty, w[j], step * self.factors[j])
            w[j] = min(max(w[j], self.low[j]), self.high[j])


class Backlog(NamedTuple):
    """It holds what every step owes to every coefficient, paid only when a row touches it.

    Step t does `v = soft(v - tick * drift, tick * l1)` with `tick = clock[t + 1] - clock[t]`.
    """

    drift: Floats
    clock: Floats
    paid: Indices  # for each coefficient, the number of steps applied


@helper
def _catch_up(backlog: Backlog, l1: float, v: Floats, j: int, now: int) -> None:
    clock, drift, then = backlog.clock, backlog.drift[j], backlog.paid[j]
    backlog.paid[j] = now
    value = v[j]
    if l1 > 0 and abs(drift) > l1 and value * drift > 0:
        # Heading through zero, where the speed changes: replay the step that gets there.
        speed = abs(drift) + l1
        arrival = clock[then] + abs(value) / speed
        if arrival < clock[now]:
            before, after = then, now
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (middle, after) if clock[middle] <= arrival else (before, middle)
            value -= np.sign(value) * speed * (clock[before] - clock[then])
            tick = clock[after] - clock[before]
            value, then = soft(value - tick * drift, tick * l1), after
    elapsed = clock[now] - clock[then]
    v[j] = soft(value - elapsed * drift, elapsed * l1)


@helper
def _settle_row(terms: LinearTerms, backlog: Backlog, i: int, v: Floats, now: int) -> None:
    for k in range(outputs(terms.head)):
        for place in range(length(terms.rows, i)):
            j = k * terms.features + int(np.int64(entry(terms.rows, i, place)[0]))
            _catch_up(backlog, terms.l1, v, j, now)


@helper
def _settle(terms: LinearTerms, backlog: Backlog | None, v: Floats, now: int, scale: float) -> None:
    """Make `v` the true iterate."""
    for j in range(coefficients(terms)):
        if backlog is not None:
            _catch_up(backlog, terms.l1, v, j, now)
        v[j] *= scale
    if backlog is not None:
        backlog.clock[now] = 0.0


@kernel
def descend(
    terms: LinearTerms,
    v: Floats,
    indices: Indices,
    steps: Floats,
    slopes: Floats | None,
    backlog: Backlog | None,
    anchor: Floats | None,
    table: Floats | None,
) -> None:
    """Run proximal SGD; or SVRG, given an `anchor`; or SAGA, given a `table` of slopes.

    The coefficients are `scale * v`, so the L2 term costs one multiplication a step. `slopes` is
    scratch with a row for each sample of a batch; None, for plain single steps, spares the copies.
    """
    z, batch, count = terms.z, 1 if slopes is None else len(slopes), outputs(terms.head)
    for epoch in range(len(indices)):
        visit, scale = indices[epoch], 1.0
        if backlog is not None:
            for j in range(len(backlog.paid)):
                backlog.paid[j] = 0
        for turn in range(steps.shape[1]):
            step, start = steps[epoch, turn], turn * batch
            size = 1 if slopes is None else min(batch, len(visit) - start)
            if size < batch:  # every row weighs the same, in a short last batch too
                step *= size / batch
            for member in range(size):
                i = index_at(visit, start + member)
                if backlog is not None:
                    _settle_row(terms, backlog, i, v, turn)
                _find_slopes(terms, i, v, scale)
                later = look_ahead(terms, visit, start + member)  # while the slopes are awaited
                if table is not None:
                    prefetch_item(table, count * later)
                if slopes is not None:
                    for k in range(count):
                        slopes[member, k] = z[k]

            decayed = scale * (1 - step * terms.l2)
            if decayed < _SMALLEST_SCALE:
                _settle(terms, backlog, v, turn, decayed)
                decayed = 1.0
            scale = decayed
            for member in range(size):
                i = index_at(visit, start + member)
                if anchor is not None:
                    _find_slopes(terms, i, anchor, 1.0)
                if slopes is not None:
                    for k in range(count):
                        known = 0.0 if anchor is None else z[k]
                        z[k] = slopes[member, k] - (known if table is None else table[i, k])
                _add_slopes(terms, i, -step / (size * scale), -step / size, v)

            if backlog is not None:
                backlog.clock[turn + 1] = backlog.clock[turn] + step / scale
                for k in range(count if len(v) > coefficients(terms) else 0):
                    v[coefficients(terms) + k] -= step * backlog.drift[coefficients(terms) + k]
                if table is not None and slopes is not None:
                    for member in range(size):
                        i = index_at(visit, start + member)
                        _settle_row(terms, backlog, i, v, turn + 1)
                        for k in range(count):
                            z[k], table[i, k] = slopes[member, k] - table[i, k], slopes[member, k]
                        _add_slopes(terms, i, 1 / len(table), 1 / len(table), backlog.drift)
        _settle(terms, backlog, v, steps.shape[1], scale)
