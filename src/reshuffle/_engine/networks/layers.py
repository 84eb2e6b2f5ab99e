"""The network kernels share these layouts of flat arrays, activations and losses."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reshuffle._engine import heads, vector_math  # noqa: F401 (it lets a function take vectors)
from reshuffle._engine.jit import helper
from reshuffle._engine.rows import Rows, entry
from reshuffle._engine.vectors import (
    Vector,
    aligned_zeros,
    lanes,
    load_wide,
    store,
    where,
    wide,
)
from reshuffle._types import Array, Floats, Indices

# Codes rather than parts: a branch for each layer costs nothing, and one compilation serves all.
RELU, TANH, SIGMOID, IDENTITY = range(4)
#: Log-odds that no sum could register. They would breed denormal numbers, so they count as none.
_NO_ODDS = -46
_PAGE = 4096

Layer: TypeAlias = Any
"""A record of `_LAYER`."""
_LAYER = np.dtype(
    [
        ("inputs", np.int64),
        ("outputs", np.int64),
        ("stride", np.int64),  # the length of a row of weights
        ("weights", np.int64),  # where its (inputs, stride) matrix starts
        ("bias", np.int64),  # where its bias starts, as one more row
        ("first_row", np.int64),  # how many rows the layers below have, biases included
        ("source", np.int64),  # where its inputs start among the units
        ("target", np.int64),  # where its outputs start among the units
    ]
)


def lay_out(
    widths: Sequence[int], strides: Sequence[int], rooms: Sequence[int], blank_rows: int = 0
) -> Array:
    """Make the table of layers, from the length of each one's rows and the room for each level."""
    layers = np.empty(len(strides), _LAYER)
    weights = first_row = source = 0
    for k, stride in enumerate(strides):
        inputs = widths[k]
        bias = weights + inputs * stride
        target = source + rooms[k]
        layers[k] = inputs, widths[k + 1], stride, weights, bias, first_row, source, target
        weights = bias + (1 + blank_rows) * stride
        first_row += inputs + 1
        source = target
    return layers


@contextmanager
def padded(layers: Array, public: Floats, spare: int) -> Iterator[Floats]:
    """Lend an aligned copy of an array that is laid out like `w`, with the strides of `layers`.

    It is copied back unless the work fails.
    """
    # On a page each: a load waits for any recent store that has the same place in another page.
    length = layers["bias"][-1] + layers["stride"][-1] + spare
    copy = aligned_zeros(length, public.dtype, _PAGE)
    twins, start = [], 0
    for m, n, stride, at in layers[["inputs", "outputs", "stride", "weights"]].tolist():
        rows = public[start : start + (m + 1) * n].reshape(m + 1, n)
        twins.append((rows, copy[at : at + (m + 1) * stride].reshape(m + 1, stride)[:, :n]))
        start += rows.size
    for rows, copied in twins:
        copied[:] = rows
    yield copy
    for rows, copied in twins if public.flags.writeable else ():
        rows[:] = copied


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Conversion(NamedTuple):
    """It lets a network that works in standard units meet raw data. All of it is in float64.

    A stored entry x of column j is read as `(x - shift[j]) * factor[j]`, or as it is if these are
    empty. Output j has the margin `level[j] + spread[j] * out`, and a loss counts `1 / unit`.
    """

    shift: Floats
    factor: Floats
    level: Floats
    spread: Floats
    unit: float


class Components(NamedTuple):
    """These are rows of data, and all else that defines their components but the widths."""

    rows: Rows
    targets: Floats  # (rows, outputs), or (rows, 1) with the number of each class
    weights: Floats  # empty if all are 1
    offsets: Floats  # added to the margins; empty if all are 0
    activation: int
    softmax: bool  # whether the loss is the cross-entropy of all outputs together
    loss: Any  # otherwise, that of each margin; None for the squared one, which needs no part
    penalties: Floats  # the L2 strength of each row of each layer; empty if all are 0
    conversion: Conversion


@helper
def read(components: Components, i: int, place: int) -> tuple[Any, Any]:
    """Return the column and the value of one of row i's stored entries."""
    column, x = entry(components.rows, i, place)
    conversion = components.conversion
    if len(conversion.shift):
        x = (x - conversion.shift[column]) * conversion.factor[column]
    return column, x


@helper
def four(live: Array, place: int) -> tuple[int, int, int, int]:
    """Return four neighbours in a list of rows."""
    at = np.uint32(place)  # unsigned, so that Numba need not test for a count from the end
    return live[at], live[at + np.uint32(1)], live[at + np.uint32(2)], live[at + np.uint32(3)]


