"""Whether the rows are ordered by a date, so that a fair score must hold out the latest."""

from dataclasses import dataclass

import numpy as np

from reshuffle.data.encode.columns import Column
from reshuffle.data.encode.reading import Histogram
from reshuffle.data.read.part import Batch
from reshuffle.data.read.spellings import DATES, Form

HOLD_ONE_IN = 5
_BINS = 4096


@dataclass(frozen=True)
class Timeline(Column):
    """The column that orders the rows, and the day from which they are the latest fifth."""

    form: Form
    cutoff: float


class Steps:
    """How one column, read in one form, moves from row to row."""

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


def candidates(batch: Batch) -> list[Steps]:
    """The columns whose first filled cells are mostly dates."""
    found = []
    for place, cells in enumerate(batch.columns):
        if DATES[0] in cells.possible_forms():
            first = cells[~cells.missing][:64]
            forms = (form for form in DATES if np.isnan(first.read(Form(form))).sum() <= 4)
            found += [Steps(place, form) for form in forms]
    return found


def timeline(found: list[Steps], names: list[str], rows: int) -> Timeline | None:
    ordered = [
        steps
        for steps in found
        if len(steps.days.values) > 2
        and steps.days.counts.sum() >= 0.8 * rows
        and steps.agreement >= (0.75 if steps.rises + steps.falls > 50 else 0.9)
    ]
    if not ordered:
        return None
    best = max(ordered, key=lambda steps: steps.agreement * steps.days.counts.sum())
    days, counts = best.days
    later = counts.sum() - counts.cumsum()[:-1]
    cutoff = days[1:][np.abs(later - counts.sum() / HOLD_ONE_IN).argmin()]
    return Timeline(names[best.place], best.place, best.form, float(cutoff))
