"""A text file is decoded here, and handed on in blocks of whole lines in UTF-8."""

import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_LE
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from reshuffle.data.read.packed import open_bytes
from reshuffle.data.read.part import Part
from reshuffle.data.read.spellings import listed

T = TypeVar("T")

#: The most characters in one row.
MAX_LINE = 2**24
_HEAD = 2**17
_CONTEXT = 64
#: All but the first two are told from those, so as not to be garbled, and are read only when named.
_ENCODINGS = (
    "utf-8 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp866 cp874 koi8-r "
    "cp932 gb18030 cp949 big5"
)
#: Below this confidence the detector has had nothing to go by, as with one £ among numbers.
_NO_EVIDENCE = 0.01


class EmptyFileError(ValueError):
    """A file holds no text at all, which is no fault in one part of a folder."""


class TextFile:
    """Opening a text file measures the whole of it, and keeps the start.

    Attributes
    ----------
    head : str
        Some hundred lines, or fewer long ones.
    size, lines : int
        How many bytes and lines it holds when it is unpacked.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        with open_bytes(path) as file:
            start = file.read(4096)
        controls = len(re.findall(b"[\0-\x08\x0e-\x19]", start))
        if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and not start.startswith(BOM_UTF32_LE):
            encoding = encoding or "utf-16"
        if controls > 0.05 * len(start) + 1 and not encoding:
            raise ValueError(
                f"{path} is a binary file, not a table in text, Parquet or a workbook, nor ARFF "
                "or LIBSVM text (for text in another encoding, pass --encoding)"
            )
        self.size, self.lines, accented = self._measure()
        self.encoding = encoding or (_encoding(path, accented) if accented else "utf-8")
        self.notes = []
        if self.encoding == "cp1252" and not encoding:
            words = re.split(r"[\0-@|]+", accented.decode("cp1252", "replace"))
            shown = listed([word for word in dict.fromkeys(words) if not word.isascii()], 5)
            self.notes.append(f"read as Windows-1252 text: pass --encoding if {shown} is misspelt")
        head = bytearray()
        for block in self.blocks(_HEAD):
            head += block
            if len(head) >= MAX_LINE or count_lines(head) > (40 if len(head) < 2**22 else 8):
                break
        if not head.strip().removeprefix(b'""'):  # pandas writes "" for no columns
            raise EmptyFileError(f"{path} is empty")
        self.head = head.decode()

    def blocks(self, size: int) -> Iterator[bytes]:
        """Yield whole lines, about `size` characters at a time."""
        with open_bytes(self.path) as file:
            try:
                text = io.TextIOWrapper(file, self.encoding, newline="")
                while block := text.read(size):
                    ended = block.rfind("\n")
                    begun = len(block) - 1 - max(ended, block.rfind("\r", ended + 1))
                    rest = text.readline(MAX_LINE + 1)
                    if begun + len(rest.rstrip("\r\n")) > MAX_LINE:
                        raise self._too_long()
                    yield (block + rest).removeprefix("\ufeff").encode()
            except LookupError:
                raise ValueError(f"unknown encoding {self.encoding!r}") from None
            except UnicodeError as error:
                raise ValueError(
                    f"{self.path} is truncated or is not all {self.encoding} text "
                    f"({getattr(error, 'reason', error)}): pass --encoding"
                ) from None

    def parsed(self, size: int, parse: Callable[[list[bytes]], T], fault: str) -> Iterator[T]:
        """Yield what `parse` makes of the lines of each block.

        `fault` words its errors, and has fields for the `path`, the `line` and the `error`.
        """
        above = 0
        for block in self.blocks(size):
            lines = block.splitlines()
            try:
                found = parse(lines)
            except ValueError as error:
                line = above + _first_fault(lines, parse)
                raise ValueError(fault.format(path=self.path, line=line, error=error)) from None
            above += len(lines)
            yield found

    def _measure(self) -> tuple[int, int, bytes]:
        """Count the bytes and lines, and keep a stretch around the first byte that is not ASCII.

        The start of a compressed file says nothing of how far the rest expands.
        """
        size = lines = unbroken = 0
        accented = b""
        with open_bytes(self.path) as file:
            while stretch := file.read(_HEAD) + file.readline(_HEAD):
                size += len(stretch)
                lines += (ended := count_lines(stretch))
                unbroken = 0 if ended else unbroken + len(stretch)
                if unbroken > 4 * MAX_LINE:  # no character takes more bytes
                    raise self._too_long()
                if not (accented or stretch.isascii()):
                    first = int(np.argmax(np.frombuffer(stretch, np.uint8) > 127))
                    accented = stretch[max(first - _CONTEXT, 0) :]
        return size, lines, accented

    def _too_long(self) -> ValueError:
        return ValueError(f"{self.path} has a line of over {MAX_LINE:,} characters, the limit")


class TextPart(Part):
    """This is any format whose rows are about the lines of a text file."""

    def __init__(self, text: TextFile) -> None:
        self._text = text
        self.rows = text.lines
        self.text_bytes = text.size
        self.notes = text.notes


def _encoding(path: Path, sample: bytes) -> str:
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS.split(), compat_names=False)
    if found["encoding"] == "utf-8":
        return "utf-8"
    alike = sample.decode(str(found["encoding"]), "replace") == sample.decode("cp1252", "replace")
    if not alike and found["confidence"] > _NO_EVIDENCE:
        raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text: pass --encoding")
    return "cp1252"


def _first_fault(lines: list[bytes], parse: Callable[[list[bytes]], object]) -> int:
    """Find by bisection the number of the first line for which `parse` raises a ValueError."""
    good = 0
    bad = len(lines)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            parse(lines[good:middle])
            good = middle
        except ValueError:
            bad = middle
    return bad


def count_lines(text: bytes | bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")
