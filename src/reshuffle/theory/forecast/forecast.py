"""This module holds `Forecast`, which checks a question and hands it on."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from numpy.typing import ArrayLike

from reshuffle import _checks, orders, schedules
from reshuffle._types import Floats
from reshuffle.problems import Linear, Problem, Quadratic
from reshuffle.problems.base import check_problem
from reshuffle.theory.forecast.answers import Answers
from reshuffle.theory.forecast.flow import Flow
from reshuffle.theory.forecast.model import MomentModel, or_raise
from reshuffle.theory.forecast.overshoot import Overshoot
from reshuffle.theory.forecast.simulation import Simulation
from reshuffle.theory.optimum import Solution, nearest, solution
from reshuffle.theory.structure import has_kink

MOST_COEFFICIENTS = 3000
#: For so many pairs of an order and a batch size, tables and designs are kept.
_KEPT = 8
#: An update on one row is stable up to the step 2 / L.
_NEARLY_UNSTABLE = 1.9
#: A buffer is large enough if its error is within this factor of a full reshuffle's.
_ENOUGH = 2.0
#: Sizes are tried on a ladder of this ratio. The gap above the last to fall short is then halved.
_LADDER = 4
_HALVINGS = 4


class BufferSurvey(NamedTuple):
    """A survey has each size's forecast, the last a full reshuffle's, and the least that does."""

    sizes: list[int]
    errors: list[float | None]
    least: int


class Forecast:
    """A forecast estimates plain SGD's error under any order and schedule, before the run.

    It studies the problem once, in O(n dim^2) time: the optimum, how the components' gradients and
    Hessians scatter there, and the gradient flow from the start. An epoch then costs O(dim^2),
    whatever n is. A forecast is no bound: runs end on either side of it.

    "reshuffle", "once", "replacement" and "flipflop" have formulas. The noise of another built-in
    order is measured on a few real epochs from the optimum. Where the formulas cannot be trusted,
    the forecast comes from real runs. That is so for far more columns than rows, for data that
    the model fits exactly, and for your own orders. It is refused if those runs would take too
    long, or if they scatter too widely.

    Parameters
    ----------
    problem : Quadratic or Linear
        With a smooth loss, no L1 term, an optimum, and at most 3000 coefficients. With twice as
        many coefficients as rows, it is the rows that must be at most 3000.
    w0 : array, optional
        The start; by default `problem.initial(0)`.
    w_star : array, optional
        A minimiser, if you have one already.

    Examples
    --------
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic(np.ones((100, 1, 1)), np.linspace(0, 2, 100)[:, None])
    >>> forecast = Forecast(problem)
    >>> forecast.errors("replacement", 0.01, epochs=3).round(4)
    array([0.0677, 0.0098, 0.0021])
    >>> [forecast.epochs_for(1e-5, order) for order in ("reshuffle", "replacement")]
    [7, 173]

    References
    ----------
    The recursion is our own approximation. For the steady state under reshuffling, see Ying, Yuan,
    Vlaski and Sayed (2018); for loss curves with replacement, Paquette, Lee, Pedregosa and Paquette
    (2021).
    """

    def __init__(
        self, problem: Problem, w0: ArrayLike | None = None, *, w_star: ArrayLike | None = None
    ) -> None:
        self._problem = problem = in_scope(problem)
        self._start = start = problem.initial(0) if w0 is None else problem.checked_point(w0, "w0")
        optimum = solution(problem).w if w_star is None else problem.checked_point(w_star, "w_star")
        optimum = nearest(problem, optimum, start)
        self._optimum = Solution(optimum, problem.unchecked_value(optimum))
        self._flow = None if is_wide(problem) else Flow(problem, start, self._optimum)
        self._overshoot = self._flow and Overshoot(self._flow)
        self._kept: list[tuple[orders.Order, int, Answers]] = []

    def errors(
        self,
        order: orders.OrderLike,
        schedule: float | schedules.Schedule,
        epochs: int,
        batch_size: int = 1,
    ) -> Floats:
        """Return the expected `F - F*` after each of up to a million epochs.

        The arguments are those of `solve`. Steps too large for the model raise a `ValueError`.
        """
        return or_raise(*self.errors_of_each(order, [schedule], epochs, batch_size))

    def errors_of_each(
        self,
        order: orders.OrderLike,
        several: Iterable[float | schedules.Schedule],
        epochs: int,
        batch_size: int = 1,
    ) -> list[Floats | ValueError]:
        """Return the `errors` of several schedules at once, or for each the refusal it meets."""
        epochs = _checks.whole("epochs", epochs)
        bound = [schedules.resolve(schedule).bind(self._problem, epochs) for schedule in several]
        return self._answers(order, batch_size).errors(bound, epochs)

    def last_error(
        self,
        order: orders.OrderLike,
        schedule: float | schedules.Schedule,
        epochs: int,
        batch_size: int = 1,
    ) -> float:
        """Return the last of the `errors`. Beyond 512 epochs it skips most, to within about 2%."""
        epochs = _checks.whole("epochs", epochs)
        schedule = schedules.resolve(schedule).bind(self._problem, epochs)
        return self._answers(order, batch_size).last_error(schedule, epochs)

    def largest_step(self, order: orders.OrderLike, batch_size: int = 1) -> float:
        """Return the step up to which the forecast always holds. Beyond it, noise may run away.

        Where F flattens towards its optimum, later epochs may take larger ones.
        """
        return self._answers(order, batch_size).largest_step

    def best_schedule(
        self, order: orders.OrderLike, epochs: int, batch_size: int = 1
    ) -> schedules.Interpolated:
        """Return the schedule with the least forecast after `epochs`, for `solve` or `ShuffleLR`.

        It has one step for each epoch, and lasts for `epochs`.
        """
        return self._answers(order, batch_size).design(_checks.whole("epochs", epochs)).schedule

    def epochs_for(self, target: float, order: orders.OrderLike, batch_size: int = 1) -> int:
        """Return the fewest epochs whose best schedule has a forecast of at most `target`.

        Above 200 the count may be 1% too high. More than ten million raise a `ValueError`.
        """
        target = _checks.positive("target", target)
        return self._answers(order, batch_size).epochs_for(target)

    def buffers(
        self, schedule: float | schedules.Schedule, epochs: int, batch_size: int = 1
    ) -> BufferSurvey:
        """Return the last error under a shuffle buffer, `Window`, against its size.

        Returns
        -------
        sizes, errors : list
            The sizes that were tried, up to n, and the forecast for each. It is None where the
            steps are too large for that buffer.
        least : int
            The least of them from which on the error is within twice that of a full reshuffle.
        """
        n = self._problem.n
        full = self.last_error(orders.Window(n), schedule, epochs, batch_size)
        errors: dict[int, float | None] = {n: full}

        def suffices(size: int) -> bool:
            error = None
            with suppress(ValueError):  # steps that a reshuffle bears may diverge on sorted rows
                error = self.last_error(orders.Window(size), schedule, epochs, batch_size)
            errors[size] = error
            return error is not None and error <= _ENOUGH * full

        ladder = [_LADDER**power for power in range(n.bit_length()) if _LADDER**power < n]
        short = max((size for size in ladder if not suffices(size)), default=0)
        least = min(size for size in errors if size > short)
        for _ in range(_HALVINGS):
            if (middle := (short + least) // 2) > short:
                short, least = (short, middle) if suffices(middle) else (middle, least)
        sizes = sorted(errors)
        return BufferSurvey(sizes, [errors[size] for size in sizes], least)

    def _answers(self, order: orders.OrderLike, batch_size: int) -> Answers:
        order = orders.resolve(order)
        batch = min(_checks.whole("batch_size", batch_size), self._problem.n)
        if order.needs_gradients:
            raise ValueError(
                f"the order {order.name!r} follows the gradients of a run, so it has no forecast"
            )
        for known, known_batch, answers in self._kept:
            if known == order and known_batch == batch:
                return answers
        problem = self._problem
        model, step = None, _NEARLY_UNSTABLE / (problem.L or 1.0)
        if self._flow and self._overshoot:
            model = MomentModel(self._flow, self._overshoot, order, batch)
            step = float(model.limit_at(0.0))
        runs = Simulation(problem, self._start, self._optimum.value, order, batch, step)
        period = 2 if isinstance(order, orders.FlipFlop) else 1
        if not _is_built_in(order):
            return Answers(None, runs, period)
        answers = Answers(model, runs, period)
        self._kept = [(order, batch, answers), *self._kept][:_KEPT]
        return answers


def _is_built_in(order: orders.Order) -> bool:
    """Users' code may do anything in a later epoch, or be edited between two calls."""
    if isinstance(order, orders.FlipFlop):
        return _is_built_in(order.base)
    return type(order).__module__.startswith(orders.__name__) and type(order) is not orders.Function


def is_wide(problem: Problem) -> bool:
    """Say whether the rows are so few that runs are both surer and cheaper than a study."""
    few_rows = problem.n <= min(problem.dim / 2, MOST_COEFFICIENTS)
    return few_rows and isinstance(problem, Linear) and bool(problem.L)


def in_scope(problem: Problem) -> Linear | Quadratic:
    """Return the problem, unless it can be told at once that it has no forecast."""
    check_problem(problem)
    if not isinstance(problem, Linear | Quadratic):
        raise ValueError(
            f"a forecast needs a Linear or a Quadratic problem: {type(problem).__name__} is not "
            "known to be convex, so there is no one optimum to study"
        )
    if problem.composite:
        raise ValueError(
            "a forecast needs a smooth problem, with no L1 term, bounds or penalty of your own"
        )
    if isinstance(problem, Linear) and has_kink(problem):
        raise ValueError(f"a forecast needs a smooth loss, and {problem.loss!r} has a kink")
    if problem.dim > MOST_COEFFICIENTS and not is_wide(problem):
        raise ValueError(
            f"a forecast works in the Hessian's full basis, so it takes at most "
            f"{MOST_COEFFICIENTS:,} coefficients, and this problem has {problem.dim:,}"
        )
    return problem
