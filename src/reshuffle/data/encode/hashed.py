"""These kinds of column have a feature for each hash that training met."""

import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from reshuffle._types import Array, Floats
from reshuffle.data.encode import terms
from reshuffle.data.encode.columns import Column, ColumnEntries, Entry, unseen_note
from reshuffle.data.encode.terms import CellTerms
from reshuffle.data.read.cells import Cells


@dataclass(frozen=True, eq=False)
class Hashed(Column):
    """Categories that are too many to list get a 1 for the cell's hash, if training met it."""

    #: In increasing order, one for each feature.
    hashes: Array
    #: Only to name the features: the start of each one's term, as lines of UTF-8.
    terms: Array
    hash: str
    folds: bool = field(default=True, kw_only=True)

    @property
    def width(self) -> int:
        return len(self.hashes)

    @property
    def remarks(self) -> list[str]:
        return ["categories, hashed"]

    def name_of(self, feature: int) -> str:
        term = self._term(feature)
        return f"{self.name} = {term}" if term else f"{self.name} is missing"

    def entries(self, cells: Cells) -> Iterator[ColumnEntries]:
        features = self._codes(cells)
        rows = np.flatnonzero(features >= 0)
        yield ColumnEntries(rows, features[rows], 1.0)

    def entry(self, cell: object, notes: list[str]) -> Entry | None:
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
            cell = int(cell)
        if not isinstance(cell, str | int | None) or self.may_be_marked(cell):
            return None
        return self._entry("" if cell is None else str(cell), notes)

    def unseen(self, cells: Cells) -> int:
        return int(((self._codes(cells) < 0) & ~cells.missing).sum())

    def is_sound(self) -> bool:
        hashes = self.hashes
        return (
            self.hash == terms.HASH
            and hashes.dtype == np.uint32
            and self.terms.dtype == np.uint8
            and hashes.ndim == self.terms.ndim == 1
            and bool((hashes[1:] > hashes[:-1]).all())
            and np.count_nonzero(self.terms == ord("\n")) == len(hashes) > 0
        )

    @cached_property
    def _line_ends(self) -> Array:
        return np.append(-1, np.flatnonzero(self.terms == ord("\n")))

    def _term(self, feature: int) -> str:
        line = self.terms[self._line_ends[feature] + 1 : self._line_ends[feature + 1]]
        return unicodedata.normalize("NFC", line.tobytes().decode(errors="replace"))

    def _entry(self, text: str, notes: list[str]) -> Entry:
        term = terms.category_of(text, self.folds)
        features = self._known([term])
        if term and not len(features):
            notes.append(unseen_note(self.name, 1, 1))
        return dict.fromkeys(features.tolist(), 1.0)

    def _codes(self, cells: Cells) -> Array:
        return np.concatenate([*map(self._features, terms.categories(cells, self.folds))])

    def _known(self, found: list[str]) -> Array:
        """Return the features of those terms that have one."""
        hashes = np.array([zlib.crc32(term.encode()) for term in found], np.uint32)
        features = np.searchsorted(self.hashes, hashes)
        known: Array = features[self.hashes.take(features, mode="clip") == hashes]
        return known

    def _features(self, found: CellTerms) -> Array:
        """Return the feature of each occurrence, and -1 where there is none."""
        order = np.argsort(found.hashes)  # a search for sorted keys stays in the cache
        features = np.empty(len(order), np.int32)
        features[order] = np.searchsorted(self.hashes, found.hashes[order])
        features[self.hashes.take(features, mode="clip") != found.hashes] = -1
        placed: Array = features[found.places]
        return placed


@dataclass(frozen=True, eq=False)
class Text(Hashed):
    """Each word and pair of words gets `weight (1 + ln count)`, and a row is scaled to length 1."""

    weights: Floats
    tokeniser: str

    @property
    def remarks(self) -> list[str]:
        return ["text, as hashed words and pairs of words"]

    def name_of(self, feature: int) -> str:
        return f"{self.name} has '{self._term(feature)}'"

    def entries(self, cells: Cells) -> Iterator[ColumnEntries]:
        return map(self._entries, terms.words_and_pairs(cells, self.folds))

    def unseen(self, cells: Cells) -> int:
        """New words are to be expected."""
        return 0

    def is_sound(self) -> bool:
        weights = self.weights
        return (
            super().is_sound()
            and self.tokeniser == terms.TOKENISER
            and weights.dtype == np.float32
            and weights.shape == self.hashes.shape
            and bool(np.all((weights > 0) & np.isfinite(weights)))
        )

    def _entry(self, text: str, notes: list[str]) -> Entry:
        found = self._known(terms.words_and_pairs_of(text, self.folds))
        features, counts = np.unique(found, return_counts=True)
        values = (1 + np.log(counts)) * self.weights[features]
        values /= np.linalg.norm(values)
        return dict(zip(features.tolist(), values.tolist(), strict=True))

    def _entries(self, found: CellTerms) -> ColumnEntries:
        features = self._features(found)
        known = features >= 0
        cells = found.cells[known].astype(np.int32)
        shape = len(found.rows), self.width
        counts = sparse.csr_array((np.ones(len(cells)), (cells, features[known])), shape)
        rows = np.repeat(np.arange(len(found.rows), dtype=np.int32), np.diff(counts.indptr))
        values = (1 + np.log(counts.data)) * self.weights[counts.indices]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return ColumnEntries(rows + found.rows.start, counts.indices, values)
