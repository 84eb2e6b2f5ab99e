"""A survey gathers a column's type and statistics over all rows, in bounded memory."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle import _rounding
from reshuffle._types import Array
from reshuffle.data.encode.reading import WORDS, FormReading
from reshuffle.data.read.cells import Cells, as_numbers
from reshuffle.data.read.source import Source
from reshuffle.data.read.spellings import (
    DATES,
    DURATIONS,
    FORMS,
    MISSING,
    NUMBERS,
    Form,
    counted,
    listed,
    number_like,
)

MAX_CATEGORIES = 10_000
#: So many spellings that repeat are categories, however long they are.
FEW = 100
_MAX_TALLIED_CHARACTERS = 10**6
#: So few typed cells are read in one go.
_SHORT = 2**11
_DIGIT = re.compile(r"\d")
_RIVALS = {"point": "comma", "comma": "point", "day": "month", "month": "day"}
_FIXES = {
    NUMBERS: "has either a decimal point or a decimal comma: pass --decimal point or comma",
    DATES: "starts with either the day or the month: pass --date-order day or month",
}


class Survey:
    """A survey counts one column's spellings up to `MAX_CATEGORIES` words, or `few` numbers.

    Attributes
    ----------
    tally : Counter or None
        Each spelling's count, or None if there are too many, or a model has told the `form`.
    gaps : Counter
        The same for NA and the other spellings of a gap.
    variety : float
        Distinct spellings over filled cells, in the rows seen while counting.
    first : Arrow array or None
        The beginnings of the first spellings that are not plain numbers.
    readings : dict
        For each form that may still fit the column, what it then holds.
    marks : list of str
        What the user says marks a gap.
    """

    def __init__(
        self, source: Source, place: int, few: int = FEW, form: Form | None = None
    ) -> None:
        self.source = source
        self.place = place
        self.name = source.names[place]
        self.marks = source.missing[place]
        self.rows = self.filled = 0
        self.tally: Counter[str] | None = None if form else Counter()
        self.gaps: Counter[str] = Counter()
        self.variety = 0.0
        self.declared = self.typed = False
        self.precision: type = np.float64
        self.zone = ""
        self.first: Any = None
        #: The forms that settle an ambiguous column, strongest first.
        self.conventions: Sequence[str | None] = ()
        _, unit, converts = form or Form()
        self.readings = {
            name: FormReading(Form(name, unit, converts), bool(form)) for name in FORMS
        }
        self.doubts: dict[tuple[str, str], str] = {}
        self._numbers = [self.readings[name] for name in NUMBERS]
        self._unparsed: Counter[str] = Counter()
        self._start: Cells | None = None
        self._limit = few
        #: Whether all cells have come as finite numbers, so that their spellings need no parser.
        self._is_all_typed = True

    def add(self, cells: Cells) -> None:
        filled = len(cells) - int(np.count_nonzero(cells.missing))
        self.rows += len(cells)
        self.filled += filled
        self.declared |= cells.declared
        self.typed |= bool(cells.forms)
        self._is_all_typed &= bool(cells.forms) and cells.plain is not None
        self.precision = cells.precision
        self.zone = getattr(cells.array.type, "tz", None) or ""
        is_text = not cells.forms and cells.plain is None
        if self.first is None and is_text and filled:
            self.first = pc.utf8_slice_codeunits(cells.distinct[0].drop_null()[:256], 0, 200)
        if cells.forms and filled:
            self._keep(cells.possible_forms())
        is_short_and_typed = cells.forms and len(cells) < _SHORT
        if self.tally is None and (self._start is not None or is_short_and_typed):
            self._read(cells)
        elif self.tally is None or (counts := self._count(cells, self.tally)) is None:
            self.finish()
            self._read(cells[:256])  # enough to give up most forms, at little cost
            self._read(cells[256:])
        elif cells.forms and cells.forms[0] not in NUMBERS:
            self._read(cells)
        else:
            self._unparsed.update(counts)  # a spelling is parsed once, not in every batch
        if self.tally is None:
            self.finish()

    def finish(self) -> None:
        """Read the spellings that have only been counted so far."""
        if not self._unparsed:
            return
        spellings = sorted(self._unparsed)
        counts = np.array([self._unparsed[text] for text in spellings])
        self._unparsed.clear()
        is_whole_column = self.tally is not None and self._start is None
        are_numbers = self._is_all_typed and self.readings.keys() == {"point"}
        cells = Cells(pa.array(np.array(spellings, float) if are_numbers else spellings))
        if is_whole_column and not any(map(_DIGIT.search, spellings)):
            self._start = cells
            self.readings = {}  # no form reads mere words, and trying each would be slow
        self._read(cells, counts)

    @property
    def examples(self) -> list[str]:
        """Return some spellings of the first cells."""
        return [] if self._start is None else self._start.first(50)

    @property
    def obstacles(self) -> str:
        """Say what keeps the column from being numbers."""
        closest = max(self._numbers, key=lambda reading: reading.count)
        return f"cells such as {listed(list(closest.words) or self.examples)}"

    @property
    def looks_numeric(self) -> bool:
        spellings = self.tally or Counter(self.examples)
        counts = [count for text, count in spellings.items() if number_like(text)]
        return 2 * sum(counts) >= spellings.total() or 2 * len(counts) > len(spellings)

    @property
    def hardly_repeats(self) -> bool:
        return self.variety > 0.9 and self.filled >= 10

    @property
    def holds_measurements(self) -> bool:
        """Say whether it has many numbers with a decimal point, so that spellings do not matter."""
        only_points = self.tally is None and self.readings.keys() == {"point"}
        return only_points and not self.readings["point"].whole

    def has_at_most(self, spellings: int) -> bool:
        return self.tally is not None and len(self.tally) <= spellings

    def best(self, forms: Iterable[str]) -> list[str]:
        """Return those of `forms` that read the most cells."""
        counts = {form: self.readings[form].count for form in forms if form in self.readings}
        most = max(counts.values(), default=0)
        return [form for form, count in counts.items() if count == most]

    @cached_property
    def numbers(self) -> FormReading | None:
        """Return the column as numbers, dates or durations, of which a few cells may be words."""
        best = self.best(FORMS)
        closest = max(self._numbers, key=lambda reading: reading.carried.total())
        # Among durations and dates, 19h and 45m or 2024 Q1 and 2024 Q2 are no clash of units.
        has_units = any(closest.carried) and (not best or best[0] in NUMBERS)
        if has_units and closest.has_lettered_codes():
            return None
        mostly_amounts = 2 * closest.carried.total() > closest.count + closest.unread
        if has_units and mostly_amounts and (doubt := closest.doubt_about_units()):
            if self.has_at_most(WORDS):
                return None
            raise ValueError(
                f"column {self.name!r} {doubt}: give its cells one unit, or name it with "
                "--categorical or --drop"
            )
        if not best or not (reading := self.readings[best[0]]).count:
            return None
        if reading.unread:
            # Few numbers beside a word, as in 0, 1, 2, 3+, are categories.
            numbers = len(self.tally) - len(reading.words) if self.tally else reading.count
            words = len(reading.words) if len(reading.words) <= WORDS else reading.unread
            if numbers <= 4 * words:
                return None
        return self.settled(best[0])

    def settled(self, form: str, learned: str | None = None) -> FormReading:
        """Choose this form or its rival. Ties go to the `conventions`, then to the `learned`."""
        if form in DURATIONS:
            return self.readings[form]
        pair = DATES if form in DATES else NUMBERS
        tied = self.best(pair)
        doubt = self.doubts.get(pair) if len(tied) > 1 else None
        if doubt is None:
            return self.readings[tied[0]]
        # 1.234 has a decimal point, as has $1,234, but not among semicolons, which go with 1,5.
        trusted = self.source.parts[0].separator != ";" and ("," not in doubt or doubt[0] in "$£")
        for preferred in *self.conventions, learned, "point" if trusted else None:
            if preferred and preferred in tied:
                return self.readings[preferred]
        raise ValueError(f"column {self.name!r} is ambiguous: {doubt!r} {_FIXES[pair]}")

    def are_codes(self, reading: FormReading) -> bool:
        """Say whether the cells are repeated whole numbers, too long for a float to tell apart."""
        if max(reading.high, -reading.low) <= 2**53 or self.hardly_repeats:
            return False
        return all(re.fullmatch(r"-?\d+", text) for text in self.tally or "?")

    def unless_stated(self, sentinels: list[float]) -> list[float]:
        """Leave out those that the user says are values."""
        stated = as_numbers(self.source.not_missing[self.place])
        return [v for v in sentinels if not any(math.isclose(v, x, rel_tol=1e-6) for x in stated)]

    def stated_values(self, declared: bool = False) -> set[str]:
        """Return the spellings of a gap that the source's type, or the user, says are values."""
        if declared or self.declared:
            return set(MISSING - {"", "nan"})
        return {text.lower() for text in self.source.not_missing[self.place] if text} & MISSING

    def codes_like_gaps(self) -> set[str]:
        """Return the gaps that are shaped like most other cells, as NA is among EU and AS."""
        if not (short := [text for text in self.gaps if len(text) <= 2 or text == "Nan"]):
            return set()
        shapes = Counter(map(_shape, self.tally or ()))
        least = max(shapes.total(), 1) / 3
        return {text.lower() for text in short if shapes[_shape(text)] >= least}

    def mean_and_scale(self, reading: FormReading, marks: list[float]) -> tuple[float, float]:
        """The scale is 0 if the values are constant but for rounding."""
        moments = reading.moments(without=marks)
        if not moments.deviation < math.inf or 0 < reading.high - reading.low < 1e-150:
            raise ValueError(
                f"column {self.name!r} runs from {reading.low:g} to {reading.high:g}, "
                "which is too large or too small to square: rescale it"
            )
        level = _rounding.noise_level(self.precision)
        constant = _rounding.is_constant(moments.mean, moments.deviation, level)
        return (reading.span(marks)[0], 0.0) if constant else (moments.mean, moments.deviation)

    def unread_note(self, reading: FormReading) -> list[str]:
        kind = "date" if reading.form.name in DATES else "number"
        note = f"{self.name!r}: took {counted(reading.unread, 'cell')} with no {kind} as missing"
        return [f"{note} ({listed(list(reading.words))})"] if reading.unread else []

    def _count(self, cells: Cells, tally: Counter[str]) -> dict[str, int] | None:
        """Add the spellings to the tally and return them, unless they alone are too many."""
        if cells.plain is None or cells.has_long_numbers:
            self._limit = MAX_CATEGORIES
        distinct = cells.variety()
        if distinct > self._limit:
            self.variety = distinct / int((~cells.missing).sum())
            self.tally = None
            return None
        spellings, places = cells.spellings
        counts: dict[str, int] = {}
        for text, count in zip(spellings.to_pylist(), np.bincount(places).tolist(), strict=True):
            if text:
                counts[text] = counts.get(text, 0) + count
        for text in [*counts] if cells.missing.any() else ():
            if text.lower() in MISSING:
                self.gaps[text] += counts.pop(text)
        tally.update(counts)
        self.variety = len(tally) / max(self.filled, 1)
        if len(tally) > self._limit or sum(map(len, tally)) > _MAX_TALLIED_CHARACTERS:
            self.tally = None
        return counts

    def _keep(self, forms: Sequence[str]) -> None:
        self.readings = {form: found for form, found in self.readings.items() if form in forms}

    def _read(self, cells: Cells, repeats: Array | None = None) -> None:
        if not self.readings or cells.missing.all():
            return
        if self._start is None:
            self._start = cells
            self._keep(cells.possible_forms())
        values = {form: reading.add(cells, repeats) for form, reading in self.readings.items()}
        for pair in {NUMBERS, DATES} - self.doubts.keys():
            if values.keys() >= set(pair):
                one, other = (values[form] for form in pair)
                if (differ := (one < other) | (one > other)).any():
                    self.doubts[pair] = cells[differ].distinct[0][0].as_py()
        flawless = {form for form, reading in self.readings.items() if not reading.unread}
        self.readings = {
            form: reading
            for form, reading in self.readings.items()
            if len(reading.words) <= WORDS
            or (reading.unread <= reading.count and _RIVALS.get(form) not in flawless)
        }


def settle(source: Source, surveys: Collection[Survey], bystanders: Iterable[Survey] = ()) -> None:
    """Finish all the surveys, and tell them the forms that the user and the table prefer.

    The user's word comes first, then what the columns prove, but for `bystanders`, and last the
    separator.
    """
    proven = set()
    for survey in surveys:
        survey.finish()
        for best in map(survey.best, () if survey.typed else (NUMBERS, DATES)):
            if len(best) == 1 and not survey.readings[best[0]].unread:
                proven.add(best[0])
    agreed = [form for form in proven if _RIVALS[form] not in proven]
    by_separator = "point" if source.parts[0].separator == "," else None
    conventions = [source.hints.decimal, source.hints.date_order, *agreed, by_separator]
    for survey in *surveys, *bystanders:
        survey.finish()
        survey.conventions = conventions
        vars(survey).pop("numbers", None)


def _shape(text: str) -> str:
    return re.sub(r"[^\w\s]", ".", re.sub("[A-Z]", "A", re.sub("[a-z]", "a", text)))
