"""This module gives a comparison its designed schedules, and the forecasts beside its curves."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from reshuffle._types import Floats
from reshuffle.lab.entries import Entry, by_pass
from reshuffle.problems import Problem
from reshuffle.schedules import Schedule
from reshuffle.theory import Forecast
from reshuffle.theory.forecast.forecast import in_scope
from reshuffle.theory.optimum import SharedSolution

#: Unasked, forecasts are made only where they take seconds: up to so many multiplications for the
#: study of the problem, and so many epochs.
_CHEAP_STUDY = 5e9
_CHEAP_EPOCHS = 10_000


class Forecaster:
    """A forecaster studies the problem when that is first needed. It is not safe among threads."""

    def __init__(self, problem: Problem, w0: Floats | None, solution: SharedSolution) -> None:
        self._problem = problem
        self._w0 = w0
        self._solution = solution

    def design(self, entry: Entry) -> Schedule:
        if not entry.is_plain_sgd:
            raise ValueError("a schedule is designed only for the method sgd")
        if isinstance(self._study, str):
            raise ValueError(f"no schedule can be designed: {self._study}")
        return self._study.best_schedule(entry.order, entry.epochs, entry.batch_size)

    def add_to(self, entries: list[Entry], asked: bool | None) -> list[str]:
        """Give a forecast to each entry that can have one. Return why others have none."""
        plain = [entry for entry in entries if entry.is_plain_sgd and not entry.trouble]
        if asked is False or not plain:
            return []
        try:
            in_scope(self._problem)
        except ValueError as error:
            return [f"There is no forecast: {error}."] if asked else []
        if asked is None and not self._is_cheap(max(entry.epochs for entry in plain)):
            return ["Forecasts are slow at this size, so they are made only if you ask for them."]
        if isinstance(self._study, str):
            return [f"There is no forecast: {self._study}."]
        left_out = defaultdict(list)
        for group in by_pass(plain):
            for entry, errors in zip(group, _errors(self._study, group), strict=True):
                if isinstance(errors, Exception):
                    left_out[str(errors)].append(entry.name)
                else:
                    entry.forecast = errors
        return [f"{_first_of(names)}: {reason}." for reason, names in left_out.items()]

    def _is_cheap(self, epochs: int) -> bool:
        n = self._problem.n
        dim = self._problem.dim
        studied = "_study" in vars(self)
        # The factorisations cost about as much as ten rows for each coefficient.
        return epochs <= _CHEAP_EPOCHS and (studied or (n + 10 * dim) * dim**2 <= _CHEAP_STUDY)

    @cached_property
    def _study(self) -> Forecast | str:
        """This is the forecast, or why there is none."""
        try:
            return Forecast(in_scope(self._problem), self._w0, w_star=self._solution().w)
        except ValueError as error:
            return str(error)


def _first_of(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]}, and {len(names) - 1} more"


def _errors(forecast: Forecast, group: list[Entry]) -> Sequence[Floats | Exception]:
    first = group[0]
    schedules = [entry.schedule for entry in group if entry.schedule]
    try:
        return forecast.errors_of_each(first.order, schedules, first.epochs, first.batch_size)
    except Exception as error:  # users' orders may raise anything
        return [error] * len(group)
