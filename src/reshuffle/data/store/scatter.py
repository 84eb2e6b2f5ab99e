"""From a source to a pile of its rows in uniformly random order, in bounded memory."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Roles, infer
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.formats import Batch
from reshuffle.data.read.source import Source
from reshuffle.data.store.pile import Pile, runs
from reshuffle.problems.blocks import UNWEIGHTED, Block, rows_of

_PILES = 32
#: A batch of text grows to many times its size in the reader, which holds a few of them.
_BATCHES_IN_MEMORY = 32


def scatter(
    source: Source, roles: Roles, folder: Path, memory: int
) -> tuple[Pile, Encoder, list[str]]:
    """Read the source once. Its batches wait on disk until the statistics of all rows are known."""
    spool, size = folder / "spool", min(memory // _BATCHES_IN_MEMORY, source.batch_bytes)
    with pa.OSFile(str(spool), "wb") as file:
        encoder, _, notes = infer(source, _spooling(source.batches(size), file), roles)
    pa.default_memory_pool().release_unused()  # Arrow would keep the reader's memory for good
    pile = Pile(folder, encoder.width, not encoder.sparse, encoder.weights is not None)
    limit = min(memory // 4, 2**26)
    _shuffle(_encoded(spool, encoder, limit), _PILES, pile, pile, limit, np.random.default_rng(0))
    return pile, encoder, notes


def _shuffle(
    blocks: Iterable[Block], count: int, home: Pile, out: Pile, limit: int, rng: np.random.Generator
) -> None:
    """Deal each row to a random pile; shuffle the piles that fit in `limit`, and deal the others.

    This is Rao's and Sandelius's shuffle: all orders are equally likely, and all reads sequential.
    """
    piles = [home.beneath(str(number)) for number in range(count)]
    for block in blocks:
        edges = [0, *rng.multinomial(len(block), [1 / count] * count).cumsum().tolist()]
        mixed = block.take(rng.permutation(len(block)))
        for pile, (start, stop) in zip(piles, pairwise(edges), strict=True):
            if stop > start:
                pile.append(mixed.part(start, stop))
    for pile in piles:
        if pile.nbytes > limit and pile.n > 1:
            needed = 1 + int(1.2 * pile.nbytes / limit)
            pieces = map(pile.read, runs(range(pile.n), -(-pile.n // needed)))
            _shuffle(pieces, min(needed, _PILES), pile, out, limit, rng)
        elif pile.n:
            out.append(pile.read(range(pile.n)).take(rng.permutation(pile.n)))
        shutil.rmtree(pile.folder)


def _spooling(batches: Iterable[Batch], file: Any) -> Iterator[Batch]:
    """Each batch is an Arrow stream of its own, as a column's type may differ between them."""
    for batch in batches:
        columns = {str(place): cells.array for place, cells in enumerate(batch.columns)}
        if (matrix := batch.matrix) is not None:
            columns["values"] = pa.LargeListArray.from_arrays(matrix.indptr, matrix.data)
            columns["indices"] = pa.LargeListArray.from_arrays(matrix.indptr, matrix.indices)
        table = pa.record_batch(columns)
        with pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_batch(table)
        yield batch


def _encoded(spool: Path, encoder: Encoder, limit: int) -> Iterator[Block]:
    """The spooled rows, encoded. One-hot columns may make them far larger than they were."""
    most = 2**31 if encoder.sparse else 1 + limit // (32 * encoder.width)
    with pa.OSFile(str(spool)) as file:
        while file.tell() < file.size():
            (table,) = pa.ipc.open_stream(file)
            pieces = (table[rows.start : rows.stop] for rows in runs(range(len(table)), most))
            for X, y, weights in encoder.stream(_batch(piece, encoder) for piece in pieces):
                weights = UNWEIGHTED if weights is None else weights
                yield Block(rows_of(X), encoder.width, y, weights)
    spool.unlink()


def _batch(table: Any, encoder: Encoder) -> Batch:
    if not encoder.indices:
        return Batch([Cells(column) for column in table.columns])
    labels, values, indices = table.columns
    parts = [part.to_numpy() for part in (values.values, indices.values, values.offsets)]
    width = max(encoder.indices[1], int(parts[1].max(initial=0)) + 1)
    return Batch([Cells(labels)], sparse.csr_array(tuple(parts), (len(table), width)))
