"""This module poses a multilayer perceptron's loss on some rows as a finite sum."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from reshuffle import _checks, _forward, losses
from reshuffle._engine import loop
from reshuffle._engine.networks import layers, plain, training
from reshuffle._engine.vectors import aligned_zeros
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.losses import CompleteLoss, Loss
from reshuffle.losses.base import TINY
from reshuffle.orders import Order
from reshuffle.orders.balance import PairBalance
from reshuffle.problems import inputs
from reshuffle.problems.base import ChunkLoop, Problem
from reshuffle.problems.blocks import UNWEIGHTED, RowBlock
from reshuffle.problems.linear import arguments
from reshuffle.problems.moments import Moments
from reshuffle.problems.scaling import Scaling
from reshuffle.problems.storage import Blocks, InMemory, Stored

_ACTIVATIONS = {
    "relu": layers.RELU,
    "tanh": layers.TANH,
    "sigmoid": layers.SIGMOID,
    "identity": layers.IDENTITY,
}
_SMALL_BATCH = 8
#: NumPy is as quick as the engine for a forward pass of so many products, and compiles nothing.
_SMALL_PASS = 2**20
#: A network whose F is above this share of a constant prediction's has learnt nothing.
_NO_BETTER = 0.999
#: An entropy so low that the rows are as good as all of one class.
_ONE_CLASS = 1e-4
#: The best constant is sought on so many rows, and under a link within this distance of a guess.
_ROWS_FOR_A_CONSTANT = 2**16
_FARTHEST_MARGIN = 40.0


class MLP(Problem):
    """This is a fully connected network, of any depth, and its loss on the rows of `X`.

    `F(w) = sum s_i loss(out(x_i), y_i) / sum s_i + l2/2 sum norm2(W)^2`, where the last sum runs
    over the weight matrices: biases are not penalised. A component is `(n s_i / sum s) loss_i`
    plus the L2 term. `w` holds each layer in turn: its (in, out) matrix row by row, then its bias.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d), or a store
        A C-ordered array or a CSR matrix of float32 or float64 is used in place. A store from
        `reshuffle.data.open` brings its own `y`, `weights`, `offset` and `classes`.
    y : array of shape (n,) or (n, outputs)
        Targets; or, for a loss of classes, one label of any kind for each row. Only the squared
        loss takes several outputs.
    hidden : sequence of int
        The widths of the hidden layers. With none, the model is linear.
    activation : {"relu", "tanh", "sigmoid", "identity"}
        Applied after each hidden layer.
    loss : str or Loss
        Any loss of `Linear`, with the network's output as the margin. "squared" is
        `norm2(out - y)^2 / 2`, and "multinomial" is the cross-entropy of `softmax(out)`.
    l2 : float
        The strength of the penalty on the weights.
    dtype : {"auto", "float32", "float64"}
        The precision of `w` and of the arithmetic. "auto" is float32, unless that would lose the
        data, as it would times of one day that are counted in seconds since 1970.
    weights : array of shape (n,), optional
        The weight `s_i` of each row.
    classes : array, optional
        All the labels, for when `y` may lack some.
    offset : array of shape (n,), optional
        Added to each row's output. Under a log link, it is the logarithm of an exposure.

    Attributes
    ----------
    widths : tuple of int
        The numbers of inputs, of units in each hidden layer, and of outputs.
    classes : array or None
        The sorted labels, under a loss of classes.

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
        loss: str | Loss = "squared",
        l2: float = 0.0,
        dtype: DTypeLike = "auto",
        *,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        self.activation = _checks.one_of("activation", activation, _ACTIVATIONS)
        self.loss = loss
        self.l2 = _checks.non_negative("l2", l2)
        self._names = inputs.column_names(X)
        self.hidden = tuple(_checks.whole("a hidden width", width) for width in np.ravel(hidden))
        named = arguments.NamedLoss(loss, losses.resolve(loss))
        takes_labels = named.loss.takes_labels
        if isinstance(X, Stored):
            X = X.in_own_units() if named.loss.has_link else X
            given = {"y": y, "weights": weights, "offset": offset, "classes": classes}
            self.classes = X.class_codes(takes_labels, **given)
            self.n = X.n
            features = X.features
            targets = np.empty(0)
        else:
            X = inputs.matrix(X)
            self.n, features = X.shape
            _checks.refuse_masked("y", y)
            self.classes, targets = _encode(np.asarray(y), self.n, named.loss, classes)
        self._loss = named.for_classes(self.classes)
        self._softmax = self._loss.margins_per_row > 1
        self._flat = targets.ndim == 1
        outputs = math.prod(targets.shape[1:]) * self._loss.margins_per_row
        self.widths = (features, *self.hidden, outputs)
        self.dim = sum((m + 1) * n for m, n in pairwise(self.widths))
        widest = max(self.widths[1:])
        self._blocks: Blocks
        if isinstance(X, Stored):
            self._blocks = X.for_model(self.dim, widest, self._loss.binary)
        else:
            shares = UNWEIGHTED if weights is None else inputs.multipliers(weights, self.n)
            offsets = arguments.offsets(offset, self.n, self._loss.margins_per_row)
            self._blocks = InMemory(X, targets, shares, widest, offsets)
        arguments.check_targets(loss, self._loss, self._blocks)
        self.dtype = self._precision(dtype)
        none = np.empty(0)
        self._conversion = layers.Conversion(none, none, np.zeros(outputs), np.ones(outputs), 1.0)
        self._penalties = self._row_penalties(np.ones(features), 1.0, 1.0)
        # The weights that one sample meets: fewer than `dim` if X is sparse.
        self.work = self.dim - (features - self._blocks.entries // self.n) * self.widths[1]
        # Some tens of milliseconds of steps, and enough to outweigh copying `w` in and out.
        self.chunk = min(max(2**31, 32 * self.dim) // self.work, 2**17, self._blocks.window)

    def check_rows(self, row: int | None = None) -> None:
        if (whole := self._blocks.whole) is not None:
            inputs.check_unchanged(whole.rows, whole.features, row)

    def _precision(self, dtype: DTypeLike) -> np.dtype[np.floating]:
        if isinstance(dtype, str) and dtype == "auto":
            return np.dtype(np.float64 if self._is_beyond_float32() else np.float32)
        for known in np.dtype(np.float32), np.dtype(np.float64):
            if known == dtype:
                return known
        raise ValueError(f"dtype must be auto, float32 or float64, not {dtype!r}")

    def _is_beyond_float32(self) -> bool:
        """Judge by a sample of the rows. A store's are standardised already."""
        if (whole := self._blocks.whole) is None:
            return False
        sample = whole.take(np.arange(0, self.n, self.n // 64 + 1))
        parts = [sample.matrix()] if self.classes is not None else [sample.matrix(), sample.targets]
        return any(Moments.of(part).is_beyond_float32 for part in parts if part.size)

    def _row_penalties(self, factor: Floats, spread: float, unit: float) -> Floats:
        """Return the L2 strength of each row of `w` in the units of a `Scaling`, if any."""
        if not self.l2:
            return np.empty(0, self.dtype)
        sizes = [factor, *map(np.ones, self.hidden)]
        sizes[-1] = sizes[-1] * spread
        rows = np.concatenate([np.append(self.l2 / unit * size**2, 0) for size in sizes])
        return rows.astype(self.dtype)

    def initial(self, seed: int = 0) -> Floats:
        """Draw weights and biases uniformly within `1 / sqrt(fan_in)` of zero, as in PyTorch."""
        rng = np.random.default_rng(_checks.whole("seed", seed, least=0))
        parts = [rng.uniform(-1, 1, (m + 1) * n) / np.sqrt(m) for m, n in pairwise(self.widths)]
        return np.concatenate(parts, dtype=self.dtype)

    def restrict(self, w: Floats) -> Floats:
        """A run's `w` starts on a cache line, where vectors are loaded and stored fastest."""
        aligned = aligned_zeros(len(w), w.dtype)
        aligned[:] = w
        return aligned

    def unpack(self, w: ArrayLike) -> list[tuple[Floats, Floats]]:
        """Return the layers as `[(W, b), ...]`, with `W` of shape (in, out)."""
        return self.layer_views(self.checked_point(w).copy())

    def pack(self, parameters: Iterable[tuple[ArrayLike, ArrayLike]]) -> Floats:
        """Return the flat `w` of the layers `[(W, b), ...]`, undoing `unpack`."""
        parts = [
            _checks.floats("a layer", part, self.dtype) for pair in parameters for part in pair
        ]
        shapes = [shape for m, n in pairwise(self.widths) for shape in ((m, n), (n,))]
        if (given := [part.shape for part in parts]) != shapes:
            raise ValueError(f"the layers must have the shapes {shapes}, not {given}")
        return np.concatenate([part.ravel() for part in parts])

    def scores(self, w: ArrayLike, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """Return the outputs plus any offset, of shape (rows, outputs): logits, for classes."""
        X = inputs.matrix_like(X, self.widths[0], self._names)
        w = self.checked_point(w)
        scores = _forward.outputs(self.layer_views(w), X, self.activation, self.dtype)
        if offset is None:
            return scores
        return scores + arguments.offsets(offset, len(scores), self._loss.margins_per_row)[:, None]

    def predict(self, w: ArrayLike, X: MatrixLike, offset: ArrayLike | None = None) -> Array:
        """Return each row's likeliest label, or its targets in the shape that `y` had."""
        scores = self.scores(w, X, offset)
        if self.classes is None:
            return self._loss.inverse_link(scores[:, 0] if self._flat else scores)
        codes = scores.argmax(axis=1) if self._softmax else (scores[:, 0] > 0).astype(int)
        return np.asarray(self.classes[codes])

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
        """Return the mean loss with no L2 term, and the accuracy or the share that it explains."""

        def totals(block: RowBlock) -> tuple[float, float]:
            values, right = self._losses(w, block)
            return block.total(values), 0.0 if right is None else block.total(right)

        loss, accuracy = (total / self.n for total in self._blocks.reduce(totals))
        if self.classes is not None:
            return loss, accuracy
        return loss, 1 - loss / self.constant_value if self.constant_value else 0.0

    @np.errstate(all="ignore")  # divergence shows in the losses themselves
    def _losses(self, w: Floats, block: RowBlock) -> tuple[Floats, Array | None]:
        """Return columns of each row's loss, and of whether its class is the likeliest."""
        outputs = self._outputs(w, block)
        if not self._softmax:
            to_raw = self._conversion
            z = block.with_offsets(to_raw.level + to_raw.spread * outputs.T)
            values = self._loss.value(z, block.targets).sum(axis=1, keepdims=True) / to_raw.unit
            return values, z * block.targets > 0 if self._loss.binary else None
        outputs -= outputs.max(axis=0)
        truth = outputs[block.y.astype(np.intp), np.arange(len(block))]
        values = np.log(np.exp(outputs).sum(axis=0)) - truth
        return values[:, None], truth[:, None] == 0

    def _outputs(self, w: Floats, block: RowBlock) -> Floats:
        """Return an (outputs, rows) matrix of float64."""
        if not self._blocks.dense or self.n * self.dim > _SMALL_PASS:
            return training.outputs(self._components(block), self.widths, w)
        X = block.matrix()
        if len(self._conversion.shift):
            X = (X - self._conversion.shift) * self._conversion.factor
        outputs = _forward.outputs(self.layer_views(w), X, self.activation, self.dtype)
        return np.ascontiguousarray(outputs.T, np.float64)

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
    def best_constant(self) -> Floats:
        """These outputs are the best that are the same for every row."""
        if self._softmax:
            counts = self._blocks.reduce(lambda block: block.class_weights(self.widths[-1]))
            return np.asarray(np.log(np.maximum(counts / self.n, TINY)))
        mean = self._target_moments.mean
        rows = self._blocks.sample(_ROWS_FOR_A_CONSTANT)
        if self._loss.is_quadratic and not len(rows.offsets):
            return mean
        return _best_margins(self._loss, rows, mean)

    @cached_property
    def constant_value(self) -> float:
        """This is the mean loss of `best_constant`, in the units of F."""
        best = self.best_constant
        if self._softmax:
            return float(-np.exp(best) @ best)

        def total(block: RowBlock) -> float:
            z = block.with_offsets(block.ones() * best)
            return block.total(self._loss.value(z, block.targets))

        return self._blocks.reduce(total) / self.n

    @property
    def events(self) -> float:
        """These are the rows whose count or amount is not zero. Infinite under no log link."""
        if self.classes is not None or not self._loss.has_link:
            return math.inf
        return float(self._target_moments.density[0]) * self.n

    @property
    def is_of_one_class(self) -> bool:
        return self.classes is not None and self.constant_value <= _ONE_CLASS

    @property
    def is_learnable(self) -> bool:
        """The targets and some column must vary, if a constant is to be beaten."""
        targets_vary = self.constant_value > 0 and not self.is_of_one_class
        return targets_vary and not self.column_moments.constant.all()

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
        """These are standard units, and this problem in them, with F divided by a constant.

        The rows are converted as they are read, before they are rounded to `dtype`.
        """
        scaling = self.scaling.keeping_objective(self.column_moments, self._blocks.dense, self.l2)
        return scaling, self.in_units(scaling)

    @cached_property
    def scaling(self) -> Scaling:
        """It standardises the columns, and makes an output of 0 a good constant prediction."""
        is_bare = self.classes is None and not self._loss.has_link
        scaling = Scaling.of(self.column_moments, self._target_moments if is_bare else None)
        if self._softmax:
            return scaling
        unit = scaling.unit if self._loss.is_quadratic else 2 * abs(self.constant_value)
        return scaling._replace(level=self.best_constant, unit=unit or 1.0)

    def in_units(self, scaling: Scaling) -> "MLP":
        """Return this problem for a `w` that `scaling.to_raw` turns into one of this."""
        twin = copy.copy(self)
        twin._conversion = layers.Conversion(*scaling)
        twin._penalties = self._row_penalties(scaling.factor, scaling.spread[0], scaling.unit)
        twin.constant_value = self.constant_value / scaling.unit
        return twin

    def with_importance(self, factor: float) -> "MLP":
        """Return these rows as a part of a stream, in which they count for `factor` each."""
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
            block.offsets,
            _ACTIVATIONS[self.activation],
            self._softmax,
            None if self._softmax or self.loss == "squared" else self._loss.original,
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
        settings = self.widths, self.activation, str(self.loss), self.l2, self.dtype.name
        return *settings, *self._blocks.identity()


def _encode(
    y: Array, n: int, loss: CompleteLoss, classes: ArrayLike | None
) -> tuple[Array | None, Floats]:
    """Return the classes, if there are any, and the targets as numbers."""
    if loss.takes_labels:
        labels = inputs.one_per_row(y, n)
        known = inputs.find_classes(labels, classes)
        return known, arguments.encoded(labels, known, loss)
    if classes is not None:
        raise ValueError("classes apply only to a loss of classes, such as multinomial")
    if not loss.is_quadratic:
        y = inputs.one_per_row(y, n)
    if y.ndim not in (1, 2) or len(y) != n or y.size == 0:
        raise ValueError(f"y must have a row for each of X's {n}, not shape {y.shape}")
    return None, _checks.floats("y", y, np.float64)


@np.errstate(over="ignore")
def _best_margins(loss: CompleteLoss, rows: RowBlock, mean: Floats) -> Floats:
    """Find, by bisection, the margins at which the slopes of these rows add up to zero."""
    middle = np.array([loss.best_constant(value) for value in mean])
    reach = np.full(len(mean), _FARTHEST_MARGIN)
    if not (loss.has_link or loss.takes_labels):
        reach = np.abs(rows.targets - middle).max(axis=0)
    reach += np.abs(rows.offsets).max(initial=0)
    for _ in range(40):
        slopes = loss.slope(rows.with_offsets(rows.ones() * middle), rows.targets)
        reach /= 2
        middle -= np.sign(rows.weighted(slopes).sum(axis=0)) * reach
    return middle
