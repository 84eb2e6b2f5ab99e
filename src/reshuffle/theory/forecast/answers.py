"""This module answers each question by the model of moments if that holds, and else by runs."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from reshuffle._types import Floats
from reshuffle.schedules import Schedule
from reshuffle.theory.forecast.model import MomentModel
from reshuffle.theory.forecast.search import Design, best_steps
from reshuffle.theory.forecast.simulation import Simulation

_MOST_EPOCHS = 10**7
#: A count of epochs is found to within this share, or one epoch.
_RESOLUTION = 0.01


class Answers:
    """These are the forecasts for one order and batch size. Each design is searched for once.

    `period` is the number of epochs that belong together.
    """

    def __init__(self, model: MomentModel | None, runs: Simulation, period: int) -> None:
        self._model = model
        self._runs = runs
        self._period = period
        self.largest_step = runs.step
        self._longest = _MOST_EPOCHS if model else runs.longest_design
        self._designs: dict[int, Design] = {}

    def errors(self, schedules: list[Schedule], epochs: int) -> list[Floats | ValueError]:
        """Return each schedule's errors, or why it has none. Many cost little more than one."""
        found: list[Floats | ValueError] = [np.empty(0)] * len(schedules)
        if self._model:
            found = self._model.errors(schedules, epochs)
        # The first epochs, which the model has left out, are run. Equal numbers share a sweep.
        to_run: dict[int, dict[int, Floats]] = defaultdict(dict)
        for k, trusted in enumerate(found):
            if not isinstance(trusted, ValueError) and len(trusted) < epochs:
                to_run[epochs - len(trusted)][k] = trusted
        for count, some in to_run.items():
            runs = self._runs.errors([schedules[k] for k in some], count)
            for k, first in zip(some, runs, strict=True):
                found[k] = first if isinstance(first, ValueError) else np.append(first, some[k])
        return found

    def last_error(self, schedule: Schedule, epochs: int) -> float:
        error = self._model.last_error(schedule, epochs) if self._model else None
        return self._runs.last_error(schedule, epochs) if error is None else error

    def design(self, epochs: int) -> Design:
        if epochs not in self._designs:
            self._designs[epochs] = self._search(epochs)
        return self._designs[epochs]

    def epochs_for(self, target: float) -> int:
        """Errors fall from one whole period to the next, but may rise within one."""
        period = self._period
        most = max(self._longest // period, 1)
        # Runs cost in proportion to their length, so a trial must not overshoot by far.
        growth = 4 if self._model is None else 30
        try:
            periods = _fewest(lambda count: self.design(period * count).error, target, most, growth)
        except LookupError as error:  # a recorded order ends
            raise ValueError(
                f"the order ran out in the search for a count of epochs ({error!r}): give one that "
                "has every epoch, or ask for `best_schedule` at the epochs that it has"
            ) from error
        if periods is None:
            raise ValueError(
                f"by the forecast, even {period * most:,} epochs end at an error of "
                f"{self.design(period * most).error:.2g}: ask for less, or scale the columns"
            )
        counts = range(period * (periods - 1) + 1, period * periods + 1)
        return next(count for count in counts if self.design(count).error <= target)

    def _search(self, epochs: int) -> Design:
        if epochs > self._longest:
            raise ValueError(f"a design has at most {self._longest:,} epochs here, not {epochs:,}")
        if self._model is None:
            return self._runs.design(epochs)
        schedule = best_steps(self._model, epochs)
        if (error := self._model.last_error(schedule, epochs)) is not None:
            return Design(schedule, error)
        if epochs > self._runs.longest_design:
            return Design(schedule, self._runs.last_error(schedule, epochs))
        return self._runs.design(epochs, rival=schedule)


def _fewest(error: Callable[[int], float], target: float, most: int, growth: int) -> int | None:
    """Return the least count up to `most` that reaches the target, if errors fall with counts.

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
            guess = min(guess if guess > short else math.inf, growth * short, most)
        elif not short < guess < enough or len(logs) > 12:
            guess = math.sqrt(short * enough)
        count = int(np.clip(math.ceil(guess), short + margin, max(enough - margin, short + 1)))


def _crossing(logs: dict[int, float]) -> float:
    """Return where the line through the last two trials, on logarithmic axes, crosses zero."""
    *_, before, last = logs
    slope = (logs[last] - logs[before]) / math.log(last / before)
    return last * math.exp(min(-logs[last] / slope, 10)) if slope < 0 else math.inf
