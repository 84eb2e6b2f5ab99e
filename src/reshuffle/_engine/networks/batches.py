"""A batch's pass through a network, under any rule, on `w` in its public layout.

A level of the network is a (units, samples) matrix, so that lanes run along the batch and a narrow
layer wastes none. A row of ones follows it, which makes the bias one more row of weights.

The gradient is never stored whole. It leaves the registers a strip of tiles at a time, which stays
in the nearest cache and is a contiguous stretch of `w`, and the rule takes it from there.

If the rows are very sparse, the first layer works on their entries instead of in tiles.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper
from reshuffle._engine.loop import Rule
from reshuffle._engine.networks import tiles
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
from reshuffle._engine.networks.samples import combine
from reshuffle._engine.networks.windows import update_stretch
from reshuffle._engine.rows import Dense, Rows, entry, fetch, length
from reshuffle._engine.vectors import (
    CACHE_LINE,
    aligned_zeros,
    lanes,
    load_as,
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
#: Sparse rows with at least this share of entries are written out in full, for the tiles.
_FILLED = 0.1
#: How many samples ahead to ask memory for a row.
_AHEAD = 6

#: An entry of a sparse batch, and the number of the one before it in its column; 0 if none.
_LINK = np.dtype([("sample", np.int64), ("value", np.float64), ("previous", np.int64)])


class Workspace(NamedTuple):
    """What one thread needs to pass up to `slab` samples through a network."""

    code: Array  # the addresses of the tiles
    layers: Array
    slab: int
    pitch: int  # the length of a level's rows
    units: Floats
    errors: Floats
    by_sample: Floats  # a level, transposed
    strip: Floats
    # The rest is for a first layer that works on entries, and is otherwise empty.
    sparse: bool
    inputs: Floats  # one row
    columns: Array  # those that it has
    links: Array
    last_links: Array  # of each column


def largest_slab(widths: Sequence[int]) -> int:
    return max(min(_SLAB_UNITS // sum(widths[1:]), _SLAB_SAMPLES), 1)


def workspace(
    rows: Rows, indices: Indices, widths: Sequence[int], dtype: np.dtype[Any], slab: int
) -> Workspace:
    """Room for any `slab` of these rows at a time."""
    vector = registers().bytes // dtype.itemsize
    links = columns = 0
    if not isinstance(rows, Dense):
        lengths = (rows.starts[indices + 1] - rows.starts[indices]).astype(np.int64)
        if lengths.mean() < _FILLED * widths[0]:
            links = min(slab * lengths.max(), lengths.sum()) + slab + 1
            columns = widths[0] + 1
    pitch = round_up(slab, vector)
    if pitch * dtype.itemsize % (4 * CACHE_LINE) == 0:  # or rows would crowd into few cache sets
        pitch += vector
    heights = [round_up(width + 1, vector) for width in widths]
    if links:
        heights[0] = 0
    rooms = [height * pitch for height in heights]
    transposed = max((heights[0] + vector) * vector, (max(heights[1:]) + vector) * pitch)
    return Workspace(
        code=tiles.routines(dtype),
        layers=lay_out(widths, widths[1:], rooms),
        slab=slab,
        pitch=pitch,
        units=aligned_zeros(sum(rooms), dtype),
        errors=aligned_zeros(sum(rooms), dtype),
        by_sample=aligned_zeros(transposed, dtype),
        strip=aligned_zeros(max(_STRIP, tiles.WHOLE_TILES * max(widths[1:])) + vector, dtype),
        sparse=bool(links),
        inputs=np.empty(columns, dtype),
        columns=np.empty(columns, np.uint32),
        links=np.empty(links, _LINK),
        last_links=np.zeros(columns, np.int64),
    )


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
        tiles.transpose(net.code, width, len(chosen), (errors, layer.target, pitch), by_sample)
        if k == 0 and net.sparse:
            _link_entries(components.rows, net, chosen)
        height = max(_STRIP // (width * tiles.WHOLE_TILES), 1) * tiles.WHOLE_TILES
        for first in range(0, layer.inputs + 1, height):
            rows = min(height, layer.inputs + 1 - first)
            _fill_strip(components, net, k, w, first, rows, len(chosen), share)
            update_stretch(rule, w, layer.weights + first * width, net.strip, rows * width, step)


@helper
def _padded(net: Workspace, width: int) -> Any:
    """The length of a row of `by_sample`: an odd number of vectors, to use all cache sets."""
    vector = lanes(wide(net.units))
    return ((width + vector - 1) // vector | 1) * vector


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
        in_tiles = k > 0 or not net.sparse
        rectify = is_hidden and in_tiles and components.activation == RELU
        if in_tiles:
            ones = layer.source + layer.inputs * pitch
            for at in range(ones, ones + count, lanes(zeros)):
                store(units, at, zeros + 1)
            shape, weights = (layer.outputs, layer.inputs + 1, count), (w, layer.weights, 1)
            inputs, outputs = (units, layer.source, pitch), (units, layer.target, pitch)
            tiles.multiply(net.code, shape, weights, layer.outputs, inputs, outputs, rectify)
        if is_hidden and not rectify:
            activate(components.activation, zeros, units, layer.target, layer.outputs * pitch)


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
    rows, layer, end, zeros = components.rows, net.layers[0], len(visit) - 1, wide(w)
    width = layer.outputs if net.sparse else layer.inputs
    stride = _padded(net, width)
    for position in range(start, stop):
        i, out = visit[position], net.by_sample[(position - start) * stride :]
        soon, later = min(position + _AHEAD, end), min(position + 2 * _AHEAD, end)
        fetch(rows, visit[soon], visit[later], None)
        prefetch(components.targets, i * components.targets.strides[0])
        stored = length(rows, i)
        if net.sparse:
            for place in range(stored):
                column, x = entry(rows, i, place)
                net.columns[place], net.inputs[column] = column, x
            combine(w, layer, net.columns, stored, net.inputs, out, 0)
            continue
        for j in range(0, width if stored < width else 0, lanes(zeros)):
            store(out, j, zeros)
        for place in range(stored):
            column, x = entry(rows, i, place)
            out[column] = x
    level = net.units, (layer.target if net.sparse else layer.source) + lane, net.pitch
    tiles.transpose(net.code, stop - start, width, (net.by_sample, 0, stride), level)


@helper
def _fill_strip(
    components: Components,
    net: Workspace,
    k: int,
    w: Floats,
    first: int,
    rows: int,
    count: int,
    share: float,
) -> None:
    """The gradient of some rows of layer k, and the errors of the inputs that those rows meet."""
    layer, units, errors, pitch = net.layers[k], net.units, net.errors, net.pitch
    width = layer.outputs
    in_w, level = layer.weights + first * width, layer.source + first * pitch
    if k > 0:
        inputs = min(rows, layer.inputs - first)  # the bias has none
        above, below = (errors, layer.target, pitch), (errors, level, pitch)
        tiles.multiply(net.code, (inputs, width, count), (w, in_w, width), 1, above, below, False)
        chain(components.activation, wide(w) + 1, units, errors, level, inputs * pitch)
    if k == 0 and net.sparse:
        _sum_links(net, layer, first, rows)
    else:
        by_sample, strip = (net.by_sample, 0, _padded(net, width)), (net.strip, 0, width)
        shape = rows, count, width
        tiles.multiply(net.code, shape, (units, level, pitch), 1, by_sample, strip, False)
    for row in range(rows if len(components.penalties) else 0):
        l2 = w.dtype.type(count * share * components.penalties[layer.first_row + first + row])
        gradient, weights = net.strip[row * width :], w[in_w + row * width :]
        for j in range(width):
            gradient[j] += l2 * weights[j]


@helper
def _link_entries(rows: Rows, net: Workspace, chosen: Indices) -> None:
    """Chain the batch's entries by column. Each sample also has a 1 in the column of the bias."""
    count, bias = 0, np.uint64(net.layers[0].inputs)
    for sample in range(len(chosen)):
        stored = length(rows, chosen[sample])
        for place in range(stored + 1):
            column, x = entry(rows, chosen[sample], place) if place < stored else (bias, 1.0)
            count += 1
            link = net.links[count]
            link.sample, link.value, link.previous = sample, x, net.last_links[column]
            net.last_links[column] = count


@helper
def _sum_links(net: Workspace, layer: Layer, first: int, rows: int) -> None:
    width, zeros = layer.outputs, wide(net.strip)
    stride = _padded(net, width)
    for row in range(rows):
        for j in range(0, width, lanes(zeros)):
            sums, number = zeros, net.last_links[first + row]
            while number:
                link = net.links[number]
                sums = sums + link.value * load_as(zeros, net.by_sample, link.sample * stride + j)
                number = link.previous
            store(net.strip, row * width + j, sums)
        net.last_links[first + row] = 0
