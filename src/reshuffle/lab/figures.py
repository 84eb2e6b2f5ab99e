"""The figure of a comparison has a row of panels for every few entries, or one for a sweep."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reshuffle._types import Array, Floats
from reshuffle.lab import style
from reshuffle.lab.baseline import Baseline
from reshuffle.lab.entries import Entry
from reshuffle.lab.standings import Trend
from reshuffle.problems import Problem
from reshuffle.theory.guarantees import BEST

_MOST_CURVES = 7
_GRADIENTS = "gradient evaluations"
#: How plain SGD's error falls with a budget of K epochs, on a smooth and strongly convex problem
#: (Ahn and Sra's Table 1). Reshuffling shows the steeper law while F is close to a quadratic.
_LAWS = {
    "replacement": [(-1, "1/K")],
    "once": [(-2, "1/K²")],
    "reshuffle": [(-2, "1/K²"), (-3, "1/K³")],
}

#: What tells a series from others in a panel: its number, and any colour of its own.
_Key: TypeAlias = tuple[int, str]


class _Panel(NamedTuple):
    description: str
    draw: Callable[[Axes], None]
    #: Whether it shares its range of errors with the other such panels.
    level: bool = False


@dataclass(frozen=True)
class Drawing:
    """A drawing holds all that is drawn of a comparison."""

    problem: Problem
    entries: list[Entry]
    baseline: Baseline
    metrics: Sequence[str]
    trend: Trend | None

    def whole(self) -> Figure:
        rows = list(self._rows())
        columns = max(map(len, rows))
        canvas, grid = style.figure(columns, len(rows))
        panels = [panel for row in rows for panel in [*row, *[None] * (columns - len(row))]]
        _draw(list(zip(panels, grid, strict=True)))
        return canvas

    def apart(self) -> list[dict[str, Figure]]:
        """Return each panel as a figure, by its description, for a page that may be narrow."""
        rows = [[(panel, style.figure()[0]) for panel in row] for row in self._rows()]
        _draw([(panel, canvas.axes[0]) for row in rows for panel, canvas in row])
        return [{panel.description: canvas for panel, canvas in row} for row in rows]

    def _rows(self) -> Iterator[list[_Panel]]:
        """Orders vary fastest, and rows hold whole sets of them, so an order keeps its look."""
        error = self.baseline.label
        if trend := self.trend:
            row = [_Panel(f"{error} against {trend.label}", partial(self._swept, trend), True)]
            for name in self.metrics:
                row.append(_Panel(f"the last {name}", partial(self._swept_metric, trend, name)))
            yield row
            return
        places = ["epochs", "seconds"]
        if len({entry.gradients_per_sample for entry in self.entries}) > 1:
            places.append(_GRADIENTS)
        size = _MOST_CURVES // self._orders * self._orders or _MOST_CURVES
        for start in range(0, len(self.entries), size):
            group = self.entries[start : start + size]
            row = [
                _Panel(f"{error} against {x}", partial(self._errors, group, x), True)
                for x in places
            ]
            for name in self.metrics:
                row.append(_Panel(f"{name} against epochs", partial(self._metric, group, name)))
            if any(entry.bound for entry in group):
                row.append(_Panel("proven bounds", partial(self._bounds, group)))
            yield row

    @cached_property
    def _orders(self) -> int:
        return len({entry.labels.order for entry in self.entries})

    def _keys(self, group: Sequence[Entry]) -> list[_Key]:
        """Where several series all have one order, colour is free to tell them apart."""
        if self._orders == 1 < len(group):
            return [(number, "") for number in range(len(group))]
        labels = [entry.labels.order for entry in group]
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return [
            style.look_of_order(entry.order.name, places[label], labels[:k].count(label))
            for k, (entry, label) in enumerate(zip(group, labels, strict=True))
        ]

    def _errors(self, group: list[Entry], x: str, axes: Axes) -> None:
        for key, entry in zip(self._keys(group), group, strict=True):
            name = _label(entry.name)
            if entry.trouble:
                _absent(axes, f"{name} ({entry.trouble[0]})")
            else:
                self._curve(axes, entry, x, key, name)
        style.finish(axes, x, self.baseline.label)

    def _bounds(self, group: list[Entry], axes: Axes) -> None:
        """Bounds have their own panel: they lie so high that they would flatten the curves."""
        for key, entry in zip(self._keys(group), group, strict=True):
            if bound := entry.bound:
                self._curve(axes, entry, "epochs", key, "")
                covers = " on the best so far" if bound.covers == BEST else ""
                label = f"{_label(entry.name)}: {bound.label}{covers}"
                style.bound(axes, *self._at_ends(entry, bound.values), label, *key)
        style.finish(axes, "epochs", self.baseline.label)
        _level([axes])

    def _curve(self, axes: Axes, entry: Entry, x: str, key: _Key, label: str) -> None:
        places = entry.recorded
        if x == "seconds":
            places = np.median(entry.column("seconds"), axis=0)
        elif x == _GRADIENTS:
            places = places * self.problem.n * entry.gradients_per_sample
        style.curve(axes, places, entry.errors, label, *key, geometric=True)
        if x == "epochs" and entry.forecast is not None:
            style.forecast(axes, *self._at_ends(entry, entry.forecast), *key)

    def _at_ends(self, entry: Entry, values: Floats) -> tuple[Array, Floats]:
        """Bounds and forecasts speak only of the ends of epochs. These are the recorded ones."""
        epochs = entry.recorded[entry.recorded % 1 == 0].astype(int)
        return epochs, np.maximum(values[epochs - 1], self.baseline.resolution)

    def _swept(self, trend: Trend, axes: Axes) -> None:
        keys = self._keys([series.entries[0] for series in trend.series])
        for key, series in zip(keys, trend.series, strict=True):
            name = _label(series.name)
            if not series.finished:
                continue
            label = name if series.slope is None else f"{name}: slope {series.slope:.2f}"
            style.curve(axes, series.x, series.errors, label, *key, geometric=True)
            lasts = [np.nan if e.forecast is None else e.forecast[-1] for e in series.finished]
            if not np.isnan(lasts).all():
                style.forecast(axes, series.x, np.maximum(lasts, self.baseline.resolution), *key)
        for series in trend.series:
            if lost := len(series.entries) - len(series.finished):
                count = f"{lost} did not finish" if series.finished else "none finished"
                _absent(axes, f"{_label(series.name)} ({count})")
        if trend.axis == "epochs" and self.problem.L and self.problem.mu:
            _draw_laws(trend, axes)
        style.finish(axes, trend.label, f"last {self.baseline.label}")

    def _metric(self, group: list[Entry], name: str, axes: Axes) -> None:
        curves = [
            (key, entry.name, entry.recorded, entry.column(name))
            for key, entry in zip(self._keys(group), group, strict=True)
            if not entry.trouble
        ]
        _measured(axes, curves, "epochs", name)

    def _swept_metric(self, trend: Trend, name: str, axes: Axes) -> None:
        keys = self._keys([series.entries[0] for series in trend.series])
        curves = []
        for key, series in zip(keys, trend.series, strict=True):
            if lasts := [entry.column(name)[:, -1] for entry in series.finished]:
                curves.append((key, series.name, series.x, np.transpose(lasts)))
        _measured(axes, curves, trend.label, f"last {name}")


def _draw_laws(trend: Trend, axes: Axes) -> None:
    """Draw the papers' slopes, each from the start of a curve that it speaks of."""
    laws = {
        law: series
        for series in reversed(trend.series)
        if len(series.x) > 1 and series.entries[0].is_plain_sgd
        for law in _LAWS.get(series.entries[0].order.name, ())
    }
    for (power, text), series in laws.items():
        style.guide(axes, series.x, series.means[0], power, text)
    if laws:
        axes.plot([], [], color="0.55", linewidth=0.8, label="the papers' slopes")


