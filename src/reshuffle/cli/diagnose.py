"""`reshuffle diagnose` tests the assumptions of Nguyen and Tran on a run."""

import math
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from reshuffle.cli import options, output, study

if TYPE_CHECKING:
    from reshuffle.data.read.source import Hints


@options.reading
def diagnose(
    context: Context,
    data: options.Data,
    target: options.Target = None,
    model: study.Model = "linear",
    loss: options.Loss = None,
    alpha: study.Alpha = None,
    intercept: study.Intercept = False,
    order: Annotated[str, Option(metavar="NAME", help="The order of the rows.")] = "reshuffle",
    schedule: Annotated[str | None, Option(metavar="STEP", help=options.SCHEDULE_HELP)] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="The run's length.  [default: 100]")
    ] = None,
    seed: options.Seed = 0,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    json: options.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Train, and test Nguyen and Tran's assumptions on the run."""
    from reshuffle import schedules, theory

    visit = study.order(order)
    steps = None if schedule is None else schedules.parse(schedule, epochs or 100)
    problem = study.problem(context, hints)
    seen = theory.diagnose(problem, order=visit, schedule=steps, epochs=epochs, seed=seed)
    if json:
        output.as_json(vars(seen) | {"findings": [finding._asdict() for finding in seen.findings]})
        return
    columns = ([None if math.isnan(x) else x for x in c.tolist()] for c in seen.history.values())
    rows = list(zip(*columns, strict=True))
    stride = max(1, len(rows) // 8)
    output.table([list(seen.history), *rows[:-1:stride], rows[-1]])
    for assumption, verdict, detail in seen.findings:
        output.line()
        output.line(f"{assumption}: {verdict}")
        output.line(f"  {detail}")
