"""`report.html`: one page that needs no other file, no network and no script."""

import io
import platform
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import metadata, resources
from string import Template
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from reshuffle import __version__
from reshuffle.lab import figures, standings
from reshuffle.lab.standings import Baseline, Outcome, Standing

_RATE = (
    "The rate is the slope of log error against log epoch over the last three quarters of the run: "
    "-2 means that the error falls like 1 / epochs²."
)
_STEP = "Each step was searched for on the same budget, and on seeds that are not ranked."
_BOUND = (
    "A bound is what a paper proves for that order and those steps: Ahn and Sra's is on the "
    "expected error, Nguyen and Tran's on the best error so far. Other entries have none."
)


class Origin(NamedTuple):
    """Where a comparison came from, and what repeats it."""

    title: str
    command: str
    notes: Sequence[str] = ()


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "matplotlib")}
    return {"reshuffle": __version__, "python": platform.python_version(), **libraries}


def page(
    origin: Origin,
    summary: Mapping[str, Any],
    ranking: list[Standing],
    outcomes: list[Outcome],
    baseline: Baseline,
) -> str:
    headings, *rows = standings.table(ranking, baseline)
    explained = {"rate": _RATE, "step": _STEP, "bound": _BOUND}
    notes = [baseline.explanation, *(explained[name] for name in headings if name in explained)]
    details = {
        "Seeds": ", ".join(map(str, summary["seeds"])),
        "Batch size": summary["batch_size"],
        "Machine": f"{platform.system()} on {platform.machine()}",
        "Threads": summary["threads"],
        "Versions": ", ".join(map(" ".join, summary["versions"].items())),
    }
    lead = "{n:,} components, {dim:,} parameters, {epochs:,} epochs".format(**summary)
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return Template(template).substitute(
        title=escape(origin.title),
        lead=lead,
        headings=_each("th", headings),
        rows="\n".join(f"<tr>{_each('td', row)}</tr>" for row in rows),
        troubles=_each("li", standings.troubles(ranking)),
        notes=_each("li", notes),
        figures="\n".join(
            f'<div class="figures">{"".join(map(_image, row, row.values()))}</div>'
            for row in figures.apart(outcomes, baseline)
        ),
        command=escape(origin.command),
        details="\n".join(
            _each("dt", [key]) + _each("dd", [text]) for key, text in details.items()
        ),
        data=_each("li", origin.notes),
    )


def _each(tag: str, texts: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(str(text))}</{tag}>" for text in texts)


def _image(description: str, canvas: Figure) -> str:
    canvas.savefig(drawn := io.BytesIO(), format="svg")
    source = f"data:image/svg+xml;base64,{b64encode(drawn.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'
