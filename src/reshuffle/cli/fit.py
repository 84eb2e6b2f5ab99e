"""`reshuffle fit` trains a model on a file, and prints its report."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from reshuffle.cli import options, output

if TYPE_CHECKING:
    from reshuffle.data.read.source import Hints


@options.reading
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
    group: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Hold out whole groups: rows with the same value here."),
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Hold out the latest rows.  [default: the table's dates]"),
    ] = None,
    no_time: Annotated[
        bool, Option("--no-time", help="Hold out rows at random, whatever their dates.")
    ] = False,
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
    json: options.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Train a model on a file, and score it on held-out rows."""
    from reshuffle.model import fit

    keywords = {name: value for name, value in context.params.items() if name != "json"}
    trained = fit(**keywords, progress=True)
    if json:
        output.as_json(trained.report or {})
    else:
        _show(trained.summary or {}, list(islice(trained.with_units(), 10)), trained.link)


def _show(report: dict[str, Any], coefficients: list[Any], link: str) -> None:
    from reshuffle.data.read.spellings import counted

    gap = "no certified gap" if report["gap"] is None else f"gap {report['gap']:.1e}"
    fitted = "{model} model, {loss} loss, {method}".format(**report)
    outcome = f"{report['status']} after {counted(report['epochs'], 'epoch')}"
    output.line(f"{fitted}: {outcome}, objective {report['objective']:.6g}, {gap}")
    if report["alpha_chosen"]:
        output.line("penalty: alpha = {alpha:g}, chosen by cross-validation".format(**report))
    elif report["model"] == "linear":
        output.line("penalty: alpha = {alpha:g}, not cross-validated".format(**report))
    if report["status"] != "converged" and report["model"] == "linear":
        output.line(f"The fit has not converged. {report['message']}")
    elif report["status"] == "stopped":
        output.line(report["message"])
    output.line()
    if report["held_out"]:
        _show_score(report, report["classes"])
    else:
        output.line("too few rows for a held-out score")
    if second := report["new_values"]:
        output.line()
        _show_score(second, report["classes"])
        output.line(f"If that is your question, name {second['held_out_groups']!r} with --group.")
    if coefficients:
        output.line()
        _show_coefficients(report, coefficients, link)
    output.line()
    saved = f"saved the model of all {report['rows']:,} rows to {report['out']}"
    output.line(saved if report["out"] else "the model was not saved: pass --out MODEL to keep it")


def _show_score(score: dict[str, Any], classes: list[str] | None) -> None:
    metrics = score["held_out"]
    constant = "mean" if next(iter(metrics)) == "rmse" else "best constant"
    baseline = f"baseline ({'commonest class' if classes else constant})"
    heading = f"on {score['held_out_rows']:,} held-out rows", "model", baseline
    output.line(score["question"])
    output.table([heading, *((name, metrics[name], score["baseline"][name]) for name in metrics)])
    if (totals := score["totals"]) and totals["predicted"] is not None:
        output.line("in total: {predicted:,.7g} predicted, {actual:,.7g} actual".format(**totals))
    if score["verdict"]:
        output.line(score["verdict"])


def _show_coefficients(report: dict[str, Any], coefficients: list[Any], link: str) -> None:
    from reshuffle.model.coefficients import SORTED_BY, as_factor

    effect = f"{'factor on' if link == 'log' else 'change in'} {report['target']}"
    if report["classes"]:
        is_log_odds = report["loss"] in ("logistic", "multinomial")
        effect = "change in log-odds" if is_log_odds else "change in margin"
    rows: list[tuple[Any, ...]] = [("strongest features", effect, "unit", "for class")]
    for (feature, value, label), unit in coefficients:
        rows.append((feature, as_factor(value) if link == "log" else value, unit, label))
    output.table(row if report["classes"] else row[:-1] for row in rows)
    output.line(f"sorted by {SORTED_BY}")
