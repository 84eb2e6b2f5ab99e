"""`reshuffle fit`."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from reshuffle.cli import options, output


def fit(
    context: Context,
    data: options.Data,
    target: options.Target = None,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of free text. May be repeated.")
    ] = None,
    max_terms: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The most features for text, or for hashed categories."),
    ] = None,
    bins: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Also cut each column of numbers into N bins.  [default: 0, or 16 for mlp]",
        ),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that weighs the rows.")
    ] = None,
    exposure: Annotated[
        str | None,
        Option(metavar="COLUMN", help="For counts: how long or how much each row was observed."),
    ] = None,
    model: Annotated[str, Option(metavar="NAME", help="linear or mlp.")] = "linear",
    loss: options.Loss = None,
    alpha: Annotated[
        str, Option(metavar="NUMBER", help="The strength of the penalty; auto cross-validates it.")
    ] = "auto",
    l1_ratio: Annotated[
        float, Option(metavar="SHARE", help="The penalty's share of L1, from 0 to 1 (the lasso).")
    ] = 0.0,
    method: Annotated[str, Option(metavar="NAME", help="How an epoch updates.")] = "auto",
    order: Annotated[str, Option(metavar="NAME", help="The order of the rows.")] = "reshuffle",
    schedule: Annotated[str | None, Option(metavar="STEP", help=options.SCHEDULE_HELP)] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="The most epochs to run.")
    ] = None,
    seed: options.Seed = 0,
    checkpoint: Annotated[
        Path | None, Option(help="Save progress here; the same command resumes from it.")
    ] = None,
    plot: Annotated[
        Path | None,
        Option(
            metavar="IMAGE",
            help="Draw the choice of alpha, or else the training curve: PNG, SVG or PDF.",
        ),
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
    missing: options.Missing = None,
    not_missing: options.NotMissing = None,
    sheet: options.Sheet = None,
    json: options.Json = False,
) -> None:
    """Train a model on a file, and score it on held-out rows."""
    from reshuffle.model import fit

    keywords = {name: value for name, value in context.params.items() if name != "json"}
    trained = fit(**keywords, progress=True)
    if json:
        output.as_json(trained.report or {})
    else:
        _show(trained.summary or {}, list(islice(trained.coefficients(), 10)), trained.link)


def _show(report: dict[str, Any], coefficients: list[Any], link: str) -> None:
    from reshuffle.data.read.spellings import counted
    from reshuffle.model.coefficients import as_factor

    gap = "no certified gap" if report["gap"] is None else f"gap {report['gap']:.1e}"
    fitted = "{model} model, {loss} loss, {method}".format(**report)
    outcome = f"{report['status']} after {counted(report['epochs'], 'epoch')}"
    output.line(f"{fitted}: {outcome}, objective {report['objective']:.6g}, {gap}")
    if report["alpha_chosen"]:
        output.line("penalty: alpha = {alpha:g}, chosen by cross-validation".format(**report))
    if report["status"] != "converged" and report["model"] == "linear":
        output.line(f"The fit has not converged. {report['message']}")
    elif report["status"] == "stopped":
        output.line(report["message"])
    output.line()
    if scores := report["held_out"]:
        if report["held_out_by"]:
            output.line(
                "the rows are ordered by {held_out_by!r}, so the latest are held out: "
                "those from {held_out_from}".format(**report)
            )
        constant = "mean" if report["loss"] == "squared" else "best constant"
        trivial = "commonest class" if report["classes"] else constant
        heading = f"on {report['held_out_rows']:,} held-out rows", "model", f"baseline ({trivial})"
        output.table([heading, *((m, scores[m], report["baseline"][m]) for m in scores)])
    else:
        output.line("too few rows for a held-out score")
    if coefficients:
        output.line()
        width = 3 if report["classes"] else 2
        rows = [("strongest features", "factor" if link == "log" else "coefficient", "for class")]
        if link == "log":
            coefficients = [(item.feature, as_factor(item.value)) for item in coefficients]
        output.table(row[:width] for row in [*rows, *coefficients])
    output.line()
    saved = f"saved the model of all {report['rows']:,} rows to {report['out']}"
    output.line(saved if report["out"] else "the model was not saved: pass --out MODEL to keep it")
