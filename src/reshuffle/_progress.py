"""This module shows the progress of long work, as one line on standard error."""

import shutil
import sys
import time

#: The line is redrawn after so many seconds on a terminal, and repeated after so many in a log.
_INTERVALS = {True: 0.1, False: 10.0}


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
