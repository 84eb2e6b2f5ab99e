"""A batch's rows enter a network written out in full, or entry by entry if they are so sparse
that tiles would mostly multiply zeros.

Dense rows have None for their `Entries`, so that no code for sparse ones is compiled for them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from reshuffle._engine.jit import helper
from reshuffle._engine.networks.layers import Components, Layer, read
from reshuffle._engine.networks.samples import combine
from reshuffle._engine.rows import Dense, Rows, length
from reshuffle._engine.vectors import (
    Operand,
    VectorType,
    instruction,
    lanes,
    load_wide,
    read_as,
    store,
    wide,
)
from reshuffle._types import Array, Floats, Indices

#: Sparse rows with at least this share of entries are written out in full, for the tiles.
_FILLED = 0.1
#: An entry of a batch, and the number of the one before it in its column; 0 if none.
_LINK = np.dtype([("sample", np.int64), ("value", np.float64), ("previous", np.int64)])


class Entries(NamedTuple):
    """This scratch space is empty if the rows are too full."""

    inputs: Floats  # one row
    columns: Array  # those that it has
    links: Array
    last_links: Array  # of each column


def workspace(
    rows: Rows, indices: Indices, features: int, dtype: np.dtype[Any], slab: int
) -> Entries | None:
    """Make room for any `slab` of these rows at a time."""
    if isinstance(rows, Dense):
        return None
    lengths = (rows.starts[indices + 1] - rows.starts[indices]).astype(np.int64)
    links = columns = 0
    if lengths.mean() < _FILLED * features:
        links = min(slab * lengths.max(), lengths.sum()) + slab + 1
        columns = features + 1
    return Entries(
        inputs=np.empty(columns, dtype),
        columns=np.empty(columns, np.uint32),
        links=np.empty(links, _LINK),
        last_links=np.zeros(columns, np.int64),
    )


@instruction(lambda array, at, count, like: VectorType(types.float64, like.lanes))
def _some_doubles(builder: Any, array: Operand, at: Operand, count: Operand, like: Operand) -> Any:
    """Load `count` numbers from the flat position `at`, and zeros up to the lanes of a vector."""
    return read_as(VectorType(types.float64, like.kind.lanes), array, at, count)


@instruction(lambda doubles, like: like)
def _narrowed(builder: Any, doubles: Operand, like: Operand) -> Any:
    return builder.fptrunc(doubles.value, like.value.type)


@helper
def write_out(
    entries: Entries | None, components: Components, i: int, width: int, out: Floats
) -> None:
    """Write all of row i's inputs, in whole vectors."""
    zeros = wide(out)
    shift, factor = components.conversion.shift, components.conversion.factor
    if entries is None:
        for first in range(0, width, lanes(zeros)):
            # Even a masked lane waits for its cache line, so the last vector steps back.
            j = max(min(first, width - lanes(zeros)), 0)
            x = _some_doubles(components.rows.values, i * width + j, width - j, zeros)
            if len(shift):
                x = x - _some_doubles(shift, j, width - j, zeros)
                store(out, j, _narrowed(x * _some_doubles(factor, j, width - j, zeros), zeros))
            else:
                store(out, j, _narrowed(x, zeros))
    else:
        for j in range(0, width, lanes(zeros)):
            store(out, j, zeros)
        for place in range(length(components.rows, i)):
            column, value = read(components, i, place)
            out[column] = value


@helper
def apply_layer(
    entries: Entries | None, components: Components, i: int, w: Floats, layer: Layer, out: Floats
) -> None:
    """Write the first layer's values for row i, before the activation."""
    if entries is not None:
        stored = length(components.rows, i)
        for place in range(stored):
            column, x = read(components, i, place)
            entries.columns[place] = column
            entries.inputs[column] = x
        combine(w, layer, entries.columns, stored, entries.inputs, out, 0)


@helper
def link(entries: Entries | None, components: Components, chosen: Indices) -> None:
    """Chain the batch's entries by column. Each sample also has a 1 in the column of the bias."""
    if entries is not None:
        count, bias = 0, np.uint64(len(entries.last_links) - 1)
        for sample in range(len(chosen)):
            stored = length(components.rows, chosen[sample])
            for place in range(stored + 1):
                column, x = bias, 1.0
                if place < stored:
                    column, x = read(components, chosen[sample], place)
                count += 1
                new = entries.links[count]
                new.sample = sample
                new.value = x
                new.previous = entries.last_links[column]
                entries.last_links[column] = count


@helper
def gradient(
    entries: Entries | None,
    first: int,
    rows: int,
    width: int,
    errors: Floats,
    stride: int,
    out: Floats,
) -> None:
    """Write some rows of the gradient, and use up their chains. `errors` has a row per sample."""
    if entries is not None:
        zeros = wide(out)
        for row in range(rows):
            for j in range(0, width, lanes(zeros)):
                sums, number = zeros, entries.last_links[first + row]
                while number:
                    found = entries.links[number]
                    sums = sums + found.value * load_wide(errors, found.sample * stride + j)
                    number = found.previous
                store(out, row * width + j, sums)
            entries.last_links[first + row] = 0
