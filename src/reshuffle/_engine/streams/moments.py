"""These loops keep robust running moments of columns, and touch only a batch's own.

A column's lowest and highest cells are held apart, and count only if the others make them
plausible. Those others are clipped as they come. So one wild cell sets no scale, not even if it
comes first. But each surprise makes a larger one plausible for a while, so large cells that keep
coming are soon believed.

The moments are updated as by Chan, Golub and LeVeque, "Algorithms for Computing the Sample
Variance", 1983. Zeros are accounted for in bulk, when the column is next met. While all of its
non-zeros are equal, as in hashed data, only their value and their count are kept.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.rows import Rows, Sparse, entry, fetch, length
from reshuffle._engine.vectors import prefetch
from reshuffle._types import Array, Floats, Indices

#: What is kept of a column. It fills one cache line.
MOMENTS = np.dtype(
    [
        ("rows", "f8"),  # that the moments cover; zero while all non-zeros are `highest`
        ("count", "f8"),  # of cells that are not zero
        ("lowest", "f8"),
        ("highest", "f8"),
        ("mean", "f8"),  # of the other cells
        ("squares", "f8"),  # their squared deviations, summed
        ("spread", "f8"),  # as last described
        ("reach", "f4"),  # the square of the number of spreads that recent surprises make plausible
        ("ticket", "u4"),  # the last piece's first ticket, plus its place in that piece
    ]
)
#: The square of the number of spreads that is always plausible.
_PLAUSIBLE = 100.0
#: A surprise makes five times its deviation plausible. That fades with each later cell, so the
#: reach grows only if surprises come more often than one cell in about 6,000.
_WIDENING = 25.0
_FADING = 1 - 1 / 2000
#: Smaller cells teach next to nothing, since their squares could underflow.
_LEAST_SQUARE = 1e-200
#: Cells by which memory is asked for in advance.
_AHEAD = 128


class BatchScales(NamedTuple):
    """This is what a batch needs to know of each of its columns."""

    counts: Floats
    mean: Floats
    spread: Floats
    #: Zero for a column that is new.
    earlier_spread: Floats
    #: The middle of the plausible range, and the square of its half width.
    centre: Floats
    limit: Floats
    #: Among the columns that are centred, or -1.
    position: Array


class UndoLog(NamedTuple):
    """It holds the moments that columns had before a batch, if the batch has touched them."""

    slots: Indices
    moments: Array
    #: Its one entry counts the slots. No interrupt can come between a change and this count.
    size: Indices
    #: The slots from this one on were not in use, and are not logged.
    used: int
    #: A column whose ticket is higher has been logged already.
    last_ticket: int


@kernel
def assign_slots(
    rows: Rows, indices: Indices, slots: Array, columns: Array, used: int, out: Sparse
) -> int:
    """Copy the rows' non-zeros to `out`, under their columns' slots. Returns the slots in use.

    `slots` has zero for a column that was never met, and else one more than its slot.
    `out` needs room for one more entry than it is given.
    """
    size = np.uint64(0)
    last = len(indices) - 1
    for position in range(len(indices)):
        fetch(rows, indices[min(position + 8, last)], indices[min(position + 16, last)], None)
        soon = indices[min(position + 4, last)]
        for place in range(length(rows, soon)):
            prefetch(slots, slots.itemsize * np.int64(entry(rows, soon, place)[0]))

        i = indices[position]
        out.starts[position] = size
        for place in range(length(rows, i)):
            column, x = entry(rows, i, place)
            if slots[column] == 0 and x != 0:
                columns[used] = column
                used += 1
                slots[column] = used
            out.columns[size] = slots[column] - 1
            out.values[size] = x
            size += np.uint64(x != 0)
    out.starts[len(indices)] = size
    return used


@kernel
def add_cells(
    cells: Sparse,
    table: Array,
    seen: float,
    noise: float,
    first_ticket: int,
    touched: Indices,
    listed: int,
    log: UndoLog,
) -> int:
    """Add the cells to the moments, which cover `seen` rows. Returns the number of columns touched.

    Their slots are added to the `listed` ones in `touched`, and each cell's slot gives way to its
    place in that list. `first_ticket` is above all that were given out before.
    """
    logged = np.uint64(log.size[0])
    for place in range(listed):
        logged += _log(log, logged, table, touched[place])
        table[touched[place]]["ticket"] = first_ticket + place
    slots = cells.columns
    last = cells.starts[-1] - np.uint64(1)
    for i in range(len(cells.starts) - 1):
        for at in range(cells.starts[i], cells.starts[i + 1]):
            prefetch(table, table.itemsize * slots[min(at + np.uint64(_AHEAD), last)])
            slot = slots[at]
            logged += _log(log, logged, table, slot)
            x = cells.values[at]
            column = table[slot]
            count = column["count"]
            if (column["rows"] == 0) & (count * (x - column["highest"]) == 0):
                column["highest"] = x
            else:
                _cover(column, seen + i, noise)
                _add(column, x, noise)
            column["count"] = count + 1

            is_new = column["ticket"] < first_ticket  # no branch could predict it
            ticket = max(column["ticket"], is_new * (first_ticket + listed))
            column["ticket"] = ticket
            slots[at] = ticket - first_ticket
            touched[np.uint64(listed)] = slot
            listed += is_new
    log.size[0] = logged
    return listed


@helper
def _log(log: UndoLog, at: Any, table: Array, slot: int) -> Any:
    """Write a column to the log, and return 1 if it should stay there. A branch would cost more."""
    log.slots[at] = slot
    log.moments[at] = table[slot]
    return np.uint64((table[slot]["ticket"] <= log.last_ticket) & (slot < log.used))


@kernel
def describe(
    table: Array,
    touched: Indices,
    seen: float,
    noise: float,
    centring: bool,
    scales: BatchScales,
    centred: Indices,
) -> int:
    """Fill in the touched columns' `scales`. List those that are mostly filled, and count them."""
    filled = 0
    for place in range(len(touched)):
        prefetch(table, table.itemsize * touched[min(place + _AHEAD, len(touched) - 1)])
        column = table[touched[place]]
        count = column["count"]
        if column["rows"] == 0:
            limit = math.inf
            mean = column["highest"] * (count / seen)
            square = column["highest"] * (column["highest"] - mean)
        else:
            _cover(column, seen, noise)
            limit = _limit(column, noise)
            mean, squares = _with_extremes(column, limit)
            square = squares / count
        if not centring or _is_constant(mean, square * count, seen, noise):
            square += seen * mean * mean / count
        scales.counts[place] = count
        scales.mean[place] = mean
        scales.earlier_spread[place] = column["spread"]
        column["spread"] = math.sqrt(max(square, _LEAST_SQUARE))
        scales.spread[place] = column["spread"]
        scales.centre[place] = column["mean"]
        scales.limit[place] = limit
        scales.position[place] = -1
        if 2 * count > seen:
            scales.position[place] = filled
            centred[filled] = place
            filled += 1
    return filled


