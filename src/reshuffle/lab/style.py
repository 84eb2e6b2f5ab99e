"""This module gives the lab's figures their look, which is readable in grey too."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import Formatter, Locator, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from reshuffle._figures import figure as figure
from reshuffle._figures import save as save
from reshuffle._types import Floats

# An order has one of Okabe and Ito's colours in every figure, and all else has one of Paul Tol's.
# Each series also has its own marker and dashes, so no colour is needed to tell them apart.
ORDER_COLOURS = {
    "reshuffle": "#0072B2",
    "replacement": "#D55E00",
    "once": "#009E73",
    "incremental": "#000000",
    "flipflop": "#CC79A7",
    "grab": "#E69F00",
}
_COLOURS = ("#332288", "#999933", "#882255", "#33BBEE", "#117733", "#EE3377", "#777777")
_MARKERS = "os^DvP<X"
_DASHES = ("-", "--", "-.")
_LARGEST_LOG = 700.0
_FORECAST = "forecast"
_ESTIMATE: dict[str, Any] = {"linestyle": (0, (2, 2)), "linewidth": 1.1}

#: Where ticks may stand within each power of ten, from the sparsest choice on.
_TICK_CHOICES = (1,), (1, 3), (1, 2, 5), (1, 2, 3, 4, 6, 8)
_FEWEST_TICKS = 3
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
#: The legend begins so many inches below the axes, and its lines hold so many characters.
_LEGEND_DROP = 0.5
_LEGEND_WIDTH = 64


class _Ticks(Locator):
    """It gives a logarithmic axis a few round ticks, however little the axis spans."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        for multiples in _TICK_CHOICES:
            ticks = np.asarray(LogLocator(subs=multiples, numticks=8).tick_values(low, high))
            if len(ticks := ticks[(low <= ticks) & (ticks <= high)]) >= _FEWEST_TICKS:
                return ticks
        return MaxNLocator(5).tick_values(low, high)


class _TickLabels(Formatter):
    """It writes plain numbers, unless some of them would have many zeros."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:.12g}"

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        if all(1e-3 <= value < 1e5 for value in values):
            return list(map(self, values))
        parts = (f"{value:.11e}".split("e") for value in values)
        texts = (f"{float(m):.12g}·10{str(int(power)).translate(_RAISED)}" for m, power in parts)
        return [text.removeprefix("1·") for text in texts]


def look(series: int, colour: str = "") -> dict[str, Any]:
    """Return the colour, marker and dashes of a series. A given colour is kept."""
    return {
        "color": colour or _COLOURS[series % len(_COLOURS)],
        "marker": _MARKERS[series % len(_MARKERS)],
        "linestyle": _DASHES[series % len(_DASHES)],
    }


def look_of_order(order: str, place: int, variant: int) -> tuple[int, str]:
    """Return the number and colour of a series: colour tells its order, and dashes the rest.

    `place` counts the orders, and `variant` the series that have this one.
    """
    return len(_DASHES) * place + variant, look(place, ORDER_COLOURS.get(order, ""))["color"]


def interval(runs: ArrayLike, geometric: bool = False) -> tuple[Floats, Floats, Floats]:
    """Return the mean over the first axis, and the two ends of its 95% Student interval."""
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
    """Return the slope of the straight line that fits best on logarithmic axes."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])


def curve(
    axes: Axes,
    x: ArrayLike,
    runs: ArrayLike,
    label: str,
    series: int = 0,
    colour: str = "",
    geometric: bool = False,
) -> None:
    """Draw the mean of `runs`, one to a row, with its confidence band."""
    runs = np.atleast_2d(runs)
    mean, low, high = interval(runs, geometric)
    # A log axis cannot show an interval that reaches zero: the band then ends at the best run.
    low = np.where((low > 0) | (runs.min(axis=0) <= 0), low, runs.min(axis=0))
    style = look(series, colour)
    spacing = (0.02 * (series % 6), 0.12) if len(mean) > 12 else None
    axes.plot(x, mean, label=label, linewidth=1.4, markersize=4, markevery=spacing, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)


def bound(
    axes: Axes, x: ArrayLike, values: ArrayLike, label: str, series: int = 0, colour: str = ""
) -> None:
    """Draw a proven bound: dotted, with the hollow marker of the series that it bounds."""
    style: dict[str, Any] = look(series, colour) | {"linestyle": ":", "markerfacecolor": "white"}
    axes.plot(x, values, label=label, linewidth=1.2, markersize=4, markevery=0.3, **style)


def forecast(
    axes: Axes, x: ArrayLike, values: ArrayLike, series: int = 0, colour: str = ""
) -> None:
    """Draw an estimate: short dashes on a white ground, over the curve of its series."""
    ground = [withStroke(linewidth=2.4, foreground="white")]
    colour = look(series, colour)["color"]
    axes.plot(x, values, color=colour, gid=_FORECAST, path_effects=ground, zorder=3, **_ESTIMATE)


def guide(axes: Axes, x: Floats, first: float, power: float, text: str) -> None:
    """Draw a grey power law from the height `first`, to hold the curves' slopes against."""
    line = first * (x / x[0]) ** power
    axes.plot(x, line, color="0.55", linewidth=0.8, zorder=1)
    end = float(x[-1]), float(line[-1])
    beside: dict[str, Any] = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
    axes.annotate(text, end, color="0.35", fontsize="small", parse_math=False, **beside)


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
    for axis in axes.xaxis, axes.yaxis:
        if axis.get_scale() == "log":
            axis.set_major_locator(_Ticks())
            axis.set_major_formatter(_TickLabels())
            axis.set_minor_locator(NullLocator())  # minor ticks would double the time of drawing
    axes.grid(color="0.9", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    _legend_below(axes)


def _legend_below(axes: Axes) -> None:
    """There it covers no data."""
    handles, labels = axes.get_legend_handles_labels()
    if not handles:
        return
    legend = axes.legend(
        handles,
        [fill(label, _LEGEND_WIDTH) for label in labels],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=axes.transAxes
        + ScaledTranslation(0, -_LEGEND_DROP, axes.figure.dpi_scale_trans),
        ncols=2 if max(map(len, labels)) <= 0.4 * _LEGEND_WIDTH else 1,
        fontsize="x-small",
        handlelength=3.2,
        borderaxespad=0,
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
