"""This SGD visits one sample at a time, with the update fused into the backward pass.

A step is bound by cache bandwidth, so it moves as few weights as it can. A unit that is zero, as
half of them are after ReLU, adds nothing and learns nothing: its row of weights is never touched.
Each live row is read once going forward, then read and written once going back. The L2 term would
touch every row, so it shrinks one `scale`, by which all stored weights are to be multiplied.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._engine.jit import helper, light_kernel
from reshuffle._engine.networks.layers import (
    RELU,
    Components,
    Layer,
    activate,
    chain,
    compare,
    four,
    lay_out,
    padded,
    read,
    round_up,
)
from reshuffle._engine.rows import fetch, length
from reshuffle._engine.vectors import (
    aligned_zeros,
    lanes,
    load_wide,
    registers,
    splat,
    store,
    store_lanes,
    total,
    totals,
    wide,
)
from reshuffle._types import Array, Floats, Indices


class _Network(NamedTuple):
    """It holds the weights in aligned vectors, and a slot for each sample of a batch.

    Rows go four at a time, so a blank row follows each bias, to fill up the last four. The slots
    share one level of inputs, which for sparse data may be very long.
    """

    layers: Array  # (slots, layers)
    weights: Floats
    units: Floats
    errors: Floats
    live: Array  # the inputs of each layer whose rows take part
    counts: Array  # (slots, layers): the lengths of those lists


def descend(
    components: Components,
    widths: Sequence[int],
    l2: float,
    w: Floats,
    indices: Indices,
    steps: Floats,
    batch: int,
) -> None:
    """Run plain SGD in place. `indices` is (epochs, samples), and `steps` (epochs, updates)."""
    vector = registers().bytes // w.itemsize
    strides = [round_up(width, vector) for width in widths[1:]]
    if len(widths) > 2 and widths[-1] == 1:
        strides[-1] = 1
    rooms = [round_up(width, vector) + max(vector, 4) for width in widths]  # 4 for `_fill_up`
    layers = np.tile(lay_out(widths, strides, rooms, blank_rows=1), (batch, 1))
    layers["target"] += np.arange(batch)[:, None] * sum(rooms[1:])
    layers["source"][:, 1:] = layers["target"][:, :-1]
    live = np.concatenate(
        [np.arange(room, dtype=np.uint32) for room in rooms + rooms[1:] * (batch - 1)]
    )
    units, errors = aligned_zeros(len(live), w.dtype), aligned_zeros(len(live), w.dtype)
    with padded(layers[0], w, spare=strides[-1] + vector) as weights:
        net = _Network(layers, weights, units, errors, live, layers["inputs"].copy())
        _run(components, net, l2, indices, steps)


@light_kernel
def _run(components: Components, net: _Network, l2: float, indices: Indices, steps: Floats) -> None:
    (batch, depth), units, errors = net.layers.shape, net.units, net.errors
    rows, activation, last = components.rows, components.activation, indices.shape[1] - 1
    for epoch in range(len(indices)):
        visit, scale = indices[epoch], 1.0
        for turn in range(steps.shape[1]):
            first, step = turn * batch, steps[epoch, turn]
            size = min(batch, len(visit) - first)
            kept = 1 - step * l2 * size / batch
            shrunk = scale * (kept or 1e-20)  # as good as zero, and a divisor
            # All gradients of a batch are taken at the same weights, so only its last sample may
            # move them on the way back. The others follow.
            for slot in range(size):
                at, top = first + slot, net.layers[slot, depth - 1]
                fetch(rows, visit[min(at + 2, last)], visit[min(at + 4, last)], None)
                net.counts[slot, 0] = _read(components, visit[at], net)
                _predict(net, slot, activation, scale)
                compare(components, visit[at], 1 / batch, units, errors, top)
                move = step if slot == size - 1 else 0.0
                for k in range(depth - 1, -1, -1):
                    layer = net.layers[slot, k]
                    _backward(net, layer, net.counts[slot, k], move, shrunk)
                    if k > 0:
                        chain(activation, scale, units, errors, layer.source, layer.inputs)
            for slot in range(size - 1):
                _read(components, visit[first + slot], net)
                for k in range(depth):  # upwards, as each layer overwrites the errors below it
                    _backward(net, net.layers[slot, k], net.counts[slot, k], step, shrunk)
            scale = shrunk
            if scale != 1 and (first + size > last or not 1e-3 < abs(scale) < 1e3):
                _rescale(net, scale)
                scale = 1.0


@helper
def _read(components: Components, i: int, net: _Network) -> int:
    """Put row `i` in the level of inputs; list those that are not zero, and count them."""
    count = 0
    for place in range(length(components.rows, i)):
        column, x = read(components, i, place)
        net.units[column], net.live[count] = x, column
        count += x != 0
    return count


@helper
def _predict(net: _Network, slot: int, activation: int, scale: float) -> None:
    for k in range(net.layers.shape[1]):
        layer = net.layers[slot, k]
        if k > 0:
            activate(activation, net.units, layer.source, layer.inputs)
            padding = layer.source + layer.inputs
            store(net.units, padding, wide(net.units))  # which is never live
        if layer.stride == 1:
            _forward_narrow(net, layer, scale)
        else:
            if k > 0 and activation == RELU:
                net.counts[slot, k] = _list_live(net, layer)
            _forward_wide(net, layer, net.counts[slot, k], scale)


@helper
def _backward(net: _Network, layer: Layer, count: int, step: float, scale: float) -> None:
    """Pass a layer's errors down through its stored weights, then move these by `step / scale`."""
    if layer.stride == 1:
        _backward_narrow(net, layer, step / scale, step)
    else:
        _backward_wide(net, layer, count, step / scale, step)


