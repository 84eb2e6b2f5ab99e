"""This module writes a source's rows to files in uniformly random order, in bounded memory."""

import shutil
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from reshuffle.data.encode.encoder import Encoded, Encoder
from reshuffle.data.encode.hashed import Text
from reshuffle.data.encode.infer import Roles, infer
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.source import Source
from reshuffle.data.store.files import RowFiles, runs

_BUCKETS = 32
#: A batch of text grows to many times its size in the reader, which holds a few of them.
_BATCHES_IN_MEMORY = 32


def scatter(
    source: Source, roles: Roles, folder: Path, memory: int
) -> tuple[RowFiles, Encoder, list[str]]:
    """Read the source once. Its batches wait on disk until the statistics of all rows are known."""
    spool = folder / "spool"
    batches = source.batches(min(memory // _BATCHES_IN_MEMORY, source.batch_bytes))
    with pa.OSFile(str(spool), "wb") as file:
        spooled = _spooling(batches, file)
        encoder, _, notes = infer(source, spooled, roles, partial(_spooled, spool), memory)
    pa.default_memory_pool().release_unused()  # Arrow would keep the reader's memory for good
    files = RowFiles(folder, encoder.width, not encoder.sparse, [*encoder.vectors])
    limit = min(memory // 4, 2**26)
    _shuffle(
        _encoded(spool, encoder, limit), _BUCKETS, files, files, limit, np.random.default_rng(0)
    )
    pa.default_memory_pool().release_unused()
    return files, encoder, notes


def _shuffle(
    parts: Iterable[Encoded],
    count: int,
    home: RowFiles,
    out: RowFiles,
    limit: int,
    rng: np.random.Generator,
) -> None:
    """Deal each row to a random bucket; shuffle those that fit in `limit`, and deal the others.

    This is Rao's and Sandelius's shuffle: all orders are equally likely, and all reads sequential.
    """
    buckets = [home.beneath(str(number)) for number in range(count)]
    for part in parts:
        edges = [0, *rng.multinomial(part.n, [1 / count] * count).cumsum().tolist()]
        order = rng.permutation(part.n)
        for bucket, (start, stop) in zip(buckets, pairwise(edges), strict=True):
            if stop > start:
                bucket.append(part.take(order[start:stop]))
    for bucket in buckets:
        rows = range(bucket.n)
        if bucket.nbytes > limit and bucket.n > 1:
            needed = 1 + int(1.2 * bucket.nbytes / limit)
            pieces = map(bucket.read, runs(rows, -(-bucket.n // needed)))
            _shuffle(pieces, min(needed, _BUCKETS), bucket, out, limit, rng)
        elif bucket.n:
            out.append(bucket.read(rows).take(rng.permutation(bucket.n)))
        shutil.rmtree(bucket.folder)


def _spooling(batches: Iterable[RowBatch], file: Any) -> Iterator[RowBatch]:
    """Each batch is an Arrow stream of its own, as a column's type may differ between them."""
    for batch in batches:
        yield batch  # inference may shed its text
        columns = {str(place): cells.original for place, cells in enumerate(batch.columns)}
        if (matrix := batch.matrix) is not None:
            columns["values"] = pa.LargeListArray.from_arrays(matrix.indptr, matrix.data)
            columns["indices"] = pa.LargeListArray.from_arrays(matrix.indptr, matrix.indices)
        table = pa.record_batch(columns)
        with pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_batch(table)


def _tables(spool: Path) -> Iterator[Any]:
    with pa.OSFile(str(spool)) as file:
        while file.tell() < file.size():
            (table,) = pa.ipc.open_stream(file)
            yield table


def _encoded(spool: Path, encoder: Encoder, limit: int) -> Iterator[Encoded]:
    """Encode the spooled rows. Categories and text may make them far larger than they were."""
    has_text = any(isinstance(column, Text) for column in encoder.columns)
    for table in _tables(spool):
        most = 2**31 if encoder.sparse else 1 + limit // (32 * encoder.width)
        if has_text:
            most = min(most, 1 + limit * len(table) // (32 * table.nbytes + 1))
        pieces = (table[rows.start : rows.stop] for rows in runs(range(len(table)), most))
        yield from encoder.stream(_batch(piece, encoder) for piece in pieces)
    spool.unlink()


def _spooled(spool: Path) -> Iterator[RowBatch]:
    return map(_columns, _tables(spool))


def _columns(table: Any) -> RowBatch:
    return RowBatch([Cells(column) for column in table.columns])


def _batch(table: Any, encoder: Encoder) -> RowBatch:
    if not encoder.indices:
        return _columns(table)
    labels, values, indices = table.columns
    parts = [part.to_numpy() for part in (values.values, indices.values, values.offsets)]
    width = max(encoder.indices[1], int(parts[1].max(initial=0)) + 1)
    return RowBatch([Cells(labels)], sparse.csr_array(tuple(parts), (len(table), width)))
