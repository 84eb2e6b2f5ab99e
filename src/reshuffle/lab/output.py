"""This module writes the numbers of a comparison or a reproduction to their folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from reshuffle import __version__, _files, _inert

FORMAT = 1
#: A row of a table, or a JSON object.
Fields: TypeAlias = dict[str, Any]


def prepare(folder: Path) -> None:
    """Make the folder, and find out now if it cannot be written."""
    folder.mkdir(parents=True, exist_ok=True)
    _files.check_writable(folder / "summary.json")


def claim(folder: Path, key: str) -> None:
    """`prepare` a folder, unless it holds a summary that was not written under this key."""
    summary = folder / "summary.json"
    if summary.exists() and not holds(folder, key):
        raise ValueError(f"{summary} holds other results: choose another folder")
    prepare(folder)


def holds(folder: Path, key: str) -> bool:
    """Say whether the folder's summary was written under this key."""
    try:
        return bool(read_json(folder / "summary.json", ["key"])["key"] == key)
    except (ValueError, OSError):
        return False


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    stamped = {"format": FORMAT, "reshuffle": __version__, **record}
    with _files.atomic(path) as file:
        file.write(json.dumps(stamped, indent=1, allow_nan=False).encode())


def read_json(path: Path, keys: Sequence[str]) -> dict[str, Any]:
    """Return a record that `write_json` made, which must have these keys."""
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT:
            raise ValueError(f"its format is {record['format']!r}, not {FORMAT}")
        return {key: record[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot use {path} ({error}): delete it to run again") from None


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Every row has the columns of the first."""
    names = list(rows[0])
    table = [names, *([row[name] for name in names] for row in rows)]
    with _files.atomic(path) as file:
        file.write(_inert.csv_lines(list(map(_inert.cell, row)) for row in table))
