"""Multilayer perceptrons."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from reshuffle.problems.inputs import matrix
from scipy import sparse, special

from reshuffle import _checks
from reshuffle._engine import loop
from reshuffle._engine.networks import batched, fused, layers
from reshuffle._engine.networks.inputs import DenseInputs, Inputs, SparseInputs
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.problems.base import Problem

_ACTIVATIONS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "relu": (layers.RELU, lambda z: np.maximum(z, 0, out=z)),
    "tanh": (layers.TANH, np.tanh),
    "sigmoid": (layers.SIGMOID, special.expit),
    "identity": (layers.IDENTITY, lambda z: z),
}
_LOSSES = {"squared": layers.SQUARED, "multinomial": layers.MULTINOMIAL}
_SMALL_BATCH = 16
_SLAB_UNITS = 2**18
_CHUNK_WEIGHTS = 2**29


class MLP(Problem):
    """A fully connected network, of any depth, and its loss on the rows of `X`.

    `F(w) = sum s_i loss(out(x_i), y_i) / sum s_i + l2/2 sum norm2(W)^2`, where the last sum runs
    over the weight matrices: biases are not penalised. A component is `(n s_i / sum s) loss_i`
    plus the L2 term. `w` holds each layer in turn: its (in, out) matrix row by row, then its bias.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d)
        A C-ordered array or a CSR matrix of float32 or float64 is used in place.
    y : array of shape (n,) or (n, outputs)
        Targets; or, for the multinomial loss, one label of any kind for each row.
    hidden : sequence of int
        The widths of the hidden layers. With none, the model is linear.
    activation : {"relu", "tanh", "sigmoid", "identity"}
        Applied after each hidden layer.
    loss : {"squared", "multinomial"}
        `norm2(out - y)^2 / 2`, or the cross-entropy of `softmax(out)`.
    l2 : float
        The strength of the penalty on the weights.
    dtype : {"float32", "float64"}
        The precision of `w` and of the arithmetic.
    weights : array of shape (n,), optional
        The weight `s_i` of each row.
    classes : array, optional
        All labels of the multinomial loss, for when `y` may lack some.

    Attributes
    ----------
    widths : tuple of int
        The numbers of inputs, of units in each hidden layer, and of outputs.
    classes : array or None
        The sorted labels, one for each output, under the multinomial loss.

    Examples
    --------
    >>> import reshuffle as rs
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> network = rs.MLP(X, y, hidden=(16,), loss="multinomial")
    >>> run = rs.solve(network, schedule=0.1, epochs=500)
    >>> network.predict(run.w, X).tolist()
    ['same', 'differ', 'differ', 'same']

    References
    ----------
    Nguyen and Tran, "On the Convergence to a Global Solution of Shuffling-Type Gradient
    Algorithms", NeurIPS 2023.
    """

    def __init__(
        self,
        X: MatrixLike,
        y: ArrayLike,
        hidden: Sequence[int] = (300, 100),
        activation: str = "relu",
        loss: str = "squared",
        l2: float = 0.0,
        dtype: DTypeLike = "float32",
        *,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.activation = _checks.one_of("activation", activation, _ACTIVATIONS)
        self.loss = _checks.one_of("loss", loss, _LOSSES)
        self.l2 = _checks.non_negative("l2", l2)
        self.dtype = _precision(dtype)
        self.hidden = tuple(_checks.whole("a hidden width", width) for width in np.ravel(hidden))
        self._X = matrix(X)
        self.n, features = self._X.shape
        y = np.asarray(y)
        if y.ndim not in (1, 2) or len(y) != self.n or y.size == 0:
            raise ValueError(f"y must have one row for each of X's {self.n}, not shape {y.shape}")
        self._flat = y.ndim == 1
        self.classes: Array | None = None
        if loss == "multinomial":
            self.classes, y = _number_labels(y, classes)
        elif classes is not None:
            raise ValueError("classes apply only to the multinomial loss")
        targets = _checks.floats("y", y, self.dtype).reshape(self.n, -1)
        outputs = targets.shape[1] if self.classes is None else len(self.classes)
        self.widths = (features, *self.hidden, outputs)
        self.dim = sum((m + 1) * n for m, n in pairwise(self.widths))
        self._work = self.dim
        self._objective = layers.Objective(
            _ACTIVATIONS[activation][0],
            _LOSSES[loss],
            self.l2,
            _frozen(targets),
            _shares(weights, self.n),
        )
        # The weights that one sample meets, on average: fewer than `dim` if X is sparse.
        self._touched = self.dim - (features - self._X.size // self.n) * self.widths[1]
        if self.l2:
            # The fused step folds its scale into the weights where a chunk ends, which rounds.
            self._chunk = max(_CHUNK_WEIGHTS // max(self._touched, 1000), 1)

    def initial(self, seed: int = 0) -> Floats:
        """Weights and biases drawn uniformly within `1 / sqrt(fan_in)` of zero, as in PyTorch."""
        rng = np.random.default_rng(_checks.whole("seed", seed, least=0))
        parts = [rng.uniform(-1, 1, (m + 1) * n) / np.sqrt(m) for m, n in pairwise(self.widths)]
        return np.concatenate(parts, dtype=self.dtype)

    def unpack(self, w: ArrayLike) -> list[tuple[Floats, Floats]]:
        """The layers as `[(W, b), ...]`, with `W` of shape (in, out)."""
        return self._layers(self._point(w).copy())

    def pack(self, parameters: Iterable[tuple[ArrayLike, ArrayLike]]) -> Floats:
        """The flat `w` of the layers `[(W, b), ...]`: the inverse of `unpack`."""
        parts = [
            _checks.floats("a layer", part, self.dtype) for pair in parameters for part in pair
        ]
        shapes = [shape for m, n in pairwise(self.widths) for shape in ((m, n), (n,))]
        if (given := [part.shape for part in parts]) != shapes:
            raise ValueError(f"the layers must have the shapes {shapes}, not {given}")
        return np.concatenate([part.ravel() for part in parts])

    def scores(self, w: ArrayLike, X: MatrixLike) -> Floats:
        """The outputs of the network, of shape (rows, outputs): logits, for a classifier."""
        X = matrix(X)
        if X.shape[1] != self.widths[0]:
            raise ValueError(f"X must have {self.widths[0]} columns, not {X.shape[1]}")
        return np.concatenate([outputs for _, outputs in self._outputs(self._point(w), X)])

    def predict(self, w: ArrayLike, X: MatrixLike) -> Array:
        """For each row, the likeliest label, or the outputs in the shape that `y` had."""
        scores = self.scores(w, X)
        if self.classes is not None:
            return self.classes[scores.argmax(axis=1)]
        return scores[:, 0] if self._flat else scores

    def _layers(self, w: Floats) -> list[tuple[Floats, Floats]]:
        found, start = [], 0
        for m, n in pairwise(self.widths):
            block = w[start : start + (m + 1) * n].reshape(m + 1, n)
            found.append((block[:-1], block[-1]))
            start += block.size
        return found

    def _outputs(self, w: Floats, X: MatrixLike) -> Iterator[tuple[slice, Floats]]:
        """Slabs of rows, each with its outputs."""
        activate, parameters = _ACTIVATIONS[self.activation][1], self._layers(w)
        slab = max(_SLAB_UNITS // max(X.size // X.shape[0], *self.widths[1:]), 64)
        for start in range(0, X.shape[0], slab):
            rows = slice(start, start + slab)
            units = X[rows].astype(self.dtype, copy=False)
            for k, (W, b) in enumerate(parameters):
                units = (activate(units) if k else units) @ W
                units += b
            yield rows, units

    @np.errstate(all="ignore")  # divergence is reported by the value itself
    def _value(self, w: Floats) -> float:
        total = 0.0
        for rows, outputs in self._outputs(w, self._X):
            targets, outputs = self._objective.targets[rows], outputs.astype(np.float64)
            if self.classes is None:
                losses = np.square(outputs - targets).sum(axis=1) / 2
            else:
                margins = outputs - np.take_along_axis(outputs, targets.astype(np.intp), axis=1)
                losses = special.logsumexp(margins, axis=1)
            total += self._objective.weights[rows] @ losses
        matrices = [W for W, _ in self._layers(w) if self.l2]
        penalty = sum(np.einsum("ij,ij", W, W, dtype=np.float64) for W in matrices)
        return float(total / self.n + self.l2 / 2 * penalty)

    def _block(self, indices: Indices) -> tuple[Inputs, layers.Objective, Indices]:
        """The rows that hold the components `indices`, and the indices that they have there."""
        X = self._X
        if sparse.issparse(X):
            inputs = SparseInputs(*map(_frozen, (X.data, X.indices, X.indptr)))
            return inputs, self._objective, indices
        return DenseInputs(_frozen(X)), self._objective, indices

    def _terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        inputs, objective, local = self._block(indices)
        return batched.terms(inputs, objective, self.widths), local

    def _descend(self, w: Floats, indices: Indices, steps: Floats, batch: int) -> None:
        # BLAS wins on a large batch, unless sparse rows leave most of the weights untouched.
        if batch > _SMALL_BATCH and batch * self._touched > self.dim:
            super()._descend(w, indices, steps, batch)
        else:
            inputs, objective, local = self._block(indices)
            fused.descend(inputs, objective, self.widths, w, local, steps, batch)

    def _identity(self) -> Iterable[object]:
        inputs, objective, _ = self._block(np.arange(0))
        return "MLP", self.widths, str(self.dtype), *objective, *inputs


def _precision(dtype: DTypeLike) -> np.dtype[np.floating]:
    for known in np.dtype(np.float32), np.dtype(np.float64):
        if dtype in (known.name, known.type) or dtype is known:
            return known
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")


def _frozen(array: Array) -> Array:
    """A read-only view, so that writable and read-only data share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


def _number_labels(y: Array, classes: ArrayLike | None) -> tuple[Array, Array]:
    if y.ndim != 1 or (y != y).any():
        raise ValueError("y must be one label for each row, with no NaN")
    known = np.unique(y if classes is None else classes)
    if len(known) < 2 or not np.isin(y, known).all():
        raise ValueError(f"y must have labels from two classes or more; the classes are {known}")
    return known, np.searchsorted(known, y)


def _shares(weights: ArrayLike | None, n: int) -> Floats:
    if weights is None:
        return np.ones(n)
    weights = _checks.vector("weights", weights, n)
    if weights.min() < 0 or not weights.any():
        raise ValueError("weights must be zero or more, and not all zero")
    return weights / weights.mean()
