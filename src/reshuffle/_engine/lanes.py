"""Several runs in one pass: each has a lane of a vector, and they share each read of a row.

An array with a last axis of runs is handed to compiled code as an array of vectors. The engine's
losses, rules and terms then work on it unchanged, and no sum ever crosses from one lane to another.
Only a linear model's products are written anew here, since a number of the row now meets a vector.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numba.extending import typeof_impl

from reshuffle._engine import vector_math  # noqa: F401
from reshuffle._engine.heads import Head, differentiate, evaluate, outputs
from reshuffle._engine.jit import generic, helper, kernel
from reshuffle._engine.linear import LinearTerms, coefficients, look_ahead, offset, weight
from reshuffle._engine.loop import Rule, Terms, mean_gradient, shrink, take_step
from reshuffle._engine.networks.denormals import flush_denormals, restore_flags
from reshuffle._engine.rows import Rows, entry, length
from reshuffle._engine.vectors import (
    Vector,
    VectorType,
    aligned_zeros,
    any_lane,
    lane,
    lanes,
    registers,
    splat,
    with_lane,
)
from reshuffle._types import Array, Floats, Indices

#: The rows whose margins are found at a time where no batch decides it: few enough for the cache.
SLAB = 64
#: So many dense rows meet each coefficient while it is in a register.
_TILE = 4
_SMALLEST_SCALE = 1e-100


def width() -> int:
    """The lanes of two registers, which keep a processor busy while it waits for either."""
    return 2 * registers().bytes // 8


def zeros(*shape: int) -> Floats:
    """An array with a further axis of lanes, none of whose vectors straddles a cache line."""
    return aligned_zeros(int(np.prod(shape)) * width(), np.float64).reshape(*shape, width())


class _Vectors(np.ndarray[Any, Any]):
    """An array whose items are the bytes of one vector each."""


@typeof_impl.register(_Vectors)  # type: ignore[untyped-decorator]
def _type_of_vectors(array: Array, context: Any) -> Any:
    vector = VectorType(types.float64, array.itemsize // 8)
    return types.Array(vector, array.ndim, "C", aligned=False)


def as_vectors(array: Floats) -> Array:
    """A view of a C-ordered array, in which compiled code sees the last axis as one vector."""
    return array.view(f"V{8 * array.shape[-1]}")[..., 0].view(_Vectors)


def with_vectors(part: Any) -> Any:
    """A rule or terms made for iterates in lanes, with each array like them seen as vectors."""
    return part._make(as_vectors(item) if getattr(item, "ndim", 0) == 2 else item for item in part)


class LaneByLane(NamedTuple):
    """The head of a user's loss, which is written for numbers and may not take vectors."""

    head: Head
    z: Floats  # scratch for one margin

    def outputs(self) -> int:
        return 1

    def evaluate(self, z: Floats, y: float) -> Any:
        for run in range(lanes(z[0])):
            self.z[0] = lane(z[0], run)
            z[0] = with_lane(z[0], run, evaluate(self.head, self.z, y))
        return z[0]

    def differentiate(self, z: Floats, y: float) -> None:
        for run in range(lanes(z[0])):
            self.z[0] = lane(z[0], run)
            differentiate(self.head, self.z, y)
            z[0] = with_lane(z[0], run, self.z[0])


class LaneTerms(NamedTuple):
    """A linear model's terms. `terms.z` has a vector for each output of each row of a batch."""

    terms: LinearTerms

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        terms, one, penalised = self.terms, splat(w[0], 1), coefficients(self.terms)
        _find_slopes(terms, indices, start, stop, w, one)
        for j in range(len(w)):
            out[j] = terms.l2 * w[j] if j < penalised else 0.0
        _add_slopes(terms, indices, start, stop, one / (stop - start), one / (stop - start), out)

    def shrink(self, w: Floats, step: float) -> None:
        shrink(self.terms, w, step)


@helper
def _product(rows: Rows, i: int, w: Floats) -> Vector:
    """Row i times `w`, in four sums that need not wait for each other."""
    a = b = c = d = splat(w[0], 0)
    count = length(rows, i)
    for place in range(0, count - 3, 4):
        a += _entry_times(rows, i, place, w)
        b += _entry_times(rows, i, place + 1, w)
        c += _entry_times(rows, i, place + 2, w)
        d += _entry_times(rows, i, place + 3, w)
    for place in range(count & ~3, count):
        a += _entry_times(rows, i, place, w)
    return (a + b) + (c + d)


