"""`reshuffle reproduce` redraws the results of a paper."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from reshuffle.cli import options, output

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Redraw a paper's results.")

Out = Annotated[Path, Option(metavar="DIR", help="The folder for figures and numbers.")]


@app.command()
def ahn_sra(
    out: Out = Path("results/ahn-sra"),
    seeds: Annotated[int, Option(min=2, metavar="N", help="Runs for each point.")] = 64,
    json: options.Json = False,
) -> None:
    """Measure the rates of Ahn and Sra's Table 1."""
    from reshuffle.lab.reproduce.ahn_sra import reproduce

    _show(reproduce(out, seeds, output.note), ["slopes", "dimensions"], out, json)


@app.command()
def nguyen_tran(
    out: Out = Path("results/nguyen-tran"),
    data: Annotated[
        list[str] | None,
        Option(
            metavar="FILE",
            help="The life expectancy or California housing table; `california` downloads the "
            "latter. May be repeated.  [default: diabetes]",
        ),
    ] = None,
    full: Annotated[
        bool, Option("--full", help="The paper's lengths: grids of 100 and 5000, then 10^6 epochs.")
    ] = False,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Epochs for each of the five seeds.")
    ] = None,
    fine: Annotated[
        int | None, Option(min=1, metavar="N", help="Epochs for a step of the fine grid.")
    ] = None,
    coarse: Annotated[
        int | None, Option(min=1, metavar="N", help="The same, for the coarse grid.")
    ] = None,
    pretraining: Annotated[
        int | None, Option(min=1, metavar="N", help="The most epochs to pre-train.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Run Nguyen and Tran's experiments, and their Theorem 2. The same command resumes."""
    from reshuffle.data.regressions import load
    from reshuffle.lab.reproduce.nguyen_tran import reproduce

    sets = [load(source) for source in data or ["diabetes"]]
    given = {"training": epochs, "fine": fine, "coarse": coarse, "pretraining": pretraining}
    lengths = {name: count for name, count in given.items() if count}
    _show(reproduce(sets, out, full, output.note, **lengths), ["runs", "theorem_2"], out, json)


def _show(summary: dict[str, Any], tables: list[str], out: Path, json: bool) -> None:
    if json:
        output.as_json(summary)
    else:
        for name in tables:
            rows = summary[name]
            output.table([list(rows[0]), *(list(row.values()) for row in rows)])
            output.line()
    output.note(f"figures and numbers are in {out}")
