"""The clock and the calendar have cycles, and a date gets those that the target follows.

Most have a feature for each of their knots. A moment between two knots is shared between them,
which makes a periodic B-spline of degree one, and a moment on a knot is one-hot.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle._types import Array, Floats
from reshuffle.data.read import dates

_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_FIRST_MONDAY = 2
_HOURS = [f"{hour:02}:00" for hour in range(24)]
_MONTHS = dates.MONTHS.title().split()
_YEAR = 365.25
_FOLDS = 5
#: The features are this large, so that a penalty that holds back a doubtful trend spares them.
HEIGHT = 4
#: A cycle must explain the squared error of so many rows, which chance hardly ever does.
_LEAST_GAIN = 8
#: A drift may fit a cycle of the year as well as the data do with at most this probability.
_CHANCE = 1e-3


class Cycle(NamedTuple):
    """A cycle has a period in days and named knots. `passed` counts those up to a day."""

    period: float
    knots: Sequence[str]
    passed: Callable[[Floats], Floats]
    #: So many periods must be in the data to show it.
    least_turns: float = 0.85
    needs_clock: bool = False

    def shares(self, days: Floats) -> tuple[Array, Floats]:
        """Return the knots before and after each moment, and their shares, as (2, moments)."""
        whole, fraction = np.divmod(self.passed(days).round(6), 1)
        knots = np.array([whole, whole + 1]) % len(self.knots)
        return knots.astype(np.int32), HEIGHT * np.array([1 - fraction, fraction])


class Wave(Cycle):
    """A cosine and a sine need few rows, and go on into a part of the period not yet seen."""

    def shares(self, days: Floats) -> tuple[Array, Floats]:
        angles = 2 * np.pi * self.passed(days)
        shares = HEIGHT * np.array([np.cos(angles), np.sin(angles)])
        return np.indices(shares.shape, np.int32)[0], shares


#: Saved models name these. Each is judged on what those before it leave unexplained.
CYCLES = {
    "hour": Cycle(1, [f"at {hour}" for hour in _HOURS], lambda days: 24 * days, needs_clock=True),
    "weekday": Cycle(
        7, [f"on {day}" for day in _WEEKDAYS], lambda days: np.floor(days - _FIRST_MONDAY)
    ),
    "year": Wave(
        _YEAR, ["towards January", "towards April"], lambda days: dates.months(days) / 12, 0.7
    ),
    "season": Cycle(_YEAR, [f"near 1 {month}" for month in _MONTHS], dates.months, 1.5),
    "month": Cycle(
        _YEAR, [f"in {month}" for month in _MONTHS], lambda days: np.floor(dates.months(days)), 1.5
    ),
    "hour of the week": Cycle(
        7,
        [f"on {day} at {hour}" for day in _WEEKDAYS for hour in _HOURS],
        lambda days: 24 * (days - _FIRST_MONDAY),
        least_turns=1.5,
        needs_clock=True,
    ),
}


def within(span: float) -> list[str]:
    """Return the cycles that so many days can show."""
    return [name for name, cycle in CYCLES.items() if span >= cycle.least_turns * cycle.period]


def followed(names: list[str], days: Floats, residuals: Floats) -> tuple[list[str], Floats]:
    """Return the cycles that predict the residuals of other rows, and what they leave of those.

    The residuals are (rows, outputs), of targets with variance 1. The other rows are those of other
    turns of the cycle, where there are some, and else those of other moments.
    """
    kept = []
    rows = np.arange(len(days))
    has_clock = np.ptp(days % 1) > 1 / 16  # more than summer time makes
    tried = set()
    for name in [*names, *names]:  # a strong cycle may hide a faint one that comes before it
        cycle = CYCLES[name]
        if name in kept or name in tried or (cycle.needs_clock and not has_clock):
            continue
        tried.add(name)
        knots, shares = cycle.shares(days)
        shape = len(days), len(cycle.knots)
        X = sparse.csr_array((shares.ravel(), (np.tile(rows, 2), knots.ravel())), shape)
        turns = (days - days.min()) / cycle.period
        groups = turns if turns.max() > 1.5 else np.unique(days, return_inverse=True)[1]
        folds = groups.astype(np.int64) % _FOLDS
        left = residuals.copy()
        for fold in np.unique(folds):
            held = folds == fold
            left[held] -= X[held] @ _profile(X[~held], residuals[~held])
        noise = max(float(np.mean(left**2)), 1e-4)
        predicts = np.sum(residuals**2) - np.sum(left**2) > _LEAST_GAIN * noise
        if predicts and (cycle.period < _YEAR or _is_no_drift(X, days, residuals)):
            kept.append(name)
            tried.clear()
            residuals = residuals - X @ _profile(X, residuals)
            residuals -= residuals.mean(axis=0)  # or the next cycle would be kept for its constant
    return kept, residuals


def _is_no_drift(X: sparse.csr_array, days: Floats, residuals: Floats) -> bool:
    """Say whether the features explain the half-monthly means better than a drift would.

    This is an F test under errors that follow each other, from not at all up to a random walk, as
    in the search of Hildreth and Lu (1960). Over a few years, such errors look seasonal.
    """
    from scipy.special import fdtrc

    halves, places, sizes = np.unique(days // (_YEAR / 24), return_inverse=True, return_counts=True)
    averaging = sparse.csr_array((1 / sizes[places], (places, np.arange(len(days)))))
    means = averaging @ residuals
    trend = np.vander(halves - halves[0], 2)

    def least_squares(design: Floats) -> tuple[Floats, int]:
        errors = []
        for memory in np.linspace(0, 1, 11):
            A, b = (rows[1:] - memory * rows[:-1] for rows in (design, means))
            errors.append(np.sum((b - A @ np.linalg.lstsq(A, b)[0]) ** 2, axis=0))
        return np.min(errors, axis=0), int(np.linalg.matrix_rank(design))

    drifting, few = least_squares(trend)
    seasonal, many = least_squares(np.hstack([trend, (averaging @ X).toarray()]))
    free = len(halves) - 1 - many
    if free < 1 or many == few:
        return False
    ratio = (drifting - seasonal).clip(0) / (many - few) / (seasonal / free + 1e-12)
    return bool(fdtrc(many - few, free, ratio).min() < _CHANCE)


def _profile(X: sparse.csr_array, residuals: Floats) -> Floats:
    """Return the value of each knot, by ridge regression."""
    return np.linalg.solve((X.T @ X).toarray() + HEIGHT**2 * np.eye(X.shape[1]), X.T @ residuals)
