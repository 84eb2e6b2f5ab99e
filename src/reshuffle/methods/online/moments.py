"""Compiled loops that keep robust running moments of columns, and touch only a batch's own.

A column's lowest and highest cells are held apart from its moments. Any cell is clipped to the
range that the others make plausible before it counts, so one wild cell sets no scale, not even if
it comes first. Zeros are accounted for in bulk, when the column is next met.
"""

import math
from typing import Any

import numpy as np

from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.rows import Rows, Sparse, entry, fetch, length
from reshuffle._engine.vectors import prefetch
from reshuffle._types import Array, Floats, Indices

#: What is kept of a column. It fills one cache line.
MOMENTS = np.dtype(
    [
        ("rows", "f8"),  # that these moments cover
        ("count", "f8"),  # of cells that are not zero
        ("lowest", "f8"),
        ("highest", "f8"),
        ("mean", "f8"),  # of the other cells
        ("squares", "f8"),  # their squared deviations, summed
        ("spread", "f8"),  # as last described
        ("place", "i8"),  # among the columns of the last batch that had it
    ]
)
#: What a batch needs to know of one of its columns.
SCALE = np.dtype(
    [
        ("count", "f8"),
        ("mean", "f8"),
        ("spread", "f8"),
        ("earlier_spread", "f8"),
        ("centre", "f8"),  # of the plausible range
        ("limit", "f8"),  # the square of that range's half width
        ("position", "i8"),  # among the columns that are centred, or -1
    ]
)

#: The square of the number of spreads that is always plausible.
_PLAUSIBLE = 100.0
#: Cells by which memory is asked for in advance.
_AHEAD = 16


@kernel
def number(
    rows: Rows, indices: Indices, slots: Array, columns: Array, used: int, out: Sparse
) -> int:
    """Copy the rows' non-zeros to `out`, under their columns' slots. Returns the slots in use.

    `slots` has zero for a column that was never met, and else one more than its slot.
    """
    size, last = 0, len(indices) - 1
    for position in range(len(indices)):
        fetch(rows, indices[min(position + 4, last)], indices[min(position + 12, last)], None)
        out.starts[position] = size
        for place in range(length(rows, indices[position])):
            out.columns[size], out.values[size] = entry(rows, indices[position], place)
            size += out.values[size] != 0
    out.starts[len(indices)] = size
    for at in range(size):
        prefetch(slots, slots.itemsize * out.columns[min(at + 2 * _AHEAD, size - 1)])
        column = out.columns[at]
        if slots[column] == 0:
            columns[used] = column
            used += 1
            slots[column] = used
        out.columns[at] = slots[column] - 1
    return used


@kernel
def survey(
    cells: Sparse, table: Array, seen: float, noise: float, touched: Indices, listed: int
) -> int:
    """Add the cells to the moments, which cover `seen` rows. Returns the number of columns touched.

    Their slots are added to the `listed` ones in `touched`, and each cell's slot gives way to its
    place in that list.
    """
    for place in range(listed):
        table[touched[place]]["place"] = place
    last = cells.starts[-1] - 1
    for i in range(len(cells.starts) - 1):
        for at in range(cells.starts[i], cells.starts[i + 1]):
            prefetch(table, table.itemsize * cells.columns[min(at + _AHEAD, last)])
            slot = cells.columns[at]
            column = table[slot]
            if column["place"] >= listed or touched[column["place"]] != slot:
                column["place"] = listed
                touched[listed] = slot
                listed += 1
            cells.columns[at] = column["place"]
            _add_zeros(column, seen + i, noise)
            _add(column, cells.values[at], noise)
            column["count"] += 1
    return listed


@kernel
def describe(
    table: Array,
    touched: Indices,
    seen: float,
    noise: float,
    centring: bool,
    scales: Array,
    centred: Indices,
) -> int:
    """Fill in the touched columns' `scales`. List those that are mostly filled, and count them."""
    count = 0
    for place in range(len(touched)):
        column, scale = table[touched[place]], scales[place]
        _add_zeros(column, seen, noise)
        limit = _limit(column, noise)
        mean, squares = column["mean"], column["squares"]
        lowest = _clipped(column["lowest"], mean, limit)
        highest = _clipped(column["highest"], mean, limit)
        mean, squares = _merged(mean, squares, max(seen - 2, 0.0), lowest, 1.0)
        if seen > 1:
            mean, squares = _merged(mean, squares, seen - 1, highest, 1.0)
        if not centring or _is_constant(mean, squares, seen, noise):
            squares += seen * mean * mean
        scale["count"] = column["count"]
        scale["mean"] = mean
        scale["earlier_spread"] = column["spread"]
        scale["spread"] = column["spread"] = math.sqrt(squares / column["count"])
        scale["centre"] = column["mean"]
        scale["limit"] = limit
        scale["position"] = -1
        if 2 * column["count"] > seen:
            scale["position"] = count
            centred[count] = place
            count += 1
    return count