@helper
def _entry_times(rows: Rows, i: int, place: int, w: Floats) -> Vector:
    column, x = entry(rows, i, np.uint64(place))
    return x * w[column]


@helper
def _tiled_end(rows: Rows, start: int, stop: int) -> int:
    """Where the whole tiles end. Sparse rows share no columns, and so form none."""
    return stop - (stop - start) % _TILE if rows.values.ndim == 2 else start


@helper
def _find_margins(
    terms: LinearTerms, indices: Indices, start: int, stop: int, w: Floats, scale: Vector
) -> None:
    """Leave in `terms.z` the margins of some rows, with the coefficients times `scale`."""
    rows, z, count, tiled = (
        terms.rows,
        terms.z,
        outputs(terms.head),
        _tiled_end(terms.rows, start, stop),
    )
    for k in range(count):
        part = w[k * terms.features :]
        intercept = w[coefficients(terms) + k] if len(w) > coefficients(terms) else 0.0
        for position in range(start, tiled, _TILE):
            for member in range(_TILE):
                look_ahead(terms, indices, position + member)
            first, second = indices[position], indices[position + 1]
            third, fourth = indices[position + 2], indices[position + 3]
            a = b = c = d = splat(scale, 0)
            for j in range(terms.features):
                a += _entry_times(rows, first, j, part)
                b += _entry_times(rows, second, j, part)
                c += _entry_times(rows, third, j, part)
                d += _entry_times(rows, fourth, j, part)
            at = (position - start) * count + k
            z[at], z[at + count], z[at + 2 * count], z[at + 3 * count] = a, b, c, d
        for position in range(start, stop):
            i, at = indices[position], (position - start) * count + k
            if position >= tiled:
                look_ahead(terms, indices, position)
            product = z[at] if position < tiled else _product(rows, i, part)
            z[at] = scale * product + (intercept + offset(terms, i))


@helper
def _find_slopes(
    terms: LinearTerms, indices: Indices, start: int, stop: int, w: Floats, scale: Vector
) -> None:
    """Likewise their weighted slopes."""
    _find_margins(terms, indices, start, stop, w, scale)
    count = outputs(terms.head)
    for position in range(start, stop):
        i, z = indices[position], terms.z[np.uint64((position - start) * count) :]
        differentiate(terms.head, z, terms.y[i])
        for k in range(count if len(terms.weights) else 0):
            z[k] = z[k] * terms.weights[i] if terms.weights[i] else 0.0  # a slope may be infinite


@helper
def _add_slopes(
    terms: LinearTerms,
    indices: Indices,
    start: int,
    stop: int,
    factor: Vector,
    for_intercept: Vector,
    w: Floats,
) -> None:
    """Add multiples of the gradients whose slopes are in `terms.z`."""
    rows, z, count, tiled = (
        terms.rows,
        terms.z,
        outputs(terms.head),
        _tiled_end(terms.rows, start, stop),
    )
    for k in range(count):
        part, total = w[k * terms.features :], splat(factor, 0)
        for position in range(start, tiled, _TILE):
            first, second = indices[position], indices[position + 1]
            third, fourth = indices[position + 2], indices[position + 3]
            at = (position - start) * count + k
            a, b, c, d = z[at], z[at + count], z[at + 2 * count], z[at + 3 * count]
            total += (a + b) + (c + d)
            a, b, c, d = factor * a, factor * b, factor * c, factor * d
            for j in range(terms.features):
                moved = part[j] + entry(rows, first, j)[1] * a
                moved += entry(rows, second, j)[1] * b
                moved += entry(rows, third, j)[1] * c
                part[j] = moved + entry(rows, fourth, j)[1] * d
        for position in range(tiled, stop):
            i, slope = indices[position], z[(position - start) * count + k]
            total += slope
            move = factor * slope
            for place in range(length(rows, i)):
                column, x = entry(rows, i, place)
                part[column] += x * move
        if len(w) > coefficients(terms):
            w[coefficients(terms) + k] += for_intercept * total


