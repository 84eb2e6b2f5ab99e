"""`reshuffle plan`."""

from typing import Annotated

from typer import Option

from reshuffle.cli import options, output, study


def plan(
    data: options.Data,
    accuracy: Annotated[float, Option(metavar="EPS", help="The F - F* to reach.")],
    target: options.Target = None,
    model: study.Model = "linear",
    loss: options.Loss = None,
    alpha: study.Alpha = None,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    json: options.Json = False,
) -> None:
    """Show the schedule and epochs that each theorem needs for an accuracy."""
    from reshuffle import _checks
    from reshuffle.data.encode.infer import Roles
    from reshuffle.data.read.source import Hints, Source
    from reshuffle.theory.planning import plans_for
    from reshuffle.theory.problem_constants import NAMES, Facts

    _checks.positive("--accuracy", accuracy)
    source = Source(data, Hints(encoding, header, decimal, date_order))
    roles = Roles(target, task, drop or (), categorical or ())
    problem = study.problem(source, roles, model, loss, alpha)
    facts = Facts(problem, None).complete()
    found, plans = facts.constants, plans_for(facts, accuracy)
    values = {name: getattr(found, name) for name in NAMES}
    if json:
        entries = {
            name: {key: value for key, value in vars(plan).items() if key != "options"}
            | {"schedule": plan.schedule and repr(plan.schedule)}
            for name, plan in plans.items()
        }
        shape = {"n": problem.n, "dim": problem.dim, "accuracy": accuracy}
        output.as_json({**shape, "constants": values, "status": found.status, "plans": entries})
        return
    output.line(f"{problem.n:,} components, {problem.dim:,} dimensions")
    output.line()
    remarks = found.missing | found.status
    output.table([("constant", "value", "status"), *((k, values[k], remarks[k]) for k in NAMES)])
    for name, plan in plans.items():
        output.line()
        if plan.reason:
            output.line(f"{name} does not apply: {plan.reason}")
            continue
        output.line(f"{name}: {plan.epochs:.4g} epochs, {plan.gradients:.4g} gradients")
        output.line(f"  with {plan.schedule!r}")
        doubt = "" if plan.guaranteed else "; no guarantee, as constants were only observed"
        output.line(f"  {plan.covers} is then at most {plan.bound:.4g}{doubt}")
