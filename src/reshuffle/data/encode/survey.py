"""Types and statistics of columns, gathered over all rows, batch by batch, in bounded memory."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshuffle._types import Array, Floats
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.source import Source
from reshuffle.data.read.spellings import DATES, NUMBERS, Form

MAX_CATEGORIES = 10_000
_WORDS = 20
"""A form is given up once it has failed on more spellings than this, if another does better."""
_RIVALS = dict([NUMBERS, NUMBERS[::-1], DATES, DATES[::-1]])
_FIXES = {
    NUMBERS: "has either a decimal point or a decimal comma: pass --decimal point or comma",
    DATES: "starts with either the day or the month: pass --date-order day or month",
}


class Conventions(NamedTuple):
    """What settles a column that is ambiguous by itself."""

    forms: Sequence[str | None]
    """Strongest first: the user's word, the other columns, the separator."""
    trust_points: bool
    """Whether 1.234 has a decimal point by default: not among semicolons, which go with 1,5."""


@dataclass
class Reading:
    """What a column holds if its cells are taken to be of one form."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    whole: bool = True
    unread: int = 0
    """Cells that are neither missing nor of this form."""
    words: dict[str, None] = field(default_factory=dict)
    """Their first spellings."""

    def add(self, cells: Cells, values: Floats, repeats: Array | None) -> None:
        if (absent := np.isnan(values)).any():
            if (unread := absent & ~cells.missing).any():
                self.unread += int(unread.sum() if repeats is None else repeats[unread].sum())
                if len(self.words) <= _WORDS:
                    self.words |= dict.fromkeys(cells[unread].distinct[0][: _WORDS + 1].to_pylist())
            values, repeats = values[~absent], None if repeats is None else repeats[~absent]
        if not len(values):
            return
        count = len(values) if repeats is None else int(repeats.sum())
        with np.errstate(all="ignore"):  # overflow is reported when the scale is needed
            mean = float(np.average(values, weights=repeats))
            squares = count * float(np.average(np.square(values - mean), weights=repeats))
        # Chan, Golub and LeVeque's update, which a large mean does not spoil.
        shift, share = mean - self.mean, count / (self.count + count)
        self.squares += squares + shift * self.count * share * shift
        self.mean += shift * share
        self.count += count
        self.low = min(self.low, float(values.min()))
        self.high = max(self.high, float(values.max()))
        self.whole = self.whole and bool((values == np.rint(values)).all())


class Survey:
    """One column. Spellings are counted while they are few; then only readings are kept.

    Attributes
    ----------
    tally : Counter or None
        Each spelling's count, or None if there are too many.
    variety : float
        Distinct spellings over filled cells, in the rows seen while counting.
    examples, words : list of str
        Some spellings, and some that are not numbers.
    readings : dict
        The forms that may still fit the column.
    """

    def __init__(self, name: str, *, few: int = 100, unit: str = "") -> None:
        self.name, self.unit = name, unit
        self.rows = self.filled = 0
        self.tally: Counter[str] | None = Counter()
        self.variety = 0.0
        self.examples: list[str] = []
        self.words: list[str] = []
        self.readings = {form: Reading() for form in NUMBERS + DATES}
        self.doubts: dict[tuple[str, str], str] = {}
        self._few, self._plain = few, True

    def add(self, cells: Cells) -> None:
        if not len(cells):
            return
        self.rows += len(cells)
        self.filled += len(cells) - int(cells.missing.sum())
        if cells.typed and not cells.missing.all():
            self.readings.pop("comma", None)
        if self.tally is not None:
            self._plain &= cells.plain is not None
            most = self._few if self._plain else MAX_CATEGORIES
            distinct = cells.variety()
            if distinct <= most:
                spellings, places = cells.distinct
                counts = np.bincount(places).tolist()
                for text, count in zip(spellings.to_pylist(), counts, strict=True):
                    if text is not None:
                        self.tally[text] += count
                self.variety = len(self.tally) / max(self.filled, 1)
                if len(self.tally) > most:
                    self.finish()
                    self.tally = None
                return
            self.variety = distinct / int((~cells.missing).sum())
            self.finish()
            self.tally = None
            self._read(cells[:256])  # enough to give up most forms, at little cost
            cells = cells[256:]
        self._read(cells)

    def finish(self) -> None:
        """Read the spellings that have only been counted so far."""
        if self.tally:
            spellings = sorted(self.tally)
            self._read(Cells(pa.array(spellings)), np.array([self.tally[s] for s in spellings]))

    def best(self, forms: Iterable[str]) -> list[str]:
        """Those of `forms` that read the most cells."""
        counts = {form: self.readings[form].count for form in forms if form in self.readings}
        return [form for form, count in counts.items() if count == max(counts.values())]

    def form(self, pair: tuple[str, str], hints: Conventions, learned: str | None = None) -> Form:
        """The form of a pair that fits. Ties go to the `hints`, then to what a model `learned`."""
        tied = self.best(pair)
        doubt = self.doubts.get(pair) if len(tied) > 1 else None
        if doubt is None:
            return Form(tied[0], self.unit)
        default = "point" if hints.trust_points and "," not in doubt else None
        if chosen := next((f for f in [*hints.forms, learned, default] if f in tied), None):
            return Form(chosen, self.unit)
        raise ValueError(f"column {self.name!r} is ambiguous: {doubt!r} {_FIXES[pair]}")

    def _read(self, cells: Cells, repeats: Array | None = None) -> None:
        if not self.readings or cells.missing.all():
            return
        if not self.examples:
            self.examples = cells.distinct[0].drop_null()[:50].to_pylist()
            self.unit = self.unit or cells.unit()
            if cells.plain is not None and not (cells.plain > 1900_01_01).any():
                self.readings = {f: r for f, r in self.readings.items() if f not in DATES}
        values = {form: cells.read(Form(form, self.unit)) for form in self.readings}
        for form, reading in self.readings.items():
            reading.add(cells, values[form], repeats)
        for pair in {NUMBERS, DATES} - self.doubts.keys():
            if values.keys() >= set(pair):
                one, other = values[pair[0]], values[pair[1]]
                if (differ := (one < other) | (one > other)).any():
                    self.doubts[pair] = cells[differ].distinct[0][0].as_py()
        if closest := self.best(NUMBERS):
            self.words = list(self.readings[closest[0]].words)
        flawless = {form for form, reading in self.readings.items() if not reading.unread}
        self.readings = {
            form: reading
            for form, reading in self.readings.items()
            if len(reading.words) <= _WORDS
            or (reading.unread <= reading.count and _RIVALS[form] not in flawless)
        }


def conventions(source: Source, surveys: Iterable[Survey]) -> Conventions:
    proven = Counter(
        best[0]
        for survey in surveys
        for pair in (NUMBERS, DATES)
        if len(best := survey.best(pair)) == 1 and not survey.readings[best[0]].unread
    )
    agreed = [form for form in proven if _RIVALS[form] not in proven]
    separator, user = source.parts[0].separator, source.hints
    forms = [user.decimal, user.date_order, *agreed, "point" if separator == "," else None]
    return Conventions(forms, trust_points=separator != ";")
