"""The one reader gives a file, a folder or a frame as named columns in batches of rows."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from reshuffle import _checks
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.delimited import Delimited
from reshuffle.data.read.json_lines import JsonLines
from reshuffle.data.read.layout import LaidOut, data_rows
from reshuffle.data.read.libsvm import Libsvm, is_libsvm
from reshuffle.data.read.packed import ZIP, open_bytes
from reshuffle.data.read.part import GapMarks, Hints, Part, RowBatch
from reshuffle.data.read.spellings import DATES, NUMBERS, PADDING, key, listed, name_key
from reshuffle.data.read.text import EmptyFileError, TextFile
from reshuffle.data.read.typed import MemoryMatrix, MemoryTable, Parquet

__all__ = ["Columns", "Hints", "Source"]

_BATCH_BYTES = 2**23
#: Each column of each batch has a fixed cost, so that a wide table needs larger batches.
_COLUMN_BYTES = 2**13

Columns = str | int | Sequence[str | int]


class Names(list[str]):
    """The names are distinct, whatever the headings. As in pandas, a second `size` is `size.1`.

    Case counts only between headings such as `T` and `t`, of which the second is also `t.1`.
    """

    def __init__(self, headings: Sequence[str]) -> None:
        super().__init__()
        self._exact: dict[str, int] = {}
        self._in_any_case: dict[str, int] = {}
        for place, heading in enumerate(headings):
            name = re.sub(r"^Unnamed: \d+$", "", heading.strip(PADDING)) or f"column {place + 1}"
            numbered = self._numbered(name)
            self.append(numbered if key(name) in self._exact else name)
            self._exact[key(self[place])] = place
            self._in_any_case[name_key(numbered)] = place

    def place(self, name: str) -> int | None:
        return self._exact.get(key(name), self._in_any_case.get(name_key(name)))

    def places(self, names: Sequence[str]) -> dict[str, int]:
        """Place the names that are found. If two fit one column, it goes to the closer spelling."""
        closest_last = sorted(names, key=lambda name: key(name) in self._exact)
        owners = {self.place(name): name for name in closest_last}
        return {name: place for place, name in owners.items() if place is not None}

    def _numbered(self, name: str) -> str:
        numbered = name
        repeats = 0
        while name_key(numbered) in self._in_any_case:
            repeats += 1
            numbered = f"{name}.{repeats}"
        return numbered


class Source:
    """A source can be read again and again, a bounded batch of rows at a time.

    Opening finds the size, the names and the layout of each file, and leaves none open.

    Attributes
    ----------
    names : Names
        The columns. One without a name is `column 3`.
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
        self._files: list[Path] = []
        self.stamps: list[list[object]] = []
        self.parts: list[Part]
        if isinstance(data, str) and data == "diabetes" and not Path(data).is_file():
            self.name = data
            self.parts = [_diabetes()]
        elif isinstance(data, str | os.PathLike):
            self.name = os.fspath(data)
            self._files = _files(Path(data))
            self.stamps = _stamps(self._files)
            opened = _open_all(self.name, self._files, hints)
            self.paths = list(opened)
            self.parts = list(opened.values())
        else:
            self.name = "the data"
            self.parts = [MemoryMatrix(data) if hasattr(data, "tocsr") else MemoryTable(data)]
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
        self._orders = [range(len(self.names)), *map(self._order, range(1, len(self.parts)))]

    def batches(self, size: int | None = None) -> Iterator[RowBatch]:
        """Yield the rows in order, about `size` bytes of text at a time."""
        try:
            for index in range(len(self.parts)):
                yield from self._batches_of(index, size or self.batch_bytes)
        except ValueError:
            self.check_unchanged()  # a change explains any fault that the reader met
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        try:
            unchanged = _stamps(self._files) == self.stamps
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise ValueError(f"{self.name} changed while it was being read")

    def find(self, column: str | int, role: str = "column") -> int:
        """Return the place of a column, given its name or its position from 1."""
        if not isinstance(column, str | Integral):
            kind = type(column).__name__
            raise ValueError(f"give the {role} by its name or position, not as {kind}")
        by_name = self.names.place(str(column))
        digits = str(column).strip()
        is_position = re.fullmatch("[0-9]{1,9}", digits) and 1 <= int(digits) <= len(self.names)
        if by_name is not None and (isinstance(column, str) or not is_position):
            return by_name
        if is_position:
            return int(digits) - 1
        raise ValueError(f"{self.name} has no {role} {column!r}; {self.suggest(str(column))}")

    def find_all(self, columns: Columns) -> set[int]:
        several: Any = [columns] if np.isscalar(columns) else columns
        return set(map(self.find, several))

    def suggest(self, name: str) -> str:
        from difflib import get_close_matches

        names = {name_key(name): name for name in self.names}
        if not self.named:
            return f"it seems to have no header: pass a number from 1 to {len(names)}, or --header"
        if nearest := get_close_matches(name_key(name), names, n=1, cutoff=0.5):
            return f"did you mean {names[nearest[0]]!r}?"
        return f"its {len(names)} columns are {listed(self.names, 12)}"

    def _batches_of(self, index: int, size: int) -> Iterator[RowBatch]:
        """Yield one file's batches, with the columns of its folders, in the first file's order."""
        part = self.parts[index]
        partition = self._partitions[index].values()
        note = self.notes.setdefault
        batches = data_rows(part, size, note) if isinstance(part, LaidOut) else part.batches(size)
        for batch in batches:
            if batch.rows:
                columns = [Cells(pa.repeat(cell, batch.rows)) for cell in partition] + batch.columns
                ordered = (columns[place] for place in self._orders[index])
                yield RowBatch(list(map(Cells.without, ordered, self.missing)), batch.matrix)

    def _order(self, index: int) -> list[int]:
        """Say where each column stands in one file of a folder."""
        names = self._names(index)
        places = names.places(self.names)
        taken = set(places.values())
        odd = [name for name in self.names if name not in places]
        odd += [name for place, name in enumerate(names) if place not in taken]
        if odd:
            raise ValueError(
                f"{self.paths[index]} and {self.paths[0]} do not have the same columns: "
                f"only one has {listed(odd)}"
            )
        return [places[name] for name in self.names]

    def _names(self, index: int) -> Names:
        part = self.parts[index]
        return Names([*self._partitions[index], *(part.header or [""] * part.width)])

    def _partition(self, path: Path, part: Part) -> dict[str, Any]:
        """Return the columns that Spark, Hive and pandas keep in folders' names: `town=Ely`."""
        folders = (name.partition("=") for name in path.relative_to(self.name).parts[:-1])
        return {
            unquote(name): pa.scalar(unquote(value).replace("__HIVE_DEFAULT_PARTITION__", ""))
            for name, equals, value in folders
            if equals and not self.sparse and unquote(name) not in (part.header or ())
        }

    def _by_column(self, marks: GapMarks | None) -> list[list[str]]:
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


