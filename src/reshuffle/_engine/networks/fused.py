"""SGD on one sample at a time, with the update fused into the backward pass.

A step is bound by cache bandwidth, so it moves as few weights as it can. A unit that is zero, as
half of them are after ReLU, adds nothing and learns nothing: its row of weights is never touched.
Each live row is read once going forward, then read and written once going back. The L2 term would
touch every row, so it shrinks one common `scale` instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.networks.inputs import Inputs, scatter
from reshuffle._engine.networks.layers import (
    RELU,
    Layer,
    Objective,
    activate,
    chain,
    compare,
    lay_out,
    round_up,
)
from reshuffle._engine.vectors import (
    BYTES,
    Vector,
    aligned_zeros,
    lanes,
    load,
    splat,
    store,
    store_lanes,
    total,
    where,
)
from reshuffle._types import Array, Floats, Indices


class _Network(NamedTuple):
    """A working copy whose rows are whole, aligned vectors.

    Blank rows follow each bias. One fills up the last four rows of a list; the others keep a
    diverging run in bounds, when NaN in the padding makes it look live.
    """

    layers: Array
    weights: Floats
    units: Floats
    errors: Floats
    live: Array  # for each level, the units that are not zero
    counts: Array  # the lengths of those lists


def descend(
    inputs: Inputs,
    objective: Objective,
    widths: Sequence[int],
    w: Floats,
    indices: Indices,
    steps: Floats,
) -> None:
    """Plain SGD on `w`, in place: `indices` and `steps` are (epochs, samples)."""
    pad = BYTES // w.itemsize
    rooms = [round_up(width, pad) + pad for width in widths]
    layers = lay_out(widths, pad, pad, rooms)
    weights = aligned_zeros(int(layers["stride"] @ (layers["inputs"] + 1 + pad)), w.dtype)
    units, errors = (aligned_zeros(sum(rooms), w.dtype) for _ in range(2))
    live, counts = np.zeros(sum(rooms), np.uint32), np.zeros(len(layers), np.int64)

    twins, start = [], 0
    for m, n, stride, at in layers[["inputs", "outputs", "stride", "weights"]].tolist():
        public = w[start : start + (m + 1) * n].reshape(m + 1, n)
        twins.append((public, weights[at : at + (m + 1) * stride].reshape(m + 1, stride)[:, :n]))
        start += public.size
    for public, padded in twins:
        padded[:] = public
    _run(inputs, objective, _Network(layers, weights, units, errors, live, counts), indices, steps)
    for public, padded in twins:
        public[:] = padded


@kernel
def _run(
    inputs: Inputs, objective: Objective, net: _Network, indices: Indices, steps: Floats
) -> None:
    layers, units, errors, activation = net.layers, net.units, net.errors, objective.activation
    last, samples = layers[-1], indices.shape[1]
    for epoch in range(len(indices)):
        scale = 1.0
        for turn in range(samples):
            i, step = indices[epoch, turn], steps[epoch, turn]
            count = scatter(inputs, i, units, net.live)
            for k in range(len(layers)):
                layer = layers[k]
                if k > 0:
                    activate(activation, units, layer.source, layer.inputs)
                    count = _list_live(net, layer, activation == RELU)
                net.counts[k] = count
                _forward(net, layer, count, scale)
            compare(objective, i, 1.0, units, errors, last.target, last.outputs)

            # A scale of zero could not be divided by, and 1e-20 is as good.
            shrunk = scale * (1 - step * objective.l2 or 1e-20)
            for k in range(len(layers) - 1, -1, -1):
                layer = layers[k]
                _backward(net, layer, net.counts[k], scale, step / shrunk, step, k > 0)
                if k > 0:
                    chain(activation, units, errors, layer.source, layer.inputs)
            scale = shrunk
            if scale != 1 and (turn == samples - 1 or not 1e-3 < abs(scale) < 1e3):
                _rescale(net, scale)
                scale = 1.0


@helper
def _list_live(net: _Network, layer: Layer, skip_zeros: bool) -> int:
    """List a layer's live inputs, and count them. Only under ReLU does a zero pass no error back."""
    count = 0
    for j in range(0, layer.inputs, lanes(net.units)):
        unit = load(net.units, layer.source + j) if skip_zeros else splat(net.units, 1)
        count += store_lanes(net.live, layer.source + count, unit != 0, j)
    return count if skip_zeros else int(layer.inputs)


