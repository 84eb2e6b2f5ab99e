"""One field of the batches gives each sample a fingerprint, and some numbers to measure mixing by.

Of a large sample only a few cells are read, so that an audit costs far less than the loading. A
`whole` field takes its fingerprints from all cells, which tells samples apart for certain.
"""

from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from reshuffle._types import Array, Indices
from reshuffle.orders.audit.batches import Column, Layout, as_array
from reshuffle.orders.hashing import Words, digest, hashes, mixed

#: A sample of up to so many cells is read in full. Of a larger one, so many are read.
_CELLS = 64
_SKIMMED_CELLS = 32
#: Token ids are read at these places however long their batch is: the first, then ever fewer.
_TOKEN_PLACES = np.append(np.arange(20), np.geomspace(20, 2**14, 20).astype(np.int64))
#: Labels, tokens and letters are counted by their remainder under this power of two.
_KINDS = 16


class FieldPart(NamedTuple):
    """A part has a row for each sample. Its columns have one unit if they are `counts`."""

    numbers: Array
    counts: bool = False


class Fields:
    """These are all the fields of a loader's batches, or of their keys."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._layout: Layout | None = None
        self.fields: list[Field] = []

    def add(self, batch: Any, batch_size: int | None) -> int:
        """Take in one batch, and return its size."""
        self._layout = self._layout or Layout(batch, batch_size)
        columns = self._layout.columns(batch)
        if size := len(columns[0]):
            self.fields = self.fields or [Field(column, self._whole) for column in columns]
            for number, column in enumerate(columns):
                if len(column) != size:
                    raise ValueError(
                        f"the fields of a batch have the lengths {sorted({*map(len, columns)})}, "
                        "so its samples cannot be told apart. Pass `values` and `key`, which give "
                        "an entry for each sample"
                    )
                self.fields[number].add(column)
        return size

    def take(self, count: int) -> Words:
        """Return one fingerprint for each of the first `count` samples since the last call."""
        words = (field.take(count) for field in self.fields)
        return reduce(lambda total, more: mixed(total) + more, words)


class Field:
    """A field gathers a column from each batch, and hands over what it has drawn from them."""

    def __init__(self, first: Column, whole: bool) -> None:
        self._whole = whole
        entry = _entry(next((entry for entry in first if entry is not None), ""))
        self._is_text = entry.dtype.kind not in "biuf"
        is_integer = entry.dtype.kind in "iu" and entry.itemsize > 1
        self._is_tokens = is_integer and entry.ndim == 1
        self._counted = self._is_text or self._is_tokens or (is_integer and entry.ndim == 0)
        self._width = entry.size
        if entry.size > _CELLS:
            self._width = len(_places(entry.size, _SKIMMED_CELLS, False, 0))
        self._padding, self._is_reversed, self._prompt = 0, False, 0
        if self._is_tokens:
            self._width = int(np.searchsorted(_TOKEN_PLACES, 2 * entry.size))
            if not isinstance(first, list):
                self._is_reversed = _is_padded_in_front(first)
                rows = first[:, ::-1] if self._is_reversed else first
                self._padding, self._prompt = _padding(rows), _prompt(rows)
        self._is_new = True
        self._cells: list[Array] = []
        self._fingerprints: list[Words] = []
        #: This is set once some cell has been left out of a fingerprint.
        self.skimmed = False

    def add(self, column: Column) -> None:
        """Keep copies, for a loader may write its next batch over this one."""
        if self._is_text:
            texts = [text if isinstance(text, str | bytes) else str(text) for text in column]
            self._fingerprints.append(np.fromiter(map(hash, texts), np.int64).view(np.uint64))
            self._cells.append(_letters(texts))
            return
        rows = _rows(column) if isinstance(column, list) else column.reshape(len(column), -1)
        length = rows.shape[1]
        if length <= self._width and not self._is_tokens:
            cells = rows.copy()
        else:
            places = _places(length, self._width, self._is_tokens, self._prompt)
            cells = rows.take(~places if self._is_reversed else places, 1)
            self.skimmed |= not self._whole and cells.shape[1] < length
        self._cells.append(cells - self._padding if self._padding else cells)
        if self._whole:
            rows = rows - self._padding if self._padding else rows
            self._fingerprints.append(_fingerprints(rows[:, ::-1] if self._is_reversed else rows))

    def take(self, count: int) -> Words:
        """Return the fingerprints of the first `count` samples since the last call."""
        self._taken = _stacked(self._cells, _CELLS + 1 if self._is_text else self._width)[:count]
        known, self._cells, self._fingerprints = self._fingerprints, [], []
        return np.concatenate(known)[:count] if known else _fingerprints(self._taken)

    def parts(self) -> list[FieldPart]:
        """Return those samples' cells and, where they may be labels or tokens, their counts."""
        cells = self._taken
        if self._is_new and cells.shape[1] == 1:  # a row's number is no label
            self._counted &= len(np.unique(cells)) <= max(len(cells) // 2, _KINDS)
        self._is_new = False
        if not self._counted:
            return [FieldPart(cells)]
        kinds = cells.astype(np.int64) & (_KINDS - 1)
        kinds += np.arange(0, _KINDS * len(cells), _KINDS)[:, None]
        counts = np.bincount(kinds.ravel(), minlength=_KINDS * len(cells))
        return [FieldPart(cells), FieldPart(counts.reshape(-1, _KINDS), counts=True)]


def _entry(entry: Any) -> Array:
    try:
        return as_array(entry)
    except ValueError:  # lists of lists of unequal lengths are read as they print
        return np.array("")


def _rows(column: list[Any]) -> Array:
    """Return a flat row for each sample."""
    if isinstance(column[0], int | float | np.generic) and None not in column:
        return np.array(column)[:, None]
    entries = [as_array(() if entry is None else entry).reshape(1, -1) for entry in column]
    return _stacked(entries, max(entry.size for entry in entries))


def _stacked(blocks: list[Array], width: int) -> Array:
    """Return the blocks of rows one under another, filled up with zeros to this width."""
    if all(block.shape[1] == width for block in blocks):
        return np.concatenate(blocks)
    dtype = np.result_type(np.bool_, *{block.dtype for block in blocks if block.size})
    rows = np.zeros((sum(map(len, blocks)), width), dtype)
    top = 0
    for block in blocks:
        rows[top : top + len(block), : block.shape[1]] = block
        top += len(block)
    return rows


def _padding(tokens: Array) -> int:
    """Return the id that most rows end in. Less that id, padding is zeros, which change nothing."""
    ids, counts = np.unique(tokens[:, -1:], return_counts=True)
    return int(ids[counts.argmax()]) if counts.max(initial=0) > max(len(tokens) / 3, 1) else 0


def _prompt(tokens: Array) -> int:
    """Return the length of a long start that all rows share, which says nothing about any."""
    shared = int(np.append((tokens != tokens[0]).any(axis=0), False).argmax())
    return shared if shared >= _SKIMMED_CELLS else 0


def _is_padded_in_front(tokens: Array) -> bool:
    """Padding is a run of one id at an end. A mask has such a run at both, and pads with zeros."""

    def evidence(edge: Array) -> tuple[bool, int]:
        """Return whether the run is of zeros, and in how many rows it is, if those are many."""
        filler = _padding(edge)
        rows = int((edge == filler).all(axis=1).sum())
        return (filler == 0, rows) if rows > len(edge) / 3 else (False, 0)

    return evidence(tokens[:, 1::-1]) > evidence(tokens[:, -2:])


@lru_cache(maxsize=1024)
def _places(length: int, count: int, is_tokens: bool, prompt: int) -> Indices:
    """Pick up to `count` cells from all over a row. A stride is odd, as images have even widths."""
    if not is_tokens:
        return np.arange(0, length, -(-length // max(count, 1)) | 1)
    places = _TOKEN_PLACES[:count] + prompt
    return places[places < length]


def _letters(texts: list[Any]) -> Array:
    """Return each text's length, and the codes of letters from all over it."""
    lengths = np.fromiter(map(len, texts), np.uint32)
    spread = [text[:: len(text) // _CELLS + 1] for text in texts]
    kind, code = ("S", np.uint8) if isinstance(texts[0], bytes) else ("U", np.uint32)
    return np.column_stack([lengths, np.array(spread, f"{kind}{_CELLS}")[:, None].view(code)])


def _fingerprints(rows: Array) -> Words:
    """Hash each row by multilinear hashing (Lemire and Kaser, 2014), which ignores final zeros."""
    words = np.ascontiguousarray(rows).view(f"u{min(rows.itemsize, 4)}")
    if rows.dtype.kind == "f":  # round numbers differ only in high bits, which products lose
        words = words ^ (words >> 16)
    factors = _factors(1 << words.shape[1].bit_length())[: words.shape[1]]
    return np.einsum("ij,j->i", words, factors)  # type: ignore[no-any-return]


@lru_cache(maxsize=32)
def _factors(count: int) -> Words:
    return hashes(digest(0), range(count))[0]  # type: ignore[no-any-return]
