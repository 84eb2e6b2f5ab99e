"""The cells of one column of a batch can be read as numbers, dates, durations or text."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from reshuffle._types import Array, Floats
from reshuffle.data.read import dates, units
from reshuffle.data.read.spellings import (
    DATES,
    DURATIONS,
    FORMS,
    MISSING,
    NUMBERS,
    Form,
    all_bare,
    among,
    bare,
    parse_numbers,
)

#: Unlike that of 1.234, such a point cannot part thousands.
_DECIMAL_POINT = re.compile(r"\d\.(\d\d?|\d{4,})(?!\d)|(?<!\d)0\.\d")
_WITH_NULLS = pc.DictionaryEncodeOptions("encode")
_TO_FLOATS = pc.CastOptions.unsafe(pa.float64())


class Amounts(NamedTuple):
    """Values are as written, or NaN where there is none. Each has a place among the `units`."""

    values: Floats
    units: Sequence[str] = ("",)
    places: Array | None = None


class Cells:
    """The cells of one column are text as the file has it, or have the type that its format gives.

    `forms` are those that the type settles, or None for text. `declared` says that the source
    calls the column categorical.
    """

    def __init__(self, array: Any) -> None:
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        if getattr(array.type, "extension_name", "") == "arrow.uuid":
            array = _spelled(array.to_pylist())
        self.original = array = getattr(array, "storage", array)
        self.declared: bool = types.is_dictionary(array.type)
        if self.declared:
            array = Cells(array.dictionary).array.take(array.indices)
        self.forms = _forms(array.type)
        self.precision = np.float32 if array.type == pa.float32() else np.float64
        if types.is_floating(array.type) and array.type != pa.float64():
            array = array.cast(pa.float64())
        self.array: Any = array if self.forms else _text(array)
        if not (self.declared or self.forms):
            self.original = self.array  # Arrow cannot filter the string views that Polars gives
        self._amounts: dict[str, Amounts] = {}

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice | Array) -> "Cells":
        part = Cells(self.original[rows] if isinstance(rows, slice) else self.original.filter(rows))
        if (parsed := vars(self).get("plain")) is not None:
            part.plain = parsed[rows]
        return part

    def only(self, kept: Array) -> "Cells":
        return self if kept.all() else self[kept]

    def variety(self) -> int:
        """Say how many different things the filled cells hold."""
        if self.plain is not None and not self.has_long_numbers:
            ordered = np.sort(self.plain[~self.missing])  # sorting beats hashing here
            return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))
        filled = self.distinct[0] if self.plain is None else self.array.filter(~self.missing)
        return int(pc.count_distinct(filled).as_py())

    def among(self, words: Collection[str]) -> Array:
        """Say which cells hold one of these words, in any case."""
        spellings, places = self.spellings
        return _numpy(among(spellings, frozenset(map(str.lower, words))))[places]

    def without(self, marks: Collection[str]) -> "Cells":
        """Put gaps in place of these words, and of these numbers however they are spelled."""
        if not marks:
            return self
        numbers = np.array(as_numbers(marks), self.precision)
        if self.plain is not None:
            marked = np.isin(self.plain, numbers)
        else:
            marked = self.among(marks)
            for form in NUMBERS if len(numbers) else ():
                marked |= np.isin(self.amounts(form).values, numbers)
        if not marked.any():
            return self
        return Cells(self.original.take(pa.array(np.arange(len(self)), mask=marked)))

    @cached_property
    def spellings(self) -> tuple[Any, Array]:
        """Return the distinct spellings, unpadded, and each cell's place among them."""
        encoded = pc.call_function("dictionary_encode", [self.array], _WITH_NULLS)
        texts = encoded.dictionary
        return _text(texts) if self.forms else all_bare(texts), encoded.indices.to_numpy()

    @cached_property
    def distinct(self) -> tuple[Any, Array]:
        """Return the `spellings`, with nulls where they are missing."""
        spellings, places = self.spellings
        return _blanked(spellings), places

    def first(self, count: int) -> list[str]:
        """Return some spellings of the filled cells."""
        filled = self.array.filter(~self.missing) if self.missing.any() else self.array
        texts: list[str] = filled[: 20 * count].unique()[:count].cast(pa.string()).to_pylist()
        return texts if self.forms else [bare(text) for text in texts]

    @cached_property
    def plain(self) -> Floats | None:
        """Return the values, NaN where missing, if all are finite numbers that Arrow reads."""
        array = self.array
        if types.is_decimal(array.type):
            values = _cast(array.cast(pa.string()))  # the direct cast does not round correctly
        elif self.forms:
            values = np.asarray(_numpy(array), float) if self.forms == ("point",) else None
        else:
            values = _text_as_numbers(array)
        return None if values is None or np.isinf(values).any() else values

    @cached_property
    def has_long_numbers(self) -> bool:
        """Say whether plain numbers may have more digits than a float can tell apart."""
        return self.plain is not None and bool((np.abs(self.plain) > 2**53).any())

    @cached_property
    def missing(self) -> Array:
        if self.plain is not None:
            return np.isnan(self.plain)
        if self.forms:
            return _numpy(self.array.is_null(nan_is_null=True))
        spellings, places = self.distinct
        return _numpy(spellings.is_null())[places]

    def possible_forms(self) -> tuple[str, ...]:
        """Return the forms that are worth trying. Plain numbers are dates only as in 20240131."""
        if self.plain is None:
            return self.forms or FORMS
        pointed = self.forms or any(
            map(_DECIMAL_POINT.search, self.array[:32].drop_null().to_pylist())
        )
        numbers = ("point",) if pointed else NUMBERS
        return DATES + numbers if (self.plain > 1900_01_01).any() else numbers

    def spelled(self, text: str) -> Array:
        """Say which cells hold just this text. With '', those that do not even say NA."""
        if self.forms:
            return self.missing & (not text)
        if self.plain is None or as_numbers([text]):
            spellings, places = self.spellings
            return _numpy(pc.equal(spellings, text).fill_null(not text))[places]
        found = self.missing.copy()  # no number can match, and hashing them all would be slow
        found[found] = pc.equal(all_bare(self.array.filter(found)), text).fill_null(not text)
        return found

    def forget_text(self) -> None:
        """Keep only the values of plain numbers, which take a third of the memory."""
        if self.plain is not None and not self.forms:
            self.original = self.array = pa.array(self.plain)
            self.forms = ("point",)

    def amounts(self, form: str) -> Amounts:
        if form not in self._amounts:
            self._amounts[form] = self._parse(form)
        return self._amounts[form]

    def read(self, form: Form) -> Floats:
        """Return the values in the form's unit, NaN where missing or not of this form."""
        values, found, places = self.amounts(form.name)
        if form.name in DURATIONS and form.unit:
            return values * units.factor("s", form.unit)
        if places is None:
            return values
        usable = [form.converts or unit in ("", form.unit) for unit in found]
        factors = np.where(usable, [units.factor(unit, form.unit) for unit in found], np.nan)
        converted: Floats = values * factors[places]
        return converted

    def text(self, kept: Collection[str] = ()) -> Array:
        """Return the unpadded spellings, None where missing. Those `kept` do not mark a gap."""
        spellings, places = self.spellings
        return _numpy(_blanked(spellings, MISSING.difference(kept)))[places]

    def _parse(self, form: str) -> Amounts:
        if self.forms == DATES:
            days = dates.typed_days(self.array)
            return Amounts(days if form in DATES else days * np.nan)
        if self.forms == DURATIONS:
            if form in DURATIONS:
                return Amounts(dates.typed_seconds(self.array))
            return Amounts(Cells(self.array.cast(pa.int64())).read(Form(form)))
        numbers = self.plain if form in NUMBERS else None
        if numbers is not None and (
            self.forms or form == "point" or not pc.any(pc.match_substring(self.array, ".")).as_py()
        ):
            return Amounts(numbers)
        spellings, places = self.distinct
        if form in DATES:
            return Amounts(dates.parse_dates(spellings, form)[places])
        if form in DURATIONS:
            return Amounts(dates.parse_durations(spellings, form)[places])
        parsed, found = parse_numbers(spellings, form)
        values = _numpy(parsed)
        values = np.where(np.isfinite(values), values, np.nan)[places]
        if found is None:
            return Amounts(values)
        found = found.dictionary_encode()
        return Amounts(values, found.dictionary.to_pylist(), found.indices.to_numpy()[places])


