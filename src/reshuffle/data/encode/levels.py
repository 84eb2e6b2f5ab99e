"""This module decides which spellings are one category, and when that of a gap is one too."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from reshuffle.data.encode.survey import Survey
from reshuffle.data.read.spellings import MISSING, fold, key, name_key

_INITIALS = [set("yn"), set("tf"), set("mfu")]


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


def stated_values(declared: bool, not_missing: Collection[str]) -> set[str]:
    """Return the spellings of a gap that the source's type, or the user, says are values."""
    stated = MISSING - {"nan"} if declared else MISSING & {text.lower() for text in not_missing}
    return set(stated - {""})


def codes_like_gaps(survey: Survey) -> set[str]:
    """Return the gaps that are shaped like most other cells, as NA is among EU and AS."""
    shapes = Counter(map(_shape, survey.tally or ()))
    short = (text for text in survey.gaps if len(text) <= 2 or text == "Nan")
    return {text.lower() for text in short if 3 * shapes[_shape(text)] >= max(shapes.total(), 1)}


def _shape(text: str) -> str:
    return re.sub(r"[^\w\s]", ".", re.sub("[A-Z]", "A", re.sub("[a-z]", "a", text)))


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
