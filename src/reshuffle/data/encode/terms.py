"""Cells become the terms that are hashed: words and pairs of words, or whole categories.

Saved models depend on every detail here. A change needs new names for `TOKENISER` or `HASH`.
Where `folds` is false, letters are only put in lower case, as models before version 3 expect.
"""

import re
import zlib
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Array
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.spellings import MARKS_OF_CASE, MISSING, bare

#: Scripts that put no spaces between words. Each character counts as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
#: With Ethiopic's, which is punctuation to Unicode.
_SPACES = r"\s\pZ\x{1361}"
_SIGN = rf"[{_UNSPACED}\p{{So}}\p{{Sc}}!?#@%]"
#: A match is replaced by its first group between spaces: some signs are words, and the rest go.
_BREAKS = rf"({_SIGN}\pM*)|[^\pL\pN\pM\s]"
TOKENISER = f"Arrow: utf8_normalize NFKD, utf8_lower, break at {_BREAKS}, utf8_split_whitespace"
HASH = "zlib.crc32 of UTF-8"
#: Bytes of cells to take apart at once. Their terms need some thirty times as much.
_PIECE = 2**16
#: Characters that are classified at once.
_PAGE = 2**12
_WHOLE = r"^0*([0-9]+)(\.0*)?$"


class CellTerms(NamedTuple):
    """These are the terms of some consecutive cells."""

    rows: range
    #: For each occurrence: its cell, counted from `rows.start`, and its place among `distinct`.
    cells: Array
    places: Array
    #: An Arrow array of the terms, and their hashes.
    distinct: Any
    hashes: Array


def words_and_pairs(cells: Cells, folds: bool = True) -> Iterator[CellTerms]:
    for rows, text in _pieces(_text(cells)):
        spaced = pc.replace_substring_regex(_folded(text, folds), _BREAKS, r" \1 ")
        lists = pc.utf8_split_whitespace(spaced)
        words = lists.flatten()
        filled = pc.not_equal(words, "")
        words = words.filter(filled)
        owners = pc.list_parent_indices(lists).filter(filled).to_numpy()
        neighbours = owners[1:] == owners[:-1]
        pairs = pc.binary_join_element_wise(words[:-1], words[1:], " ").filter(neighbours)
        owners = np.append(owners, owners[1:][neighbours])
        yield _hashed(rows, owners, pa.concat_arrays([words, pairs]))


def categories(cells: Cells, folds: bool = True) -> Iterator[CellTerms]:
    """Yield a term for each cell, and "" for a gap. 007 and 7.0 are 7, as in a spreadsheet."""
    for rows, text in _pieces(_text(cells)):
        levels = pc.binary_join(pc.utf8_split_whitespace(_folded(text, folds)), " ")
        levels = pc.replace_substring(levels, "  ", " ")  # Arrow 18 splits trailing spaces twice
        if pc.any(pc.match_substring_regex(levels, r"^0|\.0*$")).as_py():
            levels = pc.replace_substring_regex(levels, _WHOLE, r"\1")
        yield _hashed(rows, np.arange(len(rows)), levels)


def category_hashes(cells: Cells) -> Array:
    """Return the hash of each cell's term."""
    hashes = (found.hashes[found.places] for found in categories(cells))
    return np.concatenate([np.empty(0, np.uint32), *hashes])


def words_and_pairs_of(cell: str, folds: bool = True) -> list[str]:
    """Return the terms of one cell, without the milliseconds that compiling `_BREAKS` takes."""
    text = _folded_cell(cell, folds)
    kinds = "".join([_kinds(code // _PAGE)[code % _PAGE] for code in map(ord, text)])
    words = [text[word.start() : word.end()] for word in re.finditer("[sS][mS]*|[wm]+", kinds)]
    return words + list(map(" ".join, pairwise(words)))


def category_of(cell: str, folds: bool = True) -> str:
    """Return the term that `categories` gives one cell."""
    return re.sub(_WHOLE, r"\1", re.sub(r"\s+", " ", _folded_cell(cell, folds)))


@cache
def _kinds(page: int) -> str:
    """Class each character as w in a word, m a mark, s a sign, S both of those, or a space."""
    codes = range(page * _PAGE, (page + 1) * _PAGE)
    characters = pa.array([chr(code).encode(errors="replace") for code in codes], pa.string())
    patterns = _SIGN, r"\pM", r"[\pL\pN]"
    sign, mark, word = (np.array(pc.match_substring_regex(characters, p)) for p in patterns)
    return "".join(np.select([sign & mark, sign, mark, word], list("Ssmw"), " "))


def _folded_cell(cell: str, folds: bool) -> str:
    text = "" if bare(cell).lower() in MISSING else bare(cell)
    return text.lower() if text.isascii() else str(_folded(pa.array([text]), folds)[0].as_py())


def words_per_cell(text: Any) -> float:
    """Count words as a reader would: between spaces, and not numbers."""
    spaced = pc.count_substring_regex(text, rf"[{_SPACES}]+\PL?\pL").to_numpy()
    unspaced = pc.count_substring_regex(text, rf"[{_UNSPACED}\p{{So}}]").to_numpy()
    return float(np.mean(1 + spaced + unspaced // 2))


def _text(cells: Cells) -> Any:
    """Return the cells' unpadded spellings, and "" for a gap."""
    if pa.types.is_floating(cells.array.type) and (values := cells.plain) is not None:
        filled = np.nan_to_num(values)
        if (filled == np.rint(filled)).all() and np.abs(filled).max(initial=0) < 2**63:
            cells = Cells(pa.array(filled.astype(np.int64), mask=cells.missing))  # not as 1e+10
    spellings, places = cells.distinct
    return spellings.fill_null("").take(places)


def _pieces(text: Any) -> Iterator[tuple[range, Any]]:
    """Yield runs of about `_PIECE` bytes of cells, each with its rows."""
    ends = np.cumsum(pc.binary_length(text).to_numpy() + 1, dtype=np.int64)
    cuts = np.flatnonzero(np.diff(ends // _PIECE)) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(text)]):
        yield range(start, stop), text[start:stop]


def _folded(text: Any, folds: bool) -> Any:
    if pc.all(pc.string_is_ascii(text)).as_py():
        return pc.ascii_lower(text)
    text = pc.utf8_normalize(text, "NFKD")
    if not folds:
        return pc.utf8_lower(text)
    # This is `spellings.fold` for a column. Arrow maps one letter to one, so it keeps a sharp s.
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_upper(text)), "\xdf", "ss")
    return pc.replace_substring_regex(text, MARKS_OF_CASE, r"\1\2")


def _hashed(rows: range, cells: Array, terms: Any) -> CellTerms:
    encoded = terms.dictionary_encode()
    distinct = encoded.dictionary
    spelled = distinct.cast(pa.binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(zlib.crc32, spelled), np.uint32, len(distinct))
    return CellTerms(rows, cells, encoded.indices.to_numpy(), distinct, hashes)
