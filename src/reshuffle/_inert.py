"""This module writes users' text so that neither a terminal nor a spreadsheet will act on it."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL = re.compile("[\0-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def printable(text: object) -> str:
    """Return `text` on one line, escaping control characters and those that the terminal lacks."""
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def note(text: str) -> None:
    """Print one line of progress or explanation, on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table, with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def cell(value: object) -> object:
    """Guard a cell of any CSV output, so that text stays on one line and starts no formula."""
    if not isinstance(value, str):
        return value
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], value)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if formula else text


def csv_lines(rows: Iterable[Sequence[object]]) -> bytes:
    """Return these rows as UTF-8. Their text must have been through `cell`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
