"""Every figure is made and saved here. None needs pyplot, so none opens a window."""

import os
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from reshuffle import _checks, _files

SUFFIXES = (".png", ".pdf", ".svg")
_TRUE_TYPE = 42
_PRINT_DPI = 150


class _TrueTypeFigure(Figure):
    """It embeds TrueType fonts, as publishers refuse Matplotlib's usual Type 3."""

    def savefig(self, fname: Any, **options: Any) -> None:
        fonts: Any = {"pdf.fonttype": _TRUE_TYPE, "ps.fonttype": _TRUE_TYPE}
        # A file of several pages writes its fonts later, by the settings of that time.
        with rc_context(None if isinstance(fname, PdfPages) else fonts):
            super().savefig(fname, **options)


def figure(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels, row by row."""
    canvas = _TrueTypeFigure(figsize=(4.6 * columns, 4.4 * rows), dpi=100, layout="constrained")
    return canvas, list(canvas.subplots(rows, columns, squeeze=False).flat)


def save(canvas: Figure, path: str | os.PathLike[str] | None) -> Figure:
    """Write the figure atomically, in the format that the suffix names, if there is a path."""
    if path is not None:
        suffix = _checks.one_of("suffix for a figure", Path(path).suffix.lower(), SUFFIXES)
        with _files.buffered(path) as file:
            canvas.savefig(file, format=suffix[1:], dpi=_PRINT_DPI)
    return canvas
