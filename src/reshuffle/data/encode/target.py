"""This module finds the target and the task, and checks counts and their exposures.

It stops on a doubt, rather than drop a row.
"""

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from reshuffle._types import Array
from reshuffle.data.encode.columns import Category, Classes, Number
from reshuffle.data.encode.encoder import Target
from reshuffle.data.encode.features import levels
from reshuffle.data.encode.reading import WORDS, FormReading
from reshuffle.data.encode.survey import FEW, Survey
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.spellings import DATES, DURATIONS, NUMBERS, as_text, listed

MAX_CLASSES = 1000
_WHOLE_CLASSES = 20
#: Far-apart whole numbers are codes only if they are so few, and most have half so many rows.
_FAR_CODES = 6
_ROWS_OF_A_CODE = 10
#: A target that holds this share of the variance is named, since it may be mistyped.
_SWAMPING = 0.9
_CLOCK = re.compile(r"(?i)[\d:.]+( ?[ap]\.?m\.?)?")
#: Among numbers, these say that a value is unknown, and not that it is large or small.
_UNKNOWN = re.compile(r"(?i)[-.\u2013\u2014_*]+|#[\w/]+[!?]|unknown|missing|(?-i:None)")


def target(survey: Survey, task: str | None, notes: list[str]) -> tuple[Target, int]:
    """Return the target, and the number of rows that have one."""
    name = survey.name
    if not survey.filled:
        raise ValueError(f"the target {name!r} is empty; choose another with --target")
    task = task or ("classification" if survey.declared else None)
    reading = survey.numbers
    if reading and reading.form.name in DATES:
        raise ValueError(f"the target {name!r} holds dates; choose another with --target")
    if not reading and (task == "regression" or (not task and survey.hardly_repeats)):
        raise ValueError(
            f"the target {name!r} is not numbers, because of {survey.obstacles}"
            + ("" if task else ", and hardly ever repeats; choose another with --target")
        )
    if reading and task != "regression":
        lettered = reading.form.unit.isalpha() and survey.has_at_most(_WHOLE_CLASSES)  # as 4G is
        are_labels = lettered or _are_time_slots(survey, reading) or survey.are_codes(reading)
        if are_labels or (task and reading.unread):
            reading = None
            task = "classification"
    found: Target
    if reading:
        found = _numbers(survey, reading, task, notes)
        rows = reading.count
    else:
        found, rows = _labels(survey, task, notes)
    if not isinstance(found, Number):
        if survey.tally is None or len(found.levels) > MAX_CLASSES:
            raise ValueError(
                f"the target {name!r} has more than the limit of {MAX_CLASSES:,} classes"
            )
        if len(found.levels) < 2:
            raise ValueError(f"the target {name!r} has only one class, {found.levels[0]!r}")
    return found, rows


def _are_time_slots(survey: Survey, reading: FormReading) -> bool:
    """Say whether the cells are a few times of day or terms, which are classes."""
    few = survey.has_at_most(100) and not (survey.typed or survey.hardly_repeats)
    are_slots = survey.has_at_most(_FAR_CODES) or all(map(_CLOCK.fullmatch, survey.examples))
    return reading.form.name in DURATIONS and few and are_slots


def _numbers(
    survey: Survey, reading: FormReading, task: str | None, notes: list[str]
) -> Number | Classes:
    name = survey.name
    form = reading.form
    words = [word for word in reading.words if not _UNKNOWN.fullmatch(word)]
    if words or len(reading.words) > WORDS:
        raise ValueError(
            f"the target {name!r} has {listed(words)} among its numbers, and dropping such rows "
            "may bias the model: replace them with numbers, or name them with --missing"
        )
    if not survey.declared:
        marks = survey.unless_stated(reading.sentinels())
        _ask_about(name, map(as_text, marks), "far from its other values")
    notes += survey.unread_note(reading)
    may_be_classes = task != "regression" and (task or (reading.whole and survey.has_at_most(FEW)))
    labels = _spellings(survey, reading) if may_be_classes else {}
    few = reading.whole and 0 < len(labels) <= _WHOLE_CLASSES and form.name not in DURATIONS
    few = few and (len(labels) <= 2 or not form.unit)
    values = sorted(labels)
    if task == "regression" or not (task or (few and _look_like_classes(values, reading))):
        if not task and few and reading.count >= _ROWS_OF_A_CODE * len(values):
            notes.append(
                f"took the {len(values)} whole numbers of {name!r} for amounts: pass "
                "--task classification if they are classes, or --task regression"
            )
        mean, scale = survey.mean_and_scale(reading, [])
        wild = max(reading.low, reading.high, key=lambda end: abs(end - mean))
        if reading.count >= 20 and (wild - mean) ** 2 > _SWAMPING * reading.count * scale**2:
            notes.append(f"the target {name!r} has {as_text(wild)}, which outweighs all other rows")
        return Number(name, survey.place, form, mean, scale or 1.0)
    if not task and len(values) > 2:
        counts = "--loss poisson if they are counts, or " if values[0] >= 0 else ""
        notes.append(
            f"took the {len(values)} whole numbers of {name!r} for classes: "
            f"pass {counts}--task regression if they are amounts"
        )
    shown = [labels[v] if labels[v].isdigit() else as_text(v) for v in values]
    return Classes(name, survey.place, form, values, shown)


