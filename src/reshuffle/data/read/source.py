"""The one reader: a file, a folder of files or a frame, as named columns in batches of rows."""

import os
import re
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.delimited import Delimited
from reshuffle.data.read.libsvm import Libsvm, is_libsvm
from reshuffle.data.read.part import Batch, Hints, Marks, Part
from reshuffle.data.read.spellings import DATES, NUMBERS, PADDING, bare, counted, listed, name_key
from reshuffle.data.read.text import Text, open_bytes
from reshuffle.data.read.typed import HeldMatrix, HeldTable, Parquet

__all__ = ["Columns", "Hints", "Source"]

_BATCH_BYTES = 2**23
#: Each column of each batch has a fixed cost, so that a wide table needs larger batches.
_COLUMN_BYTES = 2**13
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

Columns = str | int | Sequence[str | int]


class Source:
    """Rows that can be read again and again, a bounded batch at a time.

    Opening reads only the top of each file, and leaves none open.

    Attributes
    ----------
    names : list of str
        The columns, unpadded and distinct. One without a name is `column 3`.
    filled : int
        Their number, less those that separators at the end of each line make.
    batch_bytes : int
        The size of a batch that is read at full speed.
    size : float
        About how many bytes its cells take in memory.
    missing, not_missing : list of list of str
        For each column, the marks that the user has named.
    parts : list
        The reader of each file.
    notes : dict
        Its keys say what was skipped; complete after one pass.
    """

    def __init__(self, data: Any, hints: Hints | None = None) -> None:
        self.hints = hints = hints or Hints()
        if hints.decimal is not None:
            _checks.one_of("decimal mark", hints.decimal, NUMBERS)
        if hints.date_order is not None:
            _checks.one_of("date order", hints.date_order, DATES)
        self.paths: list[Path] = []
        self.stamps: list[list[object]] = []
        self.parts: list[Part]
        if isinstance(data, str) and data == "diabetes" and not Path(data).is_file():
            self.name, self.parts = data, [_diabetes()]
        elif isinstance(data, str | os.PathLike):
            self.name, self.paths = os.fspath(data), _files(Path(data))
            self.stamps = _stamps(self.paths)
            self.parts = [_open(path, hints) for path in self.paths]
        else:
            self.name = "the data"
            self.parts = [HeldMatrix(data) if hasattr(data, "tocsr") else HeldTable(data)]
        first = self.parts[0]
        if hints.sheet is not None and first.format != "a workbook":
            raise ValueError(f"--sheet is for workbooks, and {self.name} is {first.format}")
        self.named = first.header is not None
        self.sparse = first.format == Libsvm.format
        files = zip(self.paths, self.parts, strict=False)
        self._partitions = [self._partition(path, part) for path, part in files] or [{}]
        self.names = self._names(0)
        added = len(self._partitions[0])
        self.row_labels = {added + j for j in range(first.width) if j in first.row_labels}
        last = max((j for j in range(first.width) if j not in first.blank), default=0)
        self.filled = added + last + 1
        self.batch_bytes = max(_BATCH_BYTES, _COLUMN_BYTES * first.width)
        self.size = sum(p.text_bytes + p.rows * (12 * p.width + 64) for p in self.parts)
        self.notes = dict.fromkeys(first.notes)
        self.missing = self._by_column(hints.missing)
        self.not_missing = self._by_column(hints.not_missing)
        self._orders = [self._order(place) for place in range(len(self.parts))]

    def batches(self, size: int | None = None) -> Iterator[Batch]:
        """The rows in order, about `size` bytes of text at a time."""
        try:
            for part, partition, order in zip(
                self.parts, self._partitions, self._orders, strict=True
            ):
                batches = part.batches(size or self.batch_bytes)
                for batch in self._data_rows(part, batches) if part.for_people else batches:
                    if batch.rows:
                        added = [Cells(pa.repeat(cell, batch.rows)) for cell in partition.values()]
                        columns = added + batch.columns
                        marked = map(Cells.without, (columns[at] for at in order), self.missing)
                        yield Batch(list(marked), batch.matrix)
        except ValueError:
            self.check_unchanged()  # a change explains any fault that the reader met
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        try:
            unchanged = _stamps(self.paths) == self.stamps
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise ValueError(f"{self.name} changed while it was being read")

    def find(self, column: str | int, role: str = "column") -> int:
        """The place of a column, given its name or its position from 1."""
        if not isinstance(column, str | Integral):
            kind = type(column).__name__
            raise ValueError(f"give the {role} by its name or position, not as {kind}")
        keys = [name_key(name) for name in self.names]
        wanted = name_key(str(column))
        if isinstance(column, str) and wanted in keys:
            return keys.index(wanted)
        if re.fullmatch("[0-9]{1,9}", wanted) and 1 <= int(wanted) <= len(keys):
            return int(wanted) - 1
        if wanted in keys:
            return keys.index(wanted)
        raise ValueError(f"{self.name} has no {role} {column!r}; {self.suggest(wanted)}")

    def find_all(self, columns: Columns) -> set[int]:
        return set(map(self.find, [columns] if isinstance(columns, str | int) else columns))

    def suggest(self, name: str) -> str:
        from difflib import get_close_matches

        names = {name_key(name): name for name in self.names}
        if not self.named:
            return f"it seems to have no header: pass a number from 1 to {len(names)}, or --header"
        if nearest := get_close_matches(name_key(name), names, n=1, cutoff=0.5):
            return f"did you mean {names[nearest[0]]!r}?"
        return f"its {len(names)} columns are {listed(self.names, 12)}"

    def _order(self, place: int) -> list[int]:
        """Where each column stands in one file of a folder."""
        found = {name_key(name): j for j, name in enumerate(self._names(place))}
        wanted = [name_key(name) for name in self.names]
        if odd := sorted(found.keys() ^ set(wanted)):
            raise ValueError(
                f"{self.paths[place]} and {self.paths[0]} do not have the same columns: "
                f"only one has {listed(odd)}"
            )
        return [found[name] for name in wanted]

    def _names(self, place: int) -> list[str]:
        part = self.parts[place]
        return _distinct([*self._partitions[place], *(part.header or [""] * part.width)])

    def _partition(self, path: Path, part: Part) -> dict[str, Any]:
        """The columns that Spark, Hive and pandas keep in the names of folders: `town=Ely`."""
        folders = (name.partition("=") for name in path.relative_to(self.name).parts[:-1])
        return {
            unquote(name): pa.scalar(unquote(value).replace("__HIVE_DEFAULT_PARTITION__", ""))
            for name, equals, value in folders
            if equals and not self.sparse and unquote(name) not in (part.header or ())
        }

    def _by_column(self, marks: Marks | None) -> list[list[str]]:
        found: list[list[str]] = [[] for _ in self.names]
        given = () if marks is None else [marks] if np.isscalar(marks) else marks
        for mark in map(str, given):  # type: ignore[arg-type]
            column, _, own = mark.rpartition("=")
            if re.search(r"\w", column):
                found[self.find(column)].append(own.strip())
            else:
                for column_marks in found:
                    column_marks.append(mark.strip())
        return found

    def _data_rows(self, part: Part, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Without repeated headers, or totals and empty rows at the end. Those within count."""
        before = held = None
        empty = 0
        for batch in batches:
            batch = batch.only(~self._headers(part, batch))
            filled = np.flatnonzero(~_spelled(batch, [""] * part.width))
            if len(filled):
                if held:
                    yield held
                if empty:
                    yield Batch([Cells(pa.nulls(empty, pa.string()))] * part.width)
                end = int(filled[-1]) + 1
                before, held = held, batch if end == batch.rows else batch.take(slice(end))
                empty = -end
            empty += batch.rows
        if empty:
            self.notes[f"skipped {counted(empty, 'empty row')} below the data"] = None
        if held:
            yield self._without_totals(held, before)

    def _headers(self, part: Part, batch: Batch) -> Array:
        """Where joining files has left the header among the rows."""
        if not part.header:
            return np.zeros(batch.rows, dtype=bool)
        found = _spelled(batch, part.header) & any(part.header)
        if found.any():
            self.notes["skipped rows that repeat the header"] = None
        return found

    def _without_totals(self, batch: Batch, before: Batch | None) -> Batch:
        if not (before or batch.rows > 1):
            return batch
        for j, cells in enumerate(batch.columns[:3]):
            word = "" if cells.forms else bare(str(cells.array[-1].as_py()))
            marks = (part.columns[j].spelled(word).sum() for part in (before, batch) if part)
            if _TOTAL.fullmatch(word) and sum(marks) == 1:
                self.notes[f"skipped the last row, which is marked {word!r}"] = None
                batch = batch.take(slice(batch.rows - 1))
                filled = np.flatnonzero(~_spelled(batch, [""] * len(batch.columns)))
                return batch.take(slice(filled.max(initial=-1) + 1))
        return batch


def _open(path: Path, hints: Hints) -> Part:
    """The reader that the content of a file calls for, whatever its name."""
    with open_bytes(path) as file:
        start = file.read(5)
    if start == b"PAR1\x15":
        return Parquet(path)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from reshuffle.data.read.workbook import Workbook

        return Workbook(path, hints)
    text = Text(path, hints.encoding)
    if re.match(r"(?i)(\s*+%[^\r\n]*+)*+\s*@relation\s", text.head):
        from reshuffle.data.read.weka import Arff

        return Arff(text)
    return Libsvm(text) if is_libsvm(text.head) else Delimited(text, hints.header)


def _stamps(paths: list[Path]) -> list[list[object]]:
    found = ((path.name, path.stat()) for path in paths)
    return [[name, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in found]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.stat().st_size or not path.is_file():
            raise ValueError(f"{path} is {'empty' if path.is_file() else 'not a regular file'}")
        return [path]
    found = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(path).parts)
    ]
    if not found:
        raise ValueError(f"the folder {path} is empty")
    return found


def _distinct(headings: list[str]) -> list[str]:
    """Distinct names, which pandas' own for blank and repeated headings also map to."""
    names: dict[str, str] = {}
    for place, heading in enumerate(headings):
        name = stem = re.sub(r"^Unnamed: \d+$", "", heading.strip(PADDING)) or f"column {place + 1}"
        repeats = 0
        while name_key(name) in names:
            repeats += 1
            name = f"{stem}.{repeats}"
        names[name_key(name)] = name
    return list(names.values())


def _spelled(batch: Batch, row: Sequence[str]) -> Array:
    """Which rows hold just these cells."""
    found = np.ones(batch.rows, dtype=bool)
    for cells, text in zip(batch.columns, row, strict=True):
        found &= cells.spelled(text)
        if not found.any():
            break
    return found


def _diabetes() -> Part:
    from sklearn.datasets import load_diabetes

    table = load_diabetes(scaled=False)
    features = dict(zip(table.feature_names, table.data.T, strict=True))
    return HeldTable({**features, "target": table.target})
