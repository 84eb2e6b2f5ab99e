"""This module keeps rows in a folder of flat binary arrays, to append to and to read by ranges."""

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
from reshuffle.data.encode.encoder import Encoded
from reshuffle.problems.blocks import NO_OFFSETS, UNWEIGHTED, RowBlock
from reshuffle.problems.inputs import frozen

#: Writable arrays, by the name of their file, that rows are read into.
Buffer: TypeAlias = dict[str, Array]
_TYPES = {"columns": "<u4", "starts": "<i8", "keys": "<u8"}
#: The vectors that only a split reads, and training does not.
FOR_SPLITS = {"dates", "groups", "keys"}


@dataclass(eq=False)
class RowFiles:
    """Each of the `vectors` has a file, as do the matrix's `values` or its three CSR arrays.

    It holds no open file, so threads and other processes may read it at once.
    """

    folder: Path
    features: int
    dense: bool
    vectors: list[str]
    n: int = 0
    entries: int = 0
    #: The size and time of each file at `seal`.
    stamps: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """Return the size of what training reads."""
        per_row = 8 * (len({*self.vectors} - FOR_SPLITS) + (not self.dense))
        return self.n * per_row + self.entries * (8 if self.dense else 12)

    def beneath(self, name: str) -> "RowFiles":
        """Return empty files for rows of the same kind."""
        (self.folder / name).mkdir()
        return RowFiles(self.folder / name, self.features, self.dense, self.vectors)

    def append(self, rows: Encoded) -> None:
        X = rows.X
        arrays = {**rows.vectors, "values": X if self.dense else X.data}
        if not self.dense:
            starts = X.indptr[bool(self.n) :].astype(np.int64) + self.entries
            arrays |= {"columns": X.indices, "starts": starts}
        for name, array in arrays.items():
            with (self.folder / name).open("ab") as file:
                file.write(np.ascontiguousarray(array, _TYPES.get(name, "<f8")).reshape(-1).data)
        self.n += rows.n
        self.entries += X.size

    def seal(self) -> dict[str, int]:
        """Return each file's checksum. From now on, reading a file that has changed is an error."""
        checksums = {}
        for name in dict.fromkeys([*self.vectors, *self.allocate(0, 0)]):
            with self._open(name) as file:
                self.stamps[name] = _stamp(file)
                checksums[name] = 0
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

    def allocate(self, rows: int, entries: int) -> Buffer:
        buffer: Buffer = {name: np.empty(rows) for name in self.vectors if name not in FOR_SPLITS}
        buffer["values"] = np.empty((rows, self.features) if self.dense else entries)
        if not self.dense:
            buffer |= {"columns": np.empty(entries, "u4"), "starts": np.empty(rows + 1, "u4")}
        return buffer

    def view(self, buffer: Buffer, start: int = 0) -> RowBlock:
        matrix = (frozen(buffer[name]) for name in Sparse._fields if name in buffer)
        rows = Dense(*matrix) if self.dense else Sparse(*matrix)
        weights = frozen(buffer.get("weights", UNWEIGHTED))
        offsets = frozen(buffer.get("offsets", NO_OFFSETS))
        return RowBlock(rows, self.features, frozen(buffer["y"]), weights, start, offsets=offsets)

    def load(self, rows: range, buffer: Buffer, row: int = 0, entry: int = 0) -> None:
        """Read `rows` into `buffer`, from its place `row` and its stored `entry` onwards."""
        here = slice(row, row + len(rows))
        for name in buffer.keys() & self.vectors:
            self._fill(name, rows.start, buffer[name][here])
        if self.dense:
            self._fill("values", rows.start * self.features, buffer["values"][here])
            return
        starts = self._starts(rows)
        stored = slice(entry, entry + starts[-1] - starts[0])
        buffer["starts"][row : row + len(starts)] = starts + (entry - starts[0])
        for name in "values", "columns":
            self._fill(name, starts[0], buffer[name][stored])
        if buffer["columns"][stored].max(initial=0) >= self.features:
            raise self.damaged("a column is out of range")

    def read(self, rows: range) -> Encoded:
        buffer = self.allocate(len(rows), self.count_entries(rows))
        self.load(rows, buffer)
        return Encoded(self.view(buffer).matrix(), self.read_vectors(rows))

    def read_vectors(self, rows: range) -> dict[str, Array]:
        vectors = {name: np.empty(len(rows), _TYPES.get(name, "<f8")) for name in self.vectors}
        for name, vector in vectors.items():
            self._fill(name, rows.start, vector)
        return vectors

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
    """Cut `rows` into pieces of `length`."""
    return (rows[start : start + length] for start in range(0, len(rows), length))
