"""`report.html` is one page that needs no other file, no network and no script."""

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
from reshuffle.problems import MLP, Linear, Problem


class Origin(NamedTuple):
    """This says where a comparison came from, and what repeats it."""

    title: str
    command: str
    notes: Sequence[str] = ()


def objective(problem: Problem) -> str:
    """Say what F is: its loss, its penalties, and whether it has an intercept."""
    if isinstance(problem, MLP):
        layers = "-".join(map(str, problem.widths))
        model = f"a {layers} {problem.activation} network with biases"
    elif isinstance(problem, Linear):
        model = f"a linear model with {'an' if problem.intercept else 'no'} intercept"
    else:
        return f"F is the mean of the {problem.n:,} components of a {type(problem).__name__}."
    penalties = [f"an L2 penalty of {problem.l2:g}"] if problem.l2 else []
    if isinstance(problem, Linear):
        penalties += _other_penalties(problem)
    penalised = " and ".join(penalties) or "no penalty"
    return f"F is the mean {problem.loss} loss of {model}, and {penalised}."


def _other_penalties(problem: Linear) -> list[str]:
    penalty = problem.objective.penalty
    strength = getattr(penalty.term, "soft_threshold", None)
    found = [f"an L1 penalty of {strength:g}"] if strength else []
    if strength is None:
        found.append(f"the penalty {penalty.term!r}")
    if not penalty.is_uniform:
        found.append("a weight for each column's penalty")
    if penalty.bounds:
        found.append("bounds on the coefficients")
    return found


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
        sweep=drawing.trend,
        ranking=standings.table(ranking, drawing.baseline),
        troubles=standings.troubles(ranking),
        figures=drawing.apart(),
        machine=f"{platform.system()} on {platform.machine()}",
    )


def _data_url(canvas: Figure) -> str:
    drawn = io.BytesIO()
    canvas.savefig(drawn, format="svg")
    return f"data:image/svg+xml;base64,{b64encode(drawn.getvalue()).decode()}"