def _open_all(name: str, paths: list[Path], hints: Hints) -> dict[Path, Part]:
    """Open the files, but for the empty ones that Spark writes for an empty partition."""
    parts = {}
    for path in paths:
        with suppress(EmptyFileError):
            parts[path] = _open(path, hints)
    if not parts:
        raise ValueError(f"{name} is empty")
    return parts


def _open(path: Path, hints: Hints) -> Part:
    """Return the reader that the content of a file calls for, whatever its name."""
    with open_bytes(path) as file:
        start = file.read(5)
    if start == b"PAR1\x15":
        return Parquet(path)
    if start.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
        from reshuffle.data.read.workbook import Workbook

        return Workbook(path, hints)
    text = TextFile(path, hints.encoding)
    if re.match(r"(?i)(\s*+%[^\r\n]*+)*+\s*@relation\s", text.head):
        from reshuffle.data.read.weka import Arff

        return Arff(text)
    if re.match(r'(\s*+(#|//|```).*+)*+\s*(\[\s*)?\{\s*"', text.head):
        return JsonLines(text)
    return Libsvm(text) if is_libsvm(text.head) else Delimited(text, hints.header)


def _stamps(paths: list[Path]) -> list[list[object]]:
    found = ((path.name, path.stat()) for path in paths)
    return [[name, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for name, s in found]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{path} is not a regular file")
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(name[0] in "._" for name in file.relative_to(path).parts)
    ]


def _diabetes() -> Part:
    from sklearn.datasets import load_diabetes

    table = load_diabetes(scaled=False)
    features = dict(zip(table.feature_names, table.data.T, strict=True))
    return MemoryTable({**features, "target": table.target})
