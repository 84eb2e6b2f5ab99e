"""This module takes several runs in one pass. Each has a lane, and they share each read of a row.

An array with a last axis of runs is handed to compiled code as an array of vectors. The engine's
losses, rules and terms then work on it unchanged, and no sum ever crosses from one lane to another.
Only a linear model's products are written anew, since a number of the row now meets a vector.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numba.extending import typeof_impl

from reshuffle._engine import vector_math  # noqa: F401
from reshuffle._engine.denormals import flush_denormals, restore_flags
from reshuffle._engine.heads import Head, differentiate, evaluate, outputs
from reshuffle._engine.jit import generic, helper, kernel
from reshuffle._engine.lane_rows import TILE, add_rows, find_overlaps, find_products
from reshuffle._engine.linear import LinearTerms, coefficients, make_margins, make_slopes, weight
from reshuffle._engine.loop import Rule, Terms, mean_gradient, shrink, take_step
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
SMALLEST_SCALE = 1e-100


def width() -> int:
    """Count the lanes of two registers, which keep a processor busy while it waits for either."""
    return 2 * registers().bytes // 8


def zeros(*shape: int, lanes: int | None = None) -> Floats:
    """Make an array with a further axis of lanes, whose vectors do not straddle cache lines."""
    shape = *shape, lanes or width()
    return aligned_zeros(math.prod(shape), np.float64).reshape(shape)


def side_by_side() -> int:
    """So many vectors can be joined into one before a tile's sums outgrow the registers."""
    return registers().number // 16


class _Vectors(np.ndarray[Any, Any]):
    """Each item of this array is the bytes of one vector."""


@typeof_impl.register(_Vectors)  # type: ignore[untyped-decorator]
def _type_of_vectors(array: Array, context: Any) -> Any:
    vector = VectorType(types.float64, array.itemsize // 8)
    return types.Array(vector, array.ndim, "C", aligned=False)


def as_vectors(array: Floats) -> Array:
    """View a C-ordered array so that compiled code sees its last axis as one vector."""
    return array.view(f"V{8 * array.shape[-1]}")[..., 0].view(_Vectors)


def with_vectors(part: Any) -> Any:
    """Return a rule or terms for runs in lanes, with each array like `w` seen as vectors."""
    return part._make(as_vectors(item) if getattr(item, "ndim", 0) == 2 else item for item in part)


class LaneByLane(NamedTuple):
    """This head runs a user's loss, which is written for numbers and may not take vectors."""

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
    """These are a linear model's terms. `terms.z` has a vector for each margin of a batch."""

    terms: LinearTerms

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        terms, one, penalised = self.terms, splat(w[0], 1), coefficients(self.terms)
        _find_slopes(terms, indices, start, stop, w, one)
        for j in range(len(w)):
            out[j] = terms.l2 * w[j] if j < penalised else 0.0
        add_rows(terms, indices, start, stop, one / (stop - start), out)
        _add_intercepts(terms, terms.z, stop - start, one / (stop - start), out)

    def shrink(self, w: Floats, step: float) -> None:
        shrink(self.terms, w, step)


@helper
def _find_slopes(
    terms: LinearTerms, indices: Indices, start: int, stop: int, w: Floats, scale: Vector
) -> None:
    """Leave in `terms.z` the weighted slopes of some rows."""
    find_products(terms, indices, start, stop, w)
    for member in range(stop - start):
        i, z = indices[start + member], terms.z[member * outputs(terms.head) :]
        make_margins(terms, i, z, w, scale)
        make_slopes(terms, i, z)


@helper
def _add_intercepts(terms: LinearTerms, z: Floats, rows: int, factor: Vector, w: Floats) -> None:
    """Add to the intercepts a multiple of the slopes of so many rows."""
    count = outputs(terms.head)
    for k in range(len(w) - coefficients(terms)):
        total = splat(factor, 0)
        for member in range(rows):
            total += z[member * count + k]
        w[coefficients(terms) + k] += factor * total


class Mover(Protocol):
    """A mover takes the updates of runs in lanes."""

    @property
    def scaled(self) -> int:
        """So many entries of `w` lack a factor, so that the L2 term costs one multiplication."""

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turns: range, batch: int, steps: Floats
    ) -> Vector:
        """Take some updates of an epoch, and return the factor that `w` then lacks."""


@generic
def move(
    mover: Mover, w: Floats, scale: Vector, visit: Indices, turns: range, batch: int, steps: Floats
) -> Vector:
    return mover.move(w, scale, visit, turns, batch, steps)


@helper
def _step(steps: Floats, turn: int) -> Vector:
    """An epoch has a step for each update, or one for all."""
    return steps[min(turn, len(steps) - 1)]


