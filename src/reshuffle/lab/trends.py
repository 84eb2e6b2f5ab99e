"""The trend of a sweep: the last error against the step, the number of epochs or the batch size."""

from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.lab import style
from reshuffle.lab.baseline import Baseline
from reshuffle.lab.standings import Outcome, power

_FEWEST_ON_THE_RISE = 3
#: A series has a slope if it strays from a power law by less than this share of its change.
_STRAIGHT = 0.2


class Series(NamedTuple):
    """The entries that differ only along the axis, by increasing value."""

    name: str
    outcomes: list[Outcome]
    #: The values at which every seed finished, and the last errors there, a seed to a row.
    x: Floats
    errors: Floats
    #: Those of them that the slope is fitted to.
    fitted: Floats

    @property
    def means(self) -> Floats:
        return style.interval(self.errors, geometric=True)[0]

    @property
    def slope(self) -> float | None:
        if self.fitted.sum() < 2:
            return None
        return power(self.x[self.fitted], self.errors[:, self.fitted], _STRAIGHT)

    @property
    def finished(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.trouble]


class Trend(NamedTuple):
    axis: str
    series: list[Series]

    @property
    def label(self) -> str:
        return self.axis.replace("_", " ")

    def table(self) -> list[list[str]]:
        """The last errors as text: a series to a row, under the values along the axis."""
        outcomes = (outcome for series in self.series for outcome in series.outcomes)
        values = sorted({getattr(outcome.entry, self.axis) for outcome in outcomes})
        rows = [[self.label, *(f"{value:g}" for value in values), "slope"]]
        for series in self.series:
            cells = {x: f"{mean:.2e}" for x, mean in zip(series.x, series.means, strict=True)}
            for outcome in series.outcomes:
                if outcome.trouble:
                    cells[getattr(outcome.entry, self.axis)] = outcome.trouble[0]
            slope = "" if series.slope is None else f"{series.slope:.2f}"
            rows.append([series.name, *(cells.get(value, "") for value in values), slope])
        return rows


def gather(axis: str, outcomes: list[Outcome], baseline: Baseline) -> Trend:
    """Entries with no place on the axis, such as methods that set their own steps, are left out."""
    outcomes = [outcome for outcome in outcomes if getattr(outcome.entry, axis) is not None]
    found = []
    for name in dict.fromkeys(outcome.entry.series for outcome in outcomes):
        members = [outcome for outcome in outcomes if outcome.entry.series == name]
        members.sort(key=lambda outcome: getattr(outcome.entry, axis))
        finished = [outcome for outcome in members if not outcome.trouble]
        x = np.array([getattr(outcome.entry, axis) for outcome in finished], dtype=float)
        errors = np.empty((len(members[0].traces), len(finished)))
        for place, outcome in enumerate(finished):
            errors[:, place] = outcome.curves(baseline).errors[:, -1]
        means = style.interval(errors, geometric=True)[0]
        fitted = means > 100 * baseline.resolution
        if axis == "step" and finished:
            # Short steps have not yet arrived, and long ones are noisy: no line fits both sides.
            rising = fitted & (x >= x[means.argmin()])
            fitted = rising if rising.sum() >= _FEWEST_ON_THE_RISE else fitted
        found.append(Series(name, members, x, errors, fitted))
    return Trend(axis, found)
