"""One column of a batch."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle._types import Array, Floats
from reshuffle.data.read.spellings import (
    NUMBERS,
    Form,
    all_bare,
    any_match,
    cleaned,
    parse,
    split_units,
)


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
        return cleaned(encoded.dictionary.cast(pa.string())), encoded.indices.to_numpy()

    @cached_property
    def plain(self) -> Floats | None:
        """The values, NaN where missing, if all are finite numbers as a program writes them."""
        # A cast that fails is slow, so text has to show itself in the first few cells.
        if not self.typed and _cast(cleaned(self.array[:32])) is None:
            return None
        values = _cast(self.array)
        if values is None:
            values = _cast(cleaned(self.array))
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
        return _numpy(pc.equal(all_bare(self.array), text).fill_null(not text))

    def read(self, form: Form) -> Floats:
        """The values, NaN where missing or not of this form. A date is days since 1899-12-30."""
        numbers = self.plain if form.name in NUMBERS else None
        if numbers is not None and (
            self.typed or form.name == "point" or not any_match(self.array, r"\.")
        ):
            return numbers
        spellings, places = self.distinct
        values = _numpy(parse(spellings, form))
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
        units = Counter(split_units(self.distinct[0])[1].drop_null().to_pylist())
        return max(sorted(units), key=units.__getitem__, default="")


def _numpy(array: Any) -> Array:
    converted: Array = array.to_numpy(zero_copy_only=False)
    return converted


def _cast(array: Any) -> Floats | None:
    try:
        return _numpy(array.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
