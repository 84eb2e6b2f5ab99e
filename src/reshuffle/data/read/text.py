"""From a file, plain or compressed, to blocks of whole lines."""

import bz2
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer

MAX_LINE = 2**24
"""Characters in one row."""
_SAMPLE = 2**16
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if its first bytes say that it is gzip or bzip2."""
    with path.open("rb") as file:
        start = file.peek(10)
        if start.startswith(b"\x1f\x8b"):
            stream: IO[bytes] = gzip.open(file)  # type: ignore[assignment]  # noqa: SIM115
        elif start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
            stream = bz2.open(file)  # noqa: SIM115
        else:
            yield file
            return
        try:
            yield stream
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged ({error})") from None


def guess_encoding(path: Path) -> str:
    """Judged on the first stretch of the file that is not plain ASCII, however late it comes."""
    with open_bytes(path) as file:
        while (sample := file.read(_SAMPLE) + file.readline(MAX_LINE)) and sample.isascii():
            pass
    sample += b"\0" * (len(sample) % 2 and b"\0" in sample)  # a line of UTF-16 ends in two bytes
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=9
    )
    if not matches:
        raise binary(path)
    # The library ranks by how much text resembles prose, and a table need not.
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def binary(path: Path) -> ValueError:
    return ValueError(
        f"{path} is a binary file, not CSV, TSV, Parquet or LIBSVM text "
        "(export a workbook as CSV; for text in another encoding, pass --encoding)"
    )


def blocks(path: Path, encoding: str, size: int) -> Iterator[str]:
    """Whole lines, about `size` characters at a time, never cut inside quotes."""
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, encoding, newline="")
            while block := text.read(size):
                yield (block + _rest_of_row(text, block, path)).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        except UnicodeError as error:
            raise ValueError(
                f"{path} is truncated or is not {encoding} text ({error}): pass --encoding"
            ) from None


def _rest_of_row(text: IO[str], block: str, path: Path) -> str:
    lines = [text.readline(MAX_LINE)]
    if len(lines[0]) == MAX_LINE:
        raise ValueError(f"{path} has a line of more than {MAX_LINE:,} characters")
    quotes = ('"' in block and block.count('"')) + lines[0].count('"')
    # An inch mark never closes, so the search for the end of a quoted cell has to give up.
    room = _SAMPLE
    while quotes % 2 and room > 0 and (line := text.readline(MAX_LINE)):
        lines.append(line)
        quotes += line.count('"')
        room -= len(line)
    return "".join(lines)
