"""`reshuffle compare` ranks orders, schedules and methods on a user's data."""

import math
import shlex
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Context, Option

from reshuffle.cli import options, output, study

if TYPE_CHECKING:
    from reshuffle.data.read.source import Hints

T = TypeVar("T", int, float)

_FOLDER = Path("results/compare")
#: Options that do not change what is compared.
_INCIDENTAL = ("data", "out", "overwrite", "threads", "json")


@options.reading
def compare(
    context: Context,
    data: options.Data,
    target: options.Target = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help=f"Where to write.  [default: {_FOLDER}, or a free one beside it]"
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace another comparison in that folder.")
    ] = False,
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
            "[default: incremental,once,reshuffle,replacement]",
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            "--methods",
            metavar="NAMES",
            help="Methods, with commas between.  [default: sgd]",
        ),
    ] = None,
    schedule: Annotated[
        list[str] | None,
        Option(
            "--schedule",
            "--schedules",
            "--step",
            metavar="STEP",
            help=f"{options.SCHEDULE_HELP} A step that is left out, as in a bare cosine, is "
            "searched for; designed is the forecast's best. May be repeated.  "
            "[default: constant]",
        ),
    ] = None,
    steps: Annotated[
        list[str] | None,
        Option(metavar="SIZES", help="A sweep over these first steps, in place of the search."),
    ] = None,
    seeds: Annotated[int, Option(min=1, metavar="N", help="The number of runs of each entry.")] = 5,
    epochs: Annotated[
        list[str] | None,
        Option(
            metavar="COUNTS",
            help="The length of a run. Several make a sweep.  "
            "[default: from 1000 on small data to 20 on large]",
        ),
    ] = None,
    batch_size: Annotated[
        list[str] | None,
        Option(metavar="COUNTS", help="The rows in an update. Several make a sweep.  [default: 1]"),
    ] = None,
    record: Annotated[
        float | None,
        Option(metavar="EPOCHS", help="Evaluate F this often; 0.1 looks inside the epochs."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option("--metric", "--metrics", metavar="NAMES", help="Also record distance or gradient."),
    ] = None,
    forecast: Annotated[
        bool | None,
        Option(
            "--forecast/--no-forecast",
            help="Draw forecasts beside the curves.  [default: if that takes only seconds]",
        ),
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Runs at a time.  [default: one for each core]")
    ] = None,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    json: options.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Rank orders, schedules and methods. Writes a figure and a report."""
    from reshuffle import _checks, lab
    from reshuffle.lab.experiment import METRICS
    from reshuffle.lab.report import Origin
    from reshuffle.lab.runner import ORDERS
    from reshuffle.methods import NAMED as METHODS
    from reshuffle.solver.checkpoint import fingerprint

    def note(text: str) -> None:
        notes.append(output.printable(text))
        output.note(text)

    notes: list[str] = []
    orders = study.orders(order, ORDERS)
    methods = study.names(method) or ["sgd"]
    for name in methods:
        _checks.one_of("method", name, ["auto", *METHODS])
    first_steps = _numbers("--steps", steps, float)
    budgets = _numbers("--epochs", epochs, int)
    batch_sizes = _numbers("--batch-size", batch_size, int) or [1]
    metrics = [_checks.one_of("metric", name, METRICS) for name in study.names(metric)]
    problem = study.problem(context, hints, note)
    budgets = budgets or [min(max(50_000 // problem.n * 10, 20), 1000)]
    texts = study.names(schedule) or ["constant"]
    schedules = dict(map(_schedule, texts))

    chosen = {"order": list(orders), "method": methods, "schedule": texts, "metric": metrics}
    sizes = {"steps": first_steps, "epochs": budgets, "batch_size": batch_sizes}
    arguments = _arguments(context, {"alpha": problem.l2, **chosen, **sizes})
    key = fingerprint([*problem.identity(), arguments])
    folder = _folder(out, key, overwrite, data)
    found = lab.compare(
        problem,
        orders,
        schedules,
        methods,
        seeds,
        steps=first_steps or None,
        epochs=budgets,
        batch_size=batch_sizes,
        record=record,
        metrics=metrics,
        forecast=forecast,
        threads=threads,
        progress=True,
    )
    if all(standing.status == "failed" for standing in found.ranking):
        raise ValueError(f"no entry could run: {found.ranking[0].message}")
    title = f"{Path(data).name}: {model} model, {problem.loss} loss"
    command = shlex.join(["reshuffle", "compare", data, *arguments])
    origin = Origin(output.printable(title), output.printable(command), notes)
    summary = found.write_report(folder, key, origin)
    if json:
        output.as_json({**summary, "out": str(folder)})
        return
    for text in repr(found).splitlines():
        output.line(text)
    output.line(f"The figure is {folder / 'figure.png'}, and the report {folder / 'report.html'}")


def _numbers(flag: str, given: list[str] | None, kind: Callable[[str], T]) -> list[T]:
    try:
        numbers = [kind(text) for text in study.names(given)]
    except ValueError:
        numbers = None
    if numbers is None or not all(0 < number < math.inf for number in numbers):
        what = "whole numbers" if kind is int else "numbers"
        raise ValueError(
            f"{flag} takes positive {what} with commas between, not {','.join(given or ())!r}"
        )
    return numbers


def _schedule(text: str) -> tuple[str, float | str]:
    """Return a label, and the step or the schedule's text that it stands for."""
    try:
        return f"step {text}", float(text)
    except ValueError:
        return text, text


def _arguments(context: Context, resolved: dict[str, Any]) -> list[str]:
    """Return the options that repeat this comparison, with every default spelled out."""
    arguments = []
    values = context.params | resolved
    for option in context.command.params:
        value = values[str(option.name)]
        flag = option.opts[0]
        if option.name in _INCIDENTAL or value is None:
            continue
        if isinstance(value, bool):
            arguments += [flag] if value else option.secondary_opts
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                arguments += [flag, str(item)]
    return arguments


def _folder(out: Path | None, key: str, overwrite: bool, data: str) -> Path:
    """Return the folder to write to, which is checked before any work."""
    from reshuffle import _files
    from reshuffle.lab.comparison import FILES, is_free

    folder = out or _FOLDER
    spares = (Path(f"{_FOLDER}-{number}") for number in count(2))
    if not overwrite and not is_free(folder, key):
        if out:
            raise ValueError(f"{out} holds other results: choose another --out, or add --overwrite")
        folder = next(spare for spare in spares if is_free(spare, key))
        output.note(f"{_FOLDER} holds other results, so these go to {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        _files.check_outputs([data], out=folder / name)
    return folder
