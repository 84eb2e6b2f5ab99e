"""From runs to errors, rates and a ranking."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.lab import style
from reshuffle.lab.baseline import Baseline
from reshuffle.lab.entry_list import Entry
from reshuffle.schedules import Schedule
from reshuffle.solver.sweep import Trace
from reshuffle.theory.guarantees import Guarantee

#: A curve has a rate if it strays from a power law by less than this share of its fall.
_STRAIGHT = 0.08
_LEAST_POWER = 0.05
#: With fewer points, the seeds' noise can hide any bend.
_FEWEST_FITTED = 8


class Curves(NamedTuple):
    """The recorded epochs after the start, the median seconds to each, and each seed's errors."""

    epochs: Array
    seconds: Floats
    errors: Floats


@dataclass
class Outcome:
    """All that became of an entry."""

    entry: Entry
    schedule: Schedule | None = None
    step: float | None = None
    #: Why it could not be prepared, in which case all its seeds fail.
    failure: str = ""
    traces: list[Trace] = field(default_factory=list)
    bound: Guarantee | None = None
    #: The estimate of the mean error after each epoch.
    forecast: Floats | None = None

    @property
    def trouble(self) -> tuple[str, str] | None:
        """The status and its cause, unless every seed ended well."""
        for status in ("failed", "diverged"):
            if hit := [trace for trace in self.traces if trace.status == status]:
                seeds = ", ".join(str(trace.seed) for trace in hit)
                which = "" if len(hit) == len(self.traces) else f" (only under seed {seeds})"
                return status, hit[0].message + which
        return None

    @cached_property
    def epochs(self) -> Array:
        """Those after the start that any seed recorded."""
        epochs = np.unique(np.concatenate([trace.history["epoch"] for trace in self.traces]))
        return epochs[1:] if len(epochs) > 1 else epochs

    def column(self, name: str) -> Floats:
        """At those epochs, a seed to a row. A run that converged early stays at its last value."""
        epochs = self.epochs
        rows = [
            trace.history[name][np.searchsorted(trace.history["epoch"], epochs, "right") - 1]
            for trace in self.traces
        ]
        return np.array(rows, dtype=float)

    def curves(self, baseline: Baseline) -> Curves:
        errors = np.maximum(self.column("value") - baseline.value, baseline.resolution)
        return Curves(self.epochs, np.median(self.column("seconds"), axis=0), errors)


def by_pass(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """Group the outcomes that differ only in their steps. One that has failed stands alone."""
    groups = defaultdict(list)
    for outcome in outcomes:
        entry = outcome.entry
        apart = outcome.failure and entry.name
        key = entry.labels.order, entry.labels.method, entry.epochs, entry.batch_size, apart
        groups[key].append(outcome)
    return list(groups.values())


class Standing(NamedTuple):
    """An entry's line in the ranking. The numbers are None if a seed diverged or failed.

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


def rank(outcomes: list[Outcome], baseline: Baseline, metrics: Sequence[str]) -> list[Standing]:
    standings = (_standing(outcome, baseline, metrics) for outcome in outcomes)
    return sorted(standings, key=lambda s: (math.inf if s.error is None else s.error, s.status))


def _standing(outcome: Outcome, baseline: Baseline, metrics: Sequence[str]) -> Standing:
    entry = outcome.entry
    status, message = outcome.trouble or ("finished", "")
    standing = Standing(entry.name, *entry.labels, outcome.step, status, message)
    standing = standing._replace(epochs=entry.epochs, batch_size=entry.batch_size)
    if outcome.trouble:
        return standing
    epochs, seconds, errors = outcome.curves(baseline)
    mean, low, high = style.interval(errors, geometric=True)
    fitted = (epochs >= epochs[-1] / 4) & (epochs % 2 == 0)
    has_rate = fitted.sum() >= _FEWEST_FITTED and (mean[fitted] > 100 * baseline.resolution).all()
    return standing._replace(
        error=float(mean[-1]),
        low=float(low[-1]) if len(errors) > 1 else None,
        high=float(high[-1]) if len(errors) > 1 else None,
        rate=power(epochs[fitted], errors[:, fitted], _STRAIGHT) if has_rate else None,
        seconds=float(seconds[-1]),
        bound=outcome.bound and float(outcome.bound.values[-1]),
        forecast=None if outcome.forecast is None else float(outcome.forecast[-1]),
        metrics={name: _finite_mean(outcome.column(name)[:, -1]) for name in metrics},
    )


def power(x: Floats, errors: Floats, tolerance: float) -> float | None:
    """The exponent of the power law that the errors follow, a seed to a row. None if there is none.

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
    """The ranking as text, under its headings. Columns that are empty throughout are left out."""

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
