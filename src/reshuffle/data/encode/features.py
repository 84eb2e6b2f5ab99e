"""The survey of a column decides its kind, and which of its spellings are one category."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from reshuffle.data.encode.columns import MISSING_LEVEL, Category, Column, Number
from reshuffle.data.encode.hashing import IDENTIFIER, ToHash, is_text
from reshuffle.data.encode.reading import FormReading
from reshuffle.data.encode.sentinels import sentinel_note
from reshuffle.data.encode.survey import Survey
from reshuffle.data.read.spellings import DATES, NUMBERS, as_text, fold, key, name_key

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
_INITIALS = [set("yn"), set("tf"), set("mfu")]


def feature(survey: Survey, notes: list[str]) -> Column | ToHash | str:
    """Return the column as a feature, or why it is none."""
    if not survey.filled:
        return "empty"
    if survey.place in survey.source.row_labels:
        return "an identifier"
    reading = None if survey.declared else survey.numbers
    if reading and _is_identifier(survey, reading):
        return "an identifier"
    if reading and not survey.are_codes(reading):
        return _number(survey, reading, notes)
    if not (reading or survey.declared) and survey.looks_numeric:
        notes.append(f"{survey.name!r} is not read as numbers, because of {survey.obstacles}")
    if (wordy := is_text(survey)) or survey.tally is None:
        return ToHash(survey, is_text=wordy)
    return IDENTIFIER if survey.hardly_repeats else category(survey)


def text(survey: Survey) -> ToHash | str:
    return ToHash(survey, is_text=True, named=True) if survey.filled else "empty"


def category(survey: Survey) -> Category | ToHash | str:
    if survey.tally is None:
        return ToHash(survey, is_text=False, named=True)
    kept = survey.stated_values() | survey.codes_like_gaps()
    filled = survey.filled + sum(n for text, n in survey.gaps.items() if text.lower() in kept)
    found = [MISSING_LEVEL] * (filled < survey.rows) + levels(survey, kept)
    if len(found) == 1:
        return "constant"
    return Category(survey.name, survey.place, found, missing=survey.marks)


def _number(survey: Survey, reading: FormReading, notes: list[str]) -> Number | str:
    name = survey.name
    form = reading.form
    notes += survey.unread_note(reading)
    # With a flag of its own, a value that was no mark after all still gets its own effect.
    if marks := survey.unless_stated(reading.sentinels()):
        notes.append(sentinel_note(name, marks))
    flagged = reading.count < survey.rows or bool(marks)
    mean, scale = survey.mean_and_scale(reading, marks)
    if not (scale or flagged):
        return "constant"
    if not survey.typed and (codes := list(filter(_PADDED.fullmatch, survey.examples))):
        notes.append(
            f"{name!r} is read as numbers; if cells such as {codes[0]!r} are codes, "
            "name it with --categorical"
        )
    rivals = DATES if form.name in DATES else NUMBERS
    proven = form.name != "point" and (len(survey.best(rivals)) == 1 or rivals in survey.doubts)
    span = reading.span(without=marks)
    limits = Number.limits_around(span) if scale else None
    described = form, mean, scale or 1.0, flagged, reading.whole, proven, span, limits
    missing = [*survey.marks, *map(as_text, marks)]
    zone = survey.zone if "/" in survey.zone else ""  # a fixed offset only turns the cycles
    return Number(name, survey.place, *described, zone=zone, missing=missing)


def _is_identifier(survey: Survey, reading: FormReading) -> bool:
    """Whole numbers that hardly repeat may be years or prices, so the name has to agree."""
    if reading.form.name not in NUMBERS or not reading.whole or reading.count < 5:
        return False
    if survey.variety <= 0.9 or reading.low < 0:
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", survey.name).lower()
    span = reading.high - reading.low + 1
    source = survey.source
    if words == "column 1" and not source.named:
        return reading.low <= 1 and span == reading.count >= 20 and len(source.names) > 2
    dense = span <= 2 * reading.count and survey.variety >= 1
    equally_long = reading.low >= 1e4 and reading.high < 10 * reading.low
    return bool(_IDENTIFIER.search(words) or (_COUNTER.search(words) and (dense or equally_long)))


def levels(survey: Survey, kept: Collection[str]) -> list[str]:
    """Return the commonest spelling of each category, sorted whatever the order of the rows.

    Of the spellings of a gap, those `kept` (in lower case) are categories.
    """
    tally = Counter({text: n for text, n in survey.gaps.items() if text.lower() in kept})
    tally += survey.tally or Counter()
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in tally.items():
        groups[fold(key(text))][key(text)] += count
    initials = any(groups.keys() <= letters for letters in _INITIALS)
    cased = [len(word) for word, group in groups.items() if _case_matters(group) and not initials]
    mixed = sum(len(group) > 1 for group in groups.values())
    longest = max(cased) if cased and 3 * len(cased) >= mixed else 0
    found = {}
    for text in sorted(tally, key=lambda text: (tally[text], text.istitle(), text)):
        found[key(text) if len(key(text)) <= longest else fold(key(text))] = text
    found.pop("", None)
    return sorted(found.values(), key=lambda level: (name_key(level), key(level)))


def _case_matters(group: Counter[str]) -> bool:
    """Say whether spellings differ as no typing slip does: mW and MW, Aa and AA, Co and CO."""
    if len(group) < 2:
        return False
    word = next(iter(group)).lower()
    styles = str.lower, str.upper, str.title, str.capitalize
    regular = {next((style for style in styles if style(text) == text), None) for text in group}
    irregular = len(group) - len(regular - {None})
    if irregular > (len(word) > 4) and " " not in word:
        return True
    common = 10 * group.most_common(2)[1][1] >= group.total()
    symbols = str.lower not in regular and word not in ("no", "ok")
    return common and len(word) <= 2 and (len(set(word)) == 1 or symbols)
