"""A fitted encoder is pointed at other data, whose columns may be arranged or spelled otherwise."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from reshuffle.data.encode.columns import Number, unseen_note
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Inferred
from reshuffle.data.encode.reading import FormReading
from reshuffle.data.encode.sentinels import is_usual_sentinel, sentinel_note
from reshuffle.data.encode.survey import Survey, settle
from reshuffle.data.encode.target import check_exposures
from reshuffle.data.read import units
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.source import Source
from reshuffle.data.read.spellings import (
    DATES,
    DURATION,
    DURATIONS,
    NUMBERS,
    as_text,
    listed,
    name_key,
    number_like,
)


def match(encoder: Encoder, source: Source, batches: Iterable[RowBatch]) -> Inferred:
    """Return the encoder whose `transform` suits `source`, after a pass over all its `batches`."""
    if source.sparse != (encoder.indices is not None):
        trained = "LIBSVM text" if encoder.indices else "a table"
        raise ValueError(
            f"the model was trained on {trained}; {source.name} is {source.parts[0].format}"
        )
    notes: list[str] = []
    needed = [*encoder.columns, *([encoder.exposure] if encoder.exposure else [])]
    find = _places_by_name if encoder.named and source.named else _places_by_position
    places = find(replace(encoder, columns=needed), source)
    if encoder.named != source.named:
        notes.append("matched columns by position, since one of the tables has no header")
    columns = [replace(c, place=j) for c, j in zip(needed, places, strict=True)]
    surveys = {c.place: _survey(source, c) for c in columns if isinstance(c, Number)}
    unseen = dict.fromkeys(places, 0)
    rows = 0
    for batch in batches:
        if encoder.exposure:
            check_exposures(encoder.exposure.name, columns[-1].cells(batch), rows)
        rows += batch.rows
        for column in columns:
            cells = column.cells(batch)
            unseen[column.place] += column.unseen(cells)
            if column.place in surveys:
                surveys[column.place].add(cells)
        if encoder.indices and encoder.indices[0] and not batch.matrix.indices.all():
            raise ValueError(f"{source.name} uses index 0, but the model's indices start at 1")
    settle(source, surveys.values())
    columns = [
        _respelled(c, surveys[c.place], notes) if isinstance(c, Number) else c for c in columns
    ]
    notes += [unseen_note(source.names[j], count, rows) for j, count in unseen.items() if count]
    exposure = cast(Number, columns.pop()) if encoder.exposure else None
    matched = replace(encoder, columns=columns, exposure=exposure)
    return Inferred(matched, rows, [*source.notes, *notes])


def _places_by_position(encoder: Encoder, source: Source) -> list[int]:
    top = set(map(name_key, source.parts[0].top))
    if encoder.named and top and top >= {name_key(c.name) for c in encoder.columns}:
        raise ValueError(
            f"the first row of {source.name} holds numbers that name the model's columns: "
            "pass --header or --no-header"
        )
    trained = len(encoder.names)
    target = encoder.target.place
    # Empty cells at the end of each row are either columns or mere separators.
    widths = range(source.filled, len(source.names) + 1)
    with_target = trained in widths
    without_target = trained - 1 in widths
    ambiguous = with_target and without_target and target < trained - 1
    if ambiguous or not (with_target or without_target):
        raise ValueError(
            f"{source.name} has {len(source.names)} columns and the model's data had "
            f"{trained} with the target; without headers on both, they must match by position"
        )
    places = [column.place for column in encoder.columns]
    return [place - 1 if without_target and place > target else place for place in places]


def _places_by_name(encoder: Encoder, source: Source) -> list[int]:
    places = source.names.places([column.name for column in encoder.columns])
    if absent := [column.name for column in encoder.columns if column.name not in places]:
        raise ValueError(
            f"{source.name} has no column {listed(absent, 5)}, which the model needs; "
            f"its columns are {listed(source.names, 12)}"
        )
    return [places[column.name] for column in encoder.columns]


def _survey(source: Source, column: Number) -> Survey:
    """A column that held only fractions takes 12% for 0.12, and any other takes it for 12."""
    are_fractions = column.span and max(map(abs, column.span)) <= 1 and not column.form.unit
    form = column.form._replace(unit=units.FRACTION) if are_fractions else column.form
    survey = Survey(source, column.place, form=form)
    survey.name = column.name
    return survey


def _possible_forms(column: Number, survey: Survey) -> list[str]:
    """Return the forms in which new cells can mean what the column's did, the likeliest first."""
    form = column.form
    if column.dated:
        plain = survey.readings.get("point")
        # A spreadsheet's serial numbers count the same days.
        are_serial = plain and plain.count and 1e4 < plain.low <= plain.high < 1e5
        return [*(NUMBERS if are_serial else DATES)]
    if form.name in DURATIONS:
        return [form.name, *NUMBERS]
    return [*NUMBERS, DURATION] if units.factor("s", form.unit) > 0 else [*NUMBERS]


