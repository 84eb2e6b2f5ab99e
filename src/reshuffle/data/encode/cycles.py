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
#: A part of the calendar is not tested against drift, so it must explain this share besides.
_LEAST_SHARE = 0.01
#: A cycle must be likelier than a drift by up to so much, in natural logarithms. A short one need
#: not be, once it has come round so many times.
_LEAST_ODDS = 3
_MANY_TURNS = 5
#: Of what a cycle leaves of a random walk, at least this share of the variance is between steps.
_WALKING = 0.65
#: That is judged on so many steps of a turn and ticks of a step, and knots of these spreads.
_STEPS, _TICKS = 24, 15
_SPREADS = 0.1, 0.5, 3, 20


class Cycle(NamedTuple):
    """A cycle has a period in days and named knots. `passed` counts those up to a day."""

    period: float
    knots: Sequence[str]
    passed: Callable[[Floats], Floats]
    #: So many periods must be in the data to show it.
    least_turns: float = 0.85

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
    "hour": Cycle(1, [f"at {hour}" for hour in _HOURS], lambda days: 24 * days),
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
    ),
}


def within(span: float) -> list[str]:
    """Return the cycles that so many days can show."""
    return [name for name, cycle in CYCLES.items() if span >= cycle.least_turns * cycle.period]


def followed(days: Floats, residuals: Floats, dated: bool, ahead: bool) -> tuple[list[str], Floats]:
    """Return the cycles that predict the residuals of other rows, and what they leave of those.

    The residuals are (rows, outputs), of targets with variance 1. The other rows are those of other
    turns of the cycle, where there are some, and else those of other moments. Unless they are
    `dated`, the days are times of day, and any other rows will do. A drift misleads only a
    model that must look `ahead`.
    """
    names = within(np.ptp(days)) if dated else ["hour"]
    kept = []
    has_clock = np.ptp(days % 1) > 1 / 16  # more than summer time makes
    tried = set()
    for name in [*names, *names]:  # a strong cycle may hide a faint one that comes before it
        cycle = CYCLES[name]
        if name in kept or name in tried or (len(cycle.knots) > cycle.period and not has_clock):
            continue
        tried.add(name)
        X, error = _cross_validated(cycle, days, residuals, dated)
        if (
            name == "season"
            and _cross_validated(CYCLES["month"], days, residuals, dated)[1] < error
        ):
            continue  # it would take up the months' means, and leave their steps to nothing
        predicts = _predicts(residuals, error)
        is_doubtful = cycle.period >= _YEAR or np.ptp(days) < _MANY_TURNS * cycle.period
        if predicts and dated and ahead and is_doubtful:
            steps = days / (cycle.period / max(len(cycle.knots), _STEPS))
            predicts = _beats_drift(X, steps, residuals)
        if predicts:
            kept.append(name)
            tried.clear()
            residuals = residuals - X @ _profile(X, residuals)
            residuals -= residuals.mean(axis=0)  # or the next cycle would be kept for its constant
    return kept, residuals


def of_part(values: Floats, residuals: Floats) -> tuple[list[float], Floats]:
    """Return the hours or months of a column of them, if they predict, and what they leave."""
    codes, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
    left = residuals - _means(np.column_stack([places, residuals]), 1)[places, 1:]
    others = sizes[places, None] - 1  # each row is predicted by these
    error = np.sum(np.where(others, left + left / np.maximum(others, 1), residuals) ** 2)
    predicts = _predicts(residuals, error + _LEAST_SHARE * len(values))
    return (codes.tolist(), left) if predicts else ([], residuals)


def _predicts(residuals: Floats, error: float) -> bool:
    return bool(np.sum(residuals**2) - error > _LEAST_GAIN * max(error / residuals.size, 1e-4))


def _cross_validated(
    cycle: Cycle, days: Floats, residuals: Floats, dated: bool
) -> tuple[sparse.csr_array, float]:
    """Return the cycle's features, and their squared error on rows that they were not fitted to."""
    knots, shares = cycle.shares(days)
    places = np.tile(np.arange(len(days)), 2), knots.ravel()
    X = sparse.csr_array((shares.ravel(), places), (len(days), len(cycle.knots)))
    turns = (days - days.min()) / cycle.period
    groups = turns if turns.max() > 1.5 else np.unique(days, return_inverse=True)[1]
    runs = np.arange(len(days)) * _FOLDS // len(days)  # copies lie side by side
    folds = groups.astype(np.int64) % _FOLDS if dated else runs
    error = 0.0
    for held in folds == np.unique(folds)[:, None]:
        error += np.sum((residuals[held] - X[held] @ _profile(X[~held], residuals[~held])) ** 2)
    return X, error


def _beats_drift(X: sparse.csr_array, steps: Floats, residuals: Floats) -> bool:
    """Say whether the Bayes factor favours the features, beside a trend and a drift.

    The steps' mean residuals are modelled as noise plus a random walk of any strength (Harvey,
    1989), which the cosine transform makes independent. As one turn gives little evidence, little
    is asked if what the cycle leaves is soon forgotten, as weather is and a price is not.
    """
    from scipy.fft import dct

    table = _means(np.column_stack([steps, steps - steps.min(), X.toarray(), residuals]), _TICKS)
    waves = dct(_means(table, 1)[:, 1:], axis=0, norm="ortho")[1:]  # the first is the constant
    count, knots = len(waves), X.shape[1]
    if count < 4:
        return False
    # Up to a corner frequency, the drift is stronger than the noise.
    variances = 1 + (np.geomspace(0.3, 3 * count, 12)[:, None] / np.arange(1, count + 1)) ** 2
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

    design, targets = np.split(table[:, 1:] - table[:, 1:].mean(axis=0), [knots + 1], axis=1)
    left = targets - design @ np.linalg.lstsq(design, targets)[0]
    slow = _means(np.column_stack([table[:, 0], left]), 1)[:, 1:].var(axis=0)
    slow /= left.var(axis=0) + 1e-300
    odds = np.max([*map(evidence, _SPREADS)], axis=0) - evidence(0)
    return bool((odds > _LEAST_ODDS * np.clip((slow / _WALKING) ** 4, 0.2, 1)).any())


def _means(table: Floats, parts: int) -> Floats:
    """Average the rows that fall in one of so many parts of a step, which is the first column."""
    _, places, sizes = np.unique(table[:, 0] * parts // 1, return_inverse=True, return_counts=True)
    return np.asarray(sparse.csr_array((1 / sizes[places], (places, range(len(table))))) @ table)


def _profile(X: sparse.csr_array, residuals: Floats) -> Floats:
    """Return the value of each knot, by ridge regression."""
    return np.linalg.solve((X.T @ X).toarray() + HEIGHT**2 * np.eye(X.shape[1]), X.T @ residuals)