@kernel
def fill(cells: Sparse, positions: Array, centred: Indices, out: Sparse) -> None:
    """Copy the rows to `out`. Each starts with all the `centred` columns, even where it has 0."""
    size = np.uint64(0)
    filled = np.uint64(len(centred))
    for i in range(len(cells.starts) - 1):
        first = size
        size += filled
        out.starts[i] = first
        for position in range(filled):
            out.columns[first + position] = centred[position]
            out.values[first + position] = 0.0
        for at in range(cells.starts[i], cells.starts[i + 1]):
            place = positions[cells.columns[at]]
            to = first + np.uint64(place) if place >= 0 else size
            out.columns[to] = cells.columns[at]
            out.values[to] = cells.values[at]
            size += np.uint64(place < 0)
    out.starts[-1] = size


@kernel
def clip_and_centre(
    rows: Sparse, centres: Floats, limits: Floats, shifts: Floats, trust: Floats
) -> None:
    """Clip the cells in place, and subtract the `shifts` from the first ones of each row.

    A row's `trust` falls from 1 with the square of what had to be clipped.
    """
    for i in range(len(trust)):
        start, stop = rows.starts[i], rows.starts[i + 1]
        excess = 0.0
        for at in range(start, stop):
            centre = centres[rows.columns[at]]
            limit = limits[rows.columns[at]]
            square = (rows.values[at] - centre) ** 2
            if square > limit:
                excess += square / limit - 1
                rows.values[at] = _clipped(rows.values[at], centre, limit)
        for position in range(np.uint64(len(shifts))):
            rows.values[start + position] -= shifts[position]
        trust[i] = 1 / (1 + excess / (1 + (stop - start) / _PLAUSIBLE))


