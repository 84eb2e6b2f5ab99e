"""One column of a batch, and the forms in which its cells may spell numbers and dates."""

import re
import unicodedata
from collections import Counter
from functools import cache, cached_property
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Array, Floats

MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "\\n"])
PADDING = " \t\r\n\0\xa0\u2009\u202f\u3000\ufeff"
NUMBERS = ("point", "comma")
"""The forms of a number, named by the decimal mark."""
DATES = ("day", "month")
"""The forms of a date, named by what 01/02/2024 starts with. Both read 2024-01-31."""

_MISSING = pa.array(sorted(MISSING))
_WITH_UNIT = r"^(?P<before>[-+(]*)(?P<currency>\p{Sc}?) ?(?P<number>[-+(]*[\d.,][\d.,' ]*?"
_WITH_UNIT += (
    r"(?:[eE][-+]?\d+)?[-)]?) ?(?P<unit>(?:[\p{L}\p{Sc}%°][^\d\s()]*[23]?)?)(?P<after>\)?)$"
)
_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/., ]+\d\d|[A-Za-z]{3,9}[-. ]+\d|(19|20)\d\d(\d{4}|-\d\d)$)"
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


class Cells:
    """The cells of one column: text as the file has it, or numbers where the format is typed."""

    def __init__(self, array: Any) -> None:
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        kind = array.type
        self.typed = bool(
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        )
        try:
            self.array = array.cast(
                pa.float64() if self.typed else pa.string(), safe=not self.typed
            )
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and bytes
            self.array = pa.array([None if x is None else str(x) for x in array.to_pylist()])

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice | Array) -> "Cells":
        return Cells(self.array[rows] if isinstance(rows, slice) else self.array.filter(rows))

    @cached_property
    def distinct(self) -> tuple[Any, Array]:
        """The distinct spellings, unpadded and null where missing, and each cell's place there."""
        encoded = pc.dictionary_encode(self.array, null_encoding="encode")
        return _cleaned(encoded.dictionary.cast(pa.string())), encoded.indices.to_numpy()

    @cached_property
    def plain(self) -> Floats | None:
        """The values, NaN where missing, if all are finite numbers as a program writes them."""
        # A cast that fails is slow, so text has to show itself in the first few cells.
        if not self.typed and _cast(_cleaned(self.array[:32])) is None:
            return None
        values = _cast(self.array)
        if values is None:
            values = _cast(_cleaned(self.array))
        return None if values is None or np.isinf(values).any() else values

    @cached_property
    def missing(self) -> Array:
        if self.plain is not None:
            return np.isnan(self.plain)
        spellings, places = self.distinct
        return _numpy(spellings.is_null())[places]

    def spelled(self, text: str) -> Array:
        """Which cells hold just this text. With '', those that do not even say NA."""
        if self.typed:
            return self.missing & (not text)
        return _numpy(pc.equal(pc.utf8_trim(self.array, PADDING), text).fill_null(not text))

    def read(self, form: Form) -> Floats:
        """The values, NaN where missing or not of this form. A date is days since 1899-12-30."""
        numbers = self.plain if form.name in NUMBERS else None
        if numbers is not None and (
            self.typed or form.name == "point" or not _any(self.array, r"\.")
        ):
            return numbers
        spellings, places = self.distinct
        parse = _numbers if form.name in NUMBERS else _dates
        values = parse(spellings, form)
        return np.where(np.isfinite(values), values, np.nan)[places]

    def variety(self) -> int:
        """How many different things the filled cells hold."""
        if self.plain is not None:
            return len(np.unique(self.plain[~self.missing]))
        return int(pc.count_distinct(self.distinct[0]).as_py())

    def text(self) -> Array:
        """The unpadded spellings, None where missing."""
        spellings, places = self.distinct
        return _numpy(spellings)[places]

    def unit(self) -> str:
        """The unit or currency that most numbers here carry, or ''."""
        if self.plain is not None:
            return ""
        units = Counter(_split_units(self.distinct[0])[1].drop_null().to_pylist())
        return max(sorted(units), key=units.__getitem__, default="")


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


def _numpy(array: Any) -> Array:
    converted: Array = array.to_numpy(zero_copy_only=False)
    return converted


def _any(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _cleaned(text: Any) -> Any:
    text = pc.utf8_trim(text, PADDING)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), None, text)


def _cast(array: Any) -> Floats | None:
    try:
        return _numpy(array.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _split_units(text: Any) -> tuple[Any, Any]:
    """'-$1,200' gives '-1,200' and '$'. Both are null if the text is not shaped like a number."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[\u2212\u2013]", "-")
        text = pc.replace_substring(text, "\u2019", "'")
    before, currency, number, unit, after = pc.extract_regex(text, _WITH_UNIT).flatten()
    join = pc.binary_join_element_wise
    return join(before, number, after, ""), join(currency, unit, "")


def _numbers(text: Any, form: Form) -> Floats:
    mark, other = (".", ",") if form.name == "point" else (",", ".")
    grouped = rf"[1-9]\d{{0,2}}([{other} ']\d{{2,3}})*[{other} ']\d{{3}}"
    size = rf"(({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    bare = f"^[-+]?{size}$"
    adorned = pc.invert(pc.match_substring_regex(text, bare)).fill_null(False)
    if pc.any(adorned).as_py():  # taking a cell apart costs ten times as much as matching it
        odd, units = _split_units(text.filter(adorned))
        odd = pc.replace_substring_regex(odd, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        valid = pc.and_(
            pc.match_substring_regex(odd, bare), pc.is_in(units, pa.array(["", form.unit]))
        )
        text = pc.replace_with_mask(text, adorned, pc.if_else(valid, odd, None))
    for old, new in (other, ""), (" ", ""), ("'", ""), (mark, "."):
        text = pc.replace_substring(text, old, new)
    return _numpy(text.cast(pa.float64()))


def _dates(text: Any, form: Form) -> Floats:
    if not _any(text, _DATE_LIKE):
        return np.full(len(text), np.nan)
    days = ["%d %m" if form.name == "day" else "%m %d", "%d %b", "%d %B", "%b %d", "%B %d"]
    formats = {"short": [f"{day} %y" for day in days], "long": [f"{day} %Y" for day in days]}
    with connect() as database:
        database.register("cells", pa.table({"cell": text}))
        return _numpy(database.sql(_DAYS.format(**formats)).to_arrow_table()[0])


def connect() -> duckdb.DuckDBPyConnection:
    """A connection to the one embedded database, which never fetches or loads an extension."""
    return _database().cursor()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )


def number_like(text: str) -> bool:
    """Whether a cell has the shape of a number or a date, in any form."""
    return len(text) < 60 and _NUMBER_LIKE.fullmatch(text) is not None
