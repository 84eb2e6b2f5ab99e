"""The look of every figure: drawn without pyplot, and readable in grey."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from reshuffle import _files
from reshuffle._types import Array, Floats

# Okabe and Ito's colours. Each comes with its own marker and dashes, so none is needed.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvP<X"
_DASHES = ("-", "--", "-.")
_LARGEST_LOG = 700.0
_TRUE_TYPE = 42
_FORECAST = "forecast"
_ESTIMATE: dict[str, Any] = {"linestyle": (0, (2, 2)), "linewidth": 1.1}

#: The number of a series, its name, its places along the x axis, and its runs, one to a row.
Curve: TypeAlias = tuple[int, str, Array, Floats]


class _Figure(Figure):
    """It embeds TrueType fonts, as publishers refuse Matplotlib's usual Type 3."""

    def savefig(self, fname: Any, **options: Any) -> None:
        fonts: Any = {"pdf.fonttype": _TRUE_TYPE, "ps.fonttype": _TRUE_TYPE}
        # A file of several pages writes its fonts later, by the settings of that time.
        with rc_context(None if isinstance(fname, PdfPages) else fonts):
            super().savefig(fname, **options)


def figure(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row."""
    canvas = _Figure(figsize=(4.6 * columns, 3.8 * rows), dpi=100, layout="constrained")
    return canvas, list(canvas.subplots(rows, columns, squeeze=False).flat)


def look(series: int) -> dict[str, Any]:
    """The colour, marker and dashes of the series with this number."""
    return {
        "color": _COLOURS[series % len(_COLOURS)],
        "marker": _MARKERS[series % len(_MARKERS)],
        "linestyle": _DASHES[series % len(_DASHES)],
    }


def interval(runs: ArrayLike, geometric: bool = False) -> tuple[Floats, Floats, Floats]:
    """The mean over the first axis, and the two ends of its 95% Student interval."""
    runs = np.asarray(runs, dtype=np.float64)
    if geometric:
        mean, low, high = np.exp(np.minimum(interval(np.log(runs)), _LARGEST_LOG))
        return mean, low, high
    count = len(runs)
    mean = runs.mean(axis=0)
    if count < 2:
        return mean, mean, mean
    half = stdtrit(count - 1, 0.975) * runs.std(axis=0, ddof=1) / np.sqrt(count)
    return mean, mean - half, mean + half


def slope(x: ArrayLike, y: ArrayLike) -> float:
    """The slope of the straight line that fits best on logarithmic axes."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])


def curve(
    axes: Axes, x: ArrayLike, runs: ArrayLike, label: str, series: int = 0, geometric: bool = False
) -> None:
    """The mean of `runs`, one to a row, with its confidence band."""
    runs = np.atleast_2d(runs)
    mean, low, high = interval(runs, geometric)
    # A log axis cannot show an interval that reaches zero: the band then ends at the best run.
    low = np.where((low > 0) | (runs.min(axis=0) <= 0), low, runs.min(axis=0))
    style = look(series)
    spacing = (0.02 * (series % 6), 0.12) if len(mean) > 12 else None
    axes.plot(x, mean, label=label, linewidth=1.4, markersize=4, markevery=spacing, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)


def bound(axes: Axes, x: ArrayLike, values: ArrayLike, label: str, series: int = 0) -> None:
    """A proven bound: dotted, with the hollow marker of the series that it bounds."""
    style: dict[str, Any] = look(series) | {"linestyle": ":", "markerfacecolor": "white"}
    axes.plot(x, values, label=label, linewidth=1.2, markersize=4, markevery=0.3, **style)


def forecast(axes: Axes, x: ArrayLike, values: ArrayLike, series: int = 0) -> None:
    """An estimate: short dashes on a white ground, over the curve of its series."""
    ground = [withStroke(linewidth=2.4, foreground="white")]
    colour = look(series)["color"]
    axes.plot(x, values, color=colour, gid=_FORECAST, path_effects=ground, zorder=3, **_ESTIMATE)


def fit(axes: Axes, x: Floats, y: Floats, series: int = 0) -> None:
    """The straight line whose slope `slope` gives."""
    line = np.polyfit(np.log(x), np.log(y), 1)
    axes.plot(x, np.exp(np.polyval(line, np.log(x))), color=look(series)["color"], linewidth=0.6)


def finish(
    axes: Axes, x: str, y: str, title: str = "", *, log_x: bool = True, log_y: bool = True
) -> None:
    """Label the axes, make the scales logarithmic and add the legend. Text is never read as TeX."""
    if not any(np.isfinite(line.get_ydata()).any() for line in axes.lines):
        axes.set(xlim=(1, 10), ylim=(1, 10))
    if any(line.get_gid() == _FORECAST for line in axes.lines):
        axes.plot([], [], color="0.3", label="forecast (an estimate)", **_ESTIMATE)
    axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.set_title(title, fontsize="medium", parse_math=False)
    axes.tick_params(axis="x", which="minor", labelbottom=False)  # such labels collide
    axes.grid(color="0.9", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(fontsize="x-small", handlelength=3.2).get_texts():
            text.set_parse_math(False)


def save(canvas: Figure, path: Path) -> None:
    """Write the figure atomically, in the format that the suffix names."""
    with _files.buffered(path) as file:
        canvas.savefig(file, format=path.suffix[1:])