@helper
def _cover(column: Any, rows: float, noise: float) -> None:
    """Make the moments cover so many rows. A lone zero may be an outlier, like any other cell."""
    if column["rows"] == 0:
        value = column["highest"]
        has_zero = column["count"] < rows
        column["lowest"] = min(value, 0.0) if has_zero else value
        column["highest"] = max(value, 0.0) if has_zero else value
        others = max(column["count"] - (1 if has_zero else 2), 0.0)
        column["mean"] = value * (others / max(rows - 2, 1.0))
        column["squares"] = others * value * (value - column["mean"])
    elif column["rows"] + 1 < rows:
        if column["rows"] == 1:
            _add(column, 0.0, noise)
        zeros = rows - column["rows"]
        merged = _merged(column["mean"], column["squares"], column["rows"] - 2, 0.0, zeros)
        column["mean"], column["squares"] = merged
    elif column["rows"] < rows:
        _add(column, 0.0, noise)
    column["rows"] = rows


@helper
def _add(column: Any, x: float, noise: float) -> None:
    """If `x` is a new extreme, the moments take the old extreme in its place."""
    middle = min(max(x, column["lowest"]), column["highest"])
    if column["rows"] >= 2:
        deviation = middle - column["mean"]
        is_surprise = deviation**2 * column["count"] > _PLAUSIBLE * column["squares"]
        if is_surprise:
            middle = _clipped(middle, column["mean"], _limit(column, noise))
        earlier = column["squares"]
        merged = _merged(column["mean"], earlier, column["rows"] - 2, middle, 1.0)
        column["mean"], column["squares"] = merged
        column["reach"] = max(column["reach"] * _FADING, 1.0)
        if is_surprise and column["squares"] > 0:
            wanted = _WIDENING * (column["squares"] - earlier) * column["count"]
            column["reach"] = max(column["reach"] * earlier, wanted) / column["squares"]
    column["lowest"] = min(x, column["lowest"])
    column["highest"] = max(x, column["highest"])
    column["rows"] += 1


@helper
def _with_extremes(column: Any, limit: float) -> tuple[float, float]:
    """Return the mean and squares of all cells, with the mean for an implausible extreme."""
    mean = column["mean"]
    lowest = column["lowest"] if (column["lowest"] - mean) ** 2 <= limit else mean
    highest = column["highest"] if (column["highest"] - mean) ** 2 <= limit else mean
    mean, squares = _merged(mean, column["squares"], column["rows"] - 2, lowest, 1.0)
    return _merged(mean, squares, column["rows"] - 1, highest, 1.0)


@helper
def _limit(column: Any, noise: float) -> float:
    """Return the square of the largest plausible deviation from the mean.

    It is wide while few cells tell the spread. It also widens slowly, since a long stream has
    more of any tail.
    """
    count = column["count"] - (column["lowest"] != 0) - (column["highest"] != 0)
    mean = column["mean"]
    squares = column["squares"]
    if _is_constant(mean, squares, column["rows"], noise):
        squares = count * mean * mean
    if count < 2 or squares == 0:
        return math.inf
    usual = _PLAUSIBLE + 4 * math.sqrt(count) + 900 / count
    return float(squares / count * max(usual, column["reach"]))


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
    """Return the mean and squares of so many rows, with some copies of `x` added."""
    move = (x - mean) * (copies / (rows + copies))
    return mean + move, squares + rows * move * (x - mean)
