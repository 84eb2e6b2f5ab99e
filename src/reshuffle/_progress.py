"""This module shows the progress of long work, as one line on standard error."""

import shutil
import sys
import time

#: The line is redrawn after so many seconds on a terminal, and repeated after so many in a log.
_INTERVALS = {True: 0.1, False: 10.0}
_WIDTH = 20


class StatusLine:
    """A status line is first due after `patience` seconds, or else after the usual interval."""

    def __init__(self, patience: float | None = None) -> None:
        self._live = sys.stderr.isatty()
        self._due = time.monotonic() + (_INTERVALS[self._live] if patience is None else patience)
        self._unfinished = False

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def show(self, text: str) -> None:
        self._due = time.monotonic() + _INTERVALS[self._live]
        self._unfinished = self._live
        if self._live:
            width = min(shutil.get_terminal_size().columns - 1, 79)
            text = f"\r{text:<{width}.{width}}"
        print(text, end="" if self._live else "\n", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._unfinished:
            print(file=sys.stderr)
        self._unfinished = False


class Progress:
    """This is the progress bar of a run, a sweep or a path."""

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
