"""`report.html`: one page that needs no other file, no network and no script."""

import io
import platform
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from reshuffle import __version__
from reshuffle.lab import standings
from reshuffle.lab.figures import Drawing
from reshuffle.lab.standings import Standing


class Origin(NamedTuple):
    """Where a comparison came from, and what repeats it."""

    title: str
    command: str
    notes: Sequence[str] = ()


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "matplotlib")}
    return {"reshuffle": __version__, "python": platform.python_version(), **libraries}


def page(
    origin: Origin, summary: Mapping[str, Any], ranking: list[Standing], drawing: Drawing
) -> str:
    templates = Environment(
        loader=PackageLoader("reshuffle", "lab"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["data_url"] = _data_url
    return templates.get_template("report.html").render(
        origin=origin,
        summary=summary,
        baseline=drawing.baseline,
        sweep=drawing.sweep,
        ranking=standings.table(ranking, drawing.baseline),
        troubles=standings.troubles(ranking),
        figures=drawing.apart(),
        machine=f"{platform.system()} on {platform.machine()}",
    )


def _data_url(canvas: Figure) -> str:
    drawn = io.BytesIO()
    canvas.savefig(drawn, format="svg")
    return f"data:image/svg+xml;base64,{b64encode(drawn.getvalue()).decode()}"
