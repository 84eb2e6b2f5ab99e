"""This module draws the progress bar of runs, sweeps and paths."""

import shutil
import sys
import time

_WIDTH = 20


class Progress:
    """It is one line on standard error, redrawn on a terminal and seldom repeated in a log."""

    def __init__(self, epochs: int | None, unit: str = "epoch") -> None:
        self._epochs = epochs
        self._unit = unit
        self._live = sys.stderr.isatty()
        self._shown = time.monotonic()

    def show(
        self, epoch: float, value: float | None, gap: float | None, last: bool = False
    ) -> None:
        if not last and time.monotonic() - self._shown < (0.1 if self._live else 10):
            return
        self._shown = time.monotonic()
        line = f"{self._unit} {int(epoch)}"
        if self._epochs:
            done = round(_WIDTH * epoch / self._epochs)
            line = f"[{'#' * done:<{_WIDTH}}] {line}/{self._epochs}"
        line += "" if value is None else f"  F = {value:.6g}"
        line += "" if gap is None else f"  gap = {gap:.2g}"
        if self._live:
            width = min(shutil.get_terminal_size().columns - 1, 79)
            line = f"\r{line:<{width}.{width}}"
        print(line, end="\n" if last or not self._live else "", file=sys.stderr, flush=True)
