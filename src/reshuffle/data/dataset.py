"""This module joins the batches of a source into a whole data set in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
from scipy import sparse

from reshuffle._split import Marks, Scan, Split
from reshuffle._split.copies import column_hashes
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.data.encode.columns import Number
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Roles, infer
from reshuffle.data.encode.survey import Survey, settle
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.source import Columns, Hints, Source

#: Entries of a matrix that may be copied at a time.
_PIECE = 2**20


class TrainingSet(ABC):
    """A training set holds encoded rows, in memory or on disk."""

    encoder: Encoder
    notes: list[str]
    n: int

    @property
    def task(self) -> str:
        """The task is `"regression"` or `"classification"`."""
        return self.encoder.task

    @cached_property
    def features(self) -> int:
        """Return the number of encoded columns."""
        return self.encoder.width

    @property
    def feature_names(self) -> Sequence[object]:
        """Return the name of each encoded column; for LIBSVM text, its index."""
        return self.encoder.feature_names

    @cached_property
    def classes(self) -> list[str]:
        """Return the labels, in the order that the targets count them. Regression has none."""
        return self.encoder.classes

    @property
    def loss(self) -> str:
        """Name the usual loss for the task: `"squared"`, `"logistic"` or `"multinomial"`."""
        return self.encoder.loss

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Return the keywords that give these rows to `Linear` or `MLP`."""

    @abstractmethod
    def excerpt(self) -> "Dataset":
        """Return the rows in memory, or a random sample of as many as the budget allows."""

    @abstractmethod
    def pieces(self, features: bool = True) -> Iterator["Dataset"]:
        """Yield all rows in order, in pieces that fit. Unless `features`, `X` may be empty."""

    @abstractmethod
    def subsets(self, masks: Callable[["Dataset"], list[Array]]) -> list["TrainingSet"]:
        """Return copies of the rows that each of the masks of a piece picks, from one pass."""

    @cached_property
    def class_sizes(self) -> Array:
        """Count the rows with any weight in each of the `Dataset.strata`, from stratum 1 on."""
        count = max(len(self.classes), 2) + 1
        pieces = self.pieces(features=False)
        sizes: Array = np.sum([np.bincount(p.strata, minlength=count) for p in pieces], axis=0)
        return sizes[1:]

    def scan(self, by_time: bool = True, by_group: bool | None = None) -> Scan:
        """Return the rows as a split sees them. By default, only named groups count."""
        return Scan(
            lambda visit: [visit(p.marks(by_time, by_group)) for p in self.pieces(features=False)],
            lambda visit: [visit(piece.X) for piece in self.pieces()],
            self.features,
        )

    def hold_out(
        self, share: float, seed: int, by_time: bool = True, by_group: bool | None = None
    ) -> list["TrainingSet"]:
        """Return the rows to train on, and about this share to score on, which may be none."""
        return self._sides(share, seed, by_time, by_group, count=2)

    def thinned(self, share: float, seed: int) -> "TrainingSet":
        """Return about this share of the rows, and all those of rare classes."""
        return self._sides(1 - share, seed, False, False, count=1)[0]

    def _sides(
        self, share: float, seed: int, by_time: bool, by_group: bool | None, count: int
    ) -> list["TrainingSet"]:
        split = Split(self.scan(by_time, by_group), float(share), seed)
        if not split.sides:
            return [self, next(self.pieces()).take(np.arange(0))]
        codes_of = split.coder()

        def masks(piece: Dataset) -> list[Array]:
            codes = codes_of(piece.marks(by_time, by_group))
            return [side[codes] for side in split.sides[0][:count]]

        return self.subsets(masks)


