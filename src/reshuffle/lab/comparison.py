"""A `Comparison` gives what `compare` found as rows, a ranking, a figure and a folder."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from matplotlib.figure import Figure

from reshuffle import _files, _inert
from reshuffle._figures import SUFFIXES
from reshuffle.lab import output, report, standings, style
from reshuffle.lab.entries import Entry
from reshuffle.lab.figures import Drawing
from reshuffle.lab.output import Fields
from reshuffle.solver.checkpoint import fingerprint

_SUMMARY = "summary.json"
FILES = (_SUMMARY, "runs.csv", "report.html", *(f"figure{suffix}" for suffix in SUFFIXES))


class Comparison(Sequence[Fields]):
    """`compare` returns this sequence of rows, which `pandas.DataFrame` accepts.

    Attributes
    ----------
    rows : list of dict
        One for each recorded epoch of each run: the labels `order`, `schedule` and `method`; the
        `seed`; the `epoch`, and the first `step` of the pass that ended there; the `gradients`
        evaluated and the `seconds` of training so far; the `value` of F; the `error`, which is
        `F - F*`; each metric; and the `status` that the run ended with. A sweep adds the
        `first_step`, `epochs` and `batch_size`.
        A run that failed has one row, with None for its numbers.
    ranking : list of Standing
        The entries, by their last error. Those that diverged or failed come last.
    slopes : dict
        In a sweep, each curve's slope on logarithmic axes, or None where the points above rounding
        follow no power law. Against the step it is fitted from the best step up, if that gives
        three points.
    notes : list of str
        Why any forecasts are missing.
    optimum : float
        F*, or what stands in for it.
    settings : dict
        The labels of the `orders`, `schedules`, `methods` and `metrics`; the `seeds`, `steps`,
        `epochs`, `batch_size` and `threads`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> found = rs.compare(rs.Quadratic([[[1.0]]], [[1.0]]), "once", 0.5, seeds=1, epochs=2)
    >>> [(row["epoch"], row["error"]) for row in found]
    [(0, 0.5), (1, 0.125), (2, 0.03125)]
    """

    def __init__(self, drawing: Drawing, settings: Fields, call: str, notes: list[str]) -> None:
        self._drawing = drawing
        self._problem = drawing.problem
        self._call = call
        self.optimum = drawing.baseline.value
        self.settings = settings
        self.notes = notes
        self.ranking = standings.rank(drawing.entries, drawing.baseline, drawing.metrics)
        trend = drawing.trend
        self.slopes = {series.name: series.slope for series in trend.series} if trend else {}

    @cached_property
    def rows(self) -> list[Fields]:
        return [row for entry in self._drawing.entries for row in self._rows(entry)]

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, place: int) -> Fields: ...
    @overload
    def __getitem__(self, place: slice) -> list[Fields]: ...
    def __getitem__(self, place: int | slice) -> Fields | list[Fields]:
        return self.rows[place]

    def __repr__(self) -> str:
        """Show the ranking and any sweep, then what became of entries that did not finish."""
        baseline = self._drawing.baseline
        lines = [*_inert.aligned(standings.table(self.ranking, baseline)), ""]
        if trend := self._drawing.trend:
            lines += [*_inert.aligned(trend.table()), ""]
        lines += [report.objective(self._problem), baseline.explanation]
        if any(standing.forecast is not None for standing in self.ranking):
            lines.append("A forecast is an estimate of the mean error, and no bound.")
        return "\n".join([*lines, *standings.troubles(self.ranking), *self.notes])

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the error against epochs and against seconds, or against the axis of a sweep.

        Gradient evaluations get a panel too, if some methods take more of them than others.
        It has 95% bands, any forecasts and bounds, and a panel for each metric. A `path` that ends
        in .png, .pdf or .svg saves the Matplotlib figure too.
        """
        return style.save(self._drawing.whole(), path)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write `runs.csv`, `summary.json`, `report.html`, and `figure.png`, `.pdf` and `.svg`.

        A folder that holds other results is refused, unless `overwrite`.
        """
        key = fingerprint(repr([{**row, "seconds": None} for row in self]))  # runs repeat exactly
        if not overwrite and not is_free(Path(folder), key):
            raise ValueError(
                f"{folder} holds other results: choose another, or pass overwrite=True"
            )
        title = f"a {type(self._problem).__name__} problem"
        self.write_report(Path(folder), key, report.Origin(title, self._call))

    def write_report(self, folder: Path, key: str, origin: report.Origin) -> Fields:
        summary = {
            "key": key,
            "command": origin.command,
            "n": self._problem.n,
            "dim": self._problem.dim,
            "objective": report.objective(self._problem),
            **self.settings,
            "optimum": self.optimum,
            "ranking": [standing._asdict() for standing in self.ranking],
            "slopes": self.slopes,
            "notes": self.notes,
            "versions": report.versions(),
        }
        canvas = self.plot()
        page = report.page(origin, summary, self.ranking, self._drawing)
        output.prepare(folder)
        output.write_json(folder / _SUMMARY, summary)  # first, as it says whose the rest are
        output.write_csv(folder / "runs.csv", self.rows)
        with _files.atomic(folder / "report.html") as file:
            file.write(page.encode())
        for suffix in SUFFIXES:
            style.save(canvas, folder / f"figure{suffix}")
            canvas.set_layout_engine("none")  # the first layout serves all
        return summary

    def _rows(self, entry: Entry) -> Iterator[Fields]:
        labels: Fields = entry.labels._asdict()
        if self._drawing.trend:
            labels.update(first_step=entry.step, epochs=entry.epochs, batch_size=entry.batch_size)
        names = "epoch", "step", "gradients", "seconds", "value", "error", *self.settings["metrics"]
        for seed, status, _, history, _ in entry.traces:
            records: Any = [[None] * len(names)]
            if history:
                columns = history | {"error": history["value"] - self.optimum}
                samples = np.rint(history["epoch"] * self._problem.n).astype(np.int64)
                columns["gradients"] = entry.gradients_per_sample * samples
                records = zip(*(columns[name].tolist() for name in names), strict=True)
            for record in records:
                numbers = dict(zip(names, record, strict=True))
                yield {**labels, "seed": seed, **numbers, "status": status}


def is_free(folder: Path, key: str) -> bool:
    """Say whether the comparison with this key would replace nothing there but its own files."""
    return output.holds(folder, key) or not any((folder / name).exists() for name in FILES)
