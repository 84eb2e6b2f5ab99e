"""The survey of a column decides its kind."""

import math
import re
from dataclasses import dataclass, replace

from reshuffle import _rounding
from reshuffle.data.encode.columns import MISSING_LEVEL, Category, Column, Number
from reshuffle.data.encode.hashing import IDENTIFIER, ToHash, is_text
from reshuffle.data.encode.levels import codes_like_gaps, levels, stated_values
from reshuffle.data.encode.reading import FormReading
from reshuffle.data.encode.sentinels import sentinel_note, unless_stated
from reshuffle.data.encode.survey import Conventions, Survey
from reshuffle.data.read.source import Source
from reshuffle.data.read.spellings import DATES, NUMBERS, as_text

_IDENTIFIER = re.compile(
    r"\b(u?u?id|guid|identifier|(?<!of )code|serial|sku|isbn|ssn|(tele)?phone|row.?names?)\b"
    r"|^(column 1|unnamed: .*|\.\.\.1)$"
)
#: These may also name an amount, as in "atomic number" or "paid".
_COUNTER = re.compile(
    r"((?<!pa)(?<!\bb)(?<!ac)(?<!gr)(?<!lip)(?<![lq]u)(?<![oa]l)id|key|index|idx|number|nummer|#"
    r"|\b(s?l?n[or]|num|ref|record|obs(ervation)?|case|instant|row(num)?)"
    r"|^(account|customer|invoice|participant|patient|respondent|subject|ticket|user))\W*$"
)
_PADDED = re.compile(r"0\d{2,}")


@dataclass
class Context:
    """The choice of a column's kind may consult these, and adds to the notes."""

    source: Source
    conventions: Conventions
    notes: list[str]

    def sentinels(self, reading: FormReading, place: int) -> list[float]:
        return unless_stated(reading.sentinels(), self.source.not_missing[place])


def feature(survey: Survey, place: int, context: Context) -> Column | ToHash | str:
    """Return the column as a feature, or why it is none."""
    if not survey.filled:
        return "empty"
    if place in context.source.row_labels:
        return "an identifier"
    reading = None if survey.declared else survey.numbers(context.conventions)
    if reading and _is_identifier(survey, reading, context.source):
        return "an identifier"
    if reading and not are_codes(survey, reading):
        return _number(survey, reading, place, context)
    if survey.looks_numeric and not (reading or survey.declared):
        context.notes.append(
            f"{survey.name!r} is not read as numbers, because of {survey.obstacles}"
        )
    if (wordy := is_text(survey)) or survey.tally is None:
        return ToHash(survey, place, context.source.missing[place], is_text=wordy)
    return IDENTIFIER if survey.hardly_repeats else category(survey, place, context)


def text(survey: Survey, place: int, context: Context) -> ToHash | str:
    marks = context.source.missing[place]
    return ToHash(survey, place, marks, is_text=True, named=True) if survey.filled else "empty"


def category(survey: Survey, place: int, context: Context) -> Category | ToHash | str:
    marks = context.source.missing[place]
    if survey.tally is None:
        return ToHash(survey, place, marks, is_text=False, named=True)
    kept = stated_values(survey.declared, context.source.not_missing[place])
    kept |= codes_like_gaps(survey)
    filled = survey.filled + sum(n for text, n in survey.gaps.items() if text.lower() in kept)
    found = levels(survey, kept)
    if filled < survey.rows:
        found.insert(0, MISSING_LEVEL)
    return "constant" if len(found) == 1 else Category(survey.name, place, found, missing=marks)


def are_codes(survey: Survey, reading: FormReading) -> bool:
    """Say whether the cells are repeated whole numbers, too long for a float to tell apart."""
    if max(reading.high, -reading.low) <= 2**53 or survey.hardly_repeats:
        return False
    return all(re.fullmatch(r"-?\d+", text) for text in survey.tally or "?")


def mean_and_scale(survey: Survey, reading: FormReading, marks: list[float]) -> tuple[float, float]:
    """The scale is 0 if the values are constant but for rounding."""
    moments = reading.moments(without=marks)
    if not moments.deviation < math.inf or 0 < reading.high - reading.low < 1e-150:
        raise ValueError(
            f"column {survey.name!r} runs from {reading.low:g} to {reading.high:g}, "
            "which is too large or too small to square: rescale it"
        )
    level = _rounding.noise_level(survey.precision)
    constant = _rounding.is_constant(moments.mean, moments.deviation, level)
    return (reading.span(marks)[0], 0.0) if constant else (moments.mean, moments.deviation)


def _number(survey: Survey, reading: FormReading, place: int, context: Context) -> Number | str:
    name = survey.name
    form = reading.form
    notes = context.notes
    notes += survey.unread_note(reading)
    # With a flag of its own, a value that was no mark after all still gets its own effect.
    if marks := context.sentinels(reading, place):
        notes.append(sentinel_note(name, marks))
    flagged = reading.count < survey.rows or bool(marks)
    mean, scale = mean_and_scale(survey, reading, marks)
    if not (scale or flagged):
        return "constant"
    if codes := list(filter(_PADDED.fullmatch, survey.examples)):
        notes.append(
            f"{name!r} is read as numbers; if cells such as {codes[0]!r} are codes, "
            "name it with --categorical"
        )
    rivals = DATES if form.name in DATES else NUMBERS
    proven = form.name != "point" and (len(survey.best(rivals)) == 1 or rivals in survey.doubts)
    missing = [*context.source.missing[place], *map(as_text, marks)]
    column = Number(name, place, form, mean, scale or 1.0, flagged, reading.whole, proven)
    span = reading.span(without=marks)
    limits = Number.limits_around(span) if scale else None
    return replace(column, missing=missing, span=span, limits=limits)


def _is_identifier(survey: Survey, reading: FormReading, source: Source) -> bool:
    """Whole numbers that hardly repeat may be years or prices, so the name has to agree."""
    if reading.form.name not in NUMBERS or not reading.whole or reading.count < 5:
        return False
    if survey.variety <= 0.9 or reading.low < 0:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", survey.name).lower()
    span = reading.high - reading.low + 1
    if words == "column 1" and not source.named:
        return reading.low <= 1 and span == reading.count >= 20 and len(source.names) > 2
    dense = span <= 2 * reading.count and survey.variety >= 1
    equally_long = reading.low >= 1e4 and reading.high < 10 * reading.low
    return bool(_IDENTIFIER.search(words) or (_COUNTER.search(words) and (dense or equally_long)))
