"""This module keeps the running location and spread of the columns that a stream has met."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from reshuffle import _rounding
from reshuffle._engine.rows import Dense, Rows, Sparse
from reshuffle._engine.streams import moments
from reshuffle._engine.vectors import CACHE_LINE, aligned_zeros
from reshuffle._types import Array, Floats, Indices
from reshuffle.methods.state import Saved, derived, to_saved, twin
from reshuffle.problems.moments import Moments

_RESERVED_BYTES = 2**26
#: Large arrays start on a huge page, since their first slots are the busiest.
_HUGE_PAGE = 2**21
#: Tickets have 32 bits, and start again from here.
_MOST_TICKETS = 2**31


class ScaledRows(NamedTuple):
    """These rows are clipped and centred, and have only the columns that they touch."""

    rows: Sparse
    #: For each row, 1 unless it has an implausible cell.
    trust: Floats
    #: For each column, its slot and its scale.
    slots: Indices
    scales: moments.BatchScales
    #: The columns that are centred, and what was subtracted from them.
    centred: Indices
    shifts: Floats


@dataclass
class RunningScales:
    """A column gets the next free slot when it is first met. Arrays have room to spare."""

    features: int
    rows: int = 0
    #: The number of cells that were not zero.
    cells: float = 0.0
    noise_level: float = _rounding.noise_level()
    used: int = 0
    #: The number of places in batches that were given out, to tell new ones from old.
    tickets: int = 0
    #: For each slot, its column and that column's `moments.MOMENTS`.
    columns: Array = field(default_factory=lambda: np.empty(0, np.int64))
    table: Array = field(default_factory=lambda: np.empty(0, moments.MOMENTS))
    #: The slots of the columns that are mostly filled, and their means.
    filled: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    means: Floats = field(default_factory=lambda: np.empty(0))
    #: For each column, one more than its slot, or zero.
    _slots: Array = derived()  # noqa: RUF009
    #: What `add_cells` has overwritten since `savepoint`. Its arrays serve again and again.
    log: moments.UndoLog = derived()  # noqa: RUF009

    def __post_init__(self) -> None:
        slots, size = np.zeros((2, 1), np.int64)
        self.log = moments.UndoLog(slots, np.zeros(1, moments.MOMENTS), size, 0, 0)

    @classmethod
    def of(cls, known: Moments) -> "RunningScales":
        """Return scales as if the rows that have these moments had come in the stream."""
        scales = cls(len(known.mean), known.rows, noise_level=known.noise_level)
        columns = np.flatnonzero(known.density)
        mean = known.mean[columns]
        density = known.density[columns]
        scales.meet(columns)
        table = scales.table[: scales.used]
        table["rows"] = known.rows * (known.rows > 1)
        table["count"] = density * known.rows
        table["lowest"] = table["highest"] = table["mean"] = mean
        table["squares"] = known.variance[columns] * known.rows
        table["spread"] = np.where(known.constant[columns], np.abs(mean), known.spread[columns])
        scales.cells = float(table["count"].sum())
        scales.filled = np.flatnonzero(density > 0.5)
        scales.means = mean[scales.filled]
        return scales

    @property
    def met(self) -> Indices:
        """Return the column of each slot in use."""
        return self.columns[: self.used]

    @property
    def density(self) -> float:
        """Return the share of all cells that were not zero."""
        return self.cells / (self.rows * self.features)

    def slots_of(self, columns: Array) -> Indices:
        """Return the columns' slots, with -1 for one that was never met."""
        slots: Indices = self._lookup()[columns].astype(np.int64) - 1
        return slots

    def meet(self, columns: Indices) -> None:
        """Give slots to those of these distinct columns that have none."""
        new = columns[self.slots_of(columns) < 0]
        self._make_room(len(new))
        slots = np.arange(self.used, self.used + len(new))
        self.columns[slots] = new
        self._slots[new] = slots + 1
        self.used += len(new)

    def savepoint(self) -> "RunningScales":
        """Start a new log, and return a twin that shares the arrays. `undo` restores them."""
        self.table = with_room(self.table, self.used, self.features)  # a loaded one is read-only
        room = self.used + 1, self.features + 1
        slots, rows = with_room(self.log.slots, *room), with_room(self.log.moments, *room)
        self.log = moments.UndoLog(slots, rows, np.zeros(1, np.int64), self.used, self.tickets)
        return twin(self)

    @property
    def logged(self) -> Indices:
        """Return the slots that were in use at the savepoint, and have been touched since."""
        return self.log.slots[: self.log.size[0]]

    def undo(self, used: int) -> None:
        """Undo what the original of this savepoint has done, which now uses so many slots."""
        self.table[self.logged] = self.log.moments[: len(self.logged)]
        self.table[self.used : used] = 0
        self._slots = None  # type: ignore[assignment]

    def absorb(self, rows: Rows, indices: Indices, centring: bool) -> ScaledRows:
        """Add some rows to the moments, and return them as a method should see them."""
        self.noise_level = max(self.noise_level, _rounding.noise_level(rows.values.dtype))
        cells = self._under_slots(rows, indices)
        slots = self._add(cells)
        scales, centred = self._describe(slots, centring)
        self.filled = slots[centred]
        self.means = scales.mean[centred]

        n = len(indices)
        if len(centred):
            padded = _empty_rows(n, int(cells.starts[-1]) + n * len(centred))
            moments.fill(cells, scales.position, centred, padded)
            cells = padded
        shifts = self.means * centring
        trust = np.empty(n)
        moments.clip_and_centre(cells, scales.centre, scales.limit, shifts, trust)
        return ScaledRows(cells, trust, slots, scales, centred, shifts)

    def _under_slots(self, rows: Rows, indices: Indices) -> Sparse:
        """Return the rows' non-zeros, with slots in place of columns."""
        size = _entries(rows, indices)
        self._make_room(size)
        cells = _empty_rows(len(indices), size + 1)
        lookup = self._lookup()
        self.used = moments.assign_slots(rows, indices, lookup, self.columns, self.used, cells)
        return cells

    def _add(self, cells: Sparse) -> Indices:
        """Return the filled slots, then the cells' other ones. `cells` now index that list."""
        if self.tickets > _MOST_TICKETS:
            tickets = self.table["ticket"][: self.used]
            tickets[:] = tickets > self.log.last_ticket
            self.tickets, self.log = 1, self.log._replace(last_ticket=0)
        size = int(cells.starts[-1])
        listed = len(self.filled)
        slots = np.empty(listed + size + 1, np.int64)
        slots[:listed] = self.filled
        seen, first_ticket = float(self.rows), self.tickets + 1
        listed = moments.add_cells(
            cells, self.table, seen, self.noise_level, first_ticket, slots, listed, self.log
        )
        self.tickets += listed
        self.rows += len(cells.starts) - 1
        self.cells += size
        return slots[:listed]

    def _describe(self, slots: Indices, centring: bool) -> tuple[moments.BatchScales, Indices]:
        """Return the scales, and the places among `slots` of the mostly filled columns."""
        scales = moments.BatchScales._make(
            [*np.empty((6, len(slots))), np.empty(len(slots), np.int32)]
        )
        filled = np.empty(len(slots), np.int64)
        count = moments.describe(
            self.table, slots, float(self.rows), self.noise_level, centring, scales, filled
        )
        return scales, filled[:count]

    def _lookup(self) -> Array:
        if self._slots is None:
            self._slots = with_room(np.empty(0, np.uint32), self.features, self.features)
            self._slots[self.met] = np.arange(1, self.used + 1)
        return self._slots

    def _make_room(self, new: int) -> None:
        needed = min(self.used + new, self.features)
        self.columns = with_room(self.columns, needed, self.features)
        self.table = with_room(self.table, needed, self.features)

    def save(self) -> Saved:
        """Return the arguments that make a copy."""
        in_use = {"columns": self.met, "table": self.table[: self.used]}
        return to_saved(self) | in_use


def with_room(array: Array, length: int, most: int) -> Array:
    """Return a writable array of at least this length: `array`, followed by zeros.

    Room to spare costs no memory until it is used.
    """
    if len(array) >= length and array.flags.writeable:
        return array
    spare = _RESERVED_BYTES // (array.itemsize * math.prod(array.shape[1:]))
    shape = max(min(2 * length + spare, most), len(array)), *array.shape[1:]
    size = math.prod(shape)
    boundary = _HUGE_PAGE if size * array.itemsize >= _HUGE_PAGE else CACHE_LINE
    larger = aligned_zeros(size, array.dtype, boundary).reshape(shape)
    larger[: len(array)] = array
    return larger


def _entries(rows: Rows, indices: Indices) -> int:
    if isinstance(rows, Dense):
        return int(len(indices) * rows.values.shape[1])
    return int((rows.starts[1:].take(indices) - rows.starts.take(indices)).sum())


def _empty_rows(n: int, size: int) -> Sparse:
    return Sparse(np.empty(size), np.empty(size, np.uint32), np.empty(n + 1, np.uint64))
