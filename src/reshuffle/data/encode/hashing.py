"""This module chooses the columns to hash, and finds their terms in a second pass."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Array
from reshuffle.data.encode import terms
from reshuffle.data.encode.hashed import Hashed, Text
from reshuffle.data.encode.survey import FEW, Survey
from reshuffle.data.encode.vocabulary import Counts, Vocabulary
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.source import Source

IDENTIFIER = "an identifier (its text hardly ever repeats)"
#: The most features that one column may have, unless the user says otherwise.
MAX_TERMS = 2**20
#: Bytes of the memory budget for a term while counting, and for a parameter while fitting.
_TERM_BYTES = 400
_PARAMETER_BYTES = 256
#: Words in a cell: of a name or title, and of a sentence.
_PHRASE = 2.5
_SENTENCE = 5.0
#: Cells in which words are counted.
_SAMPLE = 256
#: A pair or a number that only one row has teaches next to nothing, and may be private.
_MUST_REPEAT = r"[ \d]"
#: On five sets of 3,000 to 10,000 messages, this did as well as the better of 0 and 1.
_PAIR_WEIGHT = 0.6
#: Categories are identifiers unless this share of the rows has one that repeats.
_REPEATING = 0.2


class ToHash(NamedTuple):
    """This column's terms are yet to be counted."""

    survey: Survey
    is_text: bool
    #: Whether the user named its kind, so that it is no identifier.
    named: bool = False


def is_text(survey: Survey) -> bool:
    """Say whether cells of several words are too varied to be categories."""
    varied = survey.variety > 0.5
    if survey.declared or survey.first is None or (survey.has_at_most(FEW) and not varied):
        return False
    spellings = sorted(survey.tally or ())
    sample = pa.array(spellings[:: len(spellings) // _SAMPLE + 1]) if spellings else survey.first
    many = survey.tally is None or (varied and survey.filled >= 10)
    return terms.words_per_cell(sample) >= (_PHRASE if many else _SENTENCE)


def find_labels(source: Source, batch: RowBatch, places: list[int]) -> int | None:
    """If the last of these columns holds text, return the only other that looks like its labels."""

    def holds_text(place: int) -> bool:
        survey = Survey(source, place)
        survey.add(batch.columns[place])
        return is_text(survey)

    *others, last = places
    if batch.columns[last].forms or not holds_text(last):
        return None
    filled = [j for j in others if not batch.columns[j].missing.all()]
    found = [j for j in filled if 2 * len(batch.columns[j].spellings[0]) <= batch.rows]
    if not found and batch.rows <= FEW:  # as with long texts: too few rows for labels to repeat
        found = [j for j in filled if not holds_text(j)]
    return found[0] if len(found) == 1 else None


def hash_columns(
    wanted: list[ToHash],
    batches: Iterable[RowBatch],
    max_terms: int,
    memory: int,
    outputs: int,
    notes: list[str],
) -> list[Hashed | str]:
    """Return each column's features, or why it has none. So many `outputs` must fit in `memory`."""
    capacity = min(memory // _TERM_BYTES // len(wanted), max(max_terms, MAX_TERMS))
    vocabularies = [Vocabulary(max(capacity, 1)) for _ in wanted]
    for batch in batches:
        for column, vocabulary in zip(wanted, vocabularies, strict=True):
            split = terms.words_and_pairs if column.is_text else terms.categories
            for found in split(batch.columns[column.survey.place]):
                vocabulary.add(found)

    usable = [_usable(*pair) for pair in zip(wanted, vocabularies, strict=True)]
    count = max(sum(isinstance(counts, Counts) for counts in usable), 1)
    most = max(min(memory // _PARAMETER_BYTES // outputs // count, max_terms), 1)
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
    """Return the terms that may become features, or why there are none."""
    counts = vocabulary.counts()
    repeated = counts.rows > 1
    if column.is_text:
        counts = counts.take(np.flatnonzero(repeated | ~_matching(counts, _MUST_REPEAT)))
        if not len(counts.hashes) or not (column.named or repeated.any()):
            return "text in which no word repeats"
        return counts
    repeating_rows = counts.rows[repeated & _matching(counts, ".")].sum()
    if not column.named and repeating_rows < _REPEATING * column.survey.filled:
        return IDENTIFIER
    return counts


def _column(column: ToHash, counts: Counts) -> Hashed:
    survey = column.survey
    shared = survey.name, survey.place, counts.hashes, _lines(counts.terms), terms.HASH
    if not column.is_text:
        return Hashed(*shared, missing=survey.marks)
    weights = 1 + np.log((1 + survey.filled) / (1.0 + counts.rows))  # smoothed idf
    weights[_matching(counts, " ")] *= _PAIR_WEIGHT
    weights = np.maximum(weights, _PAIR_WEIGHT).astype(np.float32)
    return Text(*shared, weights, terms.TOKENISER, missing=survey.marks)


def _matching(counts: Counts, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(counts.terms, pattern).to_numpy(zero_copy_only=False)
    return found


def _lines(strings: Any) -> Array:
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(strings)], strings), "\n")
    return np.append(np.frombuffer(joined[0].as_buffer(), np.uint8), np.uint8(ord("\n")))