class RuleMover(NamedTuple):
    """It takes any terms, and any rule that treats each coordinate alone. A step costs O(dim)."""

    terms: Terms
    rule: Rule
    g: Floats
    scaled: int = 0

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turns: range, batch: int, steps: Floats
    ) -> Vector:
        for turn in turns:
            take_step(self.terms, self.rule, w, self.g, visit, turn, batch, _step(steps, turn))
        return scale


class PlainMover(NamedTuple):
    """It takes plain steps on a linear model with no L1 term, at the cost of the non-zeros."""

    terms: LinearTerms
    scaled: int

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turns: range, batch: int, steps: Floats
    ) -> Vector:
        terms = self.terms
        for turn in turns:
            start = turn * batch
            stop = min(start + batch, len(visit))
            _find_slopes(terms, visit, start, stop, w, scale)
            pull = _step(steps, turn) * (-1 / batch)  # in a short last batch too
            scale = _kept_in_range(w, self.scaled, scale * (1 + pull * (stop - start) * terms.l2))
            add_rows(terms, visit, start, stop, pull / scale, w)
            _add_intercepts(terms, terms.z, stop - start, pull, w)
        return scale


class TileMover(NamedTuple):
    """It does so for single dense rows, with a tile of steps for each sweep of the coefficients.

    A step adds a multiple of its row to `w`. So a later row's margin is its product with the old
    `w`, plus those multiples of its products with the earlier rows. Chronopoulos and Gear (1989)
    rearrange conjugate gradients in a like way, as an s-step method.
    """

    terms: LinearTerms
    scaled: int
    overlaps: Floats  # scratch, (TILE, TILE)

    def move(
        self, w: Floats, scale: Vector, visit: Indices, turns: range, batch: int, steps: Floats
    ) -> Vector:
        terms, multiples, count = self.terms, self.terms.z, outputs(self.terms.head)
        for start in range(turns.start, turns.stop, TILE):
            stop = min(start + TILE, turns.stop)
            find_products(terms, visit, start, stop, w)
            find_overlaps(terms, visit, start, self.overlaps)
            for member in range(stop - start):
                i, step = visit[start + member], _step(steps, start + member)
                z, decay = multiples[member * count :], 1 - step * terms.l2
                make_margins(terms, i, z, w, scale)
                for k in range(count):
                    for earlier in range(member):
                        z[k] += self.overlaps[member, earlier] * multiples[earlier * count + k]
                        multiples[earlier * count + k] *= decay
                make_slopes(terms, i, z)
                _add_intercepts(terms, z, 1, -step, w)
                for k in range(count):
                    z[k] *= -step
                scale *= decay
            scale = _kept_in_range(w, self.scaled, scale)
            add_rows(terms, visit, start, stop, 1 / scale, w)
        return scale


def plain_mover(terms: LinearTerms, batch: int) -> Mover:
    """Return the quickest way to take plain steps on these rows."""
    if batch == 1 and terms.rows.values.ndim == 2:
        return TileMover(terms, coefficients(terms), np.empty((TILE, TILE)))
    return PlainMover(terms, coefficients(terms))


@helper
def _kept_in_range(w: Floats, scaled: int, scale: Vector) -> Vector:
    """Return the factor that `w` lacks, having paid it if it was about to underflow in a lane."""
    if not any_lane(abs(scale) < SMALLEST_SCALE):
        return scale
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

    None for `batch` compiles a loop for single rows.
    """
    flags, size, scale = flush_denormals(), 1 if batch is None else batch, splat(w[0], 1)
    updates, kept = -(-indices.shape[1] // size), 0
    for epoch in range(len(indices)):
        turn = 0
        while turn < updates:
            mark = marks[kept] - epoch * updates if kept < len(marks) else updates + 1
            stop = min(mark, updates)
            scale = move(mover, w, scale, indices[epoch], range(turn, stop), size, steps[epoch])
            turn = stop
            if turn == mark:
                for j in range(len(w)):
                    trail[kept, j] = w[j] * scale if j < mover.scaled else w[j]
                kept += 1
    for j in range(mover.scaled):
        w[j] *= scale
    restore_flags(flags)


@kernel
def add_values(terms: LinearTerms, indices: Indices, points: Floats, out: Floats) -> None:
    """Add to `out[k]` the sum over these rows of the loss and the penalties at `points[k]`."""
    flags = flush_denormals()
    for k in range(len(points)):
        w = points[k]
        total = penalties = splat(w[0], 0)
        for start in range(0, len(indices), SLAB):
            stop = min(start + SLAB, len(indices))
            find_products(terms, indices, start, stop, w)
            for member in range(stop - start):
                i, z = indices[start + member], terms.z[member * outputs(terms.head) :]
                make_margins(terms, i, z, w, splat(total, 1))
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
