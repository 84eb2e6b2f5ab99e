"""This module decides which epochs are recorded, and keeps their records."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array, Floats, Indices
from reshuffle.problems import Problem

Metrics: TypeAlias = Mapping[str, Callable[[Floats], Any]]
Record: TypeAlias = float | Iterable[float] | None
_COLUMNS = ("epoch", "value", "step", "seconds", "gap")
#: Each doubling of the run's length gets up to about so many records, costing about this work.
_MOST_RECORDS = 50
_RECORDING_WORK = 50_000_000
#: From this work for an epoch, records are at least so many epochs apart.
_COSTLY_WORK = 2e7
_COSTLY_INTERVAL = 5
#: A fraction of an epoch that misses a sample by less than this share of one is meant to hit it.
_ROUNDING = 1e-3


def recording(record: Record, problem: Problem) -> Callable[[float], float]:
    """Return a function from an epoch to the next that is recorded. Either may be a fraction."""
    if record is None:
        # Evaluating F costs about an epoch, so the larger the problem, the sooner records thin out.
        work = problem.n * problem.work
        least = 1 if work < _COSTLY_WORK else _COSTLY_INTERVAL
        density = min(max(_RECORDING_WORK // work, 1), _MOST_RECORDS)
        return lambda epoch: epoch + max(epoch // density, least)
    slack = _ROUNDING / problem.n
    if isinstance(record, str) or not isinstance(record, Iterable):
        every = max(_tidy(_epochs("record", record, _checks.positive)), 1 / problem.n)
        if isinstance(every, int):
            return lambda epoch: (epoch // every + 1) * every
        return lambda epoch: _tidy(((epoch + slack) // every + 1) * every)
    given = (_epochs("a recorded epoch", epoch, _checks.non_negative) for epoch in record)
    listed = [*sorted(map(_tidy, given)), np.inf]
    return lambda epoch: listed[bisect_right(listed, epoch + slack)]


def _epochs(name: str, value: object, check: Callable[[str, object], float]) -> float:
    if isinstance(value, bool):
        raise ValueError(f"{name} must be a number of epochs, not {value!r}")
    return check(name, value)


def _tidy(epoch: float) -> float:
    """Make it a whole number if only rounding keeps it from being one, as in `30 * 0.1`."""
    return round(epoch) if math.isclose(epoch, round(epoch), rel_tol=1e-14) else epoch


def updates_until(share: float, n: int, batch: int) -> int:
    """A record inside an epoch follows the first update that reaches its share of the epoch."""
    return math.ceil((share * n - _ROUNDING / 2) / batch)


def planned_marks(after: Callable[[float], float], epochs: int, n: int, batch: int) -> Indices:
    """Count the updates before each record of a whole run, but for the one at its start."""
    updates = -(-n // batch)
    marks = []
    now = 0.0
    while now < epochs:
        epoch, share = divmod(min(after(now), epochs), 1)
        marks.append(epoch * updates + (share and updates_until(share, n, batch)))
        epoch, done = divmod(marks[-1], updates)
        now = epoch + done * batch / n
    return np.array(marks, np.int64)


class History:
    """A history has columns of records, and the best and the latest recorded iterate."""

    def __init__(
        self, metrics: Metrics, with_gap: bool, w: Floats, expand: Callable[[Floats], Floats]
    ) -> None:
        """`expand` gives each metric its own copy of the iterate."""
        if not isinstance(metrics, Mapping):
            raise ValueError(f"metrics must be a dict from names to functions, not {metrics!r:.60}")
        for name, metric in metrics.items():
            if name in _COLUMNS or not isinstance(name, str) or not callable(metric):
                raise ValueError(
                    f"the metric {name!r} must be a function of w, under a name that is none of "
                    + ", ".join(_COLUMNS)
                )
        self._metrics = metrics
        self._expand = expand
        names = [name for name in (*_COLUMNS, *metrics) if with_gap or name != "gap"]
        self.columns: dict[str, list[Any]] = {name: [] for name in names}
        self.best_w = self.last_w = w.copy()
        self.best_value = np.inf

    @property
    def last_epoch(self) -> float:
        return float(self.columns["epoch"][-1])

    def add(self, w: Floats, value: float | None, gap: float | None, **row: float) -> None:
        self.last_w = w.copy()
        self.keep_if_best(w, value)
        measured = {name: metric(self._expand(w)) for name, metric in self._metrics.items()}
        entries = {"value": value, "gap": np.nan if gap is None else gap, **row, **measured}
        for name, column in self.columns.items():
            column.append(entries[name])

    def keep_if_best(self, w: Floats, value: float | None) -> None:
        if value is None or value <= self.best_value:
            self.best_w = w.copy()
            self.best_value = np.inf if value is None else value

    def arrays(self) -> dict[str, Array]:
        return {name: np.array(column) for name, column in self.columns.items()}
