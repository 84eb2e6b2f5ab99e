"""This module finds when each row was recorded and whose it is, which a fair score must respect.

They are found from their names and contents, never from the order of the rows.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from reshuffle._types import Floats
from reshuffle.data.encode import terms
from reshuffle.data.encode.columns import Category, Column
from reshuffle.data.encode.hashed import Hashed, Text
from reshuffle.data.encode.reading import FormReading
from reshuffle.data.encode.survey import Survey
from reshuffle.data.read.dates import MONTHS, iso_text, unix_ticks
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.spellings import DATES, FORMS, NUMBERS, Form, name_words

#: The parts of a year, the usual first, by the words that name them.
PARTS_OF_A_YEAR = {
    "month": "month|mo|mon|mnth|monat|mes|mês|mois|mese|maand",
    "quarter": "quarter|qtr|quartal|trimestre",
    "week": "week|wk|woche|semana|semaine",
}
_YEAR = r"\b(year|yr|jahr|año|ano|anno|année|annee|jaar)\b"
_RUNNING_COUNT = re.compile(
    r"quarter|month|week|year ?month|yyyymm|(.* )?(date|datetime|timestamp)"
)
_UNIX_TIME = re.compile(r"\b(ts|at|time(stamp)?|epoch|unix\w*|utc|created)\b")
#: These dates describe a person or a thing, and not when its row was recorded.
_NOT_OF_THE_ROW = re.compile(r"birth|\b(dob|born|built|founded)\b|expir")
_PLAINLY_TIME = re.compile(r"date|time|timestamp|datetime|date time|day|ds")
#: A column is taken for the time only if this share of the rows has one.
_FILLED = 0.8
#: The least number of different dates, and of years, that is taken for a time.
_FEWEST_DATES = 3
_FEWEST_YEARS = 5

_NAMES_IDENTIFIER = re.compile(
    r"(.* )?(u?u?id|guid|identifier|nr|e ?mail)|id .*|[psc]id|name|(account|client|customer|host|"
    r"household|member|participant|patient|person|policy|respondent|shop|store|student|"
    r"subj(ect)?|user) ?(id|key|code|name|no|number)?"
)
_CODE = re.compile(r"[A-Za-z]+[-_ ]?\d+")
#: The least number of values of an identifier: by its name, of codes such as C17, and of any text.
_FEWEST_NAMED = 10
_FEWEST_CODES = 50
_FEWEST_WORDS = 200


@dataclass(frozen=True)
class Timeline(Column):
    """This column gives each row's time: a date, a number, or a year and its part, as in 202403."""

    form: Form
    #: The kind of that part, and the place of its column.
    cycle: str = ""
    cycle_place: int = 0
    #: Whether the user named it.
    named: bool = False

    def times(self, batch: RowBatch) -> Floats:
        times = self.cells(batch).read(self.form)
        if not self.cycle:
            return times
        spellings, places = batch.columns[self.cycle_place].distinct
        parts: Floats = np.array([_ordinal(text or "") for text in spellings.to_pylist()])[places]
        parts += 100 * times
        return parts

    def shown(self, time: float) -> str:
        if not self.cycle:
            return iso_text(time) if self.form.name in DATES else f"{time:.12g}"
        year, part = divmod(int(time), 100)
        return f"{year}-{part:02}" if self.cycle == "month" else f"{self.cycle} {part} of {year}"


@dataclass(frozen=True)
class Groups(Column):
    """This column gives each row's group. Unless `named`, it is a feature that looks like an id."""

    named: bool

    def hashes(self, batch: RowBatch) -> Floats:
        """Return a number for each group, and NaN for a gap."""
        cells = self.cells(batch)
        return np.where(cells.missing, np.nan, terms.category_hashes(cells))


def named_time(survey: Survey, surveys: list[Survey]) -> Timeline:
    if not (reading := survey.numbers):
        cause = f"has {survey.obstacles}" if survey.filled else "is empty"
        raise ValueError(f"the time {survey.name!r} must be dates or numbers, but it {cause}")
    return Timeline(survey.name, survey.place, reading.form, *_part_of_year(survey, surveys), True)


