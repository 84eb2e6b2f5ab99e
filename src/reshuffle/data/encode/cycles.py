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
#: A cycle must be likelier than a drift by so much, in natural logarithms. A short one need not
#: be, once it has come round so many times.
_LEAST_ODDS = 3
_MANY_TURNS = 5
#: That is judged on so many steps of each turn, and on knots whose spread is one of these.
_STEPS = 24
_SPREADS = 0.1, 0.5, 3, 20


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


def followed(days: Floats, residuals: Floats, dated: bool) -> tuple[list[str], Floats]:
    """Return the cycles that predict the residuals of other rows, and what they leave of those.

    The residuals are (rows, outputs), of targets with variance 1. The other rows are those of other
    turns of the cycle, where there are some, and else those of other moments. Unless they are
    `dated`, the days are times of day.
    """
    names = within(np.ptp(days)) if dated else ["hour"]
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
        if predicts and dated and (cycle.period >= _YEAR or turns.max() < _MANY_TURNS):
            steps = days // (cycle.period / max(len(cycle.knots), _STEPS))
            predicts = _odds_against_drift(X, steps, residuals) > _LEAST_ODDS
        if predicts:
            kept.append(name)
            tried.clear()
            residuals = residuals - X @ _profile(X, residuals)
            residuals -= residuals.mean(axis=0)  # or the next cycle would be kept for its constant
    return kept, residuals


def _odds_against_drift(X: sparse.csr_array, steps: Floats, residuals: Floats) -> float:
    """Return the logarithm of the Bayes factor for the features, beside a trend and a drift.

    Over a few turns, a drift may look like a cycle. So the mean residuals of the steps are modelled
    as noise plus a random walk, or plus its integral (Harvey, 1989), of any strength. The cosine
    transform makes such errors independent.
    """
    from scipy.fft import dct

    times, places, sizes = np.unique(steps, return_inverse=True, return_counts=True)
    averaging = sparse.csr_array((1 / sizes[places], (places, np.arange(len(steps)))))
    means = np.column_stack([times - times[0], (averaging @ X).toarray(), averaging @ residuals])
    waves = dct(means, axis=0, norm="ortho")[1:]  # the first is the constant
    count, knots = len(waves), X.shape[1]
    if count < 4:
        return -np.inf
    # Up to a corner frequency, the drift is stronger than the noise.
    ratios = np.geomspace(0.3, 3 * count, 12)[:, None] / np.arange(1, count + 1)
    # Within a turn or so, the integral would pass for any wave.
    variances = 1 + np.vstack([ratios**2, ratios**4] if count > 1.5 * _STEPS else [ratios**2])
    products = np.array([(waves.T / each) @ waves for each in variances])
    volumes = np.log(variances).sum(axis=1)

    def evidence(spread: float) -> Floats:
        """Return each output's log-likelihood, if the knots have this spread over the noise's."""
        scales = np.append(1, np.full(knots, spread))
        gram = products[:, : knots + 1, : knots + 1] * np.outer(scales, scales)
        gram += np.diag(np.append(0, np.ones(knots)))
        pulls = products[:, : knots + 1, knots + 1 :] * scales[:, None]
        totals = np.diagonal(products, axis1=1, axis2=2)[:, knots + 1 :]
        errors = totals - (pulls * np.linalg.solve(gram, pulls)).sum(axis=1)
        fit = (count - 1) * np.log(np.maximum(errors, 1e-12 * totals + 1e-300))
        deviances = fit + (volumes + np.linalg.slogdet(gram)[1])[:, None]
        return np.asarray(np.logaddexp.reduce(-deviances / 2))

    return float((np.max([*map(evidence, _SPREADS)], axis=0) - evidence(0)).max())


def _profile(X: sparse.csr_array, residuals: Floats) -> Floats:
    """Return the value of each knot, by ridge regression."""
    return np.linalg.solve((X.T @ X).toarray() + HEIGHT**2 * np.eye(X.shape[1]), X.T @ residuals)
