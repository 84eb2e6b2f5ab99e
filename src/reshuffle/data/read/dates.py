"""Dates are read as days since 1899-12-30 in UTC, and durations and times of day as seconds."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Floats
from reshuffle.data.read.spellings import DURATION, any_match

DAY = 86400
_ORIGIN = np.datetime64("1899-12-30")
_UNIX_DAY = 25569
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(MONTHS.split(), 1)
    for length in (3, 4, None)
}
_DATE_LIKE = (
    r"^([-+]?\d{1,6}[-/. ]\w{1,9}[-/., ]+\d|([A-Za-z]{3,9}[-., ]+){1,2}\d|\d{4}[- ]?W\d\d|\d{7,8}T"
    r"|(19|20)\d\d((\d\d){2,5}|-\d\d\d?)($|[T ])|\d{4}[- ]?([QM]\d\d?|[A-Za-z]{3,9})$"
    r"|(Q\d[- ]|\d\d?/)\d{4}$|\d{4}[年년])"
)
_DAY_AND_CLOCK = (
    r"(?is)^(?P<day>\d{4}[- ][a-z]+|.*?\d[月日월일]?)"
    r"(?P<clock>T\d.*|[, ]+\d\d?(?::\d\d|\.\d\d\b| ?[ap]\.?m\b).*|)$"
)
#: C's `ctime` writes Tue Jan  1 09:30:00 2019.
_CLOCK_BEFORE_YEAR = r"^(\w+ \w+ +\d+)( \d+:.*) (\d{4})$"
_CLOCK = re.compile(
    r"[T, ]+(\d\d?)(?::?(\d\d)(?::?(\d\d))?)?([.,]\d+)? ?(?:([ap])\.?m\.?)? ?(?:Z|UTC|GMT)? ?"
    r"(?:([-+\u2212])(\d\d?)(?::?(\d\d))?)?(?: ?UTC| ?\[.*\])?",
    re.IGNORECASE,
)
_SIZE = r"\d+(?:\.\d+)?"
_SECONDS = r"(?P<s>[0-5]\d(?:\.\d+)?)"
_UNITS = {
    "y": "(?i:yrs?|years?)",
    "mo": "(?i:mos?|months?)",
    "w": "w|(?i:wks?|weeks?)",
    "d": "d|(?i:days?)",
    "h": "h|(?i:hrs?|hours?)",
    "m": "m|(?i:mins?|minutes?)",
    "s": "s|(?i:secs?|seconds?)",
}
_IN_WORDS = "".join(
    rf"(?:(?P<{part}>{_SIZE}) ?(?:{words})(?:,? (?:and )?)?)?" for part, words in _UNITS.items()
)
_SPELLINGS = (
    rf"^(?:(?P<d>-?\d+) days?,? ?)?(?:\+?(?P<h>\d+):(?P<m>[0-5]\d):{_SECONDS})?$",
    rf"^P(?:(?P<d>{_SIZE})D)?(?:T(?:(?P<h>{_SIZE})H)?(?:(?P<m>{_SIZE})M)?(?:(?P<s>{_SIZE})S)?)?$",
    rf"^{_IN_WORDS}$",
    r"^(?P<h>\d+) ?h ?(?P<m>[0-5]\d)$",
    r"^(?P<h>\d+) ?H ?(?P<m>\d+) ?M$",
    rf"(?i)^(?P<h>0?\d|1[0-2])(?::(?P<m>[0-5]\d)(?::{_SECONDS})?)? ?(?P<half>[ap])\.?m\.?$",
)
_TWO_PARTS = {
    DURATION: r"^(?P<h>[01]?\d|2[0-4]):(?P<m>[0-5]\d)$",
    "stopwatch": rf"^(?P<m>\d+):{_SECONDS}$",
}
_PART_SECONDS = {"y": 365.25 * DAY, "mo": 30.4375 * DAY, "w": 7 * DAY, "d": DAY}
_PART_SECONDS |= {"h": 3600, "m": 60, "s": 1}


def typed_days(array: Any) -> Floats:
    """Convert Arrow's dates or timestamps, of any range, to days."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"), safe=False)
    return unix_days(typed_seconds(array))


def unix_days(seconds: Floats) -> Floats:
    return seconds / DAY + _UNIX_DAY


def local_days(days: Floats, zone: str) -> Floats:
    """Return what the clocks of a time zone show at these moments, where there is one."""
    if not zone:
        return days
    moments = pa.array(np.rint((days - _UNIX_DAY) * DAY * 1e3), from_pandas=True).cast(pa.int64())
    return typed_days(pc.local_timestamp(moments.cast(pa.timestamp("ms", zone))))