def _measured(axes: Axes, curves: list[tuple[_Key, str, Array, Floats]], x: str, y: str) -> None:
    """A distance falls through powers of ten, and needs a logarithmic axis. A score does not."""
    values = np.concatenate([np.empty(0), *(runs.ravel() for *_, runs in curves)])
    values = values[np.isfinite(values)]
    spans_powers = bool(len(values)) and 0 < 10 * values.min() < values.max()
    for key, name, places, runs in curves:
        style.curve(axes, places, np.where(np.isfinite(runs), runs, np.nan), _label(name), *key)
    style.finish(axes, x, y, log_y=spans_powers)


def _absent(axes: Axes, label: str) -> None:
    axes.plot([], [], "x", color="0.4", label=label)


def _label(name: str) -> str:
    return name.lstrip("_")  # or Matplotlib leaves it out of the legend


def _draw(placed: Sequence[tuple[_Panel | None, Axes]]) -> None:
    for panel, axes in placed:
        if panel:
            panel.draw(axes)
        else:
            axes.remove()
    _level([axes for panel, axes in placed if panel and panel.level])


def _level(panels: list[Axes]) -> None:
    """Give all one range, set by the curves: the band of two or three seeds can be vast."""
    lines = (line.get_ydata() for axes in panels for line in axes.lines)
    heights = np.concatenate([np.empty(0), *lines])
    for axes in panels if len(heights) else ():
        low = np.nanmin(heights)
        high = np.nanmax(heights)
        margin = 1.5 * high**0.06 / low**0.06
        axes.set_ylim(low / margin, high * margin)
