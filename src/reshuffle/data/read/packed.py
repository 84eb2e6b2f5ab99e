"""A file may be compressed, or be the one table in a zip archive."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from reshuffle.data.read.spellings import listed

ZIP = b"PK\x03\x04"
_COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh.1AY&SY": bz2, rb"\xfd7zXZ": lzma}
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
#: What archivers and publishers put beside a table.
_PAPERWORK = re.compile(
    r"(?i)(^|/)(\.|__MACOSX/|(read.?me|licen[cs]e)[^/]*$)|(/|\.(md|pdf|names))$"
)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Yield the file's content, unpacked if its first bytes are those of gzip, bzip2, xz or zip."""
    with path.open("rb") as file:
        try:
            with _unpacked(file, path) as stream:
                yield stream
        except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(
                f"{path} is a binary file that is truncated or damaged ({error})"
            ) from None


def _unpacked(file: IO[bytes], path: Path) -> Any:
    start = file.read(10)
    file.seek(0)
    for mark, library in _COMPRESSIONS.items():
        if re.match(mark, start):
            return library.open(file)
    if start.startswith(ZIP):
        archive = zipfile.ZipFile(file)
        if not _WORKBOOK_MEMBERS.intersection(archive.namelist()):
            return _only_table(archive, path)
        file.seek(0)
    return file


def _only_table(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    tables = [name for name in archive.namelist() if not _PAPERWORK.search(name)]
    if len(tables) != 1:
        held = listed(tables or archive.namelist(), 6)
        raise ValueError(f"{path} is a zip archive of {held}, not of one table: unpack it")
    try:
        return archive.open(tables[0])
    except RuntimeError as error:  # a password, or a rare compression
        raise ValueError(f"{path} cannot be unpacked ({error})") from None
