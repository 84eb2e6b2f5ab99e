"""This module defines the problem of fitting a linear model."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, losses
from reshuffle._engine import linear, loop
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.losses import Loss
from reshuffle.orders import Order
from reshuffle.penalties import Penalty, Regulariser
from reshuffle.problems import inputs
from reshuffle.problems.base import Problem
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear import arguments, certificate, constants, hessian, identity
from reshuffle.problems.linear.columns import ColumnsInUse, narrow
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import Blocks, Stored

#: A chunk takes some tens of milliseconds: about so many multiplications, in at most so many rows.
_CHUNK_WORK = 2**23
_CHUNK_ROWS = 2**17
_LARGEST_CHUNK_WORK = 2**25
#: A factorisation of fewer operations is made even for a gap that could be left out.
_CHEAP_FACTORISATION = 2e8
#: The share by which the error of least squares is raised, for the rounding in its root.
_ROOT_ROUNDING = 1e-4


class Linear(Problem):
    """Its F is `sum s_i loss(x_i.w + b, y_i) / sum s_i + l2/2 |w|^2 + l1 |w|_1`: a linear model.

    The intercept `b` is not penalised and comes last in `w`. Under the multinomial loss, `w` holds
    the (classes, d) coefficients row by row, then the intercepts. A component is
    `(n s_i / sum s) loss_i` plus the L2 term; methods apply the L1 term by a proximal step.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, d), or a store
        A C-ordered array or a CSR matrix of float32 or float64 is used in place. Values and gaps
        are in float64 either way, and a step on a sparse row costs O(non-zeros). A store from
        `reshuffle.data.open` brings its own `y`, `weights`, `offset` and `classes`.
    y : array of shape (n,)
        Targets, or labels of any kind. Of two labels, the greater is +1.
    loss : str or Loss
        With `r = z - y`: "squared" (`r^2/2`), "huber" (`r^2/2` up to `|r| = epsilon`, then linear),
        "epsilon_insensitive" (`max(0, |r| - epsilon)`) or "squared_epsilon_insensitive". For a
        quantile: "quantile:0.9". For counts and costs, whose mean is then `exp(z)`: "poisson",
        "gamma" or "tweedie:1.5". For two labels: "logistic", "hinge" (`max(0, 1 - y z)`),
        "squared_hinge" or "modified_huber". For two or more: "multinomial". Or an object that
        follows `reshuffle.losses.Loss`.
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
    penalty : Penalty, optional
        In place of the L1 term, an object that follows `reshuffle.penalties.Penalty`.
    offset : array of shape (n,), optional
        A number to add to each row's margin. For counts it is the logarithm of the exposure.
    penalty_weights : array of shape (d,), optional
        A factor for each column, on both penalties. Zero leaves a column free. With them a step on
        a sparse row costs O(d).
    bounds : (low, high), optional
        The least and the greatest value of the coefficients, but not of `b`. Each is a number or
        has one for each column, and may be infinite. Beyond them F is infinite, and a `w0` is
        moved to the nearest point within them. With them a step on a sparse row costs O(d).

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
    caveat = ""
    #: Set if this problem stands for a wider one, whose other columns cannot matter.
    _columns: ColumnsInUse | None = None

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
        penalty: Penalty | None = None,
        offset: ArrayLike | None = None,
        penalty_weights: ArrayLike | None = None,
        bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.intercept = _checks.flag("intercept", intercept)
        self._names = inputs.column_names(X)
        regulariser = arguments.regulariser(l2, l1, penalty)
        named = arguments.NamedLoss(loss, losses.resolve(loss, epsilon))
        if isinstance(X, Stored):
            given = {"y": y, "weights": weights, "offset": offset, "classes": classes}
            blocks, part, self.classes = arguments.stored_rows(X, named, self.intercept, given)
        else:
            blocks, part, self.classes = arguments.rows(X, y, named, weights, offset, classes)
        if penalty_weights is not None:
            regulariser = regulariser.weighted(penalty_weights, blocks.features)
        if bounds is not None:
            regulariser = regulariser.bounded(bounds, blocks.features)
        arguments.check_targets(loss, part, blocks)
        square = arguments.largest_square(blocks)
        self._adopt(Objective(blocks, part, regulariser, self.intercept, square))

    def _adopt(self, objective: Objective) -> None:
        blocks = objective.blocks
        penalty = objective.penalty
        self.objective = objective
        self.n = blocks.n
        self.features = blocks.features
        self.dim = (self.features + self.intercept) * objective.outputs
        self.l2 = penalty.l2
        self.l1 = getattr(penalty.term, "soft_threshold", 0.0)
        self.composite = not penalty.is_smooth
        self.only_bounded = self.composite and not penalty.has_term
        self.work = (blocks.entries // self.n + 4) * objective.outputs
        outweighing_its_end = min(self.dim, _LARGEST_CHUNK_WORK) // self.work  # which is O(dim)
        chunk = max(min(_CHUNK_WORK // self.work, _CHUNK_ROWS), outweighing_its_end, 1)
        self.chunk = min(chunk, blocks.window)

    def with_objective(self, objective: Objective) -> "Linear":
        """Return the same model with other rows, another penalty, or fewer columns."""
        twin = copy.copy(self)
        for cached in "L", "mu", "value_scale", "least_squares_root", "_entry_penalty":
            vars(twin).pop(cached, None)
        twin._adopt(objective)
        return twin

    def on(self, blocks: Blocks) -> "Linear":
        """Return the same loss and penalties, on rows that are held elsewhere."""
        return self.with_objective(replace(self.objective, blocks=blocks))

    def narrowed(self) -> "Linear":
        """Return the same problem, less the columns that are empty or all but constant."""
        if (found := narrow(self.objective)) is None:
            return self
        objective, columns = found
        twin = self.with_objective(objective)
        twin._columns = columns
        twin.caveat = columns.caveat
        return twin

    def check_rows(self, row: int | None = None) -> None:
        if (whole := self.objective.blocks.whole) is not None:
            inputs.check_unchanged(whole.rows, whole.features, row)

    def expand(self, w: Floats) -> Floats:
        return w.copy() if self._columns is None else self._columns.expand(w)

    def restrict(self, w: Floats) -> Floats:
        w = w.copy() if self._columns is None else self._columns.restrict(w)
        return np.clip(w, *self._entry_bounds) if self.objective.penalty.bounds else w

    def initial(self, seed: int = 0) -> Floats:
        """Return the default starting point: zero, or as near to it as the bounds allow."""
        objective = self.objective
        if not objective.penalty.bounds:
            return np.zeros(self.dim)
        theta = np.zeros(objective.shape)
        theta[: self.features] = objective.penalty.start((self.features, objective.outputs))
        if self.intercept and theta.any():  # margins far from zero could overflow
            theta[-1] = -objective.mean(objective.changes(theta.copy())) / objective.outputs
        return objective.to_w(theta)

    def unpack(self, w: ArrayLike) -> tuple[Floats, Floats | float]:
        """Return `(coef, intercept)`, of shapes (d,) and (), or (classes, d) and (classes,)."""
        w = self.checked_point(w).copy()
        outputs = self.objective.outputs
        coef = w[: self.features * outputs].reshape(outputs, -1)
        intercepts = w[coef.size :] if self.intercept else np.zeros(outputs)
        return (coef, intercepts) if outputs > 1 else (coef[0], float(intercepts[0]))

    def scores(self, w: ArrayLike, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """Return the margins `x.w + b + offset`, with a column for each class if multinomial."""
        X = inputs.matrix_like(X, self.features, self._names)
        (coef, intercept) = self.unpack(w)
        z: Floats = np.asarray(X @ coef.T + intercept)
        if offset is None:
            return z
        return z + arguments.offsets(offset, len(z), self.objective.outputs)

    def predict(self, w: ArrayLike, X: MatrixLike, offset: ArrayLike | None = None) -> Array:
        """Return each row's predicted target or label. Under a log link that is the mean."""
        z = self.scores(w, X, offset)
        if self.classes is None:
            return self.objective.loss.inverse_link(z)
        codes = z.argmax(axis=1) if z.ndim == 2 else (z > 0).astype(int)
        return np.asarray(self.classes[codes])

    @cached_property
    def L(self) -> float | None:
        return constants.smoothness(self.objective)

    @cached_property
    def mu(self) -> float | None:
        return constants.convexity(self.objective)

    @cached_property
    def value_scale(self) -> float:
        return constants.value_scale(self.objective)

    def unchecked_value(self, w: Floats) -> float:
        return self.objective.value(self.objective.to_theta(w))

    def unchecked_gradient(self, w: Floats) -> Floats:
        objective = self.objective
        gradient = objective.evaluate(objective.to_theta(w)).gradient
        if objective.centres is not None:
            gradient[:-1] += np.outer(objective.centres, gradient[-1])
        return objective.flatten(gradient)

    def least_subgradient(self, w: Floats) -> Floats:
        objective = self.objective
        gradient = objective.arrange(self.unchecked_gradient(w))
        left, right = objective.penalty.slopes(objective.arrange(w)[: self.features])
        gradient[: self.features] += np.clip(-gradient[: self.features], left, right)
        return objective.flatten(gradient)

    def assess(self, w: Floats, spare_no_cost: bool) -> tuple[float, float | None]:
        objective = self.objective
        theta = objective.to_theta(w)
        cheap = self.n * self.dim * min(self.n, self.dim) < _CHEAP_FACTORISATION
        if (spare_no_cost or cheap) and self.has_least_squares_root:
            point = objective.evaluate(theta)
            with np.errstate(all="ignore"):
                error = np.sum((self.least_squares_root.T @ point.gradient) ** 2) / 2
            error *= 1 + _ROOT_ROUNDING
            return point.value, certificate.bounded(objective, error, point.value)
        margins = objective.margins(theta)
        value = objective.value(theta, margins)
        if not certificate.has_dual(objective):
            return value, None
        gap = certificate.duality_gap(objective, theta, margins, objective.slopes(margins))
        return value, certificate.bounded(objective, gap, value)

    @property
    def has_least_squares_root(self) -> bool:
        small = min(self.n, self.dim) * self.dim <= self.objective.largest_square**2
        return self.objective.is_least_squares and small

    @cached_property
    def least_squares_root(self) -> Floats:
        """For plain least squares, F - F* is half of `|root' gradient|^2` with this root."""
        return hessian.least_squares_root(self.objective)

    @property
    def has_lazy_steps(self) -> bool:
        """Say whether the penalties can be put off, so that a step costs a row's non-zeros."""
        return self.objective.penalty.soft_threshold is not None

    def row_terms(self, indices: Indices) -> tuple[linear.LinearTerms, Indices]:
        block, local = self.objective.blocks.select(indices)
        return self.block_terms(block), local

    def block_terms(self, block: RowBlock) -> linear.LinearTerms:
        """Return the terms of some rows, which have the penalties only if steps are lazy."""
        head = self.objective.loss.compiled_head
        return (
            block.terms(head, self.l2, float(self.l1)) if self.has_lazy_steps else block.terms(head)
        )

    @cached_property
    def _entry_penalty(self) -> Regulariser:
        """This has a factor, and any bounds, for each entry of `w`."""
        objective = self.objective
        rows, _ = np.indices(objective.shape)
        return objective.penalty.on_entries(objective.flatten(rows), self.features)

    @property
    def _entry_bounds(self) -> tuple[Floats, Floats]:
        return self._entry_penalty.bounds or (np.full(self.dim, -np.inf), np.full(self.dim, np.inf))

    def penalty_factors(self) -> Floats:
        """Return the factor of the penalties on each entry of `w`."""
        return np.asarray(self._entry_penalty.factors)

    def terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        terms, local = self.row_terms(indices)
        return self.penalised(terms), local

    def penalised(self, terms: loop.Terms) -> loop.Terms:
        """Return the terms of some rows, with any penalties that `block_terms` leaves out."""
        if self.has_lazy_steps:
            return terms
        term = self.objective.penalty.term
        factors = self.penalty_factors()
        return linear.PenalisedTerms(terms, self.l2, term, factors, *self._entry_bounds)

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
        if not self.has_lazy_steps:
            return super().descend(w, indices, steps, batch)
        backlog = None
        if drift is not None or self.l1:
            drift = np.zeros(self.dim) if drift is None else drift
            clock = np.zeros(steps.shape[1] + 1)
            paid = np.empty(self.dim, dtype=np.int64)
            backlog = linear.Backlog(drift, clock, paid)
        plain = batch == 1 and anchor is None and table is None
        slopes = None if plain else np.empty((batch, self.objective.outputs))
        terms, local = self.row_terms(indices)
        linear.descend(terms, w, local, steps, slopes, backlog, anchor, table)

    def arrange(self, order: Order) -> Order:
        return self.objective.blocks.arrange(order)

    def identity(self) -> Iterable[object]:
        return identity.of(self.objective)
