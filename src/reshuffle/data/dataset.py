"""Whole data sets in memory: the batches of a source, joined."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Roles, infer, numeric_form
from reshuffle.data.encode.survey import Survey, conventions
from reshuffle.data.read.formats import Batch, Hints
from reshuffle.data.read.source import Columns, Source


@dataclass(frozen=True)
class Dataset:
    """A file as `reshuffle fit` trains on it.

    Attributes
    ----------
    X : ndarray or scipy.sparse.csr_array
        Numbers and dates standardised, text one-hot, gaps filled and flagged. LIBSVM text is kept
        as it is. Sparse for LIBSVM text and for tables with many categories.
    y : ndarray
        Standardised for regression; for classification, each row's place in `classes`.
    weights : ndarray or None
        The column of weights, if one was named.
    notes : list of str
        Everything that was dropped, skipped or assumed.
    encoder : Encoder
        What turned the rows into `X` and `y`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> data = rs.data.read({"size": [1, 3, None], "sold": ["no", "yes", "no"]})
    >>> data.task, data.feature_names, data.classes, data.y
    ('classification', ['size', 'size is missing'], ['no', 'yes'], array([0., 1., 0.]))
    """

    X: MatrixLike
    y: Floats
    weights: Floats | None
    notes: list[str]
    encoder: Encoder

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def task(self) -> str:
        """`"regression"` or `"classification"`."""
        return self.encoder.task

    @property
    def features(self) -> int:
        """The number of columns of `X`."""
        return self.encoder.width

    @property
    def feature_names(self) -> Sequence[object]:
        """The name of each column of `X`; for LIBSVM text, its index."""
        return self.encoder.feature_names

    @property
    def classes(self) -> list[str]:
        """The labels, in the order that `y` counts them. Empty for regression."""
        return self.encoder.classes

    @property
    def loss(self) -> str:
        """The usual loss for the task: `"squared"`, `"logistic"` or `"multinomial"`."""
        return self.encoder.loss


def read(
    data: Any,
    target: str | int | None = None,
    *,
    task: str | None = None,
    drop: Columns = (),
    categorical: Columns = (),
    weights: str | int | None = None,
    **hints: Any,
) -> Dataset:
    """Read a file and encode it for training, as the commands do.

    Parameters
    ----------
    data : path, "diabetes" or data frame
        CSV, TSV, space-separated, Parquet or LIBSVM text; plain, gzip or bzip2; or a folder.
    target : str or int, optional
        A name, or a position from 1. The last column by default.
    task : {"regression", "classification"}, optional
        By default, text or at most 20 distinct whole numbers are classes.
    drop : str or int, or a sequence of them
        Columns to leave out.
    categorical : str or int, or a sequence of them
        Columns whose values are categories, though they look like numbers, dates or identifiers.
    weights : str or int, optional
        The column that holds the weights of the rows.
    **hints
        `encoding`, `header` (True or False), `decimal` ("point" or "comma") and `date_order`
        ("day" or "month"), for what the file itself leaves open.

    Examples
    --------
    >>> import reshuffle as rs
    >>> data = rs.data.read("diabetes")
    >>> data.X.shape, data.task
    ((442, 10), 'regression')
    """
    return gather(Source(data, Hints(**hints)), Roles(target, task, drop, categorical, weights))


def gather(source: Source, roles: Roles, limit: float = math.inf) -> Dataset:
    """Parse the source once, and give up each batch as soon as it is encoded.

    Raises a MemoryError once it is clear that the cells, or the matrix, take over `limit` bytes.
    """
    kept: list[Batch] = []

    def keeping() -> Iterator[Batch]:
        size = 0
        for batch in source.batches():
            size += sum(cells.array.nbytes + 8 * len(cells) for cells in batch.columns)
            size += 12 * batch.matrix.nnz if source.sparse else 0
            if size > limit:
                raise MemoryError
            kept.append(batch)
            yield batch

    encoder, rows, notes = infer(source, keeping(), roles)
    if not encoder.sparse and 8 * rows * encoder.width > limit:
        raise MemoryError
    X: Any = [] if encoder.sparse else np.empty((rows, encoder.width))
    y, weights = np.empty(rows), np.empty(rows) if encoder.weights else None
    end = 0
    for part in encoder.stream(kept.pop(0) for _ in range(len(kept))):
        here = slice(end, end := end + len(part.y))
        y[here] = part.y
        if weights is not None:
            weights[here] = part.weights
        if encoder.sparse:
            X.append(part.X)
        else:
            X[here] = part.X
    return Dataset(sparse.vstack(X, "csr") if encoder.sparse else X, y, weights, notes, encoder)


def columns(data: Any, **hints: Any) -> dict[str, Array]:
    """The columns of a table, by name, typed but otherwise as the file has them.

    Numbers are floats, NaN where missing; so are dates, as days since 1899-12-30. Text is an array
    of objects, None where missing. The arguments are those of `read`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> rs.data.columns({" Price": ["1,5", "NA"], "town": ["Ely", "?"]})
    {'Price': array([1.5, nan]), 'town': array(['Ely', None], dtype=object)}
    """
    source = Source(data, Hints(**hints))
    if source.sparse:
        raise ValueError(f"{source.name} is LIBSVM text, not a table")
    batches = list(source.batches())
    if not batches:
        raise ValueError(f"{source.name} has no rows of data")
    surveys = [Survey(name) for name in source.names]
    for place, survey in enumerate(surveys):
        for batch in batches:
            survey.add(batch.columns[place])
        survey.finish()
    settled = conventions(source, surveys)
    table = {}
    for place, survey in enumerate(surveys):
        form = numeric_form(survey, settled)
        pieces = (batch.columns[place] for batch in batches)
        table[survey.name] = np.concatenate([c.read(form) if form else c.text() for c in pieces])
    return table
