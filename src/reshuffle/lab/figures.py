"""The figure of a comparison: a row of panels for every few entries, or one row for a sweep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reshuffle.lab import style
from reshuffle.lab.standings import Baseline, Outcome
from reshuffle.lab.sweep import Sweep
from reshuffle.theory.guarantees import BEST

_MOST_CURVES = 7


class _Panel(NamedTuple):
    description: str
    draw: Callable[[Axes], None]
    #: Whether it shares its range of errors with the other such panels.
    level: bool = False


@dataclass(frozen=True)
class Drawing:
    """All that is drawn of a comparison."""

    outcomes: list[Outcome]
    baseline: Baseline
    metrics: Sequence[str]
    sweep: Sweep | None

    def whole(self) -> Figure:
        rows = list(self._rows())
        columns = max(map(len, rows))
        canvas, grid = style.figure(columns, len(rows))
        placed = []
        for place, axes in enumerate(grid):
            row = rows[place // columns]
            column = place % columns
            if column < len(row):
                placed.append((row[column], axes))
            else:
                axes.remove()
        _draw(placed)
        return canvas

    def apart(self) -> list[dict[str, Figure]]:
        """Each panel as a figure of its own, by its description, for a page that may be narrow."""
        rows = [[(panel, style.figure()[0]) for panel in row] for row in self._rows()]
        _draw([(panel, canvas.axes[0]) for row in rows for panel, canvas in row])
        return [{panel.description: canvas for panel, canvas in row} for row in rows]

    def _rows(self) -> Iterator[list[_Panel]]:
        """Orders vary fastest, and rows hold whole sets of them, so an order keeps its look."""
        error = self.baseline.label
        if sweep := self.sweep:
            row = [_Panel(f"{error} against {sweep.label}", partial(self._swept, sweep), True)]
            for name in self.metrics:
                row.append(_Panel(f"the last {name}", partial(_swept_metric, sweep, name)))
            yield row
            return
        orders = len({outcome.entry.labels.order for outcome in self.outcomes})
        size = _MOST_CURVES // orders * orders or _MOST_CURVES
        for start in range(0, len(self.outcomes), size):
            group = self.outcomes[start : start + size]
            row = [
                _Panel(f"{error} against {x}", partial(self._errors, group, x), True)
                for x in ("epochs", "seconds")
            ]
            for name in self.metrics:
                row.append(_Panel(f"{name} against epochs", partial(_metric, group, name)))
            if any(outcome.bound for outcome in group):
                row.append(_Panel("proven bounds", partial(self._bounds, group)))
            yield row

    def _errors(self, group: list[Outcome], x: str, axes: Axes) -> None:
        for series, outcome in enumerate(group):
            name = _label(outcome.entry.name)
            if outcome.trouble:
                _absent(axes, f"{name} ({outcome.trouble[0]})")
            else:
                self._curve(axes, outcome, x, series, name)
        style.finish(axes, x, self.baseline.label)

    def _bounds(self, group: list[Outcome], axes: Axes) -> None:
        """A panel of their own: bounds lie so far above the curves that they would flatten them."""
        for series, outcome in enumerate(group):
            if bound := outcome.bound:
                epochs = outcome.epochs
                self._curve(axes, outcome, "epochs", series, "")
                covers = " on the best so far" if bound.covers == BEST else ""
                label = f"{_label(outcome.entry.name)}: {bound.label}{covers}"
                values = np.maximum(bound.values[epochs - 1], self.baseline.resolution)
                style.bound(axes, epochs, values, label, series)
        style.finish(axes, "epochs", self.baseline.label)
        _level([axes])

    def _curve(self, axes: Axes, outcome: Outcome, x: str, series: int, label: str) -> None:
        curves = outcome.curves(self.baseline)
        style.curve(axes, getattr(curves, x), curves.errors, label, series, geometric=True)
        if x == "epochs" and outcome.forecast is not None:
            values = np.maximum(outcome.forecast[curves.epochs - 1], self.baseline.resolution)
            style.forecast(axes, curves.epochs, values, series)

    def _swept(self, sweep: Sweep, axes: Axes) -> None:
        for number, series in enumerate(sweep.series):
            name = _label(series.name)
            if not series.finished:
                _absent(axes, f"{name} (none finished)")
                continue
            label = name if series.slope is None else f"{name}: slope {series.slope:.2f}"
            style.curve(axes, series.x, series.errors, label, number, geometric=True)
            if series.slope is not None:
                style.fit(axes, series.x[series.fitted], series.means[series.fitted], number)
            lasts = [np.nan if o.forecast is None else o.forecast[-1] for o in series.finished]
            if not np.isnan(lasts).all():
                style.forecast(axes, series.x, np.maximum(lasts, self.baseline.resolution), number)
        style.finish(axes, sweep.label, f"last {self.baseline.label}")


def _metric(group: list[Outcome], name: str, axes: Axes) -> None:
    curves = [
        (series, outcome.entry.name, outcome.epochs, outcome.column(name))
        for series, outcome in enumerate(group)
        if not outcome.trouble
    ]
    _measured(axes, curves, "epochs", name)


def _swept_metric(sweep: Sweep, name: str, axes: Axes) -> None:
    curves = []
    for number, series in enumerate(sweep.series):
        if lasts := [outcome.column(name)[:, -1] for outcome in series.finished]:
            curves.append((number, series.name, series.x, np.transpose(lasts)))
    _measured(axes, curves, sweep.label, f"last {name}")


def _measured(axes: Axes, curves: list[style.Curve], x: str, y: str) -> None:
    """A distance falls through powers of ten, and needs a logarithmic axis. A score does not."""
    values = np.concatenate([np.empty(0), *(runs.ravel() for *_, runs in curves)])
    values = values[np.isfinite(values)]
    spans_powers = bool(len(values)) and 0 < 10 * values.min() < values.max()
    for series, name, places, runs in curves:
        finite = np.where(np.isfinite(runs), runs, np.nan)
        style.curve(axes, places, finite, _label(name), series, geometric=spans_powers)
    style.finish(axes, x, y, log_y=spans_powers)


def _absent(axes: Axes, label: str) -> None:
    axes.plot([], [], "x", color="0.4", label=label)


def _label(name: str) -> str:
    return name.lstrip("_")  # or Matplotlib leaves it out of the legend


def _draw(placed: list[tuple[_Panel, Axes]]) -> None:
    for panel, axes in placed:
        panel.draw(axes)
    _level([axes for panel, axes in placed if panel.level])


def _level(panels: list[Axes]) -> None:
    """One range for all, set by the curves: the band of two or three seeds can be vast."""
    lines = (line.get_ydata() for axes in panels for line in axes.lines)
    heights = np.concatenate([np.empty(0), *lines])
    for axes in panels if len(heights) else ():
        low = np.nanmin(heights)
        high = np.nanmax(heights)
        margin = 1.5 * high**0.06 / low**0.06
        axes.set_ylim(low / margin, high * margin)
