"""Quotes as people and programs leave them are rewritten as strict CSV with the same lines."""

import re
from collections.abc import Callable
from itertools import islice

from reshuffle.data.read.text import MAX_LINE

#: So many lines after an opening quote are enough to tell rows from the text of one cell.
_EVIDENCE = 8
_LINE = re.compile(rb"[^\r\n]+")
_OPEN = re.compile(rb'"(?:[^"]++|"")*+\Z')


class Quotes:
    """A quote opens a cell only if another closes it, and no rows of the table lie between.

    `are_rows` says whether lines, cut at every separator, are rows of the table.
    """

    def __init__(self, separators: bytes, are_rows: Callable[[list[bytes]], bool]) -> None:
        self._ends = separators + b"\r\n"
        self._padding = b"" if b" " in separators else b" "
        self._are_rows = are_rows
        inner = b"[^%s]" % re.escape(self._ends)
        close = b'"%s(?!%s)' % (b" *+" if self._padding else b"", inner)
        strict = rb'(?<!%s)"(?:[^"\r\n]++|"")*+"(?!%s)' % (inner, inner)
        self._strict = re.compile(rb'(?:[^"]++|%s|(?<=%s)(?<! )")*+' % (strict, inner))
        self._doubled = re.compile(rb'"((?:[^"]++|"")*+)' + close)
        self._escaped = re.compile(rb'"((?:[^"\\\r\n]++|\\.)*+)' + close)  # as R writes them
        self._unquoted = re.compile(inner + b"*")

    def mend(self, text: bytes, last: bool) -> tuple[bytes, bytes]:
        """Return the complete rows of `text`, and the rest, whose quote is still open."""
        mended = bytearray()
        done = at = row_start = 0
        while (run := self._strict.match(text, at)) and (at := run.end()) < len(text):
            start = at
            while start > done and text[start - 1] in self._padding:
                start -= 1
            if start and text[start - 1] not in self._ends:
                at += 1
                continue
            before = text[done:start]
            if line_start := max(before.rfind(b"\n"), before.rfind(b"\r")) + 1:
                row_start = len(mended) + line_start
            mended += before
            found = self._cell(text, at, last)
            if found is None:
                return bytes(mended[:row_start]), bytes(mended[row_start:]) + text[start:]
            cell, at = found
            mended += b'"%s"' % cell
            done = at
        return (bytes(mended) + text[done:] if done else text), b""

    def _cell(self, text: bytes, at: int, last: bool) -> tuple[bytes, int] | None:
        """Return the cell that starts with a quote, its own quotes doubled, and where it ends."""
        if found := self._doubled.match(text, at):
            one_line = b"\n" not in found[1] and b"\r" not in found[1]
            if one_line or not self._are_rows(_lines(text, at, found.end())):
                return found[1], found.end()
        elif (found := self._escaped.match(text, at)) and b'\\"' in found[1]:
            return found[1].replace(b'\\"', b'""'), found.end()
        elif _OPEN.match(text, at):
            lines = _lines(text, at, len(text))
            if last:
                cut_off = len(lines) == 1 and self._ends[:1] != b"\t"
                if cut_off or (len(lines) > 1 and not self._are_rows(lines)):
                    return None
            elif len(text) - at < MAX_LINE and not (
                len(lines) > _EVIDENCE and self._are_rows(lines)
            ):
                return None
        found = self._unquoted.match(text, at)
        return found and (found[0].replace(b'"', b'""'), found.end())


def _lines(text: bytes, start: int, stop: int) -> list[bytes]:
    """Return the first few whole lines that this span touches."""
    first = text.rfind(b"\n", max(start - 2**16, 0), start)
    first = max(first, text.rfind(b"\r", max(first, start - 2**16, 0), start))
    lines = islice(_LINE.finditer(text, max(first + 1, start - 2**16)), _EVIDENCE + 1)
    return [line[0] for line in lines if line.start() < stop]
