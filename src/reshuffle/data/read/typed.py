"""Parquet files, and frames and arrays in memory, are sources whose columns have types."""

import re
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from reshuffle.data.read.cells import Cells, from_values
from reshuffle.data.read.dates import period_starts
from reshuffle.data.read.libsvm import Libsvm
from reshuffle.data.read.packed import open_bytes
from reshuffle.data.read.part import Part, RowBatch, check_width
from reshuffle.data.read.text import EmptyFileError

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_PERIOD = re.compile(r"period\[\d*([YQMWDh]|min|[mun]?s)-?([A-Z]{3}|)\]")


class _StoredFrame:
    """In the metadata of an Arrow schema, pandas keeps its index, categories and periods."""

    def __init__(self, schema: Any, rows: int) -> None:
        pandas = schema.pandas_metadata or {}
        index = pandas.get("index_columns", [])
        about = {column.get("field_name"): column for column in pandas.get("columns", [])}
        self._declared = {n for n, c in about.items() if c.get("pandas_type") == "categorical"}
        self._periods = {
            name: found.groups()
            for name, column in about.items()
            if (found := _PERIOD.fullmatch(str(column.get("numpy_type"))))
        }
        ranges = {
            str(level["name"]): range(level["start"], level["stop"], level["step"])
            for level in index
            if isinstance(level, dict) and level["name"]
        }
        # A slice or a filter keeps the metadata, whose range then numbers other rows.
        self._ranges = {name: found for name, found in ranges.items() if len(found) == rows}
        self._fields = [
            (place, field.name)
            for place, field in enumerate(schema)
            if not _UNNAMED_INDEX.fullmatch(field.name)
            or field.name in self._periods
            or pa.types.is_temporal(field.type)
        ]
        self._fields.sort(key=lambda field: field[1] not in index)
        names = [*self._ranges, *(name for _, name in self._fields)]
        self.row_labels = {j for j, name in enumerate(names) if _UNNAMED_INDEX.fullmatch(name)}
        self.header = ["" if j in self.row_labels else name for j, name in enumerate(names)]

    def columns(self, rows: Any, above: int = 0) -> list[Any]:
        """Return the columns of some rows, index first. So many rows came `above` these."""
        numbers = above + np.arange(len(rows))
        columns = [pa.array(found.start + found.step * numbers) for found in self._ranges.values()]
        return columns + [self._typed(name, rows.column(place)) for place, name in self._fields]

    def _typed(self, name: str, column: Any) -> Any:
        if name in self._periods:
            return period_starts(Cells(column).array, *self._periods[name])
        return column.dictionary_encode() if name in self._declared else column


class Parquet(Part):
    format = "Parquet"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            about = file.metadata
            self.rows = about.num_rows
            groups = map(about.row_group, range(about.num_row_groups))
            self.text_bytes = sum(group.total_byte_size for group in groups)
            self._frame = _StoredFrame(file.schema_arrow, about.num_rows)
        self.header = self._frame.header
        self.row_labels = self._frame.row_labels
        self.width = check_width(path, len(self.header))
        if not self.width:
            raise EmptyFileError(f"{path} has no columns")

    def batches(self, size: int) -> Iterator[RowBatch]:
        above = 0
        with self._open() as file:
            for rows in file.iter_batches(self.rows_in(size), use_threads=False):
                yield RowBatch([Cells(column) for column in self._frame.columns(rows, above)])
                above += len(rows)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with open_bytes(self._path) as file:
            try:
                # Spark's INT96 timestamps overflow nanoseconds outside the years 1677 to 2262.
                yield ParquetFile(
                    file, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
                )
            except (pa.ArrowException, OSError) as error:
                cause = f"{self._path} is truncated or damaged Parquet ({error})"
                raise ValueError(cause) from None


