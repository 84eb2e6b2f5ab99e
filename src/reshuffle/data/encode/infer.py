"""From a survey of a source to an encoder: what each column is, and what the task is."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshuffle import _checks
from reshuffle.data.encode.encoder import MISSING_LEVEL, Category, Classes, Encoder, Number
from reshuffle.data.encode.survey import MAX_CATEGORIES, Conventions, Reading, Survey, conventions
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.formats import Batch
from reshuffle.data.read.source import Columns, Source, listed
from reshuffle.data.read.spellings import DATES, NUMBERS, Form, as_text, key, name_key, number_like

TASKS = ("regression", "classification")
MAX_CLASSES = 1000
_WHOLE_CLASSES = 20


class Roles(NamedTuple):
    """What the user says about the columns, each by name or by position from 1."""

    target: str | int | None = None
    task: str | None = None
    drop: Columns = ()
    categorical: Columns = ()
    weights: str | int | None = None


class Inferred(NamedTuple):
    encoder: Encoder
    rows: int
    """Those with a target."""
    notes: list[str]
    """Everything that was dropped, skipped or assumed."""


def infer(source: Source, batches: Iterable[Batch], roles: Roles) -> Inferred:
    """Fit an encoder in one pass over all the `batches` of `source`."""
    if roles.task is not None:
        _checks.one_of("task", roles.task, TASKS)
    dropped, categorical = source.find_all(roles.drop), source.find_all(roles.categorical)
    weights = None if roles.weights is None else source.find(roles.weights, "column of weights")
    free = [j for j in range(len(source.names)) if j not in dropped and j != weights]
    if roles.target is not None:
        free = [source.find(roles.target, "target column")]
    else:
        free = [j for j in free if j < source.filled]
    if not free or free[-1] in dropped or free[-1] == weights:
        raise ValueError("the target cannot also be dropped or hold the weights")
    target = free[-1]
    if categorical & {target, weights}:
        raise ValueError(
            "only a feature can be categorical; for a target of classes, pass --task classification"
        )

    surveys = {
        j: Survey(
            name, few=MAX_CATEGORIES if j in categorical else MAX_CLASSES if j == target else 100
        )
        for j, name in enumerate(source.names)
        if j not in dropped
    }
    total, first, end = 0, 1, 0
    for batch in batches:
        total += batch.rows
        batch = batch.only(~batch.columns[target].missing)
        for j, survey in surveys.items():
            survey.add(batch.columns[j])
            text = j in categorical or not (survey.readings or _names_rows(survey))
            if survey.tally is None and text and j != target:
                raise _too_many_categories(survey)
        if source.sparse and batch.matrix.nnz:
            first = min(first, int(batch.matrix.indices.min()))
            end = max(end, batch.matrix.shape[1])
    if not total:
        raise ValueError(f"{source.name} has no rows of data")
    for survey in surveys.values():
        survey.finish()

    notes = list(source.notes)
    hints = conventions(source, surveys.values())
    goal, rows = _target(surveys.pop(target), target, roles.task, hints, notes)
    if rows < total:
        notes.append(f"dropped {_count(total - rows, 'row')} without a target")
    weighing = None if weights is None else _weights(surveys.pop(weights), weights, hints)
    notes += [f"dropped {source.names[j]!r}, as asked" for j in sorted(dropped)]
    columns: list[Number | Category] = []
    useless: dict[str, list[str]] = {}
    for j, survey in surveys.items():
        found = (
            _category(survey, j)
            if j in categorical
            else _feature(survey, j, hints, notes, source.named)
        )
        if isinstance(found, str):
            useless.setdefault(found, []).append(survey.name)
        else:
            columns.append(found)
    for cause, alike in useless.items():
        if len(alike) > 5:
            notes.append(f"dropped {len(alike):,} columns, as each is {cause}: {listed(alike, 30)}")
        else:
            notes += [f"dropped {name!r}: it is {cause}" for name in alike]
    if not columns and end <= first:
        raise ValueError(
            f"{source.name} has no usable column beside the target {goal.name!r}"
            + "".join(f"; {note}" for note in notes[:3])
        )
    names = source.names[: max(source.filled, *(c.place + 1 for c in [goal, *columns]))]
    indices = (first, end) if source.sparse else None
    return Inferred(Encoder(columns, goal, names, source.named, indices, weighing), rows, notes)


def describe(source: Source, encoder: Encoder, rows: int) -> list[str]:
    """What was understood of a source, in a few lines."""
    files = f"{len(source.paths)} files of " * (len(source.paths) > 1)
    lines = [
        f"{source.name}: {files}{source.parts[0].format}{' with no header' * (not source.named)}, "
        f"{_count(rows, 'row')}, {_count(encoder.width, 'feature')}",
        f"target {encoder.target.name!r}: {encoder.task}",
    ]
    if classes := encoder.classes:
        lines[-1] += f", {len(classes)} classes ({listed(classes, 10)})"
    numbers = [column for column in encoder.columns if isinstance(column, Number)]
    forms = [(c.name, c.form) for c in [*numbers, encoder.target] if not isinstance(c, Category)]
    kinds = {
        "numbers, standardised": [c.name for c in numbers if not c.dated],
        "dates, as a trend": [c.name for c in numbers if c.dated],
        "read with the day first": [c.name for c in numbers if c.proven and c.form.name == "day"],
        "read with the month first": [c.name for c in numbers if c.form.name == "month"],
        "read with a decimal comma": [name for name, form in forms if form.name == "comma"],
        "read without their units": [f"{name} ({form.unit})" for name, form in forms if form.unit],
        "categories, one-hot": [c.name for c in encoder.columns if isinstance(c, Category)],
        "gaps filled with the mean and flagged": [c.name for c in numbers if c.flagged],
    }
    return lines + [f"{kind}: {listed(names, 30)}" for kind, names in kinds.items() if names]


def numeric_form(survey: Survey, hints: Conventions) -> Form | None:
    """The form of a column of numbers or dates, in which a few cells may be words; else None."""
    best = survey.best(DATES + NUMBERS)
    if not best or not (reading := survey.readings[best[0]]).count:
        return None
    if reading.unread:
        # Few numbers beside a word, as in 0, 1, 2, 3+, are categories.
        numbers = len(survey.tally) - len(reading.words) if survey.tally else reading.count
        words = len(reading.words) if len(reading.words) <= 20 else reading.unread
        if numbers <= 4 * words:
            return None
    return survey.form(DATES if best[0] in DATES else NUMBERS, hints)


def unread_note(survey: Survey, form: Form) -> list[str]:
    reading = survey.readings[form.name]
    kind = "date" if form.name in DATES else "number"
    note = f"{survey.name!r}: took {_count(reading.unread, 'cell')} with no {kind} as missing"
    return [f"{note} ({listed(list(reading.words))})"] if reading.unread else []


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _feature(
    survey: Survey, place: int, hints: Conventions, notes: list[str], named: bool
) -> Number | Category | str:
    """The column as a feature, or why it is none."""
    name = survey.name
    if not survey.filled:
        return "empty"
    if form := numeric_form(survey, hints):
        reading = survey.readings[form.name]
        flagged = reading.count < survey.rows
        notes += unread_note(survey, form)
        if reading.low == reading.high and not flagged:
            return "constant"
        if form.name in NUMBERS and _numbers_rows(survey, reading, named):
            return "an identifier"
        if codes := [text for text in survey.examples if re.fullmatch(r"0\d{2,}", text)]:
            notes.append(
                f"{name!r} is read as numbers; if cells such as {codes[0]!r} are codes, "
                "name it with --categorical"
            )
        rivals = DATES if form.name in DATES else NUMBERS
        proven = form.name != "point" and (len(survey.best(rivals)) == 1 or rivals in survey.doubts)
        return Number(name, place, form, *_moments(name, reading), flagged, reading.whole, proven)

    if _like_numbers(survey):
        notes.append(f"{name!r} is not read as numbers, because of {_obstacles(survey)}")
    if _names_rows(survey):
        return "an identifier (its text hardly ever repeats)"
    return _category(survey, place)


def _category(survey: Survey, place: int) -> Category | str:
    if survey.tally is None:
        raise _too_many_categories(survey)
    levels = [MISSING_LEVEL] * (survey.filled < survey.rows) + _levels(survey)
    return "constant" if len(levels) == 1 else Category(survey.name, place, levels)


def _moments(name: str, reading: Reading) -> tuple[float, float]:
    if reading.low == reading.high:
        return reading.low, 1.0
    scale = math.sqrt(reading.squares / reading.count)
    if not 0 < scale < math.inf:
        raise ValueError(
            f"column {name!r} runs from {reading.low:g} to {reading.high:g}, "
            "which is too large or too small to square: rescale it"
        )
    return reading.mean, scale


def _numbers_rows(survey: Survey, reading: Reading, named: bool) -> bool:
    """Whole numbers that never repeat may be years or prices, so the name has to agree."""
    if not reading.whole or survey.variety < 1 or reading.count < 5:
        return False
    name = name_key(survey.name)
    if re.search(r"(^|[\W_])(id|uid|uuid)$|^id[\W_]", name):
        return True
    counter = re.search(r"(id|key|index|idx|number|\bn[or]\.?|_n[or]|row|record|#)$", name)
    unnamed = named and name == "column 1"
    return bool(counter or unnamed) and reading.high - reading.low < 2 * reading.count


def _names_rows(survey: Survey) -> bool:
    return survey.variety > 0.9 and survey.filled >= 10


def _like_numbers(survey: Survey) -> bool:
    spellings = survey.tally or Counter(survey.examples)
    counts = [count for text, count in spellings.items() if number_like(text)]
    return 2 * sum(counts) >= spellings.total() or 2 * len(counts) > len(spellings)


def _obstacles(survey: Survey) -> str:
    """Cells that keep a column from being numbers."""
    return f"cells such as {listed(survey.words or survey.examples)}"


def _too_many_categories(survey: Survey) -> ValueError:
    return ValueError(
        f"column {survey.name!r} ({_obstacles(survey)}) has too many distinct "
        f"values (the limit is {MAX_CATEGORIES:,} categories): leave it out with --drop"
    )


def _levels(survey: Survey) -> list[str]:
    """The commonest spelling of each category, in an order that no order of the rows changes."""
    spellings = sorted((survey.tally or {}).items(), key=lambda item: (item[1], item[0]))
    levels = {key(text): text for text, _ in spellings if key(text)}
    return sorted(levels.values(), key=lambda level: (name_key(level), key(level)))


def _target(
    survey: Survey, place: int, task: str | None, hints: Conventions, notes: list[str]
) -> tuple[Number | Category | Classes, int]:
    """The target, and the number of rows that have one."""
    name = survey.name
    if not survey.filled:
        raise ValueError(f"the target {name!r} is empty; choose another with --target")
    form = numeric_form(survey, hints)
    if form and form.name in DATES:
        raise ValueError(f"the target {name!r} holds dates; choose another with --target")
    if not form and (task == "regression" or (not task and _names_rows(survey))):
        raise ValueError(
            f"the target {name!r} is not numbers, because of {_obstacles(survey)}"
            + ("" if task else ", and hardly ever repeats; choose another with --target")
        )
    few_spellings = 0 < len(survey.tally or ()) <= _WHOLE_CLASSES
    if form and form.unit and few_spellings and task != "regression":
        form, task = None, "classification"  # labels such as 4G keep their letters
    target: Category | Classes
    if form:
        reading = survey.readings[form.name]
        notes += unread_note(survey, form)
        spellings = sorted(survey.tally or (), key=lambda text: (-len(text), text))
        values = Cells(pa.array(spellings, pa.string())).read(form).tolist()
        labels = {v: text for v, text in zip(values, spellings, strict=True) if not np.isnan(v)}
        few = reading.whole and 0 < len(labels) <= _WHOLE_CLASSES
        if task == "regression" or not (task or few):
            return Number(name, place, form, *_moments(name, reading)), reading.count
        values = sorted(labels)
        shown = [labels[v] if labels[v].isdigit() else as_text(v) for v in values]
        target, rows = Classes(name, place, form, values, shown), reading.count
    else:
        target, rows = Category(name, place, _levels(survey)), survey.filled
        if not task and _like_numbers(survey):
            notes.append(
                f"the target {name!r} is not read as numbers, because of {_obstacles(survey)}"
            )
            if not 0 < len(target.levels) <= _WHOLE_CLASSES:
                raise ValueError(f"{notes[-1]}: mend them, or pass --task classification")
    if survey.tally is None or len(target.levels) > MAX_CLASSES:
        raise ValueError(f"the target {name!r} has more than the limit of {MAX_CLASSES:,} classes")
    if len(target.levels) < 2:
        raise ValueError(f"the target {name!r} has only one class, {target.levels[0]!r}")
    return target, rows


def _weights(survey: Survey, place: int, hints: Conventions) -> Number:
    form = numeric_form(survey, hints)
    reading = survey.readings[form.name] if form and form.name in NUMBERS else Reading()
    if not form or reading.count < survey.rows or reading.low < 0 or reading.high <= 0:
        raise ValueError(
            f"the weights {survey.name!r} must be numbers, none missing or negative, not all zero"
        )
    return Number(survey.name, place, form, 0.0, 1.0)
