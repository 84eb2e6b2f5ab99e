"""Text spells numbers, categories and nothing at all in many ways."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n"])
PADDING = " \t\r\n\0\xa0\u2009\u202f\u3000\ufeff"
NUMBERS = ("point", "comma")
"""The forms of a number, named by the decimal mark."""
DATES = ("day", "month")
"""The forms of a date, named by what 01/02/2024 starts with. Both read 2024-01-31."""
DURATION = "duration"
DURATIONS = (DURATION, "stopwatch")
"""The forms of a duration or a time of day: 12:30 is hours and minutes, or minutes and seconds."""
FORMS = (*DATES, *NUMBERS, *DURATIONS)
#: The dot of a Turkish capital I, and a Greek accent, in decomposed lower case.
MARKS_OF_CASE = "(i)\u0307|([\u03b1-\u03c9]\u0308?)\u0301"

# Exports write ="007" to keep a spreadsheet from reformatting the cell.
_FORMULA = r'^="([^"]*)"$'
_OPENS_FORMULA = pc.MatchSubstringOptions('="')
_TRIM = pc.TrimOptions(PADDING)
_STARTS_AS_NUMBER = r"^[-+( $]*[\d.,[:^ascii:]]"
_WITH_UNIT = (
    r"^(?P<before>[-+(]*)(?P<currency>\p{Sc}?) ?"
    r"(?P<number>[-+(]*[\d.,][\d.,' ]*?(?:[eE][-+]?\d+)?[-)]?) ?"
    r"(?P<unit>(?:/?[\p{L}\p{Sc}%°][^\d\s()]*[23]?)?)(?P<after>\)?)$"
)
_NUMBER_LIKE = re.compile(
    r"[^\w<>=]{0,3}\d[\d\W]*([eETW][\d\W]+){0,2}( ?[^\W\d]{1,3}[23]?)?\W*"
    r"|(\d+\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d[\d\W]+([ap]m)?",
    re.IGNORECASE,
)


class Form(NamedTuple):
    """A column spells its values in one of the `FORMS`, perhaps with a unit or currency."""

    name: str = "point"
    unit: str = ""
    converts: bool = True
    """Whether 1.2K, or grams among kilograms, are converted. Otherwise they are missing."""


def key(text: str) -> str:
    """Return one spelling of a text, however its accents and spaces were typed."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())


def fold(text: str) -> str:
    """Fold letter case as Unicode does, and undo what capitals do to Turkish and Greek.

    Turkish has two letters i, and Greek capitals drop their accents.
    """
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFD", text).upper().casefold()
    return unicodedata.normalize("NFC", re.sub(MARKS_OF_CASE, r"\1\2", folded))


@lru_cache(2**14)
def name_key(name: str) -> str:
    """Return what identifies a column, for which letter case never matters either."""
    return fold(key(name.strip(PADDING)))


def name_words(name: str) -> str:
    """Return the words of a column's name, in lower case and parted by single spaces."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()


def listed(items: Sequence[str], most: int = 3) -> str:
    """Return the first few items, quoted."""
    shown = ", ".join(repr(item[:40]) for item in items[:most])
    return shown + ", ..." * (len(items) > most)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def as_text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def number_like(text: str) -> bool:
    """Say whether a cell has the shape of a number or a date, in any form."""
    return len(text) < 60 and _NUMBER_LIKE.fullmatch(text) is not None


def any_match(text: Any, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def bare(cell: str) -> str:
    """Return one cell without its padding, or the formula around it."""
    cell = cell.strip(PADDING)
    return re.sub(_FORMULA, r"\1", cell).strip(PADDING) if cell.startswith('="') else cell


def all_bare(text: Any) -> Any:
    """Do what `bare` does, to a whole column."""
    text = pc.utf8_trim(text, options=_TRIM)
    if pc.starts_with(text, options=_OPENS_FORMULA).true_count:
        text = pc.utf8_trim(pc.replace_substring_regex(text, _FORMULA, r"\1"), PADDING)
    return text


def among(text: Any, spellings: frozenset[str]) -> Any:
    """Say which bare cells are one of these lower-case spellings."""
    return pc.is_in(pc.utf8_lower(text), options=_lookup(spellings))


@lru_cache(64)
def _lookup(spellings: frozenset[str]) -> Any:
    return pc.SetLookupOptions(pa.array(list(spellings), pa.string()))


def _split_units(text: Any) -> tuple[Any, Any]:
    """'-$1,200' gives '-1,200' and '$'. Both are null if the text is not shaped like a number."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[\u2212\u2013]", "-")
        text = pc.replace_substring(text, "\u2019", "'")
    before, currency, number, unit, after = pc.extract_regex(text, _WITH_UNIT).flatten()
    join = pc.binary_join_element_wise
    return join(before, number, after, ""), join(currency, unit, "")


def parse_numbers(text: Any, form: str) -> tuple[Any, Any]:
    """Read bare text as floats, null where not of this form, and return any units too."""
    if not any_match(text, _STARTS_AS_NUMBER):  # compiling the other patterns takes a millisecond
        return pa.nulls(len(text), pa.float64()), None
    mark, other = (".", ",") if form == "point" else (",", ".")
    grouped = rf"[1-9]\d{{0,2}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}}"
    size = rf"(({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    plain = f"^[-+]?{size}$"
    adorned = pc.invert(pc.match_substring_regex(text, plain)).fill_null(False)
    units = None
    if pc.any(adorned).as_py():  # taking a cell apart costs ten times as much as matching it
        odd, units = _split_units(text.filter(adorned))
        odd = pc.replace_substring_regex(odd, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        valid = pc.match_substring_regex(odd, plain)
        text = pc.replace_with_mask(text, adorned, pc.if_else(valid, odd, None))
        units = pc.if_else(valid, units, None)
        units = pc.replace_with_mask(pa.nulls(len(text), pa.string()), adorned, units).fill_null("")
    for old, new in (other, ""), (" ", ""), ("'", ""), (mark, "."):
        text = pc.replace_substring(text, old, new)
    return text.cast(pa.float64()), units