@kernel
def centre(
    cells: Sparse, scales: Array, centred: Indices, shifts: Floats, out: Sparse, trust: Floats
) -> None:
    """Write the rows to `out`, clipped, and less the `shifts` of the `centred` columns.

    A row's `trust` falls from 1 with the square of what had to be clipped.
    """
    size = 0
    for i in range(len(trust)):
        out.starts[i] = first = size
        for position in range(len(centred)):
            out.columns[size] = centred[position]
            out.values[size] = 0.0
            size += 1
        for at in range(cells.starts[i], cells.starts[i + 1]):
            position = scales[cells.columns[at]]["position"]
            to = first + position if position >= 0 else size
            out.columns[to] = cells.columns[at]
            out.values[to] = cells.values[at]
            size += position < 0
        excess = 0.0
        for at in range(first, size):
            scale = scales[out.columns[at]]
            square = (out.values[at] - scale["centre"]) ** 2
            if square > scale["limit"]:
                excess += square / scale["limit"] - 1
                out.values[at] = _clipped(out.values[at], scale["centre"], scale["limit"])
        for position in range(len(centred)):
            out.values[first + position] -= shifts[position]
        trust[i] = 1 / (1 + excess / (1 + (size - first) / _PLAUSIBLE))
    out.starts[len(trust)] = size


@helper
def _add_zeros(column: Any, rows: float, noise: float) -> None:
    """Make the moments cover so many rows. A lone zero may be an outlier, like any other cell."""
    if column["rows"] == 0 and rows > 1:
        column["rows"] = rows
    while column["rows"] < min(rows, 2.0) or column["rows"] + 1 == rows:
        _add(column, 0.0, noise)
    if column["rows"] < rows:
        zeros = rows - column["rows"]
        merged = _merged(column["mean"], column["squares"], column["rows"] - 2, 0.0, zeros)
        column["mean"], column["squares"] = merged
        column["rows"] = rows


@helper
def _add(column: Any, x: float, noise: float) -> None:
    if column["rows"] == 0:
        column["lowest"] = column["highest"] = x
    middle = min(max(x, column["lowest"]), column["highest"])
    if column["rows"] >= 2:
        deviation = middle - column["mean"]
        if deviation**2 * column["count"] > _PLAUSIBLE * column["squares"]:
            middle = _clipped(middle, column["mean"], _limit(column, noise))
        merged = _merged(column["mean"], column["squares"], column["rows"] - 2, middle, 1.0)
        column["mean"], column["squares"] = merged
    column["lowest"] = min(x, column["lowest"])
    column["highest"] = max(x, column["highest"])
    column["rows"] += 1


@helper
def _limit(column: Any, noise: float) -> float:
    """The square of the largest plausible deviation from the mean.

    It is wide while few cells tell the spread. It also widens slowly, so that a heavy tail is
    believed in the end.
    """
    count = column["count"] - (column["lowest"] != 0) - (column["highest"] != 0)
    mean, squares = column["mean"], column["squares"]
    if _is_constant(mean, squares, column["rows"], noise):
        squares = count * mean * mean
    if count < 1 or squares == 0:
        return math.inf
    return float(squares / count * (_PLAUSIBLE + 4 * math.sqrt(count) + 900 / count))


@helper
def _is_constant(mean: float, squares: float, rows: float, noise: float) -> bool:
    return squares <= rows * (noise * mean) ** 2


@helper
def _clipped(x: float, centre: float, limit: float) -> float:
    if (x - centre) ** 2 <= limit:
        return x
    return centre + math.copysign(math.sqrt(limit), x - centre)


@helper
def _merged(
    mean: float, squares: float, rows: float, x: float, copies: float
) -> tuple[float, float]:
    """The mean and squares of so many rows, with some copies of `x` added."""
    move = (x - mean) * (copies / (rows + copies))
    return mean + move, squares + rows * move * (x - mean)
