"""Each kind of column says how its cells become features, and what a model file keeps."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import date, time, timedelta
from functools import cached_property
from itertools import pairwise
from operator import index
from typing import Any, ClassVar, NamedTuple
from uuid import UUID

import numpy as np

from reshuffle import _checks
from reshuffle._tails import WILD_WIDTHS
from reshuffle._types import Array, Floats
from reshuffle.data.encode.cycles import CYCLES
from reshuffle.data.encode.sentinels import is_usual_sentinel
from reshuffle.data.read import dates
from reshuffle.data.read.cells import Cells, as_numbers
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.spellings import (
    DATES,
    DURATIONS,
    FORMS,
    MISSING,
    NUMBERS,
    Form,
    as_text,
    bare,
    fold,
    key,
)

MISSING_LEVEL = ""
_PLAIN = {"point": r"-?[0-9]+(\.[0-9]+)?", "comma": r"-?[0-9]+"}
#: A new value that lies so many widths of the training values beyond them gets a note.
_NOTED_WIDTHS = 3
#: A column's part of one row: values by feature.
Entry = dict[int, float]


class ColumnEntries(NamedTuple):
    """A column puts `values` at (`rows`, `features`) of the matrix, each place at most once."""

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
    def width(self) -> int:
        raise NotImplementedError

    def name_of(self, feature: int) -> str:
        raise NotImplementedError

    @property
    def filled(self) -> int:
        """Say about how many of its features are not zero in a row."""
        return 1

    @property
    def remarks(self) -> list[str]:
        """Return the headings under which `fit` lists the column."""
        return []

    def entries(self, cells: Cells) -> Iterator[ColumnEntries]:
        raise NotImplementedError

    def entry(self, cell: object, notes: list[str]) -> Entry | None:
        """Return the features of one clean Python value, or None to leave it to the reader."""
        return None

    def may_be_marked(self, cell: object) -> bool:
        """Say whether it may be one of `missing`, in some spelling."""
        text = bare(str(cell)).lower()
        numeric = as_numbers(self.missing) and re.match(r"\W*\d", text)
        return bool(numeric) or text in map(str.lower, self.missing)

    def unseen(self, cells: Cells) -> int:
        """Say how many cells hold something that training never showed."""
        return 0

    def cells(self, batch: RowBatch) -> Cells:
        return batch.columns[self.place].without(self.missing)

    def is_sound(self) -> bool:
        """Say whether fields that came from a file can be used."""
        return True

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__.lower(), **asdict(self)}

    @staticmethod
    def from_json(stored: dict[str, Any], width: int) -> Any:
        fields = {name: value for name, value in stored.items() if name != "kind"}
        texts = [stored["name"], *stored.get("levels", ()), *stored.get("missing", ())]
        if "form" in fields:
            form = Form._make(fields["form"])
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
    """This column holds numbers, dates or durations.

    The features are the standardised value, a flag on gaps, a flag on each code, the bins, and the
    knots of each cycle. A gap counts as the mean, but is no code and in no part of a cycle.
    """

    form: Form
    mean: float = 0.0
    scale: float = 1.0
    flagged: bool = False
    whole: bool = False
    proven: bool = False
    """Whether the training data showed its form to be a convention, as 1,5 or 31/01/2024 do."""
    span: list[float] | None = None
    """The least and greatest values in training, but for wild ones."""
    limits: list[float] | None = None
    """A value outside these is wild, and counts as the nearer end of the span."""
    edges: list[float] = field(default_factory=list)
    """Between each two is a bin, whose feature rises from 0 to 1 across it."""
    cycles: list[str] = field(default_factory=list)
    codes: list[float] = field(default_factory=list)
    """These values, in rising order, tell the target as the levels of a category do."""
    zone: str = ""
    """The cycles follow the clocks of this time zone, or else UTC."""

    @staticmethod
    def limits_around(span: list[float]) -> list[float]:
        low, high = span
        return [low - WILD_WIDTHS * (high - low), high + WILD_WIDTHS * (high - low)]

    @property
    def dated(self) -> bool:
        return self.form.name in DATES

    @cached_property
    def bins(self) -> range:
        """Return the places of the bins among the column's features."""
        first = 1 + self.flagged + len(self.codes)
        return range(first, first + len(self.edges[1:]))

    @property
    def width(self) -> int:
        return self.bins.stop + sum(len(CYCLES[name].knots) for name in self.cycles)

    def name_of(self, feature: int) -> str:
        return f"{self.name} {self._kinds[feature - 1]}" if feature else self.name

    @cached_property
    def _kinds(self) -> list[str]:
        kinds = ["is missing"] if self.flagged else []
        kinds += [f"is {self.shown(code)}" for code in self.codes]
        kinds += [f"from {a} to {b}" for a, b in pairwise(map(self.shown, self.edges))]
        return kinds + [knot for name in self.cycles for knot in CYCLES[name].knots]

    @property
    def filled(self) -> int:
        return 1 + bool(self.codes) + len(self.bins) // 2 + len(self.cycles)

    @property
    def remarks(self) -> list[str]:
        form = self.form.name
        found = {
            "dates, as a trend" if self.dated else "numbers, standardised": True,
            f"with cycles ({', '.join(self.cycles)})": self.cycles,
            "cut into bins too": self.edges,
            "common values taken as categories too": self.codes,
            f"read with the {form} first": self.dated and (self.proven or form == "month"),
            "read with a decimal comma": form == "comma",
            "read as seconds": form in DURATIONS,
            f"read in {self.form.unit}": self.form.unit,
            "gaps filled with the mean and flagged": self.flagged,
        }
        return [remark for remark, holds in found.items() if holds]

    @property
    def span_text(self) -> str:
        return " to ".join(map(self.shown, self.span or ()))

    def shown(self, value: float) -> str:
        return dates.iso_text(value) if self.dated else f"{value:.{12 if abs(value) > 1e6 else 7}g}"

    def values(self, cells: Cells) -> Floats:
        """Return the values in the column's unit, with NaN in the gaps."""
        return cells.read(self.form)

    def days(self, values: Floats) -> Floats:
        """Return the moments of dates, times of day or Unix times, as days."""
        if self.form.name in NUMBERS:
            return dates.unix_days(values / (dates.unix_ticks(*self.span or (0, 0)) or 1))
        return dates.local_days(values, self.zone) if self.dated else values / dates.DAY

    def tamed(self, values: Floats) -> Floats:
        """Return the values, with the nearer end of the span in place of each wild one."""
        if not (self.limits and self.span):
            return values
        wild = (values < self.limits[0]) | (values > self.limits[1])
        low, high = self.span
        return np.where(wild, values.clip(low, high), values) if wild.any() else values

    def standardised(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (self.tamed(values) - self.mean) / self.scale

    def targets(self, cells: Cells) -> Floats:
        """Return the standardised values, with NaN in the gaps."""
        return self.standardised(self.values(cells))

    def entries(self, cells: Cells) -> Iterator[ColumnEntries]:
        values = self.values(cells)
        standard = self.standardised(values)
        absent = np.isnan(values)
        if absent.any():
            standard[absent] = self.flagged
            yield ColumnEntries(np.arange(len(values)), absent * self.flagged, standard)
        else:
            yield ColumnEntries(slice(None), 0, standard)
        if self.codes:
            rows = np.flatnonzero(np.isin(values, self.codes))
            features = 1 + self.flagged + np.searchsorted(self.codes, values[rows])
            yield ColumnEntries(rows, features, np.ones(len(rows)))
        binned = np.where(absent, self.mean, values) if self.edges else values
        for feature, (low, high) in zip(self.bins, pairwise(self.edges), strict=True):
            rows = np.flatnonzero(binned > low)
            rises = (np.minimum(binned[rows], high) - low) / (high - low)
            yield ColumnEntries(rows, feature, rises)
        if self.cycles:
            rows = np.flatnonzero(~absent)
            for features, shares in self._in_cycles(values[rows]):
                stored = shares != 0
                yield ColumnEntries(rows[stored], features[stored], shares[stored])

    def entry(self, cell: object, notes: list[str]) -> Entry | None:
        if cell is None or (isinstance(cell, str) and bare(cell).lower() in MISSING):
            return ({1: 1.0} if self.flagged else {}) | self._in_bins(self.mean)
        value = self._clean_value(cell)
        marked = self.missing and value in as_numbers(self.missing)
        doubtful = self.is_noted(value) or (self.is_far(value) and is_usual_sentinel(value))
        doubtful |= self.form.unit == "%" and abs(value) <= 1  # it may be a fraction
        if marked or doubtful or not math.isfinite(value):
            return None
        entry = {0: (value - self.mean) / self.scale} | self._in_bins(value)
        if value in self.codes:
            entry[1 + self.flagged + self.codes.index(value)] = 1.0
        if self.cycles:
            entry |= {int(at[0]): share[0] for at, share in self._in_cycles(np.array([value]))}
        return entry

    def is_far(self, value: float, widths: float = 2) -> bool:
        """Say whether it lies beyond the span of training by more than so many times its width."""
        low, high = self.span or (-math.inf, math.inf)
        return max(low - value, value - high) > widths * (high - low)

    def is_wild(self, value: float) -> bool:
        return self.limits is not None and not self.limits[0] <= value <= self.limits[1]

    def is_noted(self, value: float) -> bool:
        """Say whether a new value is so far from training's that the user must hear of it."""
        return self.is_wild(value) or bool(self.limits and self.is_far(value, _NOTED_WIDTHS))

    def is_sound(self) -> bool:
        ranges = [ends for ends in (self.span, self.limits) if ends is not None]
        return (
            math.isfinite(self.mean)
            and 0 < self.scale < math.inf
            and all(len(ends) == 2 and ends[0] - ends[1] <= 0 for ends in ranges)
            and all(0 < high - low < math.inf for low, high in pairwise(self.edges))
            and all(high - low > 0 for low, high in pairwise(self.codes))
            and all(name in CYCLES for name in self.cycles)
            and math.isfinite(dates.local_days(np.zeros(1), self.zone)[0])
        )

    def _clean_value(self, cell: object) -> float:
        """Return the value of a cell that needs no parsing, and NaN for any other."""
        form = self.form.name
        if self.dated and isinstance(cell, str | date | np.datetime64):
            return dates.iso_day(str(cell))
        if form in DURATIONS and isinstance(cell, str | time | timedelta):
            return dates.duration_of(cell, form)
        if form in NUMBERS and (isinstance(cell, float) or re.fullmatch(_PLAIN[form], str(cell))):
            return float(cell)  # type: ignore[arg-type]
        return math.nan

    def _in_bins(self, value: float) -> Entry:
        passed = bisect_right(self.edges, value)
        entry = dict.fromkeys(self.bins[:passed], 1.0)
        if 0 < passed < len(self.edges):
            low, high = self.edges[passed - 1 : passed + 1]
            entry[self.bins[passed - 1]] = (value - low) / (high - low)
        return entry

    def _in_cycles(self, values: Floats) -> Iterator[tuple[Array, Floats]]:
        """Yield the features and shares of each cycle's knots before the values, then after."""
        first = self.bins.stop
        for name in self.cycles:
            knots, shares = CYCLES[name].shares(self.days(values))
            yield from zip(first + knots, shares, strict=True)
            first += len(CYCLES[name].knots)


@dataclass(frozen=True)
class Exposure(Number):
    """An exposure says how long or how much a row was observed. Its logarithm is the offset.

    A Tweedie deviance of power p grows as the scale to the power 2 - p. So to weigh a row by
    `exposure ** (p - 1)` is to fit its rate, weighted by its exposure.
    """

    power: float = 1.0

    def weights(self, offsets: Floats) -> Floats:
        return np.exp((self.power - 1) * offsets)


@dataclass(frozen=True)
class Category(Column):
    """Text or codes get one feature for each level, and all are zero for a level never seen."""

    levels: list[str]
    folds: bool = field(default=True, kw_only=True)
    """Whether capitals match by `fold`, or else by Python's `casefold` alone."""

    def name_of(self, feature: int) -> str:
        level = self.levels[feature]
        return f"{self.name} = {level}" if level else f"{self.name} is missing"

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def remarks(self) -> list[str]:
        return ["categories, one-hot"]

    def targets(self, cells: Cells) -> Floats:
        """Return the place of each label among the levels, and NaN where there is none."""
        spellings, places = cells.spellings
        texts = [key(text or "") for text in spellings.to_pylist()]
        kept = {level.lower() for level in self.levels}
        gaps = MISSING - kept
        codes = [-1 if text.lower() in gaps else self._code(text, gaps) for text in texts]
        return np.where(np.less(codes, 0), np.nan, codes)[places]

    def entries(self, cells: Cells) -> Iterator[ColumnEntries]:
        codes = self.values(cells)
        rows = np.flatnonzero(codes >= 0)
        yield ColumnEntries(rows, codes[rows], 1.0)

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
        return int(((self.values(cells) < 0) & ~cells.missing).sum())

    def values(self, cells: Cells) -> Array:
        """Return the place of each cell among the levels, and -1 for one that is not there."""
        spellings, places = cells.spellings
        codes = [self._code(key(text or "")) for text in spellings.to_pylist()]
        return np.array(codes, dtype=np.int32)[places]

    def _code(self, text: str, gaps: frozenset[str] = MISSING) -> int:
        if text not in self._exact and text.lower() in gaps:
            text = MISSING_LEVEL
        if text in self._exact:
            return self._exact[text]
        likenesses = self._likenesses(text)
        return next((self._loose[like] for like in likenesses if like in self._loose), -1)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {key(level): code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        found = {self._likenesses(level)[0]: code for level, code in self._exact.items()}
        for level, code in self._exact.items():
            if MISSING_LEVEL in self._likenesses(level):
                found.setdefault(MISSING_LEVEL, code)
        return found

    def _likenesses(self, text: str) -> list[str]:
        """Return what other programs make of a level: 07 is 7, TRUE is true, and None a gap."""
        if text.lower() in MISSING or text.lower() == "none":
            return [text.lower(), MISSING_LEVEL]
        found = []
        with suppress(ValueError):
            found.append(str(int(text)))
        with suppress(ValueError):
            found.append(as_text(float(text)))
        if self.folds:
            return found or [fold(text)]
        found = found or [text.casefold()]
        with suppress(ValueError):  # such a model holds the UUIDs of a frame as their bytes
            found.append(key(str(UUID(text).bytes)).casefold())
        return found


def unseen_note(name: str, count: int, rows: int) -> str:
    return f"{name!r}: {count:,} of {rows:,} cells hold categories not seen in training"


@dataclass(frozen=True)
class Classes(Column):
    """This target holds numbers that stand for classes, in increasing order."""

    form: Form
    values: list[float]
    levels: list[str]

    def targets(self, cells: Cells) -> Floats:
        values = cells.read(self.form)
        return np.where(np.isin(values, self.values), np.searchsorted(self.values, values), np.nan)