def unix_ticks(low: float, high: float) -> float:
    """Return the ticks in a second if such numbers may be Unix times of 1995 to 2039, or else 0."""
    return next((n for n in _PER_SECOND.values() if 8e8 * n < low <= high < 2.2e9 * n), 0)


def typed_seconds(array: Any) -> Floats:
    counts: Floats = array.cast(pa.int64()).to_numpy(zero_copy_only=False)
    return counts / _PER_SECOND[array.type.unit]


def period_starts(ordinals: Any, unit: str, end: str) -> Any:
    """Return the starts of the periods that pandas counts from 1970. `end` is a month or day."""
    counts = ordinals.fill_null(0).to_numpy()
    if unit in ("Y", "Q"):
        counts = counts * (12 if unit == "Y" else 3) + _MONTH_NUMBERS[end.lower()] - 12
    elif unit == "W":
        counts = counts * 7 + ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"].index(end) - 10
    unit = {"Y": "M", "Q": "M", "W": "D", "min": "m"}.get(unit, unit)
    starts = counts.astype(f"M8[{unit}]").astype("M8[us]")
    return pa.array(starts, mask=np.array(ordinals.is_null()))


def parse_dates(text: Any, order: str) -> Floats:
    """Read bare text as days, or NaN. `order` says what 01/02/2024 starts with."""
    if not any_match(text, _DATE_LIKE):
        return np.full(len(text), np.nan)
    for zone in None, "UTC":  # Arrow reads the commonest spellings a hundred times as fast
        with suppress(pa.ArrowInvalid):
            text[:8].cast(pa.timestamp("us", zone))
            return typed_days(text.cast(pa.timestamp("us", zone)))
    text = pc.replace_substring_regex(text, _CLOCK_BEFORE_YEAR, r"\1 \3\2")
    text = pc.replace_substring_regex(text, r"^(\d{8})((\d\d){1,3})$", r"\1T\2")
    days, clocks = pc.extract_regex(text, _DAY_AND_CLOCK).flatten()
    since_1970 = _each(days, partial(_day, order=order)) - _UNIX_DAY
    return unix_days(since_1970 * DAY + _each(clocks, _seconds))


def parse_durations(text: Any, form: str) -> Floats:
    """Read bare text such as 1:30:00, 9:30 PM, 2h 50m or PT1H30M as seconds, or NaN."""
    seconds = np.full(len(text), np.nan)
    unread = np.array(
        pc.match_substring_regex(text, r"^(-|PT?)?\d[\d.]* ?[:a-zA-Z]").fill_null(False)
    )
    for pattern in *_SPELLINGS, _TWO_PARTS[form]:
        if not unread.any():
            break
        found = pc.extract_regex(text.filter(unread), pattern)
        parts = dict(zip((part.name for part in found.type), found.flatten(), strict=True))
        half = parts.pop("half", None)
        sizes = {
            name: pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
            for name, part in parts.items()
        }
        afternoon = None if half is None else np.array(pc.is_in(half, pa.array(["p", "P"])))
        seconds[unread] = _total_seconds(sizes, afternoon)
        unread &= np.isnan(seconds)
    return seconds


