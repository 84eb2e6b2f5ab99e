"""`reshuffle fit`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from reshuffle.cli import options, output

if TYPE_CHECKING:
    from reshuffle.methods import Method
    from reshuffle.model._training import Recipe
    from reshuffle.solver import Result


def fit(
    context: Context,
    data: options.Data,
    target: options.Target = None,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that weighs the rows.")
    ] = None,
    model: Annotated[str, Option(metavar="NAME", help="linear or mlp.")] = "linear",
    loss: options.Loss = None,
    alpha: options.Alpha = 1e-4,
    method: Annotated[str, Option(metavar="NAME", help="How an epoch updates.")] = "auto",
    order: Annotated[str, Option(metavar="NAME", help="The order of the rows.")] = "reshuffle",
    schedule: Annotated[str | None, Option(metavar="STEP", help=options.SCHEDULE_HELP)] = None,
    epochs: Annotated[int | None, Option(min=1, help="The most epochs to run.")] = None,
    seed: options.Seed = 0,
    checkpoint: Annotated[
        Path | None, Option(help="Save progress here; the same command resumes from it.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="IMAGE", help="Draw the training curve: PNG, SVG or PDF.")
    ] = None,
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Train from blocks on disk, in this much memory: 200MB, say."),
    ] = None,
    cache: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep the blocks here, for later fits.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Train in N processes on this machine.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on the cluster of this Dask scheduler.")
    ] = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    json: options.Json = False,
) -> None:
    """Train a model on a file, and score it on held-out rows."""
    from reshuffle.data._formats import Hints
    from reshuffle.data._infer import Roles, describe
    from reshuffle.data._open import training_rows
    from reshuffle.data._source import Source
    from reshuffle.data._store import Store
    from reshuffle.model import _coefficients, _validation
    from reshuffle.model import _training as training

    recipe = training.Recipe(
        model,
        None if loss is None else options.loss(loss),
        alpha,
        options.method(method),
        options.order(order),
        None if schedule is None else options.schedule(schedule, epochs or 100),
        epochs,
        seed,
    )
    options.check_outputs([data], out=out, checkpoint=checkpoint, plot=plot)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot {plot} must end in .png, .svg or .pdf")
    source = Source(data, Hints(encoding, header, decimal, date_order))
    roles = Roles(target, recipe.task(task), drop or (), categorical or (), weights)
    if on_cluster := workers is not None or scheduler is not None:
        recipe = replace(recipe, method=_cluster(context, recipe, workers, scheduler, cache))
    rows = context.with_resource(training_rows(source, roles, memory, cache, on_cluster))
    for text in [*describe(source, rows.encoder, rows.n), *rows.notes]:
        output.note(text)
    if isinstance(rows, Store):
        output.note(f"training from blocks in {rows.folder}, within {rows.memory / 1e6:,.0f}MB")

    if (chosen := _validation.with_epochs(rows, recipe)) != recipe:
        output.note(f"training for {chosen.epochs} epochs: the best length in pilot runs")
        recipe = chosen
    trained, result = training.train(rows, recipe, checkpoint=checkpoint, progress=True)
    if out:
        trained.save(out)
    if plot:
        _draw(result, plot)
    output.note("fitting again without some rows, to score the model on them")
    held, scores = _validation.held_out(rows, recipe, result, progress=True)
    strongest = _coefficients.strongest(trained, training.in_memory(rows).X)
    report = {
        "rows": rows.n,
        "features": rows.encoder.width,
        "target": rows.encoder.target.name,
        "task": rows.encoder.task,
        "classes": rows.classes or None,
        "model": model,
        "loss": recipe.loss_for(rows.encoder),
        "method": result.method,
        "status": result.status,
        "message": result.message,
        "objective": result.value,
        "gap": result.gap,
        "epochs": result.epochs,
        "held_out_rows": held,
        "held_out": {score.metric: score.model for score in scores},
        "baseline": {score.metric: score.baseline for score in scores},
        "coefficients": [item._asdict() for item in strongest],
        "notes": rows.notes,
        "out": out and str(out),
    }
    (output.as_json if json else _show)(report)


def _cluster(
    context: Context,
    recipe: "Recipe",
    workers: int | None,
    scheduler: str | None,
    cache: Path | None,
) -> "Method":
    """The method for a cluster that lasts as long as the command. It is found before any work."""
    if workers is not None and scheduler is not None:
        raise ValueError("pass --workers to start a cluster or --scheduler to join one, not both")
    usual = "linear", "auto", "reshuffle", None
    if (recipe.model, recipe.method, recipe.order, recipe.schedule) != usual:
        raise ValueError(
            "a cluster fits a linear model in its own way: "
            "leave out --model, --method, --order and --schedule"
        )
    try:
        from reshuffle.distributed import Cluster, connect
        from reshuffle.distributed.connection import check_visible
    except ModuleNotFoundError as error:
        raise ValueError(error) from None
    client = context.with_resource(connect(workers or str(scheduler)))
    check_visible(client, cache)
    return Cluster(client)


def _show(report: dict[str, Any]) -> None:
    gap = "no certified gap" if report["gap"] is None else f"gap {report['gap']:.1e}"
    output.line(
        "{model} model, {loss} loss, {method}: {status} after {epochs} epochs, "
        "objective {objective:.6g}, ".format(**report)
        + gap
    )
    if report["status"] != "converged" and report["model"] == "linear":
        output.line(report["message"])
    output.line()
    if scores := report["held_out"]:
        trivial = "commonest class" if report["classes"] else "mean"
        heading = f"on {report['held_out_rows']:,} held-out rows", "model", f"baseline ({trivial})"
        output.table([heading, *((m, scores[m], report["baseline"][m]) for m in scores)])
    else:
        output.line("too few rows for a held-out score")
    if coefficients := report["coefficients"]:
        output.line()
        width = 3 if report["classes"] else 2
        rows = [("strongest features", "coefficient", "for class")]
        output.table(row[:width] for row in rows + [(*item.values(),) for item in coefficients])
    output.line()
    saved = f"saved the model of all {report['rows']:,} rows to {report['out']}"
    output.line(saved if report["out"] else "the model was not saved: pass --out MODEL to keep it")


def _draw(result: "Result", path: Path) -> None:
    from reshuffle.lab import style

    canvas, (axes,) = style.figure()
    style.curve(axes, result.history["epoch"], result.history["value"], result.method)
    style.finish(axes, "epoch", "objective", log_x=False)
    style.save(canvas, path)
