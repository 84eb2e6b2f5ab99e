"""A model is saved, loaded and applied here. Predicting needs NumPy alone: nothing is compiled."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from reshuffle import _checks, _files, _forward
from reshuffle._migrations.models import model_header
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.data.encode.columns import Category, Number
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.match import match
from reshuffle.data.encode.target import typed_labels
from reshuffle.data.read.source import Hints, Source
from reshuffle.data.read.typed import as_record
from reshuffle.errors import DataWarning
from reshuffle.model.coefficients import SORTED_BY, Coefficient, as_factor, ranked

VERSION = 3
#: Outputs to a piece of a stream. As text they take many times their own memory.
_CELLS = 2**17
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Model:
    """A model is what `reshuffle fit` saves: the encoding of the columns, and the weights.

    Attributes
    ----------
    encoder : Encoder
        How rows become features.
    layers : sequence of (W, b)
        `W` is (in, out), and ReLU stands between layers. A linear model has one layer.
    sharpness : float
        What a classifier's outputs are multiplied by to give log-odds.
    link : {"identity", "log"}
        Under "log", a prediction is the exponential of the output, times any exposure.

    Examples
    --------
    >>> import numpy as np, reshuffle as rs
    >>> data = rs.data.read({"area": [50, 100], "price": [1.5, 2.5]})
    >>> Model(data.encoder, [(np.ones((1, 1)), np.zeros(1))]).predict({"Area": [200, 75]})
    array([4.5, 2. ])
    """

    encoder: Encoder
    layers: Sequence[tuple[Floats, Floats]]
    sharpness: float = 1.0
    link: str = "identity"
    summary: dict[str, Any] | None = field(default=None, repr=False)
    spreads: Floats | None = field(default=None, repr=False)

    @cached_property
    def report(self) -> dict[str, Any] | None:
        """After `reshuffle.fit`, this is what `reshuffle fit --json` prints. It is not saved."""
        if self.summary is None:
            return None
        coefficients = [{**item._asdict(), "unit": unit} for item, unit in self.with_units()]
        if self.link == "log":
            for item in coefficients:
                item["factor"] = as_factor(item["value"])
        return {**self.summary, "sorted_by": SORTED_BY, "coefficients": coefficients}

    def coefficients(self) -> Iterator[Coefficient]:
        """Yield a linear model's (feature, value, label), those that move the output most first."""
        return (item for item, _ in self.with_units())

    def with_units(self) -> Iterator[tuple[Coefficient, str]]:
        """Yield each of the `coefficients` with its unit, such as "when true"."""
        linear = len(self.layers) == 1
        return ranked(self.encoder, self.layers[0][0], self.spreads) if linear else iter(())

    @property
    def task(self) -> str:
        """The task is `"regression"` or `"classification"`."""
        return self.encoder.task

    @cached_property
    def classes(self) -> Array:
        """The labels are numbers, booleans or text. Regression has none."""
        labels = self.encoder.classes
        if not isinstance(self.encoder.target, Category):
            values = np.array(labels, dtype=float)
            whole = np.all((values == np.rint(values)) & (np.abs(values) < 2**53))
            return values.astype(np.int64) if whole else values
        return typed_labels(labels)

    def predict(self, data: Any, **hints: Any) -> Array:
        """Return one prediction for each row, in the target's labels or units.

        Parameters
        ----------
        data : data frame, mapping of columns, record, list of records, array, matrix or path
            Columns are matched by name, whatever their case and order; other columns are ignored.
        **hints
            As for `reshuffle.data.read`. For a model of LIBSVM text, `zero_based` says whether
            column 0 of a matrix stands for index 0 or index 1, where its width leaves that open.

        Warns
        -----
        DataWarning
            For each thing that `reshuffle predict` would note, such as an unseen category.
        """
        batches = self._output_batches(data, **hints)
        if self.task == "regression":
            return np.concatenate([outputs[:, 0] for outputs in batches])
        return self.classes.take(np.concatenate([outputs.argmax(axis=1) for outputs in batches]))

    def predict_proba(self, data: Any, **hints: Any) -> Floats:
        """Return a classifier's probabilities, with a column for each class."""
        if self.task == "regression":
            raise ValueError("a regression model has no probabilities")
        return np.concatenate([*self._output_batches(data, **hints)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. A file already there stays whole until the new one is complete."""
        header = {**self.encoder.to_json(), "sharpness": self.sharpness, "link": self.link}
        arrays: dict[str, Array] = {}
        for k, (W, b) in enumerate(self.layers):
            arrays |= {f"W{k}": W, f"b{k}": b}
        _files.write_archive(path, "model", VERSION, header, arrays)

    def scores(
        self, X: MatrixLike, offsets: Floats | None = None, features: Array | slice = _ALL
    ) -> Floats:
        """Return the last layer's values, (rows, outputs), for rows with these features."""
        (W, b), *later = self.layers
        span = self._span and _forward.Span(self._span.low[features], self._span.high[features])
        with np.errstate(all="ignore"):
            scores = _forward.outputs([(W[features], b), *later], X, span=span)
        return _finite(scores) if offsets is None else _finite(scores) + offsets[:, None]

    @cached_property
    def _span(self) -> _forward.Span | None:
        """Return the span that a network's encoded columns had in training."""
        if len(self.layers) == 1:
            return None
        low, high = np.outer([-np.inf, np.inf], np.ones(self.encoder.width))
        for feature, column in self.encoder.numbers.items():
            if column.span:
                low[feature], high[feature] = np.subtract(column.span, column.mean) / column.scale
        return _forward.Span(low, high)

    def outputs(
        self, X: MatrixLike, offsets: Floats | None = None, features: Array | slice = _ALL
    ) -> Floats:
        """Return a column of predictions for encoded rows, or the probabilities of the classes."""
        scores = self.scores(X, offsets, features)
        target = self.encoder.target
        if self.link == "log":
            with np.errstate(over="ignore"):
                return _finite(np.exp(scores))
        if isinstance(target, Number):
            return scores * target.scale + target.mean
        return _forward.softmax(self.sharpness * scores)

    def stream(self, source: Source) -> tuple[list[str], Iterator[Floats]]:
        """Check the whole source, then return notes on it and its `outputs` piece by piece."""
        encoder, _, notes = match(self.encoder, source, source.batches())
        rows = _CELLS // (len(encoder.classes) + 1)
        encoded = ((encoder.transform(batch), encoder.offsets(batch)) for batch in source.batches())
        return notes, (
            self.outputs(X[at : at + rows], None if offsets is None else offsets[at : at + rows])
            for X, offsets in encoded
            for at in range(0, X.shape[0], rows)
        )

    def _output_batches(
        self, data: Any, zero_based: bool | None = None, **hints: Any
    ) -> Iterable[Floats]:
        record = None if hints else as_record(data)
        batches: Iterable[Floats]
        if record and (encoded := self.encoder.transform_record(record)):
            notes = encoded.notes
            batches = [self.outputs(encoded.X, encoded.offsets, encoded.features)]
        else:
            if self.encoder.indices and np.ndim(data) == 2:
                data = _by_index(data, self.encoder.indices, zero_based)
            notes, batches = self.stream(Source(data, Hints(**hints)))
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return chain([np.empty((0, len(self.encoder.classes) or 1))], batches)


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError("a row holds numbers too large for the model to predict from")
    return values


def _by_index(X: MatrixLike, indices: tuple[int, int], zero_based: bool | None) -> MatrixLike:
    """Return the matrix with its columns where LIBSVM text has them.

    A file that never uses index 0 may count from 1, or have been written with an empty column 0.
    """
    X = sparse.csr_array(X, dtype=float, copy=True)
    X.eliminate_zeros()
    first, end = indices
    if zero_based is None and first and X.shape[1] >= end and X.indices.all():
        raise ValueError(
            f"the matrix has {X.shape[1]} columns and the model's indices run from 1 to {end - 1}: "
            "pass zero_based=True if column 0 stands for index 0, or False if for index 1"
        )
    shift = first if zero_based is None else int(not zero_based)
    return sparse.hstack([sparse.csr_array((X.shape[0], shift)), X], "csr")


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model saved by `reshuffle fit --out`. No code in the file is ever run.

    Examples
    --------
    >>> import tempfile, reshuffle as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.fit("diabetes").save(f"{folder}/model")
    ...     model = rs.load(f"{folder}/model")
    >>> model.task, model.predict("diabetes").shape
    ('regression', (442,))
    """
    header, arrays = _files.read_archive(path, "model", VERSION)
    try:
        layers = [(arrays[f"W{k}"], arrays[f"b{k}"]) for k in range(len(arrays) // 2)]
        header = model_header(header)
        link = _checks.one_of("link", header["link"], ["identity", "log"])
        model = Model(Encoder.from_json(header), layers, float(header["sharpness"]), link)
        _check_layers(model)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged reshuffle model ({error!r})") from None
    return model


def _check_layers(model: Model) -> None:
    width = model.encoder.width
    classes = len(model.classes)
    for W, b in model.layers:
        if b.ndim != 1 or W.shape != (width, len(b)):
            raise ValueError(f"a layer of shape {W.shape} follows {width} values")
        if not all(part.dtype.kind == "f" and np.isfinite(part).all() for part in (W, b)):
            raise ValueError("its weights are not all finite numbers")
        width = len(b)
    allowed = (1, 2) if classes == 2 else (classes or 1,)
    if not model.layers or width not in allowed:
        raise ValueError(f"it has {width} outputs for {classes} classes")
    if not 0 < model.sharpness < np.inf:
        raise ValueError(f"its sharpness is {model.sharpness}")
