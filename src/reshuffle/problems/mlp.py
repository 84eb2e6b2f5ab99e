"""Multilayer perceptrons."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np
import scipy
from numpy.typing import ArrayLike, DTypeLike

from reshuffle import _checks
from reshuffle._engine import loop
from reshuffle._engine.networks import layers, plain, training
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.orders import Order
from reshuffle.orders.balance import PairBalance
from reshuffle.problems import inputs
from reshuffle.problems.base import ChunkLoop, Problem
from reshuffle.problems.blocks import UNWEIGHTED, Block
from reshuffle.problems.storage import Blocks, InMemory, Stored

ACTIVATIONS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "relu": (layers.RELU, lambda z: z.clip(0, np.inf, out=z)),
    "tanh": (layers.TANH, np.tanh),
    "sigmoid": (layers.SIGMOID, lambda z: scipy.special.expit(z)),
    "identity": (layers.IDENTITY, lambda z: z),
}
_LOSSES = {"squared": layers.SQUARED, "multinomial": layers.MULTINOMIAL}
_SMALL_BATCH = 8


class MLP(Problem):
    """A fully connected network, of any depth, and its loss on the rows of `X`.

    `F(w) = sum s_i loss(out(x_i), y_i) / sum s_i + l2/2 sum norm2(W)^2`, where the last sum runs
    over the weight matrices: biases are not penalised. A component is `(n s_i / sum s) loss_i`
    plus the L2 term. `w` holds each layer in turn: its (in, out) matrix row by row, then its bias.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d), or a store
        A C-ordered array or a CSR matrix of float32 or float64 is used in place. A store from
        `reshuffle.data.open` brings its own `y`, `weights` and `classes`.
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
        y: ArrayLike | None = None,
        hidden: Sequence[int] = (300, 100),
        activation: str = "relu",
        loss: str = "squared",
        l2: float = 0.0,
        dtype: DTypeLike = "float32",
        *,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.activation = _checks.one_of("activation", activation, ACTIVATIONS)
        self.loss = _checks.one_of("loss", loss, _LOSSES)
        self.l2 = _checks.non_negative("l2", l2)
        self.dtype, self._names = _precision(dtype), inputs.column_names(X)
        self.hidden = tuple(_checks.whole("a hidden width", width) for width in np.ravel(hidden))
        classifies = loss == "multinomial"
        if isinstance(X, Stored):
            self.classes = X.class_codes(classifies, y=y, weights=weights, classes=classes)
            self.n, features, targets = X.n, X.features, np.empty(0)
        else:
            X = inputs.matrix(X)
            self.n, features = X.shape
            _checks.refuse_masked("y", y)
            self.classes, targets = _encode(np.asarray(y), self.n, classifies, classes)
        self._flat = targets.ndim == 1
        outputs = math.prod(targets.shape[1:]) if self.classes is None else len(self.classes)
        self.widths = (features, *self.hidden, outputs)
        self.dim = sum((m + 1) * n for m, n in pairwise(self.widths))
        rows = [np.r_[np.full(m, self.l2), 0] for m in self.widths[:-1] if self.l2]
        self._penalties = np.concatenate([np.empty(0), *rows], dtype=self.dtype)
        self._blocks: Blocks
        if isinstance(X, Stored):
            self._blocks = X.for_model(self.dim, max(self.widths[1:]))
        else:
            shares = UNWEIGHTED if weights is None else inputs.multipliers(weights, self.n)
            self._blocks = InMemory(X, targets, shares, max(self.widths[1:]))
        # The weights that one sample meets: fewer than `dim` if X is sparse.
        self.work = self.dim - (features - self._blocks.entries // self.n) * self.widths[1]
        # Some tens of milliseconds of steps, and enough to outweigh copying `w` in and out.
        self.chunk = min(max(2**29, 32 * self.dim) // self.work, 2**17, self._blocks.window)

    def initial(self, seed: int = 0) -> Floats:
        """Weights and biases drawn uniformly within `1 / sqrt(fan_in)` of zero, as in PyTorch."""
        rng = np.random.default_rng(_checks.whole("seed", seed, least=0))
        parts = [rng.uniform(-1, 1, (m + 1) * n) / np.sqrt(m) for m, n in pairwise(self.widths)]
        return np.concatenate(parts, dtype=self.dtype)

    def unpack(self, w: ArrayLike) -> list[tuple[Floats, Floats]]:
        """The layers as `[(W, b), ...]`, with `W` of shape (in, out)."""
        return self.layer_views(self.checked_point(w).copy())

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
        X, w = inputs.matrix_like(X, self.widths[0], self._names), self.checked_point(w)
        slabs = InMemory(X, np.empty((X.shape[0], 0)), outputs=max(self.widths[1:]))
        return np.concatenate(slabs.reduce(lambda block: [self._outputs(w, block)]))

    def predict(self, w: ArrayLike, X: MatrixLike) -> Array:
        """For each row, the likeliest label, or the outputs in the shape that `y` had."""
        scores = self.scores(w, X)
        if self.classes is not None:
            labels: Array = self.classes[scores.argmax(axis=1)]
            return labels
        return scores[:, 0] if self._flat else scores

    def layer_views(self, w: Floats) -> list[tuple[Floats, Floats]]:
        found, start = [], 0
        for m, n in pairwise(self.widths):
            block = w[start : start + (m + 1) * n].reshape(m + 1, n)
            found.append((block[:-1], block[-1]))
            start += block.size
        return found

    def _outputs(self, w: Floats, block: Block) -> Floats:
        activate = ACTIVATIONS[self.activation][1]
        units: Floats = block.matrix().astype(self.dtype, copy=False)
        for k, (W, b) in enumerate(self.layer_views(w)):
            units = (activate(units) if k else units) @ W
            units += b
        return units

    def unchecked_value(self, w: Floats) -> float:
        @np.errstate(all="ignore")  # divergence shows in the value itself
        def total_loss(block: Block) -> float:
            outputs = training.outputs(self._components(block), self.widths, w)
            if self.classes is None:
                outputs -= block.targets.T
                return block.total(np.einsum("ji,ji->i", outputs, outputs)[:, None]) / 2
            outputs -= outputs.max(axis=0)
            truth = outputs[block.y.astype(np.intp), np.arange(len(block))]
            return block.total((np.log(np.exp(outputs).sum(axis=0)) - truth)[:, None])

        matrices = [W for W, _ in self.layer_views(w) if self.l2]
        squares = sum(float(np.einsum("ij,ij", W, W, dtype=np.float64)) for W in matrices)
        return self._blocks.reduce(total_loss) / self.n + self.l2 / 2 * squares

    def _components(self, block: Block) -> layers.Components:
        settings = ACTIVATIONS[self.activation][0], _LOSSES[self.loss], self._penalties
        return layers.Components(block.rows, block.targets, block.weights, *settings)

    def terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        block, local = self._blocks.select(indices)
        return training.terms(self._components(block), self.widths, self.dtype, local), local

    def fused_loop(
        self, rule: loop.Rule, observer: object, w: Floats, batch: int
    ) -> ChunkLoop | None:
        balances = type(observer) is PairBalance and batch == 1 and not len(self._penalties)
        if observer is not None and not balances:
            return None
        if not training.takes(rule, self.widths, w, batch):
            return None

        def advance(indices: Indices, steps: Floats) -> None:
            block, local = self._blocks.select(indices)
            components = self._components(block)
            training.advance(components, self.widths, rule, observer, w, local, steps, batch)

        return advance

    def descend(self, w: Floats, indices: Indices, steps: Floats, batch: int) -> None:
        # Tiles win on a large batch, unless sparse rows leave most of the weights untouched.
        if batch <= _SMALL_BATCH or batch * self.work <= self.dim:
            block, local = self._blocks.select(indices)
            plain.descend(self._components(block), self.widths, self.l2, w, local, steps, batch)
        elif advance := self.fused_loop(loop.Descent(), None, w, batch):
            advance(indices, steps)
        else:
            super().descend(w, indices, steps, batch)

    def arrange(self, order: Order) -> Order:
        return self._blocks.arrange(order)

    def identity(self) -> Iterable[object]:
        settings = self.widths, self.activation, self.loss, self.l2, self.dtype.name
        return *settings, *self._blocks.identity()


def _encode(
    y: Array, n: int, classifies: bool, classes: ArrayLike | None
) -> tuple[Array | None, Floats]:
    """The classes, if there are any, and the targets as numbers."""
    if classifies:
        labels = inputs.one_per_row(y, n)
        known = inputs.find_classes(labels, classes)
        return known, np.searchsorted(known, labels).astype(np.float64)
    if classes is not None:
        raise ValueError("classes apply only to the multinomial loss")
    if y.ndim not in (1, 2) or len(y) != n or y.size == 0:
        raise ValueError(f"y must have a row for each of X's {n}, not shape {y.shape}")
    return None, _checks.floats("y", y, np.float64)


def _precision(dtype: DTypeLike) -> np.dtype[np.floating]:
    for known in np.dtype(np.float32), np.dtype(np.float64):
        if known == dtype:
            return known
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")
