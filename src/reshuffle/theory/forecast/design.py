"""The schedule with the least forecast, and the fewest epochs that reach an error."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from reshuffle._types import Floats, Indices
from reshuffle.schedules import Interpolated
from reshuffle.theory.forecast.model import Model
from reshuffle.theory.forecast.stretches import crowding_both_ends, representatives

_KNOTS = 9
#: The pairs of epochs that stand for all in the search.
_SEARCH_PAIRS = 16
#: A design keeps to this share of the model's limit, where a real run is safely stable.
_CAUTION = 0.9
#: The epochs through which a rise to that limit is followed, and the pairs that are checked.
_LONGEST_RISE = 10_000
_CHECKED_PAIRS = 256
#: Of a step's logarithm, for the gradient.
_NUDGE = 1e-4
_MOST_EPOCHS = 10**7
#: A count of epochs is found to within this share, or one epoch.
_RESOLUTION = 0.01


class Design(NamedTuple):
    schedule: Interpolated
    error: float


class Designer:
    """The designs of one model. Each is searched for once."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._known: dict[int, Design] = {}

    def best(self, epochs: int) -> Design:
        if epochs > _MOST_EPOCHS:
            raise ValueError(f"a design has at most {_MOST_EPOCHS:,} epochs, not {epochs:,}")
        if epochs not in self._known:
            schedule = _search(self.model, epochs)
            self._known[epochs] = Design(schedule, self.model.last_error(schedule, epochs))
        return self._known[epochs]

    def epochs_for(self, target: float) -> int:
        """Errors fall from one whole period to the next, but may rise within one."""
        period = self.model.period
        most = _MOST_EPOCHS // period
        periods = _fewest(lambda count: self.best(period * count).error, target, most)
        if periods is None:
            raise ValueError(
                f"by the forecast, even {_MOST_EPOCHS:,} epochs end at an error of "
                f"{self.best(_MOST_EPOCHS).error:.2g}: ask for less, or scale the columns"
            )
        counts = range(period * (periods - 1) + 1, period * periods + 1)
        return next(count for count in counts if self.best(count).error <= target)


def _search(model: Model, epochs: int) -> Interpolated:
    """Minimises the last error over the logarithms of the steps at a few knots."""
    places = np.union1d(crowding_both_ends(epochs - 1, _KNOTS - 1), [max(epochs - 2, 0)])
    rows, repeats = representatives(epochs, _SEARCH_PAIRS)
    spread = np.array([np.interp(rows, places, unit) for unit in np.eye(len(places))])

    def log_errors(candidates: Floats) -> Floats:
        return np.log(model.last_errors(np.exp(candidates @ spread).T, repeats) + 1e-300)

    def with_gradient(point: Floats) -> tuple[float, Floats]:
        values = log_errors(np.vstack([point, point - _NUDGE * np.eye(len(point))]))
        return float(values[0]), (values[0] - values[1:]) / _NUDGE

    highest = np.log(_fastest_rise(model, places))
    # Below this, the whole run would move not even the steepest direction.
    lowest = min(math.log(1e-2 / (epochs * model.parts.total * model.curvatures[-1])), highest[0])
    guesses = np.minimum(_guesses(places / max(places[-1], 1), lowest, highest[-1]), highest)
    found = minimize(
        with_gradient,
        guesses[log_errors(guesses).argmin()],
        jac=True,
        method="L-BFGS-B",
        bounds=[(lowest, high) for high in highest],
        options={"maxfun": 40, "ftol": 2e-5, "gtol": 5e-3},
    )
    steps = [float(f"{step:.3g}") for step in np.exp(_within_limits(model, places, found.x))]
    return Interpolated(list(zip(places.tolist(), steps, strict=True)))


def _fastest_rise(model: Model, places: Indices) -> Floats:
    """The steps in these epochs, if every epoch took the largest that it may."""
    steps: list[float] = []
    time = 0.0
    while len(steps) <= min(places[-1], _LONGEST_RISE):
        steps.append(_CAUTION * float(model.limit_at(time)))
        time += steps[-1] * model.parts.n / model.parts.batch
        if steps[-1] == _CAUTION * model.limit:
            break
    return np.array(steps)[np.minimum(places, len(steps) - 1)]


def _within_limits(model: Model, places: Indices, logs: Floats) -> Floats:
    """A schedule that lags behind the fastest rise meets lower limits: lower its knots to them."""
    numbers = np.union1d(places, representatives(places[-1] + 1, _CHECKED_PAIRS)[0])
    logs = logs.copy()
    while True:
        steps = np.exp(np.interp(numbers, places, logs))
        over = steps > (1 + _CAUTION) / 2 * model.limits(numbers, steps)
        if not over.any():
            return logs
        logs[np.searchsorted(places, numbers[over.argmax()])] += math.log(_CAUTION)


def _fewest(error: Callable[[int], float], target: float, most: int) -> int | None:
    """The least count up to `most` whose error reaches the target, if errors fall as counts grow.

    Each trial is dear, so the next is where a power law through two earlier ones meets the target.
    """
    logs: dict[int, float] = {}
    short = 0
    enough = most + 1
    count = 1
    while True:
        logs[count] = math.log(error(count) / target + 1e-300)
        if logs[count] <= 0:
            enough = count
        else:
            short = count
        margin = max(int(_RESOLUTION * short), 1)
        if enough - short <= margin:
            return enough if enough <= most else None
        guess = _crossing(logs) if len(logs) > 1 else 2.0
        if enough > most:
            guess = min(guess if guess > short else math.inf, 30 * short, most)
        elif not short < guess < enough or len(logs) > 12:
            guess = math.sqrt(short * enough)
        count = int(np.clip(math.ceil(guess), short + margin, max(enough - margin, short + 1)))


def _crossing(logs: dict[int, float]) -> float:
    """Where the line through the last two trials, on logarithmic axes, crosses zero."""
    *_, before, last = logs
    slope = (logs[last] - logs[before]) / math.log(last / before)
    return last * math.exp(min(-logs[last] / slope, 10)) if slope < 0 else math.inf


def _guesses(progress: Floats, lowest: float, highest: float) -> Floats:
    """Falls of several depths, early or late, from several heights."""
    starts = np.linspace(highest, lowest, 6)[:4]
    shapes = [progress**0.5, progress**3]
    falls = [0 * progress, *(depth * shape for depth in (2.5, 5.0) for shape in shapes)]
    return np.array([start - fall for start in starts for fall in falls]).clip(lowest)
