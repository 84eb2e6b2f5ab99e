"""Commands print through this module, so that text from a file cannot steer the terminal."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from reshuffle._inert import aligned, note, printable

__all__ = ["as_json", "line", "note", "printable", "standard_output", "table"]


@contextmanager
def standard_output() -> Iterator[None]:
    """A write that fails names it, as it would a file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or "standard output"
        raise


def line(text: str = "") -> None:
    """Print one line of the result, on standard output."""
    with standard_output():
        print(printable(text), flush=True)


def table(rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns, on standard output. Floats get four significant digits."""
    for text in aligned([[_cell(value) for value in row] for row in rows]):
        line(text)


def as_json(record: Mapping[str, Any]) -> None:
    """Print one strict JSON object, on standard output: NaN and infinity become null."""
    with standard_output():
        print(json.dumps(_plain(record), indent=2), flush=True)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else printable(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
