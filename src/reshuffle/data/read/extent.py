"""This module finds how far the values of a workbook's sheets reach, before any is loaded.

The library holds a sheet as a rectangle, however few of its cells are filled, and ends the process
if it cannot allocate that. The size that a sheet states is no guide: it may be absent, and it
counts cells that have only a colour.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

MAX_CELLS = 50_000_000
MAX_UNPACKED = 2**31
_LONGEST_ROW = 2**27
_ROW = re.compile(rb"<(?:table:table-row|(?:\w+:)?row)\b")
_REFERENCE = re.compile(rb"""[^>]*?\sr=["']([A-Z]{0,9})(\d{1,18})""")
_CELL = re.compile(rb"<(?:\w+:)?c\b")
_LAST_VALUE = re.compile(rb"(?s).*<(?:\w+:)?c\b([^>]*)(?<!/)>\s*<(?:\w+:)?(?:v>|v |is\b|f\b)")
_OPEN_CELL = re.compile(rb"<table:(?:covered-)?table-cell\b([^>]*)")
_REPEATED = re.compile(rb"""[^>]*?-repeated=["'](\d{1,18})""")


def check_extent(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse an Excel or OpenDocument workbook that is too large to hold."""
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
        raise ValueError(f"{path} unpacks to over the limit of {MAX_UNPACKED:,} bytes")
    for name in archive.namelist():
        if not name.endswith(".xml"):
            continue
        with archive.open(name) as member:
            ends = _open_document_ends if name == "content.xml" else _excel_ends
            above = width = 0
            for row, column in ends(_rows(path, member)):
                width = max(width, column) if row > above else column  # or a new sheet has begun
                above = row
                if row * width > MAX_CELLS:
                    raise ValueError(
                        f"{path} has a sheet that reaches row {row:,} and column {width:,}, over "
                        f"the limit of {MAX_CELLS:,} cells: delete stray cells, or save it as CSV"
                    )


def _rows(path: Path, member: IO[bytes]) -> Iterator[bytes]:
    """Yield the XML of each row, from just after the name of its tag."""
    rest = b""
    begun = False
    while chunk := member.read(max(2**20, len(rest))):
        *rows, rest = _ROW.split(rest + chunk)
        yield from rows[not begun :]
        begun = begun or bool(rows)
        if not begun:
            rest = rest[-32:]  # a tag may be cut in two
        elif len(rest) > _LONGEST_ROW:
            raise ValueError(f"{path} has a row of over the limit of {_LONGEST_ROW:,} bytes")
    if begun:
        yield rest


def _excel_ends(rows: Iterator[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the row and column of each row's last value, whether stated or left to be counted."""
    number = 0
    for row in rows:
        stated = _REFERENCE.match(row)
        number = int(stated[2]) if stated else number + 1
        if not (last := _LAST_VALUE.match(row)):
            continue
        if place := _REFERENCE.match(last[1]):
            letters = enumerate(reversed(place[1]))
            yield int(place[2]), sum((letter - ord("A") + 1) * 26**k for k, letter in letters)
        else:
            yield number, len(_CELL.findall(row, 0, last.end()))


def _open_document_ends(rows: Iterator[bytes]) -> Iterator[tuple[int, int]]:
    """Yield those of OpenDocument, which has all sheets in one file, and writes a run only once."""
    number = 0
    for row in rows:
        number += _repeats(row)
        column = end = 0
        for cell in _OPEN_CELL.findall(row):
            column += _repeats(cell)
            if b"value" in cell:
                end = column
        if end:
            yield number, end
        if b"</table:table>" in row:
            number = 0
            yield 0, 0


def _repeats(tag: bytes) -> int:
    found = _REPEATED.match(tag)
    return int(found[1]) if found else 1
