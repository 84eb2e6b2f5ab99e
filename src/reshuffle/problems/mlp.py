"""Multilayer perceptrons."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from reshuffle import _checks, _forward
from reshuffle._engine import loop
from reshuffle._engine.networks import layers, plain, training
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.orders import Order
from reshuffle.orders.balance import PairBalance
from reshuffle.problems import inputs
from reshuffle.problems.base import ChunkLoop, Problem
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock
from reshuffle.problems.moments import Moments
from reshuffle.problems.scaling import Scaling
from reshuffle.problems.storage import Blocks, InMemory, Stored

_ACTIVATIONS = {
    "relu": layers.RELU,
    "tanh": layers.TANH,
    "sigmoid": layers.SIGMOID,
    "identity": layers.IDENTITY,
}
_LOSSES = {"squared": layers.SQUARED, "multinomial": layers.MULTINOMIAL}
_SMALL_BATCH = 8
#: A network whose F is above this share of a constant prediction's has learnt nothing.
_NO_BETTER = 0.999
#: An entropy so low that the rows are as good as all of one class.
_ONE_CLASS = 1e-4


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
    dtype : {"auto", "float32", "float64"}
        The precision of `w` and of the arithmetic. "auto" is float32, unless that would lose the
        data, as it would times of one day that are counted in seconds since 1970.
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
        dtype: DTypeLike = "auto",
        *,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.activation = _checks.one_of("activation", activation, _ACTIVATIONS)
        self.loss = _checks.one_of("loss", loss, _LOSSES)
        self.l2 = _checks.non_negative("l2", l2)
        self._names = inputs.column_names(X)
        self.hidden = tuple(_checks.whole("a hidden width", width) for width in np.ravel(hidden))
        classifies = loss == "multinomial"
        if isinstance(X, Stored):
            self.classes = X.class_codes(classifies, y=y, weights=weights, classes=classes)
            self.n = X.n
            features = X.features
            targets = np.empty(0)
        else:
            X = inputs.matrix(X)
            self.n, features = X.shape
            _checks.refuse_masked("y", y)
            self.classes, targets = _encode(np.asarray(y), self.n, classifies, classes)
        self._flat = targets.ndim == 1
        outputs = math.prod(targets.shape[1:]) if self.classes is None else len(self.classes)
        self.widths = (features, *self.hidden, outputs)
        self.dim = sum((m + 1) * n for m, n in pairwise(self.widths))
        self._blocks: Blocks
        if isinstance(X, Stored):
            self._blocks = X.for_model(self.dim, max(self.widths[1:]))
        else:
            shares = UNWEIGHTED if weights is None else inputs.multipliers(weights, self.n)
            self._blocks = InMemory(X, targets, shares, max(self.widths[1:]))
        self.dtype = self._precision(dtype)
        none = np.empty(0)
        self._conversion = layers.Conversion(none, none, np.zeros(outputs), np.ones(outputs), 1.0)
        self._penalties = self._row_penalties(np.ones(features), 1.0, 1.0)
        # The weights that one sample meets: fewer than `dim` if X is sparse.
        self.work = self.dim - (features - self._blocks.entries // self.n) * self.widths[1]
        # Some tens of milliseconds of steps, and enough to outweigh copying `w` in and out.
        self.chunk = min(max(2**29, 32 * self.dim) // self.work, 2**17, self._blocks.window)

    def _precision(self, dtype: DTypeLike) -> np.dtype[np.floating]:
        if isinstance(dtype, str) and dtype == "auto":
            return np.dtype(np.float64 if self._is_beyond_float32() else np.float32)
        for known in np.dtype(np.float32), np.dtype(np.float64):
            if known == dtype:
                return known
        raise ValueError(f"dtype must be auto, float32 or float64, not {dtype!r}")

    def _is_beyond_float32(self) -> bool:
        """Judged by a sample of the rows. A store's are standardised already."""
        if (whole := self._blocks.whole) is None:
            return False
        sample = whole.take(np.arange(0, self.n, self.n // 64 + 1))
        parts = [sample.matrix()] if self.classes is not None else [sample.matrix(), sample.targets]
        return any(Moments.of(part).is_beyond_float32 for part in parts if part.size)

    def _row_penalties(self, factor: Floats, spread: float, unit: float) -> Floats:
        """The L2 strength of each row of `w`, in the units of a `Scaling`. Empty if none."""
        if not self.l2:
            return np.empty(0, self.dtype)
        sizes = [factor, *map(np.ones, self.hidden)]
        sizes[-1] = sizes[-1] * spread
        rows = np.concatenate([np.append(self.l2 / unit * size**2, 0) for size in sizes])
        return rows.astype(self.dtype)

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
        X = inputs.matrix_like(X, self.widths[0], self._names)
        w = self.checked_point(w)
        return _forward.outputs(self.layer_views(w), X, self.activation, self.dtype)

    def predict(self, w: ArrayLike, X: MatrixLike) -> Array:
        """For each row, the likeliest label, or the outputs in the shape that `y` had."""
        scores = self.scores(w, X)
        if self.classes is not None:
            labels: Array = self.classes[scores.argmax(axis=1)]
            return labels
        return scores[:, 0] if self._flat else scores

    def layer_views(self, w: Floats) -> list[tuple[Floats, Floats]]:
        return _forward.layers_of(w, self.widths)

    def unchecked_value(self, w: Floats) -> float:
        loss = self._blocks.reduce(lambda block: block.total(self._losses(w, block)[0])) / self.n
        if not self.l2:
            return loss
        rows = (np.vstack(layer) for layer in self.layer_views(w))
        squares = np.concatenate([np.einsum("ij,ij->i", W, W, dtype=np.float64) for W in rows])
        return loss + float(self._penalties @ squares) / 2

    def loss_and_score(self, w: Floats) -> tuple[float, float]:
        """The mean loss with no L2 term, and the accuracy or R2."""

        def totals(block: RowBlock) -> tuple[float, float]:
            losses, right = self._losses(w, block)
            return block.total(losses), 0.0 if right is None else block.total(right)

        loss, accuracy = (total / self.n for total in self._blocks.reduce(totals))
        if self.classes is not None:
            return loss, accuracy
        return loss, 1 - loss / self.constant_value if self.constant_value else 0.0

    @np.errstate(all="ignore")  # divergence shows in the losses themselves
    def _losses(self, w: Floats, block: RowBlock) -> tuple[Floats, Array | None]:
        """Columns of each row's loss, and of whether its class is the likeliest."""
        outputs = training.outputs(self._components(block), self.widths, w)
        if self.classes is None:
            to_raw = self._conversion
            errors = to_raw.level - block.targets + to_raw.spread * outputs.T
            return np.einsum("ij,ij->i", errors, errors)[:, None] / (2 * to_raw.unit), None
        outputs -= outputs.max(axis=0)
        truth = outputs[block.y.astype(np.intp), np.arange(len(block))]
        losses = np.log(np.exp(outputs).sum(axis=0)) - truth
        return losses[:, None], truth[:, None] == 0

    @cached_property
    def column_moments(self) -> Moments:
        return self._moments_of(RowBlock.matrix)

    @cached_property
    def _target_moments(self) -> Moments:
        return self._moments_of(lambda block: block.targets)

    def _moments_of(self, values: Callable[[RowBlock], MatrixLike]) -> Moments:
        def measure(block: RowBlock) -> Moments:
            return Moments.of(values(block), block.weights if len(block.weights) else None)

        return self._blocks.reduce(measure, Moments.merge)

    @cached_property
    def constant_value(self) -> float:
        """F of the best prediction that is the same for every row."""
        if self.classes is None:
            return float(self._target_moments.variance.sum()) / 2

        def count(block: RowBlock) -> Array:
            weights = block.weighted(block.ones())[:, 0]
            return np.bincount(block.y.astype(np.intp), weights, self.widths[-1])

        shares = self._blocks.reduce(count) / self.n
        return float(-shares[shares > 0] @ np.log(shares[shares > 0]))

    @property
    def is_learnable(self) -> bool:
        """Whether the targets and some column vary, so that a constant might be beaten."""
        negligible = 0.0 if self.classes is None else _ONE_CLASS
        return self.constant_value > negligible and not self.column_moments.constant.all()

    def has_learnt_nothing(self, value: float) -> bool:
        return value >= _NO_BETTER * self.constant_value and self.is_learnable

    def objection(self, value: float) -> str:
        if self.dtype == np.float32 and self._is_beyond_float32():
            return (
                "F has levelled off, but float32 cannot hold a network for numbers of this size or "
                "this far from zero. Pass dtype='float64', or standardise the data."
            )
        if self.has_learnt_nothing(value):
            return (
                "The network has learnt nothing: it fits the rows no better than a constant. "
                "The step or the L2 term may be far too large, or the columns may not tell y."
            )
        return ""

    @cached_property
    def standardised(self) -> tuple[Scaling, "MLP"]:
        """Standard units, and this problem in them: the same minimum, with F divided by a constant.

        The rows are converted as they are read, before they are rounded to `dtype`.
        """
        targets = self._target_moments if self.classes is None else None
        scaling = Scaling.keeping_objective(
            self.column_moments, targets, self._blocks.dense, self.l2
        )
        standard = copy.copy(self)
        standard._conversion = layers.Conversion(*scaling, scaling.unit)
        standard._penalties = self._row_penalties(scaling.factor, scaling.spread[0], scaling.unit)
        return scaling, standard

    def with_importance(self, factor: float) -> "MLP":
        """These rows, in memory, as a part of a stream in which they count for `factor` each."""
        whole = self._blocks.sample(self.n)
        part = copy.copy(self)
        weights = factor * whole.weighted(whole.ones())[:, 0]
        part._blocks = InMemory(whole.matrix(), whole.y, weights, max(self.widths[1:]))
        return part

    def _components(self, block: RowBlock) -> layers.Components:
        return layers.Components(
            block.rows,
            block.targets,
            block.weights,
            _ACTIVATIONS[self.activation],
            _LOSSES[self.loss],
            self._penalties,
            self._conversion,
        )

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