@helper
def _list_live(net: _Network, layer: Layer) -> int:
    """List the layer's inputs that are not zero, and count them."""
    source, count = layer.source, 0
    for j in range(0, layer.inputs, lanes(wide(net.units))):
        count += store_lanes(net.live, source + count, load_wide(net.units, source + j) != 0, j)
    return count


@helper
def _forward_wide(net: _Network, layer: Layer, count: int, scale: float) -> None:
    weights, units, zeros = net.weights, net.units, wide(net.units)
    target, stride, bias = layer.target, layer.stride, layer.bias
    live, x, W = net.live[layer.source :], units[layer.source :], weights[layer.weights :]
    _fill_up(live, count, layer)
    for j in range(0, stride, lanes(zeros)):
        store(units, target + j, load_wide(weights, bias + j))
    for place in range(0, count, 4):
        a, b, c, d = four(live, place)
        xa, xb = splat(zeros, x[a]) * scale, splat(zeros, x[b]) * scale
        xc, xd = splat(zeros, x[c]) * scale, splat(zeros, x[d]) * scale
        for j in range(0, stride, lanes(zeros)):
            z = xa * load_wide(W, a * stride + j) + xb * load_wide(W, b * stride + j)
            z = z + xc * load_wide(W, c * stride + j) + xd * load_wide(W, d * stride + j)
            store(units, target + j, load_wide(units, target + j) + z)


@helper
def _backward_wide(net: _Network, layer: Layer, count: int, rate: float, step: float) -> None:
    weights, errors, zeros = net.weights, net.errors, wide(net.units)
    source, target, stride, bias = layer.source, layer.target, layer.stride, layer.bias
    live, x, W = net.live[source:], net.units[source:], weights[layer.weights :]
    below = errors[source:]
    _fill_up(live, count, layer)
    # Last rows first: the forward pass has left them in the nearest cache.
    for place in range((count - 1) // 4 * 4, -1, -4):
        a, b, c, d = four(live, place)
        xa, xb = splat(zeros, x[a]) * rate, splat(zeros, x[b]) * rate
        xc, xd = splat(zeros, x[c]) * rate, splat(zeros, x[d]) * rate
        ea = eb = ec = ed = zeros
        for j in range(0, stride, lanes(zeros)):
            error = load_wide(errors, target + j)
            wa, wb = load_wide(W, a * stride + j), load_wide(W, b * stride + j)
            wc, wd = load_wide(W, c * stride + j), load_wide(W, d * stride + j)
            ea, eb, ec, ed = ea + wa * error, eb + wb * error, ec + wc * error, ed + wd * error
            store(W, a * stride + j, wa - xa * error)
            store(W, b * stride + j, wb - xb * error)
            store(W, c * stride + j, wc - xc * error)
            store(W, d * stride + j, wd - xd * error)
        if source > 0:
            below[a], below[b], below[c], below[d] = totals(ea, eb, ec, ed)
    for j in range(0, stride, lanes(zeros)):
        change = step * load_wide(errors, target + j)
        store(weights, bias + j, load_wide(weights, bias + j) - change)


@helper
def _fill_up(live: Array, count: int, layer: Layer) -> None:
    live[count] = live[count + 1] = live[count + 2] = layer.inputs + 1


@helper
def _forward_narrow(net: _Network, layer: Layer, scale: float) -> None:
    """The weights of a single output lie side by side, not in padded rows."""
    z = wide(net.units)
    for j in range(0, layer.inputs, lanes(wide(net.units))):
        z = z + load_wide(net.units, layer.source + j) * load_wide(net.weights, layer.weights + j)
    net.units[layer.target] = scale * total(z) + net.weights[layer.bias]


@helper
def _backward_narrow(net: _Network, layer: Layer, rate: float, step: float) -> None:
    source, start, error = layer.source, layer.weights, net.errors[layer.target]
    for j in range(0, layer.inputs, lanes(wide(net.units))):
        weights = load_wide(net.weights, start + j)
        store(net.errors, source + j, weights * error)
        store(net.weights, start + j, weights - load_wide(net.units, source + j) * (rate * error))
    store(net.errors, source + layer.inputs, wide(net.errors))  # the last vector took in the bias
    net.weights[layer.bias] -= step * error


@helper
def _rescale(net: _Network, scale: float) -> None:
    """Fold the scale into the weights. Idle ones decay to zero, not to slow denormal numbers."""
    tiny = np.finfo(net.weights.dtype).tiny
    for layer in net.layers[0]:
        W = net.weights[layer.weights : layer.bias]
        for j in range(len(W)):
            W[j] = 0 if abs(W[j] * scale) < tiny else W[j] * scale