@dataclass(frozen=True)
class Dataset(TrainingSet):
    """A data set is a file as `reshuffle fit` trains on it.

    Attributes
    ----------
    X : ndarray or scipy.sparse.csr_array
        Numbers and dates standardised, categories one-hot, text hashed, gaps filled and flagged.
        LIBSVM text is kept as it is. Sparse if most of the entries would be zeros.
    y : ndarray
        Standardised for regression; for classification, each row's place in `classes`.
    notes : list of str
        Everything that was dropped, skipped or assumed.
    encoder : Encoder
        What turned the rows into `X` and `y`.
    weights, offsets : ndarray or None
        The weights, and the logarithms of the exposures, if their columns were named. Under a
        Gamma or Tweedie loss, the weights also make it the rate that is fitted.
    dates, groups, keys : ndarray or None
        For holding rows out: the time of each, a hash of its group, and a hash of its cells.

    Examples
    --------
    >>> import reshuffle as rs
    >>> data = rs.data.read({"size": [1, 3, None], "sold": ["no", "yes", "no"]})
    >>> data.task, data.feature_names, data.classes, data.y
    ('classification', ['size', 'size is missing'], ['no', 'yes'], array([0., 1., 0.]))
    """

    encoder: Encoder
    notes: list[str]
    X: MatrixLike
    y: Floats
    weights: Floats | None = None
    offsets: Floats | None = None
    dates: Floats | None = None
    groups: Floats | None = None
    keys: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", len(self.y))

    def take(self, rows: Array, features: bool = True) -> "Dataset":
        vectors = {name: getattr(self, name)[rows] for name in self.encoder.vectors}
        return replace(self, X=self.X[rows] if features else np.empty((len(rows), 0)), **vectors)

    def arguments(self) -> dict[str, Any]:
        classes = np.arange(len(self.classes)) if self.classes else None
        offset = {} if self.offsets is None else {"offset": self.offsets}
        return {"X": self.X, "y": self.y, "weights": self.weights, "classes": classes, **offset}

    def excerpt(self) -> "Dataset":
        return self

    def pieces(self, features: bool = True) -> Iterator["Dataset"]:
        yield self

    def subsets(self, masks: Callable[["Dataset"], list[Array]]) -> list[TrainingSet]:
        chosen = map(np.flatnonzero, masks(self))
        return [Chosen(self, rows) if self.X.size > _PIECE else self.take(rows) for rows in chosen]

    @property
    def strata(self) -> Array:
        """Number the classes from 1, or the zero and positive counts. Weightless rows get 0."""
        target = self.encoder.target
        strata = np.ones(self.n, np.int16)
        if not isinstance(target, Number):
            strata += self.y.astype(np.int16)
        elif (target.mean, target.scale) == (0, 1):
            strata += self.y > 0
        return strata if self.weights is None else strata * (self.weights > 0)

    def marks(self, by_time: bool, by_group: bool | None) -> Marks:
        if by_group is None:
            by_group = self.encoder.groups is not None and self.encoder.groups.named
        times = self.dates if by_time else None
        groups = self.groups if by_group else None
        amounts = [values for values in (self.weights, self.offsets) if values is not None]
        hashes = column_hashes(amounts, self.n) if amounts else None
        return Marks(cast(Array, self.keys), self.strata, times, groups, hashes)


