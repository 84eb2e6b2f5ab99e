"""This module passes a batch through a network, under any rule, on `w` in its public layout.

A level of the network is a (units, samples) matrix, so that lanes run along the batch and a narrow
layer wastes none. A row of ones follows it, which makes the bias one more row of weights.

The gradient is never stored whole. It leaves the registers a strip of tiles at a time, which stays
in the nearest cache and is a contiguous stretch of `w`, and the rule takes it from there.

A few samples that would leave a vector nearly empty, and the gradient of a very narrow layer, go
through products whose lanes run along another axis. Where many units or errors are zero, as after
ReLU or in one-hot columns, products go a row at a time and skip them.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._engine.loop import Rule
from reshuffle._engine.networks import entries, products, tiles
from reshuffle._engine.networks.layers import (
    RELU,
    Components,
    Layer,
    activate,
    chain,
    compare_batch,
    lay_out,
    round_up,
)
from reshuffle._engine.networks.products import COPIED, IN_PLACE, TRANSPOSED
from reshuffle._engine.networks.windows import update_stretch
from reshuffle._engine.rows import Dense, Rows, fetch
from reshuffle._engine.vectors import (
    CACHE_LINE,
    aligned_zeros,
    lanes,
    prefetch,
    registers,
    store,
    wide,
)
from reshuffle._types import Array, Floats, Indices

#: The most samples to pass at once, and the most units that they may have together.
_SLAB_SAMPLES = 256
_SLAB_UNITS = 2**21
#: The numbers to a strip of the gradient, unless the rows of one tile have more.
_STRIP = 2048
#: How many samples ahead to ask memory for a row.
_AHEAD = 16
#: Inputs have no zeros to skip if this share of the cells of so many rows is filled.
_FULL = 0.9
_SAMPLED_ROWS = 32


class Workspace(NamedTuple):
    """This is what one thread needs to pass up to `slab` samples through a network."""

    code: Array  # the addresses of the tiles
    layers: Array
    slab: int
    pitch: int  # the length of a level's rows
    units: Floats
    errors: Floats
    by_sample: Floats  # a level, transposed
    product: Floats  # the next level, laid out like `by_sample`
    panel: Floats | None  # a block of weights; None leaves out all code that skips zeros
    strip: Floats
    sparse: bool  # whether the first layer works on `entries`
    entries: entries.Entries | None


def largest_slab(widths: Sequence[int]) -> int:
    return max(min(_SLAB_UNITS // sum(widths[1:]), _SLAB_SAMPLES), 1)


def workspace(
    rows: Rows, indices: Indices, widths: Sequence[int], dtype: np.dtype[Any], slab: int
) -> Workspace:
    """Make room for any `slab` of these rows at a time."""
    scratch = entries.workspace(rows, indices, widths[0], dtype, slab)
    sparse = scratch is not None and len(scratch.links) > 0
    layers, pitch, ends = _plan(tuple(widths), dtype.itemsize, slab, sparse)
    room = aligned_zeros(ends[-1], dtype)
    units, errors, by_sample, product, panel, strip = (room[a:b] for a, b in pairwise(ends))
    arrays = units, errors, by_sample, product, panel if _may_skip(rows, widths) else None, strip
    return Workspace(tiles.routines(dtype), layers, slab, pitch, *arrays, sparse, scratch)


def _may_skip(rows: Rows, widths: Sequence[int]) -> bool:
    """Skipping pays only between wide layers, or on inputs of which many are zero."""
    if len(widths) > 3 or widths[-1] > products.FEW_COLUMNS or not isinstance(rows, Dense):
        return True
    sample = rows.values[:_SAMPLED_ROWS]
    return bool(np.count_nonzero(sample) < _FULL * sample.size)


@lru_cache(maxsize=64)
def _plan(
    widths: tuple[int, ...], itemsize: int, slab: int, sparse: bool
) -> tuple[Array, int, list[int]]:
    """Return the layers, the pitch, and the edges of a workspace's arrays in one allocation."""
    vector = registers().bytes // itemsize
    pitch = round_up(slab, vector)
    if pitch * itemsize % (4 * CACHE_LINE) == 0:  # or rows would crowd into few cache sets
        pitch += vector
    heights = [round_up(width + 1, vector) for width in widths]
    if sparse:
        heights[0] = 0
    rooms = [height * pitch for height in heights]
    product = (max(heights[1:]) + vector) * pitch
    by_sample = max((heights[0] + vector) * vector, product)
    panel = products.PANEL_VECTORS * vector
    strip = max(_STRIP, tiles.WHOLE_TILES * max(widths[1:])) + vector
    ends = list(accumulate([0, sum(rooms), sum(rooms), by_sample, product, panel, strip]))
    return lay_out(widths, widths[1:], rooms), pitch, ends


