"""The problem of fitting a linear model."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, losses
from reshuffle._engine import linear
from reshuffle._engine.heads import Multinomial, Scalar
from reshuffle._engine.losses import Loss, Squared
from reshuffle._types import EPSILON, Array, Floats, Indices, MatrixLike
from reshuffle.orders import Order
from reshuffle.problems import inputs
from reshuffle.problems.base import Problem
from reshuffle.problems.blocks import UNWEIGHTED, Block
from reshuffle.problems.linear import certificate, hessian
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import Blocks, InMemory, Stored

#: The most rows and columns that a dense square matrix may have.
LARGEST_SQUARE = 3000
#: Bytes for an entry of such a matrix, with all the copies that are alive at once.
_SQUARE_BYTES = 80


class Linear(Problem):
    """A linear model: `F = sum s_i loss(x_i.w + b, y_i) / sum s_i + l2/2 |w|^2 + l1 |w|_1`.

    The intercept `b` is not penalised and comes last in `w`. Under the multinomial loss, `w` holds
    the (classes, d) coefficients row by row, then the intercepts. A component is
    `(n s_i / sum s) loss_i` plus the L2 term; methods apply the L1 term by a proximal step.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d), or a store
        A C-ordered array or a CSR matrix of float32 or float64 is used in place. Arithmetic is in
        float64 either way, and a step on a sparse row costs O(non-zeros). A store from
        `reshuffle.data.open` brings its own `y`, `weights` and `classes`.
    y : array of shape (n,)
        Targets, or labels of any kind. Of two labels, the greater is +1.
    loss : str or Loss
        With `r = z - y`: "squared" (`r^2/2`), "huber" (`r^2/2` up to `|r| = epsilon`, then linear),
        "epsilon_insensitive" (`max(0, |r| - epsilon)`) or "squared_epsilon_insensitive". For two
        labels: "logistic", "hinge" (`max(0, 1 - y z)`), "squared_hinge" or "modified_huber". For
        two or more: "multinomial". Or an object that follows `reshuffle.losses.Loss`.
    l2, l1 : float
        The strengths of the penalties.
    intercept : bool
        Whether the model has `b`.
    weights : array of shape (n,), optional
        The weights `s_i`, which count as repeated rows.
    epsilon : float
        The width in the Huber and epsilon-insensitive losses.
    classes : array, optional
        All labels, for when `y` may lack some.

    Attributes
    ----------
    classes : array or None
        The sorted labels, under a loss for classification.

    Examples
    --------
    >>> import reshuffle as rs
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> problem = rs.Linear(X, y, loss="logistic", l2=0.01)
    >>> fit = rs.solve(problem)
    >>> problem.predict(fit.w, [[0.5], [2.5]]).tolist(), fit.gap < 1e-6
    (['low', 'high'], True)
    """

    convex = True

    def __init__(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        loss: str | Loss = "squared",
        l2: float = 0.0,
        l1: float = 0.0,
        intercept: bool = True,
        weights: ArrayLike | None = None,
        epsilon: float = 0.1,
        *,
        classes: ArrayLike | None = None,
    ) -> None:
        self.loss = loss
        self.l2, self.l1 = _checks.non_negative("l2", l2), _checks.non_negative("l1", l1)
        self.intercept, self._names = _checks.flag("intercept", intercept), inputs.column_names(X)
        part = _loss_part(loss, epsilon)
        classifies = part.binary or isinstance(part, Multinomial)
        if isinstance(X, Stored):
            self.n, self.features = X.n, X.features
            self.classes = X.class_codes(classifies, y=y, weights=weights, classes=classes)
        else:
            X = inputs.matrix(X)
            self.n, self.features = X.shape
            y = inputs.one_per_row(y, self.n)
            if classes is not None and not classifies:
                raise ValueError(f"classes do not apply to the loss {loss!r}, which is for numbers")
            self.classes = inputs.find_classes(y, classes) if classifies else None
        if self.classes is not None:
            if not part.binary:
                part = Multinomial(len(self.classes))
            elif len(self.classes) > 2:
                raise ValueError(
                    f"the loss {loss!r} takes two classes, but y has {len(self.classes)}: "
                    "use loss='multinomial'"
                )
        outputs = part.classes if isinstance(part, Multinomial) else 1
        self.dim = (self.features + self.intercept) * outputs
        blocks: Blocks
        if isinstance(X, Stored):
            blocks = X.for_model(self.dim, outputs, part.binary)
        else:
            shares = UNWEIGHTED if weights is None else inputs.multipliers(weights, self.n)
            blocks = InMemory(X, self._encode(np.asarray(y), part), shares, outputs)
        square = int(min(LARGEST_SQUARE, (blocks.memory / _SQUARE_BYTES) ** 0.5))
        self.objective = Objective(blocks, part, self.l2, self.l1, self.intercept, square)
        self.work = (blocks.entries // self.n + 4) * outputs
        # Some tens of milliseconds of steps, and enough to outweigh the O(dim) end of a chunk.
        chunk = max(min(2**23 // self.work, 2**17), min(self.dim, 2**25) // self.work, 1)
        self.chunk = min(chunk, blocks.window)

    def unpack(self, w: ArrayLike) -> tuple[Floats, Floats | float]:
        """`(coef, intercept)`: of shapes (d,) and (), or (classes, d) and (classes,)."""
        w, outputs = self.checked_point(w).copy(), self.objective.outputs
        coef = w[: self.features * outputs].reshape(outputs, -1)
        intercepts = w[coef.size :] if self.intercept else np.zeros(outputs)
        return (coef, intercepts) if outputs > 1 else (coef[0], float(intercepts[0]))

    def scores(self, w: ArrayLike, X: MatrixLike) -> Floats:
        """The margins `x.w + b` of the rows of `X`; a column for each class if multinomial."""
        X, (coef, intercept) = inputs.matrix_like(X, self.features, self._names), self.unpack(w)
        return np.asarray(X @ coef.T + intercept)

    def predict(self, w: ArrayLike, X: MatrixLike) -> Array:
        """For each row of `X`, its predicted target or label."""
        z = self.scores(w, X)
        if self.classes is None:
            return z
        return self.classes.take(z.argmax(axis=1) if z.ndim == 2 else (z > 0).astype(int))

    @cached_property
    def L(self) -> float | None:
        smoothness = self.objective.loss.smoothness
        if smoothness is None:
            return None

        def largest(block: Block) -> float:
            c = block.weighted(np.full((len(block), 1), smoothness))
            along = c * block.squared_norms()
            if not self.intercept:
                return float(along.max()) + self.l2
            # The top eigenvalue in the plane of the row and the intercept.
            spread = np.hypot(along + self.l2 - c, 2 * np.sqrt(c * along))
            return float((along + self.l2 + c + spread).max() / 2)

        return self.objective.blocks.reduce(largest, max)

    @cached_property
    def mu(self) -> float | None:
        objective, least = self.objective, 0.0 if self.intercept else self.l2
        if not isinstance(objective.loss, Squared):
            return least or None
        blocks, l2 = objective.blocks, self.l2
        if self.intercept:
            # Leave out the covariance, which only adds: the plane of the mean row remains.
            mean = blocks.reduce(lambda block: block.gather(block.ones()))[:-1] / self.n
            trace = float(np.sum(mean**2)) + l2 + 1
            least = 2 * l2 / (trace + max(trace**2 - 4 * l2, 0.0) ** 0.5)
        if objective.fits_square:
            gram = blocks.reduce(lambda block: block.gram(block.ones())) / self.n
            gram[np.diag_indices(self.features)] += l2
            eigenvalues = np.linalg.eigvalsh(gram[: self.dim, : self.dim])
            least = max(least, float(eigenvalues[0] - 4 * self.dim * EPSILON * eigenvalues[-1]))
        return least or None

    def _encode(self, y: Array, loss: Loss) -> Floats:
        if self.classes is None:
            return _checks.floats("y", y, np.float64)
        if loss.binary:
            return np.where(y == self.classes[1], 1.0, -1.0)
        return np.searchsorted(self.classes, y).astype(np.float64)

    def unchecked_value(self, w: Floats) -> float:
        return self.objective.value(self.objective.to_theta(w))

    def unchecked_gradient(self, w: Floats) -> Floats:
        objective = self.objective
        gradient = objective.evaluate(objective.to_theta(w)).gradient
        if objective.offsets is not None:
            gradient[:-1] += np.outer(objective.offsets, gradient[-1])
        return objective.flatten(gradient)

    def least_subgradient(self, w: Floats) -> Floats:
        gradient, l1 = self.unchecked_gradient(w), self.l1
        pull = gradient[: self.features * self.objective.outputs]
        signs = np.sign(w[: len(pull)])
        pull += np.where(signs, l1 * signs, -np.clip(pull, -l1, l1))
        return gradient

    def assess(self, w: Floats, spare_no_cost: bool) -> tuple[float, float | None]:
        objective = self.objective
        theta = objective.to_theta(w)
        cheap = self.n * self.dim * min(self.n, self.dim) < 2e8
        if (spare_no_cost or cheap) and self.least_squares_root is not None:
            point = objective.evaluate(theta)
            with np.errstate(all="ignore"):
                error = np.sum((self.least_squares_root.T @ point.gradient) ** 2) / 2
            return point.value, certificate.at_most_value(error * (1 + 1e-4), point.value)
        margins = objective.margins(theta)
        value = objective.value(theta, margins)
        if not certificate.has_dual(objective):
            return value, None
        gap = certificate.duality_gap(objective, theta, margins, objective.slopes(margins))
        return value, certificate.at_most_value(gap, value)

    @cached_property
    def least_squares_root(self) -> Floats | None:
        """For plain least squares, the root that makes F - F* half of `|root' gradient|^2`."""
        plain = isinstance(self.objective.loss, Squared) and self.l2 == self.l1 == 0
        if not plain or min(self.n, self.dim) * self.dim > self.objective.largest_square**2:
            return None
        cutoff = EPSILON * (8 + max(self.n, self.dim) ** 0.5 * 8)
        return hessian.orthogonal_root(self.objective, Block.ones, cutoff)

    def terms(self, indices: Indices) -> tuple[linear.LinearTerms, Indices]:
        objective = self.objective
        block, local = objective.blocks.select(indices)
        loss = objective.loss
        head = loss if isinstance(loss, Multinomial) else Scalar(loss)
        parts = block.rows, block.y, block.weights, head, self.features, self.l2, self.l1
        scratch = np.empty(2 * objective.outputs), np.zeros(2, dtype=np.int64)
        return linear.LinearTerms(*parts, *scratch), local

    def descend(
        self,
        w: Floats,
        indices: Indices,
        steps: Floats,
        batch: int,
        drift: Floats | None = None,
        anchor: Floats | None = None,
        table: Floats | None = None,
    ) -> None:
        """`drift` is the mean gradient of the losses at the `anchor`, or in the `table`."""
        backlog = None
        if drift is not None or self.l1:
            drift = np.zeros(self.dim) if drift is None else drift
            clock, paid = np.zeros(steps.shape[1] + 1), np.empty(self.dim, dtype=np.int64)
            backlog = linear.Backlog(drift, clock, paid)
        shape = min(batch, indices.shape[1]), self.objective.outputs
        slopes = None if batch == 1 and anchor is None and table is None else np.empty(shape)
        terms, local = self.terms(indices)
        linear.descend(terms, w, local, steps, slopes, backlog, anchor, table)

    def on(self, blocks: Blocks) -> "Linear":
        """The same loss and penalties, on rows that are held elsewhere."""
        twin = copy.copy(self)
        twin.n, twin.objective = blocks.n, replace(self.objective, blocks=blocks)
        return twin

    def arrange(self, order: Order) -> Order:
        return self.objective.blocks.arrange(order)

    def identity(self) -> Iterable[object]:
        objective = self.objective
        settings = repr(objective.loss), self.l2, self.l1, self.intercept
        return *settings, *objective.blocks.identity()


def _loss_part(loss: str | Loss, epsilon: float) -> Loss:
    epsilon = (_checks.positive if loss == "huber" else _checks.non_negative)("epsilon", epsilon)
    if not isinstance(loss, tuple):
        return _checks.lookup("loss", loss, losses.NAMED)(epsilon)
    for needed in ("binary", "smoothness", "value", "slope", "curvature"):
        if not hasattr(loss, needed):
            raise ValueError(f"the loss {loss!r} has no `{needed}`; see reshuffle.losses.Loss")
    return loss