@helper
def _forward(net: _Network, layer: Layer, count: int, scale: float) -> None:
    weights, units, width = net.weights, net.units, lanes(net.units)
    source, target, stride, blank = layer.source, layer.target, layer.stride, layer.inputs + 1
    units[source + blank] = 0
    for place in range(3):
        net.live[source + count + place] = blank
    for j in range(0, stride, width):
        store(units, target + j, load(weights, layer.bias + j))
    for place in range(source, source + count, 4):
        _, row0, x0 = _row(net, layer, place, scale)
        _, row1, x1 = _row(net, layer, place + 1, scale)
        _, row2, x2 = _row(net, layer, place + 2, scale)
        _, row3, x3 = _row(net, layer, place + 3, scale)
        for j in range(0, stride, width):
            z = x0 * load(weights, row0 + j) + x1 * load(weights, row1 + j)
            z = z + x2 * load(weights, row2 + j) + x3 * load(weights, row3 + j)
            store(units, target + j, load(units, target + j) + z)


@helper
def _backward(
    net: _Network, layer: Layer, count: int, scale: float, rate: float, step: float, deeper: bool
) -> None:
    """Update a layer and, if `deeper`, pass its errors down through the weights as they were."""
    weights, errors, width = net.weights, net.errors, lanes(net.units)
    source, target, stride = layer.source, layer.target, layer.stride
    # Last rows first: the forward pass has left them in the nearest cache.
    for place in range(source + (count - 1) // 4 * 4, source - 1, -4):
        unit0, row0, x0 = _row(net, layer, place, -rate)
        unit1, row1, x1 = _row(net, layer, place + 1, -rate)
        unit2, row2, x2 = _row(net, layer, place + 2, -rate)
        unit3, row3, x3 = _row(net, layer, place + 3, -rate)
        sum0 = sum1 = sum2 = sum3 = splat(errors, 0)
        for j in range(0, stride, width):
            error = load(errors, target + j)
            sum0 = sum0 + error * _nudge(weights, row0 + j, x0 * error)
            sum1 = sum1 + error * _nudge(weights, row1 + j, x1 * error)
            sum2 = sum2 + error * _nudge(weights, row2 + j, x2 * error)
            sum3 = sum3 + error * _nudge(weights, row3 + j, x3 * error)
        if deeper:
            errors[unit0], errors[unit1] = scale * total(sum0), scale * total(sum1)
            errors[unit2], errors[unit3] = scale * total(sum2), scale * total(sum3)
    for j in range(0, stride, width):
        _nudge(weights, layer.bias + j, -step * load(errors, target + j))


@helper
def _row(net: _Network, layer: Layer, place: int, factor: float) -> tuple[int, int, Vector]:
    """A listed input: its place among the units, the start of its row, and `factor` times its value."""
    unit = np.uint64(layer.source + net.live[np.uint64(place)])
    row = layer.weights + net.live[np.uint64(place)] * layer.stride
    return unit, row, splat(net.units, net.units[unit]) * factor


@helper
def _nudge(weights: Floats, at: int, change: Vector) -> Vector:
    """Add to a vector of weights, and return it as it was."""
    before = load(weights, at)
    store(weights, at, before + change)
    return before


@helper
def _rescale(net: _Network, scale: float) -> None:
    """Fold the scale into the weights. Those of dead units decay to zero, not to denormal numbers."""
    for layer in net.layers:
        for at in range(layer.weights, layer.bias, lanes(net.weights)):
            weights = load(net.weights, at) * scale
            store(
                net.weights,
                at,
                where(weights > 1e-30, weights, where(weights > -1e-30, 0, weights)),
            )
