"""The kinds of column. Each says how its cells become features, and what a model file keeps."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import date, timedelta
from functools import cached_property
from operator import index
from typing import Any, ClassVar, NamedTuple

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array, Floats
from reshuffle.data.encode.sentinels import is_usual_sentinel
from reshuffle.data.read import dates
from reshuffle.data.read.cells import Cells, as_numbers
from reshuffle.data.read.part import Batch
from reshuffle.data.read.spellings import (
    DATES,
    DURATION,
    FORMS,
    MISSING,
    NUMBERS,
    Form,
    as_text,
    bare,
    key,
)

MISSING_LEVEL = ""
_PLAIN = {"point": r"-?[0-9]+(\.[0-9]+)?", "comma": r"-?[0-9]+"}
#: A column's part of one row: values by feature.
Entry = dict[int, float]


class Entries(NamedTuple):
    """A column's part of the matrix: `values` at (`rows`, `features`), each place at most once."""

    rows: Array | slice
    features: Array | int
    values: Floats | float


@dataclass(frozen=True)
class Column:
    """A new kind is a frozen subclass, with fields of JSON or arrays, chosen in `features.py`.

    Its name in lower case is its `kind` in the model file. `missing` lists what marks a gap in
    this column, beyond the usual spellings.
    """

    name: str
    place: int
    missing: list[str] = field(default_factory=list, kw_only=True)
    kinds: ClassVar[dict[str, type["Column"]]] = {}

    def __init_subclass__(cls) -> None:
        Column.kinds[cls.__name__.lower()] = cls

    @property
    def feature_names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def width(self) -> int:
        return len(self.feature_names)

    @property
    def remarks(self) -> list[str]:
        """The headings under which `fit` lists the column."""
        return []

    def entries(self, cells: Cells) -> Entries:
        raise NotImplementedError

    def entry(self, cell: object, notes: list[str]) -> Entry | None:
        """That of one clean Python value, at little cost; else None."""
        return None

    def may_be_marked(self, cell: object) -> bool:
        """Whether it may be one of `missing`, in some spelling."""
        text = bare(str(cell)).lower()
        numeric = as_numbers(self.missing) and re.match(r"\W*\d", text)
        return bool(numeric) or text in map(str.lower, self.missing)

    def unseen(self, cells: Cells) -> int:
        """How many cells hold something that training never showed."""
        return 0

    def cells(self, batch: Batch) -> Cells:
        return batch.columns[self.place].without(self.missing)

    def is_sound(self) -> bool:
        """Whether fields that came from a file can be used."""
        return True

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__.lower(), **asdict(self)}

    @staticmethod
    def from_json(stored: dict[str, Any], width: int) -> Any:
        fields = {name: value for name, value in stored.items() if name != "kind"}
        texts = [stored["name"], *stored.get("levels", ()), *stored.get("missing", ())]
        if "form" in fields:
            # Version 1 has no third item: its models were trained without converting units.
            form = Form._make([*fields["form"], False][:3])
            _checks.one_of("form", form.name, FORMS)
            fields["form"] = form
            texts.append(form.unit)
        column = Column.kinds[stored["kind"]](**fields)
        sound = all(isinstance(text, str) for text in texts) and column.is_sound()
        if not sound or index(column.place) not in range(width):
            raise ValueError(f"its column {column.name!r} is not valid")
        return column


@dataclass(frozen=True)
class Number(Column):
    """Numbers, dates or durations: standardised, with the mean in the gaps, and a flag on them."""

    form: Form
    mean: float = 0.0
    scale: float = 1.0
    flagged: bool = False
    whole: bool = False
    proven: bool = False
    """Whether the training data showed its form to be a convention, as 1,5 or 31/01/2024 do."""
    span: list[float] | None = None
    """The least and greatest values in training."""

    @property
    def dated(self) -> bool:
        return self.form.name in DATES

    @property
    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.flagged else [self.name]

    @property
    def remarks(self) -> list[str]:
        form = self.form.name
        found = {
            "dates, as a trend" if self.dated else "numbers, standardised": True,
            f"read with the {form} first": self.dated and (self.proven or form == "month"),
            "read with a decimal comma": form == "comma",
            "read as seconds": form == DURATION,
            f"read in {self.form.unit}": self.form.unit,
            "gaps filled with the mean and flagged": self.flagged,
        }
        return [remark for remark, holds in found.items() if holds]

    def targets(self, cells: Cells) -> Floats:
        """Standardised; NaN where there is none."""
        with np.errstate(over="ignore"):
            return (cells.read(self.form) - self.mean) / self.scale

    def entries(self, cells: Cells) -> Entries:
        values = self.targets(cells)
        absent = np.isnan(values)
        if not absent.any():
            return Entries(slice(None), 0, values)
        values[absent] = self.flagged
        return Entries(np.arange(len(values)), absent * self.flagged, values)

    def entry(self, cell: object, notes: list[str]) -> Entry | None:
        if cell is None or (isinstance(cell, str) and bare(cell).lower() in MISSING):
            return {1: 1.0} if self.flagged else {}
        value = math.nan
        if self.dated and isinstance(cell, str | date | np.datetime64):
            value = dates.iso_day(str(cell))
        elif self.form.name == DURATION and isinstance(cell, timedelta):
            value = cell.total_seconds()
        elif self.form.name in NUMBERS and isinstance(cell, float):
            value = cell
        elif self.form.name in NUMBERS and re.fullmatch(_PLAIN[self.form.name], str(cell)):
            value = float(cell)  # type: ignore[arg-type]
        marked = self.missing and value in as_numbers(self.missing)
        if marked or not math.isfinite(value) or (is_usual_sentinel(value) and self.is_far(value)):
            return None
        return {0: (value - self.mean) / self.scale}

    def is_far(self, value: float, widths: float = 2) -> bool:
        """Whether it lies beyond the span of training by more than so many times its width."""
        low, high = self.span or (-math.inf, math.inf)
        return max(low - value, value - high) > widths * (high - low)

    def is_sound(self) -> bool:
        ordered = self.span is None or (len(self.span) == 2 and self.span[0] - self.span[1] <= 0)
        return math.isfinite(self.mean) and 0 < self.scale < math.inf and ordered


