"""This module counts each order's epochs to an accuracy, by the forecast and by the theorems."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from reshuffle import orders
from reshuffle.schedules import Interpolated
from reshuffle.theory.forecast.forecast import BufferSurvey, Forecast, in_scope
from reshuffle.theory.planning import Plan, holds_in
from reshuffle.theory.problem_constants import Facts

ORDERS = ("reshuffle", "flipflop", "once", "incremental", "replacement")
#: The length of the run that buffers are judged on, if none reaches the accuracy.
_FALLBACK_EPOCHS = 100


class OrderPlan(NamedTuple):
    """This has the forecast's count, schedule and last error, or a `reason` for having none."""

    epochs: int | None = None
    schedule: Interpolated | None = None
    error: float | None = None
    reason: str | None = None
    #: The fewest epochs that any theorem proves to be enough in this order, and that theorem.
    proven_epochs: int | None = None
    theorem: str | None = None


class ForecastPlans(NamedTuple):
    """This has all that the forecast says, or else the `reason` why the problem has none."""

    orders: dict[str, OrderPlan]
    #: The error against the size of a shuffle buffer, after so many epochs of the schedule that is
    #: best under a full reshuffle.
    buffers: BufferSurvey | None = None
    buffer_epochs: int | None = None
    reason: str | None = None


def forecast_plans(
    facts: Facts,
    target: float,
    named_orders: Mapping[str, orders.OrderLike],
    batch_size: int,
    theorems: Mapping[str, Plan],
    note: Callable[[str], None],
) -> ForecastPlans:
    try:
        forecast = Forecast(in_scope(facts.problem), w_star=facts.solution().w)
    except ValueError as error:
        return ForecastPlans({}, reason=str(error))
    plans = {}
    for name, order in named_orders.items():
        note(f"designing steps for {name}")
        plans[name] = _designed(forecast, target, order, batch_size)
        if batch_size == 1:
            epochs, theorem = _fewest_proven(theorems, orders.resolve(order))
            plans[name] = plans[name]._replace(proven_epochs=epochs, theorem=theorem)
    note("trying shuffle buffers")
    epochs = _designed(forecast, target, "reshuffle", batch_size).epochs or _FALLBACK_EPOCHS
    with suppress(ValueError):  # the trial runs that it needs may take too long
        schedule = forecast.best_schedule("reshuffle", epochs, batch_size)
        return ForecastPlans(plans, forecast.buffers(schedule, epochs, batch_size), epochs)
    return ForecastPlans(plans)


def _designed(
    forecast: Forecast, target: float, order: orders.OrderLike, batch_size: int
) -> OrderPlan:
    try:
        epochs = forecast.epochs_for(target, order, batch_size)
    except ValueError as error:
        return OrderPlan(reason=str(error))
    schedule = forecast.best_schedule(order, epochs, batch_size)
    with suppress(ValueError):  # runs that fall fast agree on their epochs, if not on their errors
        return OrderPlan(epochs, schedule, forecast.last_error(order, schedule, epochs, batch_size))
    return OrderPlan(epochs, schedule)


def _fewest_proven(
    theorems: Mapping[str, Plan], order: orders.Order
) -> tuple[int | None, str | None]:
    counts = [
        (plan.epochs, name)
        for name, plan in theorems.items()
        if plan.epochs and plan.guaranteed and holds_in(name, order)
    ]
    return min(counts, default=(None, None))
