"""This module ranks the entries of a comparison, and finds the power laws in their errors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._types import Floats
from reshuffle.lab import style
from reshuffle.lab.baseline import Baseline
from reshuffle.lab.entries import Entry

#: A curve has a rate if it strays from a power law by less than this share of its fall.
_STRAIGHT = 0.08
#: The same share for the few points of a sweep.
_STRAIGHT_SWEEP = 0.2
_LEAST_POWER = 0.05
#: With fewer points, the seeds' noise can hide any bend.
_FEWEST_FITTED = 8
_FEWEST_ON_THE_RISE = 3


class Standing(NamedTuple):
    """This is an entry's line in the ranking. Its numbers are None if a seed did not finish.

    Attributes
    ----------
    name, order, schedule, method : str
        The labels of the entry and of its parts.
    step : float or None
        The step that the search chose, or that a sweep set.
    status : {"finished", "diverged", "failed"}
    message : str
        Why it did not finish.
    error, low, high : float or None
        The geometric mean over seeds of the last `F - F*`, and its 95% interval if there are two
        seeds or more. An error below the rounding of F counts as that much.
    rate : float or None
        The slope of the log of that mean against the log of the epoch, over the last three
        quarters of the run: -2 means that the error falls like `1 / epochs^2`. None where the
        curve is no falling or rising power law, or has reached the level of rounding.
    seconds : float or None
        The median time of a run, without that of evaluating F. Runs that share a pass over the
        rows share its time.
    bound : float or None
        What one of the two papers proves for the end of this run, if either applies.
    forecast : float or None
        The estimate of the mean last error that `theory.Forecast` gives, if it was made.
    metrics : dict or None
        The mean over seeds of each metric's last value; None where that is not finite.
    epochs, batch_size : int
        Those of its runs.

    Examples
    --------
    >>> import reshuffle as rs
    >>> (only,) = rs.compare(rs.Quadratic([[[1.0]]], [[1.0]]), "once", 0.5, epochs=2).ranking
    >>> only.status, round(only.error, 9)
    ('finished', 0.03125)
    """

    name: str
    order: str
    schedule: str
    method: str
    step: float | None
    status: str
    message: str
    error: float | None = None
    low: float | None = None
    high: float | None = None
    rate: float | None = None
    seconds: float | None = None
    bound: float | None = None
    forecast: float | None = None
    metrics: dict[str, float | None] | None = None
    epochs: int = 0
    batch_size: int = 1


def rank(entries: list[Entry], baseline: Baseline, metrics: Sequence[str]) -> list[Standing]:
    standings = (_standing(entry, baseline, metrics) for entry in entries)
    return sorted(standings, key=lambda s: (math.inf if s.error is None else s.error, s.status))


def _standing(entry: Entry, baseline: Baseline, metrics: Sequence[str]) -> Standing:
    standing = Standing(entry.name, *entry.labels, entry.step, *entry.trouble or ("finished", ""))
    standing = standing._replace(epochs=entry.epochs, batch_size=entry.batch_size)
    if entry.trouble:
        return standing
    epochs = entry.recorded
    errors = entry.errors
    mean, low, high = style.interval(errors, geometric=True)
    fitted = (epochs >= epochs[-1] / 4) & (epochs % 2 == 0)
    has_rate = fitted.sum() >= _FEWEST_FITTED and (mean[fitted] > 100 * baseline.resolution).all()
    return standing._replace(
        error=float(mean[-1]),
        low=float(low[-1]) if len(errors) > 1 else None,
        high=float(high[-1]) if len(errors) > 1 else None,
        rate=_power(epochs[fitted], errors[:, fitted], _STRAIGHT) if has_rate else None,
        seconds=float(np.median(entry.column("seconds")[:, -1])),
        bound=entry.bound and float(entry.bound.values[-1]),
        forecast=None if entry.forecast is None else float(entry.forecast[-1]),
        metrics={name: _finite_mean(entry.column(name)[:, -1]) for name in metrics},
    )


class Series:
    """A curve of a sweep joins the last errors of entries that differ only along the axis."""

    def __init__(self, entries: list[Entry], axis: str, baseline: Baseline) -> None:
        self.name = entries[0].series
        self.entries = sorted(entries, key=lambda entry: getattr(entry, axis))
        self.finished = [entry for entry in self.entries if not entry.trouble]
        self.x = np.array([getattr(entry, axis) for entry in self.finished], dtype=float)
        self.slope = None
        if not self.finished:
            return
        self.errors = np.transpose([entry.errors[:, -1] for entry in self.finished])
        self.means = style.interval(self.errors, geometric=True)[0]
        fitted = self.means > 100 * baseline.resolution
        # Short steps have not yet arrived, and long ones are noisy: no line fits both sides.
        rising = fitted & (self.x >= self.x[self.means.argmin()])
        fitted = rising if axis == "step" and rising.sum() >= _FEWEST_ON_THE_RISE else fitted
        if fitted.sum() > 1:
            self.slope = _power(self.x[fitted], self.errors[:, fitted], _STRAIGHT_SWEEP)


class Trend:
    """The trend of a sweep is its last errors against the step, the epochs or the batch size."""

    def __init__(self, entries: list[Entry], axis: str, baseline: Baseline) -> None:
        self.axis = axis
        self.label = axis.replace("_", " ")
        # A method that sets its own steps has no place on an axis of steps.
        placed = [entry for entry in entries if getattr(entry, axis) is not None]
        self._values = sorted({getattr(entry, axis) for entry in placed})
        self.series = [
            Series([entry for entry in placed if entry.series == name], axis, baseline)
            for name in dict.fromkeys(entry.series for entry in placed)
        ]

    def table(self) -> list[list[str]]:
        """Return the last errors as text: a series to a row, under the values along the axis."""
        rows = [[self.label, *(f"{value:g}" for value in self._values), "slope"]]
        for series in self.series:
            cells = {x: f"{series.means[place]:.2e}" for place, x in enumerate(series.x)}
            cells |= {getattr(e, self.axis): e.trouble[0] for e in series.entries if e.trouble}
            slope = "" if series.slope is None else f"{series.slope:.2f}"
            rows.append([series.name, *(cells.get(value, "") for value in self._values), slope])
        return rows


def _power(x: Floats, errors: Floats, tolerance: float) -> float | None:
    """Return the exponent of the power law that the errors follow, if any. Each seed has a row.

    On logarithmic axes, each seed's curve is split into a line and two bends. The mean line must
    stand out from the seeds' noise. Beyond that noise, a bend may be the share `tolerance` of it.
    """
    logs = np.log(errors)
    shapes = np.linalg.qr(np.vander(np.log(x / x[0]), 4, increasing=True)).Q[:, 1:]
    parts = logs @ shapes
    line, *bends = np.abs(parts.mean(axis=0))
    noise = 2 * parts.std(axis=0, ddof=min(len(parts) - 1, 1)) / math.sqrt(len(parts))
    slope = style.slope(x, np.exp(logs.mean(axis=0)))
    is_straight = (bends <= tolerance * line + noise[1:]).all()
    return slope if is_straight and line > noise[0] and abs(slope) >= _LEAST_POWER else None


def _finite_mean(values: Floats) -> float | None:
    return float(values.mean()) if np.isfinite(values).all() else None


def troubles(ranking: list[Standing]) -> list[str]:
    return [f"{s.name}: {s.message}" for s in ranking if s.message]


def table(ranking: list[Standing], baseline: Baseline) -> list[list[str]]:
    """Return the ranking as text, under its headings, without the columns that are empty."""

    def shown(number: float | None, form: str) -> str:
        return "" if number is None else format(number, form)

    metrics = next((list(s.metrics) for s in ranking if s.metrics), [])
    measured = [baseline.label, "95% interval", *metrics, "rate", "step", "seconds"]
    rows = [["", "entry", *measured, "forecast", "bound"]]
    for place, s in enumerate(ranking, 1):
        rows.append(
            [
                "" if s.error is None else str(place),
                s.name,
                shown(s.error, ".2e") or s.status,
                "" if s.low is None else f"{s.low:.1e} to {s.high:.1e}",
                *(shown((s.metrics or {}).get(name), ".4g") for name in metrics),
                shown(s.rate, ".1f"),
                shown(s.step, "g"),
                shown(s.seconds, ".3g"),
                shown(s.forecast, ".1e"),
                shown(s.bound, ".1e"),
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