@dataclass(frozen=True)
class Category(Column):
    """Text or codes: one feature for each level, all zero for a level never seen."""

    levels: list[str]

    @cached_property
    def feature_names(self) -> list[str]:
        name = self.name
        return [f"{name} = {level}" if level else f"{name} is missing" for level in self.levels]

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def remarks(self) -> list[str]:
        return ["categories, one-hot"]

    def targets(self, cells: Cells) -> Floats:
        """As a target: the place of each label among the levels; NaN where there is none."""
        spellings, places = cells.spellings
        texts = [key(text or "") for text in spellings.to_pylist()]
        kept = {level.lower() for level in self.levels}
        gaps = MISSING - kept
        codes = [-1 if text.lower() in gaps else self._code(text, gaps) for text in texts]
        return np.where(np.less(codes, 0), np.nan, codes)[places]

    def entries(self, cells: Cells) -> Entries:
        codes = self._codes(cells)
        rows = np.flatnonzero(codes >= 0)
        return Entries(rows, codes[rows], 1.0)

    def entry(self, cell: object, notes: list[str]) -> Entry | None:
        if not isinstance(cell, str | int | float | None) or self.may_be_marked(cell):
            return None
        text = "" if cell is None else key(bare(str(cell)))
        code = self._code(text.lower() if isinstance(cell, bool) else text)
        if code >= 0:
            return {code: 1.0}
        if text.lower() not in MISSING:
            notes.append(unseen_note(self.name, 1, 1))
        return {}

    def unseen(self, cells: Cells) -> int:
        return int(((self._codes(cells) < 0) & ~cells.missing).sum())

    def _codes(self, cells: Cells) -> Array:
        spellings, places = cells.spellings
        codes = [self._code(key(text or "")) for text in spellings.to_pylist()]
        return np.array(codes, dtype=np.int32)[places]

    def _code(self, text: str, gaps: frozenset[str] = MISSING) -> int:
        if text not in self._exact and text.lower() in gaps:
            text = MISSING_LEVEL
        if text in self._exact:
            return self._exact[text]
        return next((self._loose[like] for like in _likenesses(text) if like in self._loose), -1)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {key(level): code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        found = {_likenesses(level)[0]: code for level, code in self._exact.items()}
        for level, code in self._exact.items():
            if MISSING_LEVEL in _likenesses(level):
                found.setdefault(MISSING_LEVEL, code)
        return found


def unseen_note(name: str, count: int, rows: int) -> str:
    return f"{name!r}: {count:,} of {rows:,} cells hold categories not seen in training"


def _likenesses(text: str) -> list[str]:
    """What a spreadsheet or pandas makes of a level: 07 is 7, TRUE is true, None and NA a gap."""
    if text.lower() in MISSING or text.lower() == "none":
        return [text.lower(), MISSING_LEVEL]
    found = []
    with suppress(ValueError):
        found.append(str(int(text)))
    with suppress(ValueError):
        found.append(as_text(float(text)))
    return found or [text.casefold()]


@dataclass(frozen=True)
class Classes(Column):
    """Only a target: numbers that stand for classes, in increasing order."""

    form: Form
    values: list[float]
    levels: list[str]

    def targets(self, cells: Cells) -> Floats:
        values = cells.read(self.form)
        return np.where(np.isin(values, self.values), np.searchsorted(self.values, values), np.nan)
