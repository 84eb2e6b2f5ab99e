"""Sources whose columns have types: Parquet files, and frames and arrays in memory."""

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
from reshuffle.data.read.part import Batch, Part, check_width
from reshuffle.data.read.text import open_bytes

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_PERIOD = re.compile(r"period\[\d*([YQMWDh]|min|[mun]?s)-?([A-Z]{3}|)\]")


class Parquet(Part):
    """What pandas keeps in the metadata counts too: its categories, periods and index."""

    format = "Parquet"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            schema = file.schema_arrow
            self.rows = file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            self.text_bytes = sum(group.total_byte_size for group in groups)
        pandas = schema.pandas_metadata or {}
        levels = pandas.get("index_columns", [])
        self._ranges = [level for level in levels if isinstance(level, dict) and level["name"]]
        self._periods = {
            column.get("field_name"): found.groups()
            for column in pandas.get("columns", [])
            if (found := _PERIOD.fullmatch(str(column.get("numpy_type"))))
        }
        dated = [*self._periods, *(f.name for f in schema if pa.types.is_temporal(f.type))]
        unnamed = [name for name in schema.names if _UNNAMED_INDEX.fullmatch(name)]
        useless = [name for name in unnamed if name not in dated]
        places = [j for j, name in enumerate(schema.names) if name not in useless]
        self._places = sorted(places, key=lambda j: schema.names[j] not in levels)
        self._declared = {
            column.get("field_name")
            for column in pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        names = [str(level["name"]) for level in self._ranges]
        names += [schema.names[j] for j in self._places]
        self.row_labels = {j for j, name in enumerate(names) if name in unnamed}
        self.header = ["" if name in unnamed else name for name in names]
        self.width = check_width(path, len(names))
        if not names:
            raise ValueError(f"{path} has no columns")

    def batches(self, size: int) -> Iterator[Batch]:
        done = 0
        with self._open() as file:
            for rows in file.iter_batches(self.rows_in(size), use_threads=False):
                numbers = done + np.arange(len(rows))
                done += len(rows)
                columns = [pa.array(r["start"] + r["step"] * numbers) for r in self._ranges]
                columns += [self._typed(rows.field(j).name, rows[j]) for j in self._places]
                yield Batch([Cells(column) for column in columns])

    def _typed(self, name: str, column: Any) -> Any:
        if name in self._periods:
            return period_starts(getattr(column, "storage", column), *self._periods[name])
        return column.dictionary_encode() if name in self._declared else column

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
    """A frame of any library, a mapping of columns, a 2-D array, or one record or a list."""

    format = "a table"

    def __init__(self, data: Any) -> None:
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
        self._batch = Batch([Cells(_arrow(column)) for column in columns])

    def batches(self, size: int) -> Iterator[Batch]:
        yield self._batch


class MemoryMatrix(Part):
    """A sparse matrix, which stands for LIBSVM text with its columns as the indices."""

    format = Libsvm.format
    header = Libsvm.header
    width = 1

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()
        self.rows = matrix.shape[0]

    def batches(self, size: int) -> Iterator[Batch]:
        yield Batch([Cells(pa.nulls(self.rows, pa.float64()))], self._matrix)


def as_record(data: Any) -> dict[Any, Any] | None:
    """The cells by name, if this is one row, alone or in a list, lists or a frame."""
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


def _is_column(cells: object) -> bool:
    return isinstance(cells, Sized) and not isinstance(cells, str | bytes)


def _named_columns(data: Any) -> tuple[list[Any], list[Any]]:
    if not hasattr(data, "columns") and (record := as_record(data)):
        data = [record]
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = list(dict.fromkeys(name for row in data for name in row))
        return names, [[row.get(name) for row in data] for name in names]
    if hasattr(data, "items"):
        columns = [column for _, column in data.items()]
        if not all(map(_is_column, columns)):
            raise ValueError("data must be all columns or all single cells, not some of each")
        return [name for name, _ in data.items()], columns
    if hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        return table.column_names, table.columns
    if fields := getattr(getattr(data, "dtype", None), "names", None):
        return list(fields), [data[name] for name in fields]
    if np.ndim(data) != 2:
        raise ValueError("data must be a path, a data frame, a record or a 2-D array")
    array = data if np.ma.isMaskedArray(data) else np.asarray(data)
    return list(range(array.shape[1])), list(array.T)


def _arrow(column: Any) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    kind = getattr(column, "dtype", None)
    values = getattr(column, "array", column)
    categories = getattr(kind, "categories", None)
    # Arrow would spell bins as records, and periods as their ordinals.
    if hasattr(categories, "closed") or hasattr(categories, "start_time"):
        return from_values(values.rename_categories(str))
    return from_values(getattr(values, "start_time", column))
