"""This module searches for the schedule that the model of moments gives the least last error."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from reshuffle._types import Floats, Indices
from reshuffle.schedules import Interpolated
from reshuffle.theory.forecast.model import MomentModel, crowding_both_ends, representatives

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


class Design(NamedTuple):
    """A design is a schedule and the forecast of its last error."""

    schedule: Interpolated
    error: float


def knots(epochs: int, count: int) -> Indices:
    """Return about so many epochs at which to choose a step. The last two are among them."""
    return np.union1d(crowding_both_ends(epochs - 1, count - 1), [max(epochs - 2, 0)])


def through(places: Indices, logs: Floats) -> Interpolated:
    """Return the schedule whose steps have these logarithms in these epochs, to three digits."""
    steps = [float(f"{step:.3g}") for step in np.exp(logs)]
    return Interpolated(list(zip(places.tolist(), steps, strict=True)))


def falls(places: Indices) -> list[Floats]:
    """Return first guesses of how a step's logarithm falls: not at all, or early or late."""
    progress = places / max(places[-1], 1)
    shapes = [progress**0.5, progress**3]
    return [0 * progress, *(depth * shape for depth in (2.5, 5.0) for shape in shapes)]


def best_steps(model: MomentModel, epochs: int) -> Interpolated:
    """Minimise the last error over the logarithms of the steps at a few knots, by L-BFGS-B."""
    places = knots(epochs, _KNOTS)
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
    heights = np.linspace(highest[-1], lowest, 6)[:4]
    guesses = np.clip([high - fall for high in heights for fall in falls(places)], lowest, highest)
    found = minimize(
        with_gradient,
        guesses[log_errors(guesses).argmin()],
        jac=True,
        method="L-BFGS-B",
        bounds=[(lowest, high) for high in highest],
        options={"maxfun": 40, "ftol": 2e-5, "gtol": 5e-3},
    )
    return through(places, _within_limits(model, places, found.x))


def _fastest_rise(model: MomentModel, places: Indices) -> Floats:
    """Return the steps in these epochs, if every epoch took the largest that it may."""
    steps: list[float] = []
    time = 0.0
    while len(steps) <= min(places[-1], _LONGEST_RISE):
        steps.append(_CAUTION * float(model.limit_at(time)))
        time += steps[-1] * model.parts.n / model.parts.batch
        if steps[-1] == _CAUTION * model.limit:
            break
    return np.array(steps)[np.minimum(places, len(steps) - 1)]


def _within_limits(model: MomentModel, places: Indices, logs: Floats) -> Floats:
    """A schedule that lags behind the fastest rise meets lower limits: lower its knots to them."""
    numbers = np.union1d(places, representatives(places[-1] + 1, _CHECKED_PAIRS)[0])
    logs = logs.copy()
    while True:
        steps = np.exp(np.interp(numbers, places, logs))
        over = steps > (1 + _CAUTION) / 2 * model.limits(numbers, steps)
        if not over.any():
            return logs
        logs[np.searchsorted(places, numbers[over.argmax()])] += math.log(_CAUTION)