def duration_of(cell: str | time | timedelta, form: str) -> float:
    """Return one duration or time of day in seconds, at little cost; NaN if it is none."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    for pattern in *_SPELLINGS, _TWO_PARTS[form]:
        if (found := re.fullmatch(pattern, str(cell), re.ASCII)) and any(found.groups()):
            parts = found.groupdict("0")
            half = parts.pop("half", None)
            sizes = {name: float(part) for name, part in parts.items()}
            return float(_total_seconds(sizes, half and half in "pP"))
    return math.nan


def _total_seconds(sizes: dict[str, Any], afternoon: Any) -> Any:
    """Add up days, hours, minutes and seconds. `afternoon` is None on a 24-hour clock."""
    if afternoon is not None:
        sizes["h"] = sizes["h"] % 12 + 12 * afternoon
    return sum(size * _PART_SECONDS[name] for name, size in sizes.items())


def months(days: Floats) -> Floats:
    """Return the months since January 1970, with the share of the current one that has passed."""
    month = (_ORIGIN + np.floor(days).astype("m8[D]")).astype("M8[M]")
    start = (month - _ORIGIN).astype(float)
    end = (month + np.timedelta64(1, "M") - _ORIGIN).astype(float)
    passed: Floats = month.astype(float) + (days - start) / (end - start)
    return passed


def _each(text: Any, parse: Callable[[str], float]) -> Floats:
    """However many moments a column has, they fall on few days and times of day."""
    encoded = text.fill_null("").dictionary_encode()
    values = np.array([parse(item) for item in encoded.dictionary.to_pylist()])
    parsed: Floats = values[encoded.indices.to_numpy()]
    return parsed


@lru_cache(2**12)
def _day(text: str, order: str) -> float:
    try:
        return float((_calendar_day(text.lower(), order) - _ORIGIN).astype(int))
    except (KeyError, ValueError):
        return math.nan


def _calendar_day(text: str, order: str) -> np.datetime64:
    if found := re.fullmatch(r"(\d{4})[- ]?w(\d\d)-?(\d)?", text):
        return np.datetime64(date.fromisocalendar(*map(int, found.groups("1"))))
    if found := re.fullmatch(r"([12]\d{3})[- ]?q([1-4])", re.sub(r"^(q.).(.*)", r"\2\1", text)):
        return np.datetime64(f"{found[1]}-{3 * int(found[2]) - 2:02}-01")
    if found := re.fullmatch(r"([12]\d{3})-?(\d{3})", text):
        day = np.datetime64(found[1], "D") + np.timedelta64(int(found[2]) - 1, "D")
        if str(day).startswith(found[1]):
            return day
        raise ValueError(text)
    found = (
        re.fullmatch(r"([12]\d{3})(\d\d)(\d\d)", text)
        or re.fullmatch(r"([12]\d{3})(?:[- ]|[- ]?m(?=\d))(\d\d|[a-z]+)()", text)
        or re.fullmatch(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d*)[日일]?", text)
        or re.fullmatch(r"(\d{4}|[-+]\d{4,6})[-/. ](\d\d?|[a-z]+)[-/. ](\d\d?)", text)
    )
    year, month, day_of_month = found.groups() if found else _year_last(text, order)
    number = int(month) if month.isdecimal() else _MONTH_NUMBERS[month]
    return np.datetime64(f"{int(year):04}-{number:02}-{int(day_of_month or 1):02}")


def _year_last(text: str, order: str) -> tuple[str, str, str]:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b", "", text)
    *words, year = re.split(r"[-/., ]+", text)
    if not re.fullmatch(r"\d\d(\d\d)?", year):
        raise ValueError(text)
    is_month = re.fullmatch(r"[a-z]+\W+\d{4}|\d\d?/[12]\d{3}|[a-z]{3}-\d\d", text)
    day, month = ("1", *words) if is_month else words
    if not is_month and (day.isalpha() or (order == "month" and not month.isalpha())):
        day, month = month, day
    if len(year) == 2:
        year = ("20" if int(year) < 69 else "19") + year
    return year, month, day


def _seconds(clock: str) -> float:
    """Count seconds from midnight in UTC. As in ISO 8601, a fraction belongs to the last part."""
    if not clock:
        return 0.0
    found = _CLOCK.fullmatch(
        re.sub(r"(?<= )(\d\d?)\.(\d\d)(?:\.(?=\d\d))?", r"\1:\2", clock, count=1)
    )
    if not found:
        return math.nan
    hours, minutes, seconds, fraction, half, sign, zone_hours, zone_minutes = found.groups("")
    hour, minute, second = (int(part or 0) for part in (hours, minutes, seconds))
    if hour > (12 if half else 24) or minute > 59 or second > 60:
        return math.nan
    if half:
        hour = hour % 12 + 12 * (half in "pP")
    last = 1 if seconds else 60 if minutes else 3600
    local = 3600 * hour + 60 * minute + second + last * float("0." + fraction[1:])
    offset = 3600 * int(zone_hours or 0) + 60 * int(zone_minutes or 0)
    return local - offset if sign == "+" else local + offset


def iso_day(text: str) -> float:
    """Return one date as Python writes it, at little cost; NaN for any other text."""
    with suppress(ValueError):
        # Python would take the fraction in 15.5 or 15:30.5 for one of a second.
        if text[4:5] == "-" and not re.search("[.,]", text[:19]):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / DAY + _UNIX_DAY
    return math.nan


def iso_text(day: float) -> str:
    seconds = np.timedelta64(round(day * 86400), "s")
    return str(_ORIGIN + seconds).removesuffix("T00:00:00")
