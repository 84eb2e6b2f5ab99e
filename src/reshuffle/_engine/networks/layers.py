"""What both network kernels share: where things lie in flat arrays, activations and losses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._engine.rows import Rows
from reshuffle._engine.vectors import Vector, lanes, load, store, where
from reshuffle._types import Array, Floats

# Codes rather than parts: a branch for each layer costs nothing, and one compilation serves all.
RELU, TANH, SIGMOID, IDENTITY = range(4)
SQUARED, MULTINOMIAL = range(2)

Layer: TypeAlias = Any
"""A record of `_LAYER`."""
_LAYER = np.dtype(
    [
        ("inputs", np.int64),
        ("outputs", np.int64),
        ("stride", np.int64),  # the length of a row of weights
        ("weights", np.int64),  # where its (inputs, stride) matrix starts
        ("bias", np.int64),  # where its bias starts, as one more row
        ("source", np.int64),  # where its inputs start among the units
        ("target", np.int64),  # where its outputs start among the units
    ]
)


def lay_out(
    widths: Sequence[int], strides: Sequence[int], rooms: Sequence[int], blank_rows: int = 0
) -> Array:
    """The table of layers, given the length of each one's rows and the room for each level."""
    layers = np.empty(len(strides), _LAYER)
    weights = source = 0
    for k, stride in enumerate(strides):
        inputs, outputs, target = widths[k], widths[k + 1], source + rooms[k]
        layers[k] = inputs, outputs, stride, weights, weights + inputs * stride, source, target
        weights, source = weights + (inputs + 1 + blank_rows) * stride, target
    return layers


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Components(NamedTuple):
    """Some rows of data, and all else that defines their components but the widths."""

    rows: Rows
    targets: Floats  # (rows, outputs), or (rows, 1) with the number of each class
    weights: Floats  # empty if all are 1
    activation: int
    loss: int
    l2: float


@helper
def activate(activation: int, units: Floats, start: int, length: int) -> None:
    """Apply the activation in place, in whole vectors. NaN stays NaN."""
    for at in range(start, start + length, lanes(units)):
        z = load(units, at)
        if activation == RELU:
            z = where(z < 0, 0, z)
        elif activation != IDENTITY:
            sigmoid = activation == SIGMOID
            z = _tanh(z * 0.5 if sigmoid else z)
            z = z * 0.5 + 0.5 if sigmoid else z
        store(units, at, z)


@helper
def _tanh(x: Vector) -> Vector:
    """Correct to a few units in the last place, and many times faster than a call for each lane.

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
    for at in range(start, start + length, lanes(units)):
        unit, error = load(units, at), load(errors, at) * scale
        if activation == RELU:
            error = where(unit != 0, error, 0)
        elif activation == TANH:
            error = error * (1 - unit * unit)
        elif activation == SIGMOID:
            error = error * unit * (1 - unit)
        store(errors, at, error)


@helper
def compare(
    components: Components,
    i: int,
    share: float,
    units: Floats,
    errors: Floats,
    at: int,
    length: int,
) -> None:
    """Set the errors of row `i`'s outputs: `share` times the gradient of its weighted loss."""
    if len(components.weights):
        share *= components.weights[i]
    if components.loss == SQUARED:
        for j in range(length):
            errors[at + j] = share * (units[at + j] - components.targets[i, j])
        return
    largest, mass = units[at], 0.0
    for j in range(at, at + length):
        largest = units[j] if units[j] > largest else largest
    for j in range(at, at + length):
        # Odds that no sum could register would breed denormal numbers, on which processors crawl.
        errors[j] = 0.0 if units[j] - largest < -46 else math.exp(units[j] - largest)
        mass += errors[j]
    for j in range(length):
        errors[at + j] = share * (errors[at + j] / mass - (j == components.targets[i, 0]))