class MemoryTable(Part):
    """This is a frame of any library, a mapping of columns, a 2-D array, or one or more records."""

    format = "a table"

    def __init__(self, data: Any) -> None:
        if hasattr(data, "__arrow_c_stream__") and not _is_frame(data):
            table = pa.table(data)
            frame = _StoredFrame(table.schema, len(table))
            self.row_labels = frame.row_labels
            names, columns = frame.header, frame.columns(table)
        else:
            names, columns = _named_columns(data)
        if len({len(column) for column in columns}) != 1:
            raise ValueError("data must have columns, all of the same length")
        self.header = None if names == list(range(len(names))) else list(map(str, names))
        if self.header and hasattr(data, "columns") and hasattr(data, "index"):
            levels: Any = map(data.index.get_level_values, range(data.index.nlevels))
            levels = (getattr(index, "start_time", index) for index in levels)  # of periods
            kept = [index for index in levels if index.name is not None or index.dtype.kind == "M"]
            kept = [index for index in kept if index.name not in names]
            self.row_labels = {j for j, index in enumerate(kept) if index.name is None}
            self.header = [str(index.name or "") for index in kept] + self.header
            columns = kept + columns
        self.width = check_width("the data", len(columns))
        self.rows = len(columns[0])
        self._batch = RowBatch([Cells(_arrow(column)) for column in columns])

    def batches(self, size: int) -> Iterator[RowBatch]:
        yield self._batch


class MemoryMatrix(Part):
    """A sparse matrix stands for LIBSVM text, with its columns as the indices."""

    format = Libsvm.format
    header = Libsvm.header
    width = 1

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()
        self.rows = matrix.shape[0]

    def batches(self, size: int) -> Iterator[RowBatch]:
        yield RowBatch([Cells(pa.nulls(self.rows, pa.float64()))], self._matrix)


def as_record(data: Any) -> dict[Any, Any] | None:
    """Return the cells by name, if this is one row, alone or in a list, lists or a frame."""
    if isinstance(data, list) and len(data) == 1:
        (data,) = data
    if not hasattr(data, "items"):
        return None
    if hasattr(data, "columns"):
        single = len(data) == 1 and data.columns.is_unique
        return dict(zip(data.columns, data.to_numpy(object)[0], strict=True)) if single else None
    record = dict(data.items())
    if all(isinstance(cells, list) and len(cells) == 1 for cells in record.values()):
        return {name: cells[0] for name, cells in record.items()}
    return None if any(map(_is_column, record.values())) else record


def _is_frame(data: Any) -> bool:
    """Say whether it is of pandas or Polars, whose own columns say more than their Arrow export."""
    return hasattr(data, "items") or hasattr(data, "get_columns")


def _is_column(cells: object) -> bool:
    return isinstance(cells, Sized) and not isinstance(cells, str | bytes)


def _named_columns(data: Any) -> tuple[list[Any], list[Any]]:
    if not hasattr(data, "columns") and (record := as_record(data)):
        data = [record]
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = list(dict.fromkeys(name for row in data for name in row))
        return names, [[row.get(name) for row in data] for name in names]
    if hasattr(data, "items"):
        items = list(data.items())
        columns = [column for _, column in items]
        if not all(map(_is_column, columns)):
            raise ValueError("data must be all columns or all single cells, not some of each")
        return [name for name, _ in items], columns
    if hasattr(data, "get_columns"):  # Polars
        return data.columns, data.get_columns()
    if fields := getattr(getattr(data, "dtype", None), "names", None):
        return list(fields), [data[name] for name in fields]
    if np.ndim(data) != 2:
        raise ValueError("data must be a path, a data frame, a record or a 2-D array")
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    return list(range(array.shape[1])), list(array.T)


def _arrow(column: Any) -> Any:
    kind = getattr(column, "dtype", None)
    if isinstance(kind, np.dtype) and kind.kind in "fiub":  # Arrow is slow to unwrap a series
        return from_values(getattr(column, "values", column))
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_arrow"):
        # For a column of Python objects, Polars would give their addresses.
        holds_objects = str(kind) == "Object"
        return from_values(column.to_list()) if holds_objects else column.to_arrow()
    values = getattr(column, "array", column)
    categories = getattr(kind, "categories", None)
    # Arrow would spell bins as records, and periods as their ordinals.
    if hasattr(categories, "closed") or hasattr(categories, "start_time"):
        return from_values(values.rename_categories(str))
    return from_values(getattr(values, "start_time", column))