def _spellings(survey: Survey, reading: FormReading) -> dict[float, str]:
    """Return the shortest spelling of each number."""
    texts = sorted(survey.tally or (), key=lambda text: (-len(text), text))
    numbers = Cells(pa.array(texts, pa.string())).read(reading.form).tolist()
    return {v: text for v, text in zip(numbers, texts, strict=True) if not math.isnan(v)}


def _look_like_classes(values: list[float], reading: FormReading) -> bool:
    """Classes are numbered closely and repeat. Codes, such as 200, 404 and 500, repeat a lot."""
    if len(values) <= 2:
        return True
    if values[-1] - values[0] < 3 * len(values):
        return reading.count >= 1.5 * len(values) or len(values) == 3
    is_repeated = np.median([*reading.extremes.values()]) >= _ROWS_OF_A_CODE / 2
    return len(values) <= _FAR_CODES and bool(is_repeated)


def _labels(survey: Survey, task: str | None, notes: list[str]) -> tuple[Category, int]:
    name = survey.name
    kept = survey.stated_values()
    found = levels(survey, kept)
    if not task and survey.looks_numeric:
        notes.append(f"the target {name!r} is not read as numbers, because of {survey.obstacles}")
        if not 0 < len(found) <= _WHOLE_CLASSES:
            raise ValueError(
                f"{notes[-1]}: mend them, name them with --missing, or pass --task classification"
            )
    codes = survey.codes_like_gaps()
    gaps = {text: count for text, count in survey.gaps.items() if text.lower() not in kept}
    # N/A may be a class beside Yes and No, and NA beside EMEA; beside yes and no it is R's gap.
    cases = set(map(_case, found))
    alike = {"N/A", *(text for text in gaps if text.isalpha() and {_case(text)} == cases)}
    frequent = {text for text in gaps if gaps[text] > survey.rows / (8 if text in alike else 4) + 1}
    doubtful = (text for text in gaps if text.lower() in codes or text in frequent)
    _ask_about(name, doubtful if survey.tally else (), "among its labels")
    rows = survey.filled + survey.gaps.total() - sum(gaps.values())
    return Category(name, survey.place, [found[k] for k in typed_labels(found).argsort()]), rows


def typed_labels(labels: list[str]) -> Array:
    """Return a `Category`'s labels as the booleans, whole numbers or text that they stand for."""
    if sorted(map(str.lower, labels)) == ["false", "true"]:
        return np.array([label.lower() == "true" for label in labels])
    if labels and all(re.fullmatch("-?[1-9][0-9]{0,19}|0", label) for label in labels):
        codes = np.array([int(label) for label in labels], dtype=object)
        return codes.astype(np.int64) if np.abs(codes).max() < 2**63 else codes
    return np.array(labels, dtype=object)


def _case(text: str) -> tuple[bool, bool, bool]:
    return text.isupper(), text.islower(), text.istitle()


def _ask_about(name: str, marks: Iterable[str], where: str) -> None:
    for mark in marks:
        raise ValueError(
            f"the target {name!r} has {mark!r} {where}: pass --missing={mark} to drop those rows, "
            f"or --not-missing={mark} to keep them"
        )


def refuse(rule: str, breaks: Array, cells: Cells, above: int) -> None:
    """Name the first of the cells that breaks a rule. `above` rows came before them all."""
    for row in np.flatnonzero(breaks)[:1]:
        cell = cells[row : row + 1].text()[0] or "missing"
        raise ValueError(f"{rule}, but in row {above + row + 1:,} it is {cell}")


def check_exposures(name: str, cells: Cells, above: int, used: Array | bool = True) -> None:
    allowed = np.logical_or(*(cells.amounts(form)[0] >= 0 for form in NUMBERS))
    refuse(f"the exposure {name!r} must be a number, zero or more", used & ~allowed, cells, above)


def are_zero(cells: Cells) -> Array:
    zero: Array = np.logical_or(*(cells.amounts(form)[0] == 0 for form in NUMBERS))
    return zero
