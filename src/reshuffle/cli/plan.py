"""`reshuffle plan` prints the epochs and steps that an accuracy takes."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from reshuffle.cli import options, output, study

if TYPE_CHECKING:
    from reshuffle.data.read.source import Hints
    from reshuffle.theory import Constants, Plan
    from reshuffle.theory.order_plans import ForecastPlans


@options.reading
def plan(
    context: Context,
    data: options.Data,
    accuracy: Annotated[float, Option(metavar="EPS", help="The F - F* to reach.")],
    target: options.Target = None,
    model: study.Model = "linear",
    loss: options.Loss = None,
    alpha: study.Alpha = None,
    intercept: study.Intercept = False,
    order: Annotated[
        list[str] | None,
        Option(
            "--order",
            "--orders",
            metavar="NAMES",
            help="Orders, with commas between; window:SIZE is a shuffle buffer.  "
            "[default: reshuffle,flipflop,once,incremental,replacement]",
        ),
    ] = None,
    batch_size: Annotated[int, Option(min=1, metavar="N", help="The rows in an update.")] = 1,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    json: options.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Forecast the epochs that an accuracy takes. Also gives steps and a shuffle buffer."""
    from reshuffle import _checks
    from reshuffle.theory.order_plans import ORDERS, forecast_plans
    from reshuffle.theory.planning import plans_for
    from reshuffle.theory.problem_constants import NAMES, Facts

    _checks.positive("--accuracy", accuracy)
    orders = study.orders(order, ORDERS)
    problem = study.problem(context, hints)
    facts = Facts(problem, None).complete()
    constants = facts.constants
    theorems = plans_for(facts, accuracy)
    forecasts = forecast_plans(facts, accuracy, orders, batch_size, theorems, output.note)
    if json:
        output.as_json(
            {
                "n": problem.n,
                "dim": problem.dim,
                "accuracy": accuracy,
                "batch_size": batch_size,
                "forecast": _forecast_record(forecasts),
                "constants": {name: getattr(constants, name) for name in NAMES},
                "status": constants.status,
                "plans": {name: _record(vars(plan)) for name, plan in theorems.items()},
            }
        )
        return
    if forecasts.reason:
        output.line(f"There is no forecast: {forecasts.reason}")
    else:
        _show_answer(forecasts, accuracy)
        _show_orders(forecasts)
    if forecasts.buffers:
        _show_buffers(forecasts)
    _show_theorems(constants, theorems)


def _record(fields: dict[str, Any]) -> dict[str, Any]:
    record = {name: value for name, value in fields.items() if name != "options"}
    return record | {"schedule": fields["schedule"] and repr(fields["schedule"])}


def _forecast_record(forecasts: "ForecastPlans") -> dict[str, Any]:
    return {
        "orders": {name: _record(plan._asdict()) for name, plan in forecasts.orders.items()},
        "buffers": forecasts.buffers
        and {"epochs": forecasts.buffer_epochs, **forecasts.buffers._asdict()},
        "reason": forecasts.reason,
    }


def _show_answer(forecasts: "ForecastPlans", accuracy: float) -> None:
    goal = f"F - F* <= {accuracy:g}"
    reached = [name for name, plan in forecasts.orders.items() if plan.epochs]
    if not reached:
        first = next(iter(forecasts.orders.values()))
        output.line(f"There is no forecast of the epochs to {goal}: {first.reason}")
        return
    name = min(reached, key=lambda name: forecasts.orders[name].epochs or 0)
    best = forecasts.orders[name]
    output.line(f"SGD reaches {goal} in about {_epochs(best.epochs)}, soonest under {name}.")
    output.line(f"Its steps, as (epoch, step): {best.schedule}")


def _show_orders(forecasts: "ForecastPlans") -> None:
    output.line()
    output.line("Epochs for each order. A forecast is an estimate, and no proof:")
    rows: list[tuple[object, ...]] = [("order", "forecast", "last error", "proven", "by")]
    for name, plan in forecasts.orders.items():
        rows.append(
            (name, _count(plan.epochs), plan.error, _count(plan.proven_epochs), plan.theorem)
        )
    output.table(rows)
    output.line()
    output.line("Their schedules, for compare's --schedule. Each knot is (epoch, step):")
    for name, plan in forecasts.orders.items():
        output.line(f"  {name}: {plan.reason or plan.schedule}")


def _count(epochs: int | None) -> str | None:
    return None if epochs is None else format(epochs, "," if epochs < 10**9 else ".3g")


def _epochs(count: int | None) -> str:
    return "1 epoch" if count == 1 else f"{_count(count)} epochs"


def _show_buffers(forecasts: "ForecastPlans") -> None:
    assert forecasts.buffers is not None
    sizes, errors, least = forecasts.buffers
    full = errors[-1]
    output.line()
    output.line(
        "A shuffle buffer over the file's own order: the estimated error after "
        f"{_epochs(forecasts.buffer_epochs)} of the best steps for reshuffle."
    )
    rows: list[tuple[object, ...]] = [("buffer", "error", "times a full reshuffle's")]
    for size, error in zip(sizes, errors, strict=True):
        ratio = f"{error / full:.3g}" if error and full else None
        rows.append((f"{size:,}", "no forecast" if error is None else error, ratio))
    output.table(rows)
    output.line(
        f"A buffer of {least:,} of the {sizes[-1]:,} rows comes within twice the error of a full "
        "reshuffle."
    )


def _show_theorems(constants: "Constants", theorems: "dict[str, Plan]") -> None:
    from reshuffle.theory.problem_constants import NAMES

    output.line()
    output.line("What the theorems prove, for batches of one:")
    for name, plan in theorems.items():
        if plan.reason:
            output.line(f"  {name} does not apply: {plan.reason}")
            continue
        doubt = "" if plan.guaranteed else ", but from observed constants, which prove nothing"
        output.line(f"  {name}: {_epochs(plan.epochs)} of {plan.schedule!r}{doubt}")
    known = [name for name in NAMES if name in constants.status]
    values = ", ".join(f"{name} = {getattr(constants, name):.4g}" for name in known)
    output.line(f"Their constants: {values or 'none is known'}.")
