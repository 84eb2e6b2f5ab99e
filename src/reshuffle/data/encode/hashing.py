"""Which columns are hashed, and the second pass over the rows that finds their terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Array
from reshuffle.data.encode import terms
from reshuffle.data.encode.hashed import Hashed, Text
from reshuffle.data.encode.survey import Survey
from reshuffle.data.encode.vocabulary import Counts, Vocabulary
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.part import Batch

IDENTIFIER = "an identifier (its text hardly ever repeats)"
#: The most features that one column may have, unless the user says otherwise.
MAX_TERMS = 2**20
#: Bytes of the memory budget for a term while counting, and for a parameter while fitting.
_TERM_BYTES = 400
_PARAMETER_BYTES = 256
#: Words in a cell: of a name or title, and of a sentence.
_PHRASE = 2.5
_SENTENCE = 5.0
#: A pair or a number that only one row has teaches next to nothing, and may be private.
_MUST_REPEAT = r"[ \d]"
#: On five sets of 3,000 to 10,000 messages, this did as well as the better of 0 and 1.
_PAIR_WEIGHT = 0.6
#: Categories are identifiers unless this share of the rows has one that repeats.
_REPEATING = 0.2


@dataclass(frozen=True)
class ToHash:
    """A column whose terms are yet to be counted."""

    survey: Survey
    place: int
    missing: list[str]
    is_text: bool
    #: Whether the user named its kind, so that it is no identifier.
    named: bool = False


class Limits(NamedTuple):
    """A model with so many outputs must be fitted within `memory`."""

    memory: int
    outputs: int
    max_terms: int | None


def is_text(survey: Survey) -> bool:
    """Whether cells of several words are too varied to be categories."""
    varied = survey.variety > 0.5
    if survey.declared or survey.first is None or (survey.has_at_most(100) and not varied):
        return False
    spellings = sorted(survey.tally or ())
    sample = pa.array(spellings[:: len(spellings) // 256 + 1]) if spellings else survey.first
    words = terms.words_per_cell(sample)
    many = survey.tally is None or (varied and survey.filled >= 10)
    return words >= _SENTENCE or (words >= _PHRASE and many)


def find_labels(batch: Batch, places: list[int]) -> int | None:
    """If the last of these columns holds text: the only other that looks like its labels."""

    def is_varied(cells: Cells) -> bool:
        return 2 * len(cells.spellings[0]) > len(cells)

    last = batch.columns[places[-1]]
    if last.forms or not is_varied(last) or last.missing.all():
        return None
    if terms.words_per_cell(last.array.drop_null()[:256]) < _PHRASE:
        return None
    few = [place for place in places if not is_varied(batch.columns[place])]
    filled = [place for place in few if not batch.columns[place].missing.all()]
    return filled[0] if len(filled) == 1 else None


def hash_columns(
    wanted: list[ToHash], batches: Iterable[Batch], limits: Limits, notes: list[str]
) -> list[Hashed | str]:
    """For each column, its features or why it has none."""
    memory, outputs, max_terms = limits
    capacity = max(min(memory // _TERM_BYTES // len(wanted), max(max_terms or 0, MAX_TERMS)), 1)
    vocabularies = [Vocabulary(capacity) for _ in wanted]
    for batch in (batch for batch in batches if batch.rows):
        for column, vocabulary in zip(wanted, vocabularies, strict=True):
            split = terms.words_and_pairs if column.is_text else terms.categories
            for found in split(batch.columns[column.place]):
                vocabulary.add(found)

    usable = [_usable(*pair) for pair in zip(wanted, vocabularies, strict=True)]
    sharing = max(sum(isinstance(counts, Counts) for counts in usable), 1)
    most = max(min(memory // _PARAMETER_BYTES // outputs // sharing, max_terms or MAX_TERMS), 1)
    columns: list[Hashed | str] = []
    for column, vocabulary, counts in zip(wanted, vocabularies, usable, strict=True):
        if isinstance(counts, str):
            columns.append(counts)
            continue
        columns.append(_column(column, counts.commonest(most)))
        if vocabulary.overflowed or len(counts.hashes) > most:
            kept = min(len(counts.hashes), most)
            kind = "words and pairs" if column.is_text else "categories"
            notes.append(f"{column.survey.name!r}: kept only its {kept:,} commonest {kind}")
    return columns


def _usable(column: ToHash, vocabulary: Vocabulary) -> Counts | str:
    counts, survey = vocabulary.counts(), column.survey
    repeated = counts.rows > 1
    if column.is_text:
        counts = counts.take(np.flatnonzero(repeated | ~_matching(counts, _MUST_REPEAT)))
        if not len(counts.hashes) or not (column.named or repeated.any()):
            return "text in which no word repeats"
        return counts
    filled = _matching(counts, ".")
    if not column.named and counts.rows[repeated & filled].sum() < _REPEATING * survey.filled:
        return IDENTIFIER
    return counts


def _column(column: ToHash, counts: Counts) -> Hashed:
    shared = column.survey.name, column.place, counts.hashes, _lines(counts.terms), terms.HASH
    if not column.is_text:
        return Hashed(*shared, missing=column.missing)
    weights = 1 + np.log((1 + column.survey.filled) / (1.0 + counts.rows))
    weights[_matching(counts, " ")] *= _PAIR_WEIGHT
    weights = np.maximum(weights, _PAIR_WEIGHT).astype(np.float32)
    return Text(*shared, weights, terms.TOKENISER, missing=column.missing)


def _matching(counts: Counts, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(counts.terms, pattern).to_numpy(zero_copy_only=False)
    return found


def _lines(strings: Any) -> Array:
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(strings)], strings), "\n")
    return np.append(np.frombuffer(joined[0].as_buffer(), np.uint8), np.uint8(ord("\n")))
