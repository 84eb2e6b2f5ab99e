"""`reshuffle fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reshuffle.cli import options, output

if TYPE_CHECKING:
    from reshuffle.solver import Result


def fit(
    data: options.Data,
    target: options.Target = None,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    task: options.Task = None,
    drop: options.Drop = None,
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
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    json: options.Json = False,
) -> None:
    """Train a model on a file, and score it on held-out rows."""
    from reshuffle.data._formats import Hints
    from reshuffle.data._infer import Roles, describe
    from reshuffle.data._read import gather
    from reshuffle.data._source import Source
    from reshuffle.model import _training as training

    recipe = training.Recipe(
        model,
        None if loss is None else options.loss(loss),
        alpha,
        options.method(method),
        options.order(order),
        None if schedule is None else options.schedule(schedule, epochs),
        epochs,
        seed,
    )
    options.check_outputs([data], out=out, checkpoint=checkpoint, plot=plot)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot {plot} must end in .png, .svg or .pdf")
    source = Source(data, Hints(encoding, header, decimal, date_order))
    rows = gather(source, Roles(target, recipe.task(task), drop or (), weights))
    for text in [*describe(source, rows.encoder, len(rows.y)), *rows.notes]:
        output.note(text)

    if (chosen := training.with_epochs(rows, recipe)) != recipe:
        output.note(f"training for {chosen.epochs} epochs: the best length in pilot runs")
        recipe = chosen
    trained, result = training.train(rows, recipe, checkpoint=checkpoint, progress=True)
    if out:
        trained.save(out)
    if plot:
        _draw(result, plot)
    held, scores = training.held_out(rows, recipe, result, progress=True)
    report = {
        "rows": len(rows.y),
        "features": rows.encoder.width,
        "target": rows.encoder.target.name,
        "task": rows.task,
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
        "coefficients": [item._asdict() for item in training.strongest(trained, rows.X)],
        "notes": rows.notes,
        "out": out and str(out),
    }
    (output.as_json if json else _show)(report)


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
    from reshuffle.lab import style as style

    canvas, (axes,) = style.figure()
    style.curve(axes, result.history["epoch"], result.history["value"], result.method)
    style.finish(axes, "epoch", "objective", log_x=False)
    style.save(canvas, path)