@helper
def learn(
    components: Components,
    net: Workspace,
    rule: Rule,
    w: Floats,
    visit: Indices,
    start: int,
    stop: int,
    share: float,
    step: float,
) -> None:
    """Give the rule `share` times the summed gradient of the rows `visit[start:stop]`."""
    chosen, errors, pitch = visit[start:stop], net.errors, net.pitch
    forward(components, net, w, visit, start, stop)
    compare_batch(components, chosen, share, net.units, errors, net.layers[-1], pitch)
    for k in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[k]
        width = layer.outputs
        by_sample = net.by_sample, 0, _padded(net, width)
        products.transpose(net.code, width, len(chosen), (errors, layer.target, pitch), by_sample)
        if k == 0 and net.sparse:
            entries.link(net.entries, components, chosen)
        skips = k > 0 and _pass_down_skipping(net, net.panel, layer, w, len(chosen))
        height = max(_STRIP // (width * tiles.WHOLE_TILES), 1) * tiles.WHOLE_TILES
        for first in range(0, layer.inputs + 1, height):
            rows = min(height, layer.inputs + 1 - first)
            inputs = min(rows, layer.inputs - first)  # the bias has none
            if k > 0 and not skips:
                _pass_down(net, layer, w, first, inputs, len(chosen))
            if k > 0:
                level = layer.source + first * pitch
                chain(components.activation, 1.0, net.units, errors, level, inputs * pitch)
            _fill_strip(components, net, net.panel, k, w, first, rows, len(chosen), share)
            update_stretch(rule, w, layer.weights + first * width, net.strip, rows * width, step)


@helper
def _padded(net: Workspace, width: int) -> Any:
    """A row of `by_sample` is an odd number of vectors long, so as to use all cache sets."""
    vector = lanes(wide(net.units))
    return ((width + vector - 1) // vector | 1) * vector


@helper
def _pass_down_skipping(
    net: Workspace, panel: Floats | None, layer: Layer, w: Floats, count: int
) -> bool:
    """Pass a layer's errors down, skipping their zeros, if that is worth it. Say whether it was."""
    if panel is not None:
        shape = count, layer.outputs, layer.inputs
        if _is_worth_skipping(net, shape, (net.errors, layer.target, net.pitch), TRANSPOSED):
            weights = w, layer.weights, layer.outputs
            _skip_zeros(net, panel, shape, weights, TRANSPOSED, net.errors, layer.source)
            return True
    return False


@helper
def _apply_layer_skipping(
    net: Workspace, panel: Floats | None, layer: Layer, w: Floats, count: int
) -> bool:
    """Apply a layer, skipping its inputs' zeros, if that is worth it. Say whether it was."""
    if panel is not None:
        shape = count, layer.inputs + 1, layer.outputs
        level = net.units, layer.source, net.pitch
        if not _ends(layer, w) and _is_worth_skipping(net, shape, level, COPIED):
            by_sample = net.by_sample, 0, _padded(net, shape[1])
            products.transpose(net.code, shape[1], count, level, by_sample)
            weights = w, layer.weights, layer.outputs
            _skip_zeros(net, panel, shape, weights, COPIED, net.units, layer.target)
            return True
    return False


@helper
def _is_worth_skipping(
    net: Workspace, shape: tuple[int, int, int], level: products.Matrix, form: int
) -> bool:
    """Say whether to multiply a level by weights with `_skip_zeros`, and not in tiles."""
    count, terms, width = shape
    vector = lanes(wide(net.units))
    if min(terms, width) < 2 * vector:
        return False
    cost = products.skipping_cost(terms, count, level, width) + products.packing_cost(shape, form)
    return bool(cost * ((width + vector - 1) // vector * vector) < width)


@helper
def _skip_zeros(
    net: Workspace,
    panel: Floats,
    shape: tuple[int, int, int],
    weights: products.Matrix,
    form: int,
    levels: Floats,
    start: int,
) -> None:
    """Set the level at `start` to `by_sample` times the weights, and its spare rows to zero."""
    count, terms, width = shape
    by_sample = net.by_sample, 0, _padded(net, terms)
    product = net.product, 0, _padded(net, width)
    products.multiply_skipping_zeros(net.code, shape, by_sample, weights, product, form, panel)
    products.transpose(net.code, count, width, product, (levels, start, net.pitch))
    zeros = wide(levels)
    height = (width + lanes(zeros) - 1) // lanes(zeros) * lanes(zeros)
    for at in range(start + width * net.pitch, start + height * net.pitch, lanes(zeros)):
        store(levels, at, zeros)


@helper
def forward(
    components: Components, net: Workspace, w: Floats, visit: Indices, start: int, stop: int
) -> None:
    """Fill the levels of units for the rows `visit[start:stop]`."""
    count, units, pitch, zeros = stop - start, net.units, net.pitch, wide(w)
    for first in range(start, stop, lanes(zeros)):
        _read(components, net, w, visit, first, min(first + lanes(zeros), stop), first - start)
    for k in range(len(net.layers)):
        layer, is_hidden = net.layers[k], k < len(net.layers) - 1
        rectify = False
        if k > 0 or not net.sparse:
            ones = layer.source + layer.inputs * pitch
            for at in range(ones, ones + count, lanes(zeros)):
                store(units, at, zeros + 1)
            if k == 0 or not _apply_layer_skipping(net, net.panel, layer, w, count):
                rectify = is_hidden and components.activation == RELU
                _apply_layer(net, layer, w, count, rectify)
        if is_hidden and not rectify:
            activate(components.activation, units, layer.target, layer.outputs * pitch)


@helper
def predict(
    components: Components, net: Workspace, w: Floats, visit: Indices, start: int, out: Floats
) -> None:
    """Write the outputs of a slab of `visit` to the columns of `out`, both from `start` on."""
    count = min(net.slab, len(visit) - start)
    top = net.layers[-1]
    forward(components, net, w, visit, start, start + count)
    for j in range(top.outputs):
        units, row = net.units[top.target + j * net.pitch :], out[j, start:]
        for sample in range(count):
            row[sample] = units[sample]


@helper
def _apply_layer(net: Workspace, layer: Layer, w: Floats, count: int, rectify: bool) -> None:
    code, units, pitch = net.code, net.units, net.pitch
    terms, width = layer.inputs + 1, layer.outputs
    most = count if _ends(layer, w) else count - _stragglers(net, count)
    inputs, outputs = (units, layer.source, pitch), (units, layer.target, pitch)
    products.multiply(
        code, (width, terms, most), (w, layer.weights, 1), width, inputs, outputs, rectify, 0, w
    )
    if most < count:
        shape, weights = (count - most, terms, width), (w, layer.weights, width)
        by_sample = net.by_sample, 0, _padded(net, width)
        inputs = units, layer.source + most, 1
        products.multiply(code, shape, inputs, pitch, weights, by_sample, rectify, 0, w)
        outputs = units, layer.target + most, pitch
        products.transpose(code, count - most, width, by_sample, outputs)


@helper
def _ends(layer: Layer, w: Floats) -> bool:
    """Say whether a whole vector of the layer's last weights might pass the end of `w`."""
    return bool(layer.bias + layer.outputs + lanes(wide(w)) > len(w))


@helper
def _stragglers(net: Workspace, count: int) -> Any:
    """Count what whole vectors leave over, if that is at most a quarter of a vector."""
    vector = lanes(wide(net.units))
    return count % vector if 4 * (count % vector) <= vector else 0


@helper
def _read(
    components: Components,
    net: Workspace,
    w: Floats,
    visit: Indices,
    start: int,
    stop: int,
    lane: int,
) -> None:
    """Fill one vector of each input, or of each unit above them if the rows are sparse."""
    rows, layer, end = components.rows, net.layers[0], len(visit) - 1
    width = layer.outputs if net.sparse else layer.inputs
    stride = _padded(net, width)
    for position in range(start, stop):
        i, out = visit[position], net.by_sample[(position - start) * stride :]
        soon, later = min(position + _AHEAD, end), min(position + 2 * _AHEAD, end)
        fetch(rows, visit[soon], visit[later], None)
        prefetch(components.targets, i * components.targets.strides[0])
        if net.sparse:
            entries.apply_layer(net.entries, components, i, w, layer, out)
        else:
            entries.write_out(net.entries, components, i, width, out)
    level = net.units, (layer.target if net.sparse else layer.source) + lane, net.pitch
    products.transpose(net.code, stop - start, width, (net.by_sample, 0, stride), level)


@helper
def _pass_down(net: Workspace, layer: Layer, w: Floats, first: int, rows: int, count: int) -> None:
    """Pass a layer's errors through some rows of its weights, to the inputs that those meet."""
    errors, pitch, width = net.errors, net.pitch, layer.outputs
    level, stride = layer.source + first * pitch, _padded(net, width)
    most, weights = count - _stragglers(net, count), (w, layer.weights + first * width, width)
    above, below = (errors, layer.target, pitch), (errors, level, pitch)
    products.multiply(net.code, (rows, width, most), weights, 1, above, below, False, weights[1], w)
    rest, below = (net.by_sample, most * stride, stride), (errors, level + most, pitch)
    products.multiply_by_transposed((rows, width, count - most), weights, rest, below)


@helper
def _fill_strip(
    components: Components,
    net: Workspace,
    panel: Floats | None,
    k: int,
    w: Floats,
    first: int,
    rows: int,
    count: int,
    share: float,
) -> None:
    """Put the gradient of some rows of layer k in the strip."""
    layer, units, errors, pitch = net.layers[k], net.units, net.errors, net.pitch
    width = layer.outputs
    in_w, level = layer.weights + first * width, layer.source + first * pitch
    above, stride = (errors, layer.target, pitch), _padded(net, width)
    shape, sources, strip = (rows, count, width), (units, level, pitch), (net.strip, 0, width)
    by_sample = net.by_sample, 0, stride
    if k == 0 and net.sparse:
        entries.gradient(net.entries, first, rows, width, net.by_sample, stride, net.strip)
    elif _stragglers(net, width) == width:
        products.multiply_by_transposed(shape, sources, above, strip)
    elif panel is not None and products.skipping_cost(rows, count, sources, width) < 1:
        code = net.code
        products.multiply_skipping_zeros(code, shape, sources, by_sample, strip, IN_PLACE, panel)
    else:
        products.multiply(net.code, shape, sources, 1, by_sample, strip, False, in_w, w)
    for row in range(rows if len(components.penalties) else 0):
        l2 = w.dtype.type(count * share * components.penalties[layer.first_row + first + row])
        gradient, own = net.strip[row * width :], w[in_w + row * width :]
        for j in range(width):
            gradient[j] += l2 * own[j]
