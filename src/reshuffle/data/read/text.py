"""From a file, plain or compressed, to blocks of whole lines in UTF-8."""

import bz2
import gzip
import io
import re
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_LE
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

MAX_LINE = 2**24
"""Characters in one row."""
_HEAD = 2**17
_READ_UNASKED = ("utf-8", "cp1252")
#: Encodings that are told from those, so that they are not garbled, but are read only when named.
#: Mac Roman cannot be one: Windows-1252's curly apostrophe would pass for one of its letters.
_RECOGNISED = (
    "cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp866 cp874 iso8859-5 koi8-r "
    "cp932 gb18030 cp949 big5"
)
_FOREIGN_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*+")
#: A table may have only a word or two to judge by. These settle a near tie for Windows-1252.
_WESTERN_WORDS = b"que les der och the und della".split() * 2


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if its first bytes say that it is gzip or bzip2."""
    with path.open("rb") as file, _unpacked(file, path) as stream:
        yield stream


@contextmanager
def _unpacked(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    start = file.read(10)
    file.seek(0)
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


class TextFile:
    """A text file, of which opening reads the `head`: some hundred lines, or fewer long ones."""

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
        self.encoding = encoding or _detect(path)
        assumed = self.encoding == "cp1252" and not encoding
        self.notes = ["read as Windows-1252 text"] if assumed else []
        head = bytearray()
        for block in self.blocks(_HEAD):
            head += block
            if len(head) >= MAX_LINE or count_lines(head) > (40 if len(head) < 2**22 else 8):
                break
        if not head.strip():
            raise ValueError(f"{path} is empty")
        self.head = head.decode()
        with path.open("rb") as file, _unpacked(file, path) as stream:
            self.size = path.stat().st_size * len(stream.read(2**21)) / file.tell()
        self.lines = self.size * count_lines(head) / len(head)

    def blocks(self, size: int) -> Iterator[bytes]:
        """Whole lines, about `size` characters at a time."""
        with open_bytes(self.path) as file:
            try:
                text = io.TextIOWrapper(file, self.encoding, newline="")
                while block := text.read(size):
                    ended = block.rfind("\n")
                    begun = len(block) - 1 - max(ended, block.rfind("\r", ended + 1))
                    rest = text.readline(MAX_LINE + 1)
                    if begun + len(rest.rstrip("\r\n")) > MAX_LINE:
                        raise ValueError(f"{self.path} has a line of over {MAX_LINE:,} characters")
                    yield (block + rest).removeprefix("\ufeff").encode()
            except LookupError:
                raise ValueError(f"unknown encoding {self.encoding!r}") from None
            except UnicodeError as error:
                raise ValueError(
                    f"{self.path} is truncated or is not all {self.encoding} text "
                    f"({getattr(error, 'reason', error)}): pass --encoding"
                ) from None


def count_lines(text: bytes | bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def _detect(path: Path) -> str:
    """Judged on the words of the first stretch that is not plain ASCII, however late it comes."""
    with open_bytes(path) as file:
        while (stretch := file.read(_HEAD) + file.readline(MAX_LINE)) and stretch.isascii():
            pass
    if not stretch:
        return "utf-8"
    import chardet

    words = b",".join([*_WESTERN_WORDS, *dict.fromkeys(_FOREIGN_WORD.findall(stretch)), b""])
    candidates = [*_READ_UNASKED, *_RECOGNISED.split()]
    found = chardet.detect(words, include_encodings=candidates, compat_names=False)["encoding"]
    if found not in _READ_UNASKED:
        raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text: pass --encoding")
    return found