@helper
def activate(activation: int, units: Floats, start: int, length: int) -> None:
    """Apply the activation in place, in whole vectors. NaN stays NaN."""
    for at in range(start, start + length, lanes(wide(units))):
        z = load_wide(units, at)
        if activation == RELU:
            z = where(z < 0, 0, z)
        elif activation != IDENTITY:
            sigmoid = activation == SIGMOID
            z = _tanh(z * 0.5 if sigmoid else z)
            z = z * 0.5 + 0.5 if sigmoid else z
        store(units, at, z)


@helper
def _tanh(x: Vector) -> Vector:
    """This is correct to a few units in the last place, and far faster than a call for each lane.

    Lambert's continued fraction gives tanh(x / 32) as p / q; five doublings of the angle follow.
    """
    y = where(x > 20, 20, where(x < -20, -20, x)) * (1 / 32)
    square = y * y
    p = y * (1 + square * (1 / 9 + square * (1 / 945)))
    q = 1 + square * (4 / 9 + square * (1 / 63))
    for _ in range(5):
        p, q = 2 * p * q, p * p + q * q
    return p / q


@helper
def chain(
    activation: int, scale: float, units: Floats, errors: Floats, start: int, length: int
) -> None:
    """Multiply the errors by `scale` and by the activation's slope at `units`, in whole vectors."""
    for at in range(start, start + length, lanes(wide(units))):
        unit = load_wide(units, at)
        error = load_wide(errors, at) * scale
        if activation == RELU:
            error = where(unit != 0, error, 0)
        elif activation == TANH:
            error = error * (1 - unit * unit)
        elif activation == SIGMOID:
            error = error * unit * (1 - unit)
        store(errors, at, error)


@helper
def compare(
    components: Components, i: int, share: float, units: Floats, errors: Floats, top: Layer
) -> None:
    """Set the errors of row `i`'s outputs: `share` times the gradient of its weighted loss."""
    share = _weighted(components, i, share)
    at, length = top.target, top.outputs
    if not components.softmax:
        for j in range(length):
            errors[at + j] = share * _slope(components, components.loss, i, j, units[at + j])
        return
    largest, mass = units[at], 0.0
    for j in range(at, at + length):
        largest = units[j] if units[j] > largest else largest
    for j in range(at, at + length):
        errors[j] = 0.0 if units[j] - largest < _NO_ODDS else math.exp(units[j] - largest)
        mass += errors[j]
    for j in range(length):
        errors[at + j] = share * (errors[at + j] / mass - (j == components.targets[i, 0]))


@helper
def compare_batch(
    components: Components,
    chosen: Indices,
    share: float,
    units: Floats,
    errors: Floats,
    top: Layer,
    pitch: int,
) -> None:
    """Do `compare` for several rows. Each output has a row of `pitch` numbers, one per sample."""
    start, stop = top.target, top.target + top.outputs * pitch
    if not components.softmax:
        for sample in range(len(chosen)):
            i = chosen[sample]
            factor = _weighted(components, i, share)
            for j in range(top.outputs):
                at = start + j * pitch + sample
                errors[at] = factor * _slope(components, components.loss, i, j, units[at])
        return
    zeros = wide(units)
    for sample in range(len(chosen)):
        errors[stop + sample] = _weighted(components, chosen[sample], share)  # in a spare row
    for sample in range(0, len(chosen), lanes(zeros)):
        largest, mass = load_wide(units, start + sample), zeros
        for at in range(start + sample, stop, pitch):
            logits = load_wide(units, at)
            largest = where(logits > largest, logits, largest)
        for at in range(start + sample, stop, pitch):
            logits = load_wide(units, at) - largest
            odds = where(logits < _NO_ODDS, 0, np.exp(logits))
            store(errors, at, odds)
            mass = mass + odds
        factors = load_wide(errors, stop + sample) / mass
        for at in range(start + sample, stop, pitch):
            store(errors, at, load_wide(errors, at) * factors)
    for sample in range(len(chosen)):
        label = int(components.targets[chosen[sample], 0])
        errors[start + label * pitch + sample] -= errors[stop + sample]
        errors[stop + sample] = 0  # the spare row is the gradient's padding


@helper
def margin(components: Components, i: int, j: int, out: float) -> Any:
    """Return the margin that output j stands for in row i."""
    z = components.conversion.level[j] + components.conversion.spread[j] * out
    return z + components.offsets[i] if len(components.offsets) else z


@helper
def _slope(components: Components, loss: Any, i: int, j: int, out: float) -> Any:
    z, y = margin(components, i, j, out), components.targets[i, j]
    slope = z - y if loss is None else heads.slope(loss, z, y)
    return slope * (components.conversion.spread[j] / components.conversion.unit)


@helper
def _weighted(components: Components, i: int, share: float) -> Any:
    return share * components.weights[i] if len(components.weights) else share