def guessed_time(surveys: list[Survey]) -> Timeline | None:
    """Dates come before a year with its month, and that before a year or a count alone."""
    found = []
    for survey in surveys:
        words = name_words(survey.name)
        reading = _reading(survey)
        if not reading or reading.count < _FILLED * survey.rows or _NOT_OF_THE_ROW.search(words):
            continue
        time = Timeline(survey.name, survey.place, reading.form, *_part_of_year(survey, surveys))
        values = len(reading.extremes)  # all of them, unless there are many
        if reading.form.name in DATES:
            kind = 3 if values >= _FEWEST_DATES else 0
        elif time.cycle:
            parts = next(len(s.tally or ()) for s in surveys if s.place == time.cycle_place)
            kind = 2 if values * parts >= _FEWEST_DATES else 0
        else:
            kind = int(_counts_time(words, reading, values))
        if kind:
            rank = kind, bool(_PLAINLY_TIME.fullmatch(words)), reading.count, -survey.place
            found.append((rank, time))
    return max(found)[1] if found else None


def _counts_time(words: str, reading: FormReading, values: int) -> bool:
    """Twelve months or four quarters without their year are seasons."""
    if reading.form.name not in NUMBERS or values < _FEWEST_YEARS:
        return False
    if _UNIX_TIME.search(words) and unix_ticks(reading.low, reading.high):
        return True
    if words in ("time", "period"):  # as 2024.25 or 202403
        return any(1800 * size <= reading.low <= reading.high <= 2200 * size for size in (1, 100))
    return bool(re.fullmatch(_YEAR, words) or (_RUNNING_COUNT.fullmatch(words) and values > 12))


def _part_of_year(year: Survey, surveys: list[Survey]) -> tuple[str, int]:
    """Return the kind and place of a year's part, as `arrival month` is of `arrival year`."""
    stems = re.split(_YEAR, name_words(year.name))
    if len(stems) == 3 and "point" in year.best(FORMS):
        for cycle, names in PARTS_OF_A_YEAR.items():
            pattern = f"{re.escape(stems[0])}({names})( number)?{re.escape(stems[2])}"
            for survey in surveys:
                if re.fullmatch(pattern, name_words(survey.name)) and _holds_ordinals(survey):
                    return cycle, survey.place
    return "", 0


def _holds_ordinals(survey: Survey) -> bool:
    return bool(survey.tally) and all(_ordinal(text) <= 53 for text in survey.tally or ())


def _ordinal(text: str) -> float:
    """Return the number of 3, 03, Q3 or March."""
    if number := re.fullmatch(r"[A-Za-z]? ?([0-9]{1,2})(\.0*)?", text):
        return float(number[1])
    months = [month[:3] for month in MONTHS.split()]
    return months.index(text[:3].lower()) + 1.0 if text[:3].lower() in months else np.nan


def guessed_groups(surveys: list[Survey], columns: list[Column]) -> Groups | None:
    """Return the column that most plainly looks like an identifier and repeats, if any does."""
    kinds = {column.place: column for column in columns}
    found = []
    for survey in surveys:
        column = kinds.get(place := survey.place)
        values = np.inf if survey.tally is None else len(survey.tally)
        is_category = isinstance(column, Category | Hashed) and not isinstance(column, Text)
        if is_named := bool(_NAMES_IDENTIFIER.fullmatch(name_words(survey.name))):
            qualifies = values >= _FEWEST_NAMED and (is_category or _repeats(survey))
        elif qualifies := is_category and values >= _FEWEST_CODES:
            qualifies = values >= _FEWEST_WORDS or all(map(_CODE.fullmatch, survey.examples))
        if qualifies:
            found.append(((is_named, values, -place), Groups(survey.name, place, named=False)))
    return max(found)[1] if found else None


def _repeats(survey: Survey) -> bool:
    if (reading := _reading(survey)) is None:
        return not survey.hardly_repeats
    is_crowded = reading.high - reading.low < 0.9 * reading.count
    return reading.whole and (is_crowded or not survey.hardly_repeats)


def _reading(survey: Survey) -> FormReading | None:
    """Return None also for an ambiguous column, which may be why the user has dropped it."""
    with suppress(ValueError):
        return survey.numbers
    return None