def _respelled(column: Number, survey: Survey, notes: list[str]) -> Number:
    """Return the column with the form that it has in this data."""
    timed = survey.typed and survey.readings.keys() == set(DURATIONS)
    if timed and not (column.form.converts or column.dated):
        return column  # a model of version 1 was trained on the bare counts of a duration's ticks
    best = survey.best(_possible_forms(column, survey))
    # Two words in a short table may be gaps, but an amount in another unit is no gap.
    unread = [] if best and survey.readings[best[0]].count else survey.examples
    if not best or len(unread) > 2 or any(map(number_like, unread)):
        kind = "dates" if column.dated else "numbers"
        unit = f" in {column.form.unit}" if column.form.unit else ""
        raise ValueError(
            f"column {column.name!r} should hold {kind}{unit}, but has {listed(unread)}"
        )
    likely = [f for f in best if f in NUMBERS and _resembles(column, survey.readings[f])]
    proven = column.form.name if column.proven else None
    learned = likely[0] if len(likely) == 1 else proven
    reading = survey.settled(best[0], learned)
    unclear = units.UNCLEAR & reading.carried.keys() - {column.form.unit}
    if unclear and reading.count and not likely:
        raise ValueError(
            f"column {column.name!r} has the unit {min(unclear)!r}, unlike in training"
        )
    _check_percentages(column, reading)
    notes += survey.unread_note(reading)
    marks = [value for value in reading.sentinels() if column.is_far(value, widths=0)]
    marks += [v for v in reading.extremes if is_usual_sentinel(v) and column.is_far(v)]
    if marks := survey.unless_stated(sorted(set(marks))):
        notes.append(sentinel_note(column.name, marks))
    notes += _far_notes(column, [value for value in reading.extremes if value not in marks])
    return replace(column, form=reading.form, missing=[*column.missing, *map(as_text, marks)])


def _check_percentages(column: Number, reading: FormReading) -> None:
    """Stop where 0.5 may be either a half or half a percent, as when a workbook keeps 50% so."""
    if not reading.count:
        return
    largest = max(-reading.low, reading.high)
    signed = reading.carried["%"] > 0
    if reading.form.unit == "%" and not signed and largest <= 1 and not reading.whole:
        unusual = reading.count >= 5 or column.is_far(reading.high, widths=0)
        if unusual and abs(column.mean) > 2:
            raise ValueError(
                f"column {column.name!r} held percentages in training, and now seems to hold "
                "fractions: write its cells with the % sign"
            )
    if reading.form.unit == units.FRACTION and signed and largest <= 0.01 < abs(column.mean) / 2:
        raise ValueError(
            f"column {column.name!r} had no % sign in training, where it held either fractions or "
            "percentages: write its cells as they were then"
        )


def _far_notes(column: Number, extremes: Iterable[float]) -> list[str]:
    far = [value for value in extremes if column.is_noted(value)]
    fates = {
        "took {} as the nearest value of training": [v for v in far if column.is_wild(v)],
        "extrapolated to {}": [value for value in far if not column.is_wild(value)],
    }
    return [
        f"{column.name!r}: {fate.format(listed([*map(column.shown, values)]))}, "
        f"being far outside its range ({column.span_text})"
        for fate, values in fates.items()
        if values
    ]


def _resembles(column: Number, reading: FormReading) -> bool:
    """The two readings of 1,234 are a thousand times apart, and only one is a whole number."""
    near = abs(reading.moments().mean - column.mean) <= 10 * column.scale
    return near and (reading.whole or not column.whole)
