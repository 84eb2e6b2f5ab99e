"""Rows on disk: a folder of flat binary arrays, to append to and to read by ranges."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import TypeAlias

import numpy as np

from reshuffle._engine.rows import Dense, Sparse
from reshuffle._types import Array
from reshuffle.problems.blocks import UNWEIGHTED, Block
from reshuffle.problems.inputs import frozen

#: Writable arrays, by the name of their file, that rows are read into.
Room: TypeAlias = dict[str, Array]
_TYPES = {"y": "<f8", "weights": "<f8", "values": "<f8", "columns": "<u4", "starts": "<i8"}


@dataclass(eq=False)
class Pile:
    """A file each for `y`, `weights` and the matrix: its `values`, or its three CSR arrays.

    It holds no open file, so threads and other processes may read it at once.
    """

    folder: Path
    features: int
    dense: bool
    weighted: bool
    n: int = 0
    entries: int = 0
    #: The size and time of each file at `seal`.
    stamps: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        per_row = 8 * (1 + self.weighted + (not self.dense))
        return self.n * per_row + self.entries * (8 if self.dense else 12)

    def beneath(self, name: str) -> "Pile":
        """An empty pile for rows of the same kind."""
        (self.folder / name).mkdir()
        return Pile(self.folder / name, self.features, self.dense, self.weighted)

    def append(self, block: Block) -> None:
        rows, arrays = block.rows, {"y": block.y}
        if self.weighted:
            arrays["weights"] = block.weights
        if isinstance(rows, Dense):
            arrays["values"] = rows.values
        else:
            stored, starts = slice(rows.starts[0], rows.starts[-1]), rows.starts.astype(np.int64)
            arrays |= {"values": rows.values[stored], "columns": rows.columns[stored]}
            arrays["starts"] = starts[bool(self.n) :] + (self.entries - starts[0])
        for name, array in arrays.items():
            with (self.folder / name).open("ab") as file:
                file.write(np.ascontiguousarray(array, _TYPES[name]).reshape(-1).data)
        self.n, self.entries = self.n + len(block), self.entries + block.entries

    def seal(self) -> dict[str, int]:
        """The checksum of each file. From now on, reading a file that has changed is an error."""
        checksums = {}
        for name in self.room(0, 0):
            with self._open(name) as file:
                self.stamps[name], checksums[name] = _stamp(file), 0
                while piece := file.read(2**17):
                    checksums[name] = zlib.crc32(piece, checksums[name])
        return checksums

    def damaged(self, cause: str) -> ValueError:
        return ValueError(f"the blocks in {self.folder} are damaged ({cause}): delete that folder")

    def count_entries(self, rows: range) -> int:
        if self.dense:
            return len(rows) * self.features
        first, last = (self._starts(range(row, row))[0] for row in (rows.start, rows.stop))
        return int(last - first)

    def room(self, rows: int, entries: int) -> Room:
        room: Room = {name: np.empty(rows) for name in ("y", "weights")[: 1 + self.weighted]}
        room["values"] = np.empty((rows, self.features) if self.dense else entries)
        if not self.dense:
            room |= {"columns": np.empty(entries, "u4"), "starts": np.empty(rows + 1, "u4")}
        return room

    def view(self, room: Room, start: int = 0) -> Block:
        matrix = (frozen(room[name]) for name in Sparse._fields if name in room)
        rows = Dense(*matrix) if self.dense else Sparse(*matrix)
        weights = frozen(room["weights"]) if self.weighted else UNWEIGHTED
        return Block(rows, self.features, frozen(room["y"]), weights, start)

    def load(self, rows: range, room: Room, row: int = 0, entry: int = 0) -> None:
        """Read `rows` into `room`, from its place `row` and its stored `entry` onwards."""
        here = slice(row, row + len(rows))
        for name in ("y", "weights")[: 1 + self.weighted]:
            self._fill(name, rows.start, room[name][here])
        if self.dense:
            self._fill("values", rows.start * self.features, room["values"][here])
            return
        starts = self._starts(rows)
        stored = slice(entry, entry + starts[-1] - starts[0])
        room["starts"][row : row + len(starts)] = starts + (entry - starts[0])
        for name in "values", "columns":
            self._fill(name, starts[0], room[name][stored])
        if room["columns"][stored].max(initial=0) >= self.features:
            raise self.damaged("a column is out of range")

    def read(self, rows: range) -> Block:
        room = self.room(len(rows), self.count_entries(rows))
        self.load(rows, room)
        return self.view(room, rows.start)

    def _starts(self, rows: range) -> Array:
        starts = np.empty(len(rows) + 1, np.int64)
        self._fill("starts", rows.start, starts)
        if starts[0] < 0 or starts[-1] > self.entries or (starts[1:] < starts[:-1]).any():
            raise self.damaged("a row is out of range")
        return starts

    def _fill(self, name: str, start: int, out: Array) -> None:
        with self._open(name) as file:
            file.seek(start * out.itemsize)
            whole = file.readinto(out.reshape(-1).data) == out.nbytes
            if not whole or (self.stamps and _stamp(file) != self.stamps[name]):
                raise self.damaged(f"the file {name!r} has changed")

    def _open(self, name: str) -> FileIO:
        try:
            return FileIO(f"{self.folder}/{name}")  # pathlib would cost more than a small read
        except FileNotFoundError:
            raise self.damaged(f"the file {name!r} is missing") from None


def _stamp(file: FileIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def runs(rows: range, length: int) -> Iterator[range]:
    """`rows`, cut into pieces of `length`."""
    return (rows[start : start + length] for start in range(0, len(rows), length))