class Chosen(TrainingSet):
    """These are some `rows` of a large data set. They are copied only while they are in use."""

    def __init__(self, whole: Dataset, rows: Array) -> None:
        self.encoder = whole.encoder
        self.notes = whole.notes
        self.n = len(rows)
        self._whole = whole
        self._rows = rows

    def arguments(self) -> dict[str, Any]:
        return self.excerpt().arguments()

    def excerpt(self) -> Dataset:
        return self._whole.take(self._rows)

    def pieces(self, features: bool = True) -> Iterator[Dataset]:
        entries = self.n * self._whole.X.size // self._whole.n if features else 0
        for rows in np.array_split(self._rows, max(min(entries // _PIECE, self.n), 1)):
            yield self._whole.take(rows, features)

    def subsets(self, masks: Callable[[Dataset], list[Array]]) -> list[TrainingSet]:
        (bare,) = self.pieces(features=False)
        return [Chosen(self._whole, self._rows[mask]) for mask in masks(bare)]

    def among_the_others(self) -> Dataset:
        """Return the whole data set, in which the other rows weigh nothing."""
        chosen = np.bincount(self._rows, minlength=self._whole.n).astype(float)
        weights = self._whole.weights
        return replace(self._whole, weights=chosen if weights is None else chosen * weights)


def read(
    data: Any,
    target: str | int | None = None,
    *,
    task: str | None = None,
    drop: Columns = (),
    categorical: Columns = (),
    weights: str | int | None = None,
    exposure: str | int | None = None,
    text: Columns = (),
    max_terms: int | None = None,
    loss: str | None = None,
    bins: int = 0,
    **hints: Any,
) -> Dataset:
    """Read a file and encode it for training, as the commands do.

    Parameters
    ----------
    data : path, "diabetes" or data frame
        Delimited text, Parquet, a workbook, ARFF or LIBSVM text, or a folder of such files.
    target : str or int, optional
        A name, or a position from 1. The last column by default.
    task : {"regression", "classification"}, optional
        By default, text and a few whole numbers that repeat are classes.
    drop : str or int, or a sequence of them
        Columns to leave out.
    categorical : str or int, or a sequence of them
        Columns whose values are categories, though they look like numbers, dates or identifiers.
    weights, exposure : str or int, optional
        The columns that hold the weights of the rows, and how long each was observed for.
    text : str or int, or a sequence of them
        Columns of free text. Those that hold varied cells of several words need not be named.
    max_terms : int, optional
        The most features for a column of text, or of over 10,000 categories. By default 2**20.
    loss : str, optional
        A loss with a log link, such as "poisson". The targets are then checked, and not
        standardised.
    bins : int, optional
        Each column of numbers also gets a piecewise-linear code on so many quantile bins.
    **hints
        `encoding`, `header` (True or False), `decimal` ("point" or "comma"), `date_order` ("day"
        or "month"), `missing`, `not_missing` and `sheet`, for what the file itself leaves open.

    Examples
    --------
    >>> import reshuffle as rs
    >>> data = rs.data.read("diabetes")
    >>> data.X.shape, data.task
    ((442, 10), 'regression')
    """
    roles = Roles(target, task, drop, categorical, weights, exposure, text, max_terms, loss, bins)
    return gather(Source(data, Hints(**hints)), roles)


def gather(source: Source, roles: Roles) -> Dataset:
    """Parse the source once, and give up each batch as soon as it is encoded."""
    kept: list[RowBatch] = []

    def keeping() -> Iterator[RowBatch]:
        for batch in source.batches():
            kept.append(batch)
            yield batch

    encoder, rows, notes = infer(source, keeping(), roles, lambda: kept)
    X: Any = [] if encoder.sparse else np.empty((rows, encoder.width))
    vectors: dict[str, Array] = {
        name: np.empty(rows, kind) for name, kind in encoder.vectors.items()
    }
    end = 0
    for part in encoder.stream(kept.pop(0) for _ in range(len(kept))):
        here = slice(end, end + part.n)
        end += part.n
        for name, vector in vectors.items():
            vector[here] = part.vectors[name]
        if encoder.sparse:
            X.append(part.X)
        else:
            X[here] = part.X
        pa.default_memory_pool().release_unused()  # or the cells would stay beside the matrix
    return Dataset(encoder, notes, sparse.vstack(X, "csr") if encoder.sparse else X, **vectors)


def columns(data: Any, **hints: Any) -> dict[str, Array]:
    """Return the columns of a table, by name, typed but otherwise as the file has them.

    Numbers are floats, NaN where missing; so are dates, as days since 1899-12-30, and durations,
    as seconds. Text is an array of objects, None where missing. The arguments are those of `read`.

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
    surveys = [Survey(source, place) for place in range(len(source.names))]
    for batch in batches:
        for survey, cells in zip(surveys, batch.columns, strict=True):
            survey.add(cells)
    settle(source, surveys)
    table = {}
    for survey in surveys:
        pieces = [batch.columns[survey.place] for batch in batches]
        if not survey.declared and (reading := survey.numbers) and not survey.are_codes(reading):
            table[survey.name] = np.concatenate([cells.read(reading.form) for cells in pieces])
        else:
            kept = survey.stated_values() | survey.codes_like_gaps()
            table[survey.name] = np.concatenate([cells.text(kept) for cells in pieces])
    return table
