"""Whether the rows are ordered by a date, so that a fair score must hold out the latest."""

import re
from dataclasses import dataclass

import numpy as np

from reshuffle.data.encode.columns import Column
from reshuffle.data.encode.statistics import Histogram
from reshuffle.data.read.dates import iso_text
from reshuffle.data.read.part import Batch
from reshuffle.data.read.spellings import DATES, Form

HOLD_ONE_IN = 5
_BINS = 4096
_COUNTS_TIME = re.compile(r"(?i)year|yr|quarter|month|week|(.*[\W_])?(date|datetime|timestamp)")


@dataclass(frozen=True)
class Timeline(Column):
    """The column that orders the rows, and the day from which they are the latest fifth."""

    form: Form
    cutoff: float

    @property
    def cutoff_text(self) -> str:
        return iso_text(self.cutoff) if self.form.name in DATES else f"{self.cutoff:.12g}"


class Candidate:
    """A column that may order the rows: how it moves from row to row, read in one form."""

    def __init__(self, place: int, form: str) -> None:
        self.place = place
        self.form = Form(form)
        self.rises = self.falls = 0
        self.days = Histogram()
        self._last = np.nan
        self._bin = 2.0**-24

    @property
    def agreement(self) -> float:
        """The share of steps that go one way. It is high too if each shop's rows are in order."""
        return max(self.rises, self.falls) / max(self.rises + self.falls, 1)

    @property
    def agreement_needed(self) -> float:
        """Dates in no order agree half of the time. Mere numbers must leave no doubt."""
        if self.form.name not in DATES:
            return 0.99
        return 0.75 if self.rises + self.falls > 50 else 0.9

    def add(self, batch: Batch) -> None:
        if min(self.rises, self.falls) > 1000 and self.agreement < 0.6:
            return
        days = batch.columns[self.place].read(self.form)
        days = days[~np.isnan(days)]
        steps = np.diff(days, prepend=self._last)
        self.rises += int((steps > 0).sum())
        self.falls += int((steps < 0).sum())
        self._last = days[-1] if len(days) else self._last
        self.days = self.days.including(days // self._bin * self._bin)
        while len(self.days.values) > _BINS:
            self._bin *= 2
            values, counts = self.days
            self.days = Histogram().including(values // self._bin * self._bin, counts)


def candidates(batch: Batch, names: list[str]) -> list[Candidate]:
    """The columns whose first filled cells are mostly dates, or are numbers named as dates."""
    found = []
    for place, cells in enumerate(batch.columns):
        if cells.plain is not None and _COUNTS_TIME.fullmatch(names[place]):
            found.append(Candidate(place, "point"))
        if DATES[0] in cells.possible_forms():
            first = cells[~cells.missing][:64]
            forms = (form for form in DATES if np.isnan(first.read(Form(form))).sum() <= 4)
            found += [Candidate(place, form) for form in forms]
    return found


def timeline(found: list[Candidate], names: list[str], rows: int) -> Timeline | None:
    ordered = [
        column
        for column in found
        if len(column.days.values) > 2
        and column.days.counts.sum() >= 0.8 * rows
        and column.agreement >= column.agreement_needed
    ]
    if not ordered:
        return None
    best = max(ordered, key=lambda c: (c.form.name in DATES, c.agreement * c.days.counts.sum()))
    days, counts = best.days
    later = counts.sum() - counts.cumsum()[:-1]
    cutoff = days[1:][np.abs(later - counts.sum() / HOLD_ONE_IN).argmin()]
    return Timeline(names[best.place], best.place, best.form, float(cutoff))