class Mover(Protocol):
    """Takes the updates of runs in lanes. The first `scaled` entries of `w` lack a factor."""

    @property
    def scaled(self) -> int: ...

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turn: int, batch: int, step: Vector
    ) -> Vector:
        """Take one update, and return the factor that `w` then lacks."""


@generic
def move(
    mover: Mover, w: Floats, scale: Vector, visit: Indices, turn: int, batch: int, step: Vector
) -> Vector:
    return mover.move(w, scale, visit, turn, batch, step)


class PlainMover(NamedTuple):
    """Plain SGD on a linear model with no L1 term. A step costs the rows' non-zeros."""

    terms: LinearTerms
    scaled: int

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turn: int, batch: int, step: Vector
    ) -> Vector:
        start = turn * batch
        stop = min(start + batch, len(visit))
        _find_slopes(self.terms, visit, start, stop, w, scale)
        pull = step * (-1 / batch)  # every row weighs the same, in a short last batch too
        scale = scale + scale * (pull * ((stop - start) * self.terms.l2))
        if any_lane(abs(scale) < _SMALLEST_SCALE):
            scale = _settle(w, self.scaled, scale)
        _add_slopes(self.terms, visit, start, stop, pull / scale, pull, w)
        return scale


class RuleMover(NamedTuple):
    """Any terms under any rule that treats each coordinate alone. A step costs O(dim)."""

    terms: Terms
    rule: Rule
    g: Floats
    scaled: int = 0

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turn: int, batch: int, step: Vector
    ) -> Vector:
        take_step(self.terms, self.rule, w, self.g, visit, turn, batch, step)
        return scale


@helper
def _settle(w: Floats, scaled: int, scale: Vector) -> Vector:
    """Make `w` the true iterates. Returns the factor that they then lack."""
    for j in range(scaled):
        w[j] *= scale
    return splat(scale, 1)


@kernel
def follow(
    mover: Mover,
    w: Floats,
    indices: Indices,
    steps: Floats,
    batch: int | None,
    marks: Indices,
    trail: Floats,
) -> None:
    """Run a chunk of (epochs, samples), and copy `w` to `trail[k]` after `marks[k]` updates.

    `steps` has a column for each update, or one for all. None for `batch` compiles for single rows.
    """
    flags, size, scale = flush_denormals(), 1 if batch is None else batch, splat(w[0], 1)
    done = kept = 0
    for epoch in range(len(indices)):
        visit = indices[epoch]
        for turn in range(-(-len(visit) // size)):
            step = steps[epoch, min(turn, steps.shape[1] - 1)]
            scale = move(mover, w, scale, visit, turn, size, step)
            done += 1
            if kept < len(marks) and done == marks[kept]:
                for j in range(len(w)):
                    trail[kept, j] = w[j] * scale if j < mover.scaled else w[j]
                kept += 1
    _settle(w, mover.scaled, scale)
    restore_flags(flags)


@kernel
def add_values(terms: LinearTerms, indices: Indices, points: Floats, out: Floats) -> None:
    """Add to `out[k]` the sum over these rows of the loss and the penalties at `points[k]`."""
    flags, count = flush_denormals(), outputs(terms.head)
    for k in range(len(points)):
        w = points[k]
        total = penalties = splat(w[0], 0)
        for start in range(0, len(indices), SLAB):
            stop = min(start + SLAB, len(indices))
            _find_margins(terms, indices, start, stop, w, splat(total, 1))
            for position in range(start, stop):
                i, z = indices[position], terms.z[np.uint64((position - start) * count) :]
                if weight(terms, i):
                    total += weight(terms, i) * evaluate(terms.head, z, terms.y[i])
        for j in range(coefficients(terms)):
            penalties += (terms.l2 / 2 * abs(w[j]) + terms.l1) * abs(w[j])
        out[k] += total + len(indices) * penalties
    restore_flags(flags)


@kernel
def add_gradients(terms: Terms, indices: Indices, w: Floats, g: Floats, out: Floats) -> None:
    """Add to `out` the sum of these rows' gradients. `g` is scratch."""
    for start in range(0, len(indices), SLAB):
        stop = min(start + SLAB, len(indices))
        mean_gradient(terms, indices, start, stop, w, g)
        for j in range(len(w)):
            out[j] += (stop - start) * g[j]
