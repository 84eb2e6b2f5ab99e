"""The figure of a comparison: a row of panels for every few entries."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reshuffle.lab import style
from reshuffle.lab.standings import Baseline, Outcome
from reshuffle.theory.guarantees import BEST

_MOST_CURVES = 7

Panel = Callable[[Axes], None]


def whole(outcomes: list[Outcome], baseline: Baseline) -> Figure:
    rows = [list(row.values()) for row in _rows(outcomes, baseline)]
    columns = max(map(len, rows))
    canvas, panels = style.figure(columns, len(rows))
    for place, axes in enumerate(panels):
        row, column = rows[place // columns], place % columns
        if column < len(row):
            row[column](axes)
        else:
            axes.remove()
    _level([axes for place, axes in enumerate(panels) if place % columns < 2])
    return canvas


def apart(outcomes: list[Outcome], baseline: Baseline) -> list[dict[str, Figure]]:
    """Each panel as a figure of its own, under its description, for a page that may be narrow."""
    rows = [
        {description: _alone(draw) for description, draw in row.items()}
        for row in _rows(outcomes, baseline)
    ]
    _level([canvas.axes[0] for row in rows for canvas in list(row.values())[:2]])
    return rows


def _alone(draw: Panel) -> Figure:
    canvas, (axes,) = style.figure()
    draw(axes)
    return canvas


def _rows(outcomes: list[Outcome], baseline: Baseline) -> Iterator[dict[str, Panel]]:
    """Orders vary fastest, and rows hold whole sets of them, so an order keeps its look."""
    orders = len({outcome.entry.labels.order for outcome in outcomes})
    size = _MOST_CURVES // orders * orders or _MOST_CURVES
    for start in range(0, len(outcomes), size):
        group = outcomes[start : start + size]
        row: dict[str, Panel] = {
            f"{baseline.label} against {x}": partial(_errors, group, baseline, x)
            for x in ("epochs", "seconds")
        }
        if any(outcome.bound for outcome in group):
            row["proven bounds"] = partial(_bounds, group, baseline)
        yield row


def _errors(group: list[Outcome], baseline: Baseline, x: str, axes: Axes) -> None:
    for series, outcome in enumerate(group):
        if outcome.trouble:
            axes.plot([], [], "x", color="0.4", label=f"{_name(outcome)} ({outcome.trouble[0]})")
        else:
            _curve(axes, outcome, baseline, x, series, _name(outcome))
    if all(outcome.trouble for outcome in group):
        axes.set(xlim=(1, 10), ylim=(1, 10))
    style.finish(axes, x, baseline.label)


def _bounds(group: list[Outcome], baseline: Baseline, axes: Axes) -> None:
    """A panel of their own: bounds lie so far above the curves that they would flatten them."""
    for series, outcome in enumerate(group):
        if bound := outcome.bound:
            epochs = outcome.curves(baseline).epochs
            _curve(axes, outcome, baseline, "epochs", series, "")
            covers = " on the best so far" if bound.covers == BEST else ""
            label = f"{_name(outcome)}: {bound.label}{covers}"
            values = np.maximum(bound.values[epochs - 1], baseline.resolution)
            style.bound(axes, epochs, values, label, series)
    style.finish(axes, "epochs", baseline.label)
    _level([axes])


def _curve(
    axes: Axes, outcome: Outcome, baseline: Baseline, x: str, series: int, label: str
) -> None:
    curves = outcome.curves(baseline)
    style.curve(axes, getattr(curves, x), curves.errors, label, series, geometric=True)


def _name(outcome: Outcome) -> str:
    return outcome.entry.name.lstrip("_")  # or Matplotlib leaves it out of the legend


def _level(panels: list[Axes]) -> None:
    """One range for all, set by the curves: the band of two or three seeds can be vast."""
    heights = np.concatenate([line.get_ydata() for axes in panels for line in axes.lines])
    for axes in panels if len(heights) else ():
        low, high = heights.min(), heights.max()
        margin = 1.5 * high**0.06 / low**0.06
        axes.set_ylim(low / margin, high * margin)
