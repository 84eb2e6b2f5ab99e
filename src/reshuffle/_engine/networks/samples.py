"""This module passes one sample through a network, with lanes along a layer's outputs.

Going forward, the rows of weights whose input is zero are skipped. Going back, each vector of the
gradient goes from its register straight to the rule.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._engine.loop import Rule
from reshuffle._engine.networks.layers import (
    Components,
    Layer,
    activate,
    chain,
    compare,
    four,
    lay_out,
    read,
    round_up,
)
from reshuffle._engine.networks.windows import update_vector
from reshuffle._engine.rows import length
from reshuffle._engine.vectors import (
    Vector,
    aligned_zeros,
    lanes,
    load_wide,
    registers,
    splat,
    store,
    store_lanes,
    total,
    wide,
)
from reshuffle._types import Array, Floats


class Scratch(NamedTuple):
    """Each level of units ends in a 1, which makes the bias one more row of weights."""

    layers: Array
    units: Floats
    errors: Floats
    live: Array  # for each level, the units that are not zero
    counts: Array  # the lengths of those lists, less the 1 at their end


def workspace(widths: Sequence[int], dtype: np.dtype[Any], *, pad: bool) -> Scratch:
    """Make room for `w` in its public layout, or with its rows padded to whole vectors."""
    vector = registers().bytes // dtype.itemsize
    strides = [round_up(width, vector) if pad else width for width in widths[1:]]
    if widths[-1] == 1:
        strides[-1] = 1
    rooms = [round_up(width + 1, 16) + 16 for width in widths]
    units, errors = aligned_zeros(sum(rooms), dtype), aligned_zeros(sum(rooms), dtype)
    live = np.empty(sum(rooms), np.uint32)
    return Scratch(lay_out(widths, strides, rooms), units, errors, live, np.zeros_like(strides))


@helper
def learn(components: Components, net: Scratch, rule: Rule, w: Floats, i: int, step: float) -> None:
    """Give row i's gradient to the rule. The workspace is left with its units and errors."""
    _forward(components, net, w, i)
    zeros = wide(w)
    for k in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[k]
        if k < len(net.layers) - 1:
            chain(components.activation, 1.0, net.units, net.errors, layer.target, layer.outputs)
        store(net.errors, layer.target + layer.outputs, zeros)
        penalties = components.penalties[layer.first_row :]
        if layer.stride == 1:
            _learn_column(net, layer, penalties, rule, w, step)
        else:
            _learn_rows(net, layer, penalties, rule, w, step)


@helper
def _learn_rows(
    net: Scratch, layer: Layer, penalties: Floats, rule: Rule, w: Floats, step: float
) -> None:
    zeros = wide(w)
    first, stride, vector = layer.weights, layer.stride, lanes(zeros)
    inputs, below = net.units[layer.source :], net.errors[layer.source :]
    above, width = net.errors[layer.target :], layer.outputs
    rest = width % vector
    # Last rows first: the forward pass has left them in the nearest cache.
    for number in range(layer.inputs, -1, -1):
        row, start = np.uint64(number), first + number * stride
        x, l2 = splat(zeros, inputs[row]), penalties[row] if len(penalties) else w.dtype.type(0)
        sums, j = zeros, width - rest
        if rest:
            weights, error = load_wide(w, start + j, rest), load_wide(above, j)
            sums = weights * error
            update_vector(rule, w, start + j, rest, x * error + l2 * weights, step)
        while j:
            j -= vector
            weights, error = load_wide(w, start + j), load_wide(above, j)
            sums = sums + weights * error
            g = x * error + l2 * weights if len(penalties) else x * error
            update_vector(rule, w, start + j, vector, g, step)
        below[row] = total(sums)


@helper
def _learn_column(
    net: Scratch, layer: Layer, penalties: Floats, rule: Rule, w: Floats, step: float
) -> None:
    """The weights of a single output lie side by side, so lanes run along the inputs."""
    zeros = wide(w)
    error = net.errors[layer.target]
    for j in range(0, layer.inputs + 1, lanes(zeros)):
        at, count = layer.weights + j, min(layer.inputs + 1 - j, lanes(zeros))
        weights = load_wide(w, at, count)
        store(net.errors, layer.source + j, weights * error)
        l2 = load_wide(penalties, j, count) if len(penalties) else zeros
        g = load_wide(net.units, layer.source + j, count) * error + l2 * weights
        update_vector(rule, w, at, count, g, step)


@helper
def _forward(components: Components, net: Scratch, w: Floats, i: int) -> None:
    """Fill the levels of units, and the errors of the outputs."""
    units, rows, zeros = net.units, components.rows, wide(w)
    for j in range(0, net.layers[0].inputs, lanes(zeros)):
        store(units, j, zeros)
    for place in range(length(rows, i)):
        column, x = read(components, i, place)
        units[column] = x
    for k in range(len(net.layers)):
        layer = net.layers[k]
        if k > 0:
            activate(components.activation, units, layer.source, layer.inputs)
        store(units, layer.source + layer.inputs, zeros)
        if layer.stride == 1:
            units[layer.source + layer.inputs] = 1
            sums = zeros
            for j in range(0, layer.inputs + 1, lanes(zeros)):
                weights = load_wide(w, layer.weights + j, min(layer.inputs + 1 - j, lanes(zeros)))
                sums = sums + load_wide(units, layer.source + j) * weights
            units[layer.target] = total(sums)
            continue
        live, count = net.live[layer.source :], 0
        for j in range(0, layer.inputs, lanes(zeros)):
            count += store_lanes(live, count, load_wide(units, layer.source + j) != 0, j)
        units[layer.source + layer.inputs] = 1
        live[count], net.counts[k] = layer.inputs, count
        combine(w, layer, live, count, units[layer.source :], units, layer.target)
    compare(components, i, 1.0, units, net.errors, net.layers[-1])


@helper
def combine(
    w: Floats, layer: Layer, live: Array, count: int, inputs: Floats, out: Floats, at: int
) -> None:
    """Write a layer's bias plus some rows of weights, in ascending order, times their inputs."""
    zeros, width, stride = wide(w), layer.outputs, layer.stride
    vector, fours, start = lanes(zeros), count - count % 4, layer.weights
    for j in range(0, width, vector):
        store(out, at + j, _weights(w, layer.bias + j))
    # All but the last few rows can be read in whole vectors without passing the end of `w`.
    while fours and start + live[fours - 1] * stride + width + vector > len(w):
        fours -= 4
    for first in range(0, fours, 4):
        a, b, c, d = four(live, first)
        xa, xb, xc, xd = inputs[a], inputs[b], inputs[c], inputs[d]
        for j in range(0, width, vector):
            z = load_wide(out, at + j)
            z = z + xa * load_wide(w, start + a * stride + j)
            z = z + xb * load_wide(w, start + b * stride + j)
            z = z + xc * load_wide(w, start + c * stride + j)
            store(out, at + j, z + xd * load_wide(w, start + d * stride + j))
    for row in live[fours:count]:
        for j in range(0, width, vector):
            z = inputs[row] * _weights(w, layer.weights + row * stride + j)
            store(out, at + j, load_wide(out, at + j) + z)


@helper
def _weights(w: Floats, at: int) -> Vector:
    """Load a vector of weights. It may run into the next row, but not past the end of `w`."""
    zeros = wide(w)
    return load_wide(w, at) if at + lanes(zeros) <= len(w) else load_wide(w, at, len(w) - at)
