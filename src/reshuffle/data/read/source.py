"""The one reader: a file, a folder of files or a frame, as named columns in batches of rows."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.data.read.formats import Batch, HeldTable, Hints, Libsvm, Part, open_part
from reshuffle.data.read.spellings import DATES, NUMBERS, PADDING, bare, name_key

__all__ = ["Batch", "Columns", "Hints", "Source", "listed"]

_BATCH_BYTES = 2**23
#: Each column of each batch has a fixed cost, so that a wide table needs larger batches.
_COLUMN_BYTES = 2**13
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)

Columns = str | int | Sequence[str | int]


class Source:
    """Rows that can be read again and again, a bounded batch at a time.

    Opening reads only the top of each file. A source holds no open file, so it can be pickled.

    Attributes
    ----------
    names : list of str
        The columns, unpadded and distinct. One without a name is `column 3`.
    filled : int
        Their number, less those that separators at the end of each line make.
    batch_bytes : int
        The size of a batch that is read at full speed.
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
        if isinstance(data, str) and data == "diabetes" and not Path(data).is_file():
            self.name, self.parts = data, [_diabetes()]
        elif isinstance(data, str | os.PathLike):
            self.name, self.paths = os.fspath(data), _files(Path(data))
            self.parts = [open_part(path, hints) for path in self.paths]
        else:
            self.name, self.parts = "the data", [HeldTable(data)]
        first = self.parts[0]
        self.names = _names(first)
        self.filled = 1 + max((j for j in range(first.width) if j not in first.blank), default=0)
        self.batch_bytes = max(_BATCH_BYTES, _COLUMN_BYTES * first.width)
        self.named = first.header is not None
        self.sparse = first.format == Libsvm.format
        self.notes = {f"skipped {text[:60]!r} above the data": None for text in first.skipped}
        self._orders = [self._order(place) for place in range(len(self.parts))]

    def batches(self, size: int | None = None) -> Iterator[Batch]:
        """The rows in order, about `size` bytes of text at a time."""
        for part, order in zip(self.parts, self._orders, strict=True):
            before = held = None  # the last batch of a file may end in a row of totals
            for batch in part.batches(size or self.batch_bytes):
                batch = Batch([batch.columns[j] for j in order], batch.matrix)
                if self.paths:  # a frame's rows are all rows, so that predictions line up with it
                    batch = batch.only(~(_empty_rows(batch) | self._headers(batch)))
                if batch.rows:
                    if held:
                        yield held
                    before, held = held, batch
            if held and (held := self._without_totals(held, before)).rows:
                yield held

    def find(self, column: str | int, role: str = "column") -> int:
        """The place of a column, given its name or its position from 1."""
        keys = [name_key(name) for name in self.names]
        wanted = name_key(str(column))
        if isinstance(column, str) and wanted in keys:
            return keys.index(wanted)
        if re.fullmatch("[0-9]{1,9}", wanted) and 1 <= int(wanted) <= len(keys):
            return int(wanted) - 1
        raise ValueError(f"{self.name} has no {role} {column!r}; {self.suggest(wanted)}")

    def find_all(self, columns: Columns) -> set[int]:
        return set(map(self.find, [columns] if isinstance(columns, str | int) else columns))

    def suggest(self, name: str) -> str:
        from difflib import get_close_matches

        names = {name_key(name): name for name in self.names}
        if not self.named:
            return f"it has no header, and its columns are numbered 1 to {len(names)}"
        if nearest := get_close_matches(name_key(name), names, n=1, cutoff=0.5):
            return f"did you mean {names[nearest[0]]!r}?"
        return f"its {len(names)} columns are {listed(self.names, 12)}"

    def _order(self, place: int) -> list[int]:
        """Where each column stands in one file of a folder."""
        found = {name_key(name): j for j, name in enumerate(_names(self.parts[place]))}
        wanted = [name_key(name) for name in self.names]
        if odd := sorted(found.keys() ^ set(wanted)):
            raise ValueError(
                f"{self.paths[place]} and {self.paths[0]} do not have the same columns: "
                f"only one has {listed(odd)}"
            )
        return [found[name] for name in wanted]

    def _headers(self, batch: Batch) -> Array:
        """Where joining files has left the header among the rows."""
        found = np.full(batch.rows, self.named)
        for cells, name in zip(batch.columns, self.names, strict=True):
            found &= cells.spelled(name)
            if not found.any():
                return found
        self.notes["skipped rows that repeat the header"] = None
        return found

    def _without_totals(self, batch: Batch, before: Batch | None) -> Batch:
        if not self.paths or not (before or batch.rows > 1):
            return batch
        for j, cells in enumerate(batch.columns[:3]):
            word = bare(str(cells.array[-1].as_py()))
            marks = (part.columns[j].spelled(word).sum() for part in (before, batch) if part)
            if _TOTAL.fullmatch(word) and sum(marks) == 1:
                self.notes[f"skipped the last row, which is marked {word!r}"] = None
                return batch.only(np.arange(batch.rows) < batch.rows - 1)
        return batch


def listed(items: Sequence[str], most: int = 3) -> str:
    """The first few items, quoted."""
    shown = ", ".join(repr(item[:40]) for item in items[:most])
    return shown + ", ..." * (len(items) > most)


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


def _names(part: Part) -> list[str]:
    """Distinct names, which pandas' own for blank and repeated headings also map to."""
    names: dict[str, str] = {}
    for place, heading in enumerate(part.header or [""] * part.width):
        name = stem = re.sub(r"^Unnamed: \d+$", "", heading.strip(PADDING)) or f"column {place + 1}"
        repeats = 0
        while name_key(name) in names:
            repeats += 1
            name = f"{stem}.{repeats}"
        names[name_key(name)] = name
    return list(names.values())


def _empty_rows(batch: Batch) -> Array:
    empty = np.ones(batch.rows, dtype=bool)
    for cells in batch.columns:
        empty &= cells.spelled("")
        if not empty.any():
            break
    return empty


def _diabetes() -> Part:
    from sklearn.datasets import load_diabetes

    table = load_diabetes(scaled=False)
    features = dict(zip(table.feature_names, table.data.T, strict=True))
    return HeldTable({**features, "target": table.target})
