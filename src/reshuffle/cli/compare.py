"""`reshuffle compare`."""

import shlex
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from reshuffle.cli import options, output, study

if TYPE_CHECKING:
    from reshuffle.lab.entry_list import ScheduleLike

_FOLDER = Path("results/compare")
#: Options that do not change what is compared.
_INCIDENTAL = ("data", "out", "overwrite", "threads", "json")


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
    intercept: Annotated[
        bool, Option("--intercept", help="Give a linear model an intercept.")
    ] = False,
    order: Annotated[
        list[str] | None,
        Option(
            "--order",
            "--orders",
            metavar="NAMES",
            help="With commas between.  [default: incremental,once,reshuffle,replacement]",
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option("--method", "--methods", metavar="NAMES", help="Likewise.  [default: sgd]"),
    ] = None,
    schedule: Annotated[
        list[str] | None,
        Option(
            "--schedule",
            "--schedules",
            "--step",
            metavar="STEP",
            help=f"{options.SCHEDULE_HELP} The step of a bare constant, polynomial, exponential or "
            "cosine is searched for. May be repeated.  [default: constant]",
        ),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="The number of runs of each entry.")] = 5,
    epochs: Annotated[
        int | None, Option(min=1, help="[default: from 1000 on small data to 20 on large]")
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="The rows in an update.")] = 1,
    threads: Annotated[int | None, Option(min=1, help="[default: one for each core]")] = None,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    json: options.Json = False,
) -> None:
    """Compare orders, schedules and methods over several seeds: a table, a figure and a report."""
    from reshuffle import lab
    from reshuffle.data.encode.infer import Roles
    from reshuffle.data.read.source import Hints, Source
    from reshuffle.lab.report import Origin
    from reshuffle.lab.runner import ORDERS
    from reshuffle.solver.checkpoint import fingerprint

    def note(text: str) -> None:
        notes.append(output.printable(text))
        output.note(text)

    notes: list[str] = []
    orders = [options.order(name) for name in _names(order) or ORDERS]
    methods = [options.method(name) for name in _names(method) or ["sgd"]]
    source = Source(data, Hints(encoding, header, decimal, date_order))
    roles = Roles(target, task, drop or (), categorical or ())
    problem = study.problem(source, roles, model, loss, alpha, intercept, note)
    epochs = epochs or min(max(50_000 // problem.n * 10, 20), 1000)
    steps = _names(schedule) or ["constant"]
    schedules = dict(_schedule(text, epochs) for text in steps)

    chosen = {"order": orders, "method": methods, "schedule": steps}
    arguments = _arguments(context, {"alpha": problem.l2, "epochs": epochs, **chosen})
    key = fingerprint([*problem.identity(), arguments])
    folder = _folder(out, key, overwrite, data)
    found = lab.compare(
        problem,
        orders,
        schedules,
        methods,
        seeds,
        epochs=epochs,
        batch_size=batch_size,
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


def _names(given: list[str] | None) -> list[str]:
    """The items of a repeated option. Commas part items too, unless they part arguments."""
    parts = ([text] if set(text) & set(":(") else text.split(",") for text in given or ())
    return list(dict.fromkeys(name.strip() for part in parts for name in part))


def _schedule(text: str, epochs: int) -> "tuple[str, ScheduleLike]":
    """A label, and what it stands for."""
    from reshuffle.lab.entry_list import SCHEDULE_NAMES

    found = text if text in SCHEDULE_NAMES else options.schedule(text, epochs)
    return f"step {text}" if isinstance(found, float) else text, found


def _arguments(context: Context, resolved: dict[str, Any]) -> list[str]:
    """The options that repeat this comparison, with every default spelled out."""
    arguments, values = [], context.params | resolved
    for option in context.command.params:
        value, flag = values[str(option.name)], option.opts[0]
        if option.name in _INCIDENTAL or value is None:
            continue
        if isinstance(value, bool):
            arguments += [flag] if value else option.secondary_opts
        else:
            for item in value if isinstance(value, list | tuple) else [value]:
                arguments += [flag, str(item)]
    return arguments


def _folder(out: Path | None, key: str, overwrite: bool, data: str) -> Path:
    """Where to write, checked before any work."""
    from reshuffle import _files
    from reshuffle.lab.comparison import FILES, is_free

    folder, spares = out or _FOLDER, (Path(f"{_FOLDER}-{number}") for number in count(2))
    if not overwrite and not is_free(folder, key):
        if out:
            raise ValueError(f"{out} holds other results: choose another --out, or add --overwrite")
        folder = next(spare for spare in spares if is_free(spare, key))
        output.note(f"{_FOLDER} holds other results, so these go to {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        _files.check_outputs([data], out=folder / name)
    return folder
