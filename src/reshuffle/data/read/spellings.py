"""The ways in which text spells numbers, dates, categories and nothing at all."""

import re
import unicodedata
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.read.database import connect

MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n"])
PADDING = " \t\r\n\0\xa0\u2009\u202f\u3000\ufeff"
NUMBERS = ("point", "comma")
"""The forms of a number, named by the decimal mark."""
DATES = ("day", "month")
"""The forms of a date, named by what 01/02/2024 starts with. Both read 2024-01-31."""

_MISSING = pa.array(sorted(MISSING))
# Exports write ="007" to keep a spreadsheet from reformatting the cell.
_FORMULA = r'^="([^"]*)"$'
_WITH_UNIT = (
    r"^(?P<before>[-+(]*)(?P<currency>\p{Sc}?) ?"
    r"(?P<number>[-+(]*[\d.,][\d.,' ]*?(?:[eE][-+]?\d+)?[-)]?) ?"
    r"(?P<unit>(?:[\p{L}\p{Sc}%°][^\d\s()]*[23]?)?)(?P<after>\)?)$"
)
_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/., ]+\d\d|[A-Za-z]{3,9}[-. ]+\d|(19|20)\d\d(\d{4}|-\d\d)$)"
# Day 25569 is 1970-01-01. A format that fails is slow, so a cell meets only those that may fit.
_DAYS = r"""
with spaced as (select cell, regexp_replace(cell, '[-/., ]+', ' ', 'g') as words from cells),
split as (
    select cell, words, regexp_extract(words, '^\w+ \w+ \d\d(\d\d)?\b') as day,
        trim(words[length(day) + 1:]) as clock from spaced)
select 25569 + case
    when regexp_matches(cell, '^\d{{4}}-.*:.*[-+]\d') then epoch(try_cast(cell as timestamptz))
    when regexp_matches(cell, '^(19|20)\d{{6}}$') then epoch(try_strptime(cell, '%Y%m%d'))
    when regexp_matches(cell, '^(19|20)\d\d-\d\d$') then epoch(try_strptime(cell, '%Y-%m'))
    when regexp_matches(cell, '^\d{{4}}[-/.]')
        then epoch(try_cast(regexp_replace(cell, '^(\d+)\.(\d+)\.', '\1-\2-') as timestamp))
    when regexp_matches(words, '^[A-Za-z]+ \d{{4}}$')
        then epoch(try_strptime(words, ['%b %Y', '%B %Y']))
    when day != '' then
        epoch(case when day like '% __' then try_strptime(day, {short})
            else try_strptime(day, {long}) end)
        + case when clock = '' then 0
            when clock ilike '%m' then epoch(try_strptime(clock, ['%I:%M:%S %p', '%I:%M %p'])::time)
            else epoch(try_cast(replace(clock, ' ', '.') as time)) end
    end / 86400 from split
"""
_NUMBER_LIKE = re.compile(
    r"[^\w<>=]{0,3}\d[\d\W]*([eET][\d\W]+)?( ?[^\W\d]{1,3}[23]?)?\W*"
    r"|(\d+\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d[\d\W]+([ap]m)?",
    re.IGNORECASE,
)


class Form(NamedTuple):
    """How a column spells its values: one of `NUMBERS` or `DATES`, and a unit or currency."""

    name: str = "point"
    unit: str = ""


def key(text: str) -> str:
    """What identifies a category, however its accents, spaces and capitals were typed.

    Case counts only in short codes, such as the genotypes Aa and AA.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())
    return text.casefold() if len(text) > 3 or text.casefold() in ("yes", "no") else text


def name_key(name: str) -> str:
    """What identifies a column: letter case never matters either."""
    return key(name.strip(PADDING)).casefold()


def as_text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def number_like(text: str) -> bool:
    """Whether a cell has the shape of a number or a date, in any form."""
    return len(text) < 60 and _NUMBER_LIKE.fullmatch(text) is not None


def any_match(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def bare(cell: str) -> str:
    """One cell without its padding, or the formula around it."""
    cell = cell.strip(PADDING)
    return re.sub(_FORMULA, r"\1", cell).strip(PADDING) if cell.startswith('="') else cell


def all_bare(text: Any) -> Any:
    """`bare` for a column."""
    text = pc.utf8_trim(text, PADDING)
    if pc.any(pc.starts_with(text, '="')).as_py():
        text = pc.utf8_trim(pc.replace_substring_regex(text, _FORMULA, r"\1"), PADDING)
    return text


def cleaned(text: Any) -> Any:
    """Bare, and null where missing."""
    text = all_bare(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), None, text)


def split_units(text: Any) -> tuple[Any, Any]:
    """'-$1,200' gives '-1,200' and '$'. Both are null if the text is not shaped like a number."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[\u2212\u2013]", "-")
        text = pc.replace_substring(text, "\u2019", "'")
    before, currency, number, unit, after = pc.extract_regex(text, _WITH_UNIT).flatten()
    join = pc.binary_join_element_wise
    return join(before, number, after, ""), join(currency, unit, "")


def parse(text: Any, form: Form) -> Any:
    """Cleaned text as floats, null where it is not of this form."""
    return (_numbers if form.name in NUMBERS else _dates)(text, form)


def _numbers(text: Any, form: Form) -> Any:
    mark, other = (".", ",") if form.name == "point" else (",", ".")
    grouped = rf"[1-9]\d{{0,2}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}}"
    size = rf"(({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    plain = f"^[-+]?{size}$"
    adorned = pc.invert(pc.match_substring_regex(text, plain)).fill_null(False)
    if pc.any(adorned).as_py():  # taking a cell apart costs ten times as much as matching it
        odd, units = split_units(text.filter(adorned))
        odd = pc.replace_substring_regex(odd, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        valid = pc.and_(
            pc.match_substring_regex(odd, plain), pc.is_in(units, pa.array(["", form.unit]))
        )
        text = pc.replace_with_mask(text, adorned, pc.if_else(valid, odd, None))
    for old, new in (other, ""), (" ", ""), ("'", ""), (mark, "."):
        text = pc.replace_substring(text, old, new)
    return text.cast(pa.float64())


def _dates(text: Any, form: Form) -> Any:
    if not any_match(text, _DATE_LIKE):
        return pa.nulls(len(text), pa.float64())
    days = ["%d %m" if form.name == "day" else "%m %d", "%d %b", "%d %B", "%b %d", "%B %d"]
    formats = {"short": [f"{day} %y" for day in days], "long": [f"{day} %Y" for day in days]}
    with connect() as database:
        database.register("cells", pa.table({"cell": text}))
        return database.sql(_DAYS.format(**formats)).to_arrow_table()[0]
