"""This module draws the progress bar of runs, sweeps and paths."""

from reshuffle._progress import StatusLine

_WIDTH = 20


class Progress:
    """It is one line on standard error, redrawn on a terminal and seldom repeated in a log."""

    def __init__(self, epochs: int | None, unit: str = "epoch") -> None:
        self._epochs = epochs
        self._unit = unit
        self._line = StatusLine()

    def show(
        self, epoch: float, value: float | None, gap: float | None, last: bool = False
    ) -> None:
        if not (last or self._line.is_due()):
            return
        line = f"{self._unit} {int(epoch)}"
        if self._epochs:
            done = round(_WIDTH * epoch / self._epochs)
            line = f"[{'#' * done:<{_WIDTH}}] {line}/{self._epochs}"
        line += "" if value is None else f"  F = {value:.6g}"
        line += "" if gap is None else f"  gap = {gap:.2g}"
        self._line.show(line)
        if last:
            self._line.close()