def from_values(column: Any) -> Any:
    """A series, an array or a list becomes an Arrow array, of text if no one type holds it all."""
    array = _converted(column)
    if array is None:
        column = list(map(python_value, column))
        array = _converted(column)
    # Among dates, Arrow would cut the times off.
    timed = array is not None and types.is_date(array.type)
    if array is None or (timed and any(isinstance(cell, datetime) for cell in column)):
        return _spelled(map(python_value, column))
    return array


def python_value(cell: object) -> object:
    """Return Python's own value for a scalar of NumPy or pandas, and None for a gap."""
    if not isinstance(cell, str) and str(cell) in ("nan", "NaT", "<NA>"):
        return None
    if isinstance(cell, np.timedelta64):
        return cell.astype("m8[us]").item()
    if isinstance(cell, np.datetime64):
        moment = cell.astype("M8[us]").item()
        return moment if isinstance(moment, datetime) else str(cell)  # Python stops at year 9999
    if isinstance(cell, np.integer | np.floating | np.bool_):
        return cell.item()
    return str(cell) if isinstance(cell, UUID) else getattr(cell, "start_time", cell)


def _converted(column: Any) -> Any:
    """None stands for what Arrow refuses: numbers among text, periods, or NumPy's hours."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return None


def as_numbers(marks: Collection[str]) -> list[float]:
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark.replace(",", ".")))
    return numbers


def _forms(kind: Any) -> tuple[str, ...] | None:
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return ("point",)
    if types.is_timestamp(kind) or types.is_date(kind):
        return DATES
    return DURATIONS if types.is_duration(kind) else None


def _blanked(text: Any, gaps: frozenset[str] = MISSING) -> Any:
    are_gaps = among(text, gaps)
    return pc.if_else(are_gaps, None, text) if are_gaps.true_count else text


def _text(array: Any) -> Any:
    try:
        return array if array.type == pa.string() else array.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and bytes
        return _spelled(array.to_pylist())


def _spelled(cells: Iterable[object]) -> Any:
    texts = (None if cell is None else str(cell).encode(errors="replace") for cell in cells)
    return pa.array(list(texts), pa.string())


def _numpy(array: Any) -> Array:
    converted: Array = array.to_numpy(zero_copy_only=False)
    return converted


def _text_as_numbers(text: Any) -> Floats | None:
    """A cast that fails is slow, so the first cells go ahead, and gaps are taken out before it."""
    is_clean = True
    for cell in (cell.as_py() for cell in text[:8] if cell.is_valid):
        is_gap = bare(cell).lower() in MISSING
        if not is_gap and ("," in cell or not as_numbers([bare(cell)])):
            return None
        is_clean &= not is_gap and cell == bare(cell)
    if is_clean and (values := _cast(text)) is not None:
        return values
    return _cast(_blanked(all_bare(text)))


def _cast(array: Any) -> Floats | None:
    try:
        return _numpy(array.cast(options=_TO_FLOATS))
    except pa.ArrowInvalid:
        return None
