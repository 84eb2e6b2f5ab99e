"""The problem of fitting a linear model."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, losses, penalties
from reshuffle._engine import linear, loop
from reshuffle._types import EPSILON, Array, Floats, Indices, MatrixLike
from reshuffle.losses import CompleteLoss, Loss
from reshuffle.orders import Order
from reshuffle.penalties import Penalty, Regulariser
from reshuffle.problems import inputs
from reshuffle.problems.base import Problem
from reshuffle.problems.blocks import NO_OFFSETS, UNWEIGHTED, RowBlock
from reshuffle.problems.linear import certificate, hessian
from reshuffle.problems.linear.columns import ColumnsInUse, narrow
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.storage import Blocks, InMemory, Stored

#: The most rows and columns that a dense square matrix may have.
LARGEST_SQUARE = 3000
#: A matrix of this size is allowed under any budget. It takes a few megabytes, and without it a
#: loss with a kink takes thousands of passes.
_SMALL_SQUARE = 300
#: Bytes for an entry of such a matrix, with all the copies that are alive at once.
_SQUARE_BYTES = 80
#: A chunk takes some tens of milliseconds: about so many multiplications, in at most so many rows.
_CHUNK_WORK = 2**23
_CHUNK_ROWS = 2**17
_LARGEST_CHUNK_WORK = 2**25
#: A factorisation of fewer operations is made even for a gap that could be left out.
_CHEAP_FACTORISATION = 2e8
#: The share by which the error of least squares is raised, for the rounding in its root.
_ROOT_ROUNDING = 1e-4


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
    ) -> None:
        self.loss = loss
        self.intercept = _checks.flag("intercept", intercept)
        self._names = inputs.column_names(X)
        regulariser = _regulariser(l2, l1, penalty)
        part = losses.resolve(loss, epsilon)
        blocks: Blocks
        if isinstance(X, Stored):
            store = X.in_own_units() if part.has_link else X
            self.classes = store.class_codes(
                part.takes_labels, y=y, weights=weights, offset=offset, classes=classes
            )
            part = self._for_classes(part)
            dim = (store.features + self.intercept) * part.margins_per_row
            blocks = store.for_model(dim, part.margins_per_row, part.binary)
        else:
            X = inputs.matrix(X)
            y = inputs.one_per_row(y, X.shape[0])
            if classes is not None and not part.takes_labels:
                raise ValueError(f"classes do not apply to the loss {loss!r}, which is for numbers")
            self.classes = inputs.find_classes(y, classes) if part.takes_labels else None
            part = self._for_classes(part)
            shares = UNWEIGHTED if weights is None else inputs.multipliers(weights, len(y))
            offsets = _offsets(offset, len(y), part.margins_per_row)
            blocks = InMemory(X, self._encode(y, part), shares, part.margins_per_row, offsets)
        if penalty_weights is not None:
            regulariser = regulariser.weighted(penalty_weights, blocks.features)
        _check_targets(loss, part, blocks)
        self._adopt(Objective(blocks, part, regulariser, self.intercept, _largest_square(blocks)))

    def _for_classes(self, loss: CompleteLoss) -> CompleteLoss:
        """The loss for as many classes as this problem has."""
        if self.classes is None:
            return loss
        if not loss.binary:
            return CompleteLoss(loss.for_classes(len(self.classes)))
        if len(self.classes) > 2:
            raise ValueError(
                f"the loss {self.loss!r} takes two classes, but y has {len(self.classes)}: "
                "use loss='multinomial'"
            )
        return loss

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
        self.work = (blocks.entries // self.n + 4) * objective.outputs
        outweighing_its_end = min(self.dim, _LARGEST_CHUNK_WORK) // self.work  # which is O(dim)
        chunk = max(min(_CHUNK_WORK // self.work, _CHUNK_ROWS), outweighing_its_end, 1)
        self.chunk = min(chunk, blocks.window)

    def with_objective(self, objective: Objective) -> "Linear":
        """The same model with other rows, another penalty, or fewer columns."""
        twin = copy.copy(self)
        for cached in "L", "mu", "value_scale", "least_squares_root":
            vars(twin).pop(cached, None)
        twin._adopt(objective)
        return twin

    def on(self, blocks: Blocks) -> "Linear":
        """The same loss and penalties, on rows that are held elsewhere."""
        return self.with_objective(replace(self.objective, blocks=blocks))

    def narrowed(self) -> "Linear":
        """The same problem, less the columns that are empty or all but constant."""
        if (found := narrow(self.objective)) is None:
            return self
        objective, columns = found
        twin = self.with_objective(objective)
        twin._columns = columns
        return twin

    def expand(self, w: Floats) -> Floats:
        return w.copy() if self._columns is None else self._columns.expand(w)

    def restrict(self, w: Floats) -> Floats:
        return w.copy() if self._columns is None else self._columns.restrict(w)

    def unpack(self, w: ArrayLike) -> tuple[Floats, Floats | float]:
        """`(coef, intercept)`: of shapes (d,) and (), or (classes, d) and (classes,)."""
        w = self.checked_point(w).copy()
        outputs = self.objective.outputs
        coef = w[: self.features * outputs].reshape(outputs, -1)
        intercepts = w[coef.size :] if self.intercept else np.zeros(outputs)
        return (coef, intercepts) if outputs > 1 else (coef[0], float(intercepts[0]))

    def scores(self, w: ArrayLike, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """The margins `x.w + b + offset` of `X`'s rows; a column for each class if multinomial."""
        X = inputs.matrix_like(X, self.features, self._names)
        (coef, intercept) = self.unpack(w)
        z: Floats = np.asarray(X @ coef.T + intercept)
        return z if offset is None else z + _offsets(offset, len(z), self.objective.outputs)

    def predict(self, w: ArrayLike, X: MatrixLike, offset: ArrayLike | None = None) -> Array:
        """For each row of `X`, its predicted target or label. Under a log link that is the mean."""
        z = self.scores(w, X, offset)
        if self.classes is None:
            return self.objective.loss.inverse_link(z)
        codes = z.argmax(axis=1) if z.ndim == 2 else (z > 0).astype(int)
        return np.asarray(self.classes[codes])

    @cached_property
    def L(self) -> float | None:
        smoothness = self.objective.loss.smoothness
        if smoothness is None:
            return None
        l2 = float(np.max(self.objective.penalty.ridge))

        def largest(block: RowBlock) -> float:
            c = block.weighted(np.full((len(block), 1), smoothness))
            along = c * block.squared_norms()
            if not self.intercept:
                return float(along.max()) + l2
            # The top eigenvalue in the plane of the row and the intercept.
            spread = np.hypot(along + l2 - c, 2 * np.sqrt(c * along))
            return float((along + l2 + c + spread).max() / 2)

        return self.objective.blocks.reduce(largest, max)

    @cached_property
    def mu(self) -> float | None:
        objective = self.objective
        blocks = self.objective.blocks
        l2 = float(np.min(objective.penalty.ridge))
        least = 0.0 if self.intercept else l2
        if not objective.loss.is_quadratic:
            return least or None
        if self.intercept:
            # Leave out the covariance, which only adds: the plane of the mean row remains.
            mean = blocks.reduce(lambda block: block.gather(block.ones()))[:-1] / self.n
            trace = float(np.sum(mean**2)) + l2 + 1
            least = 2 * l2 / (trace + max(trace**2 - 4 * l2, 0.0) ** 0.5)
        if objective.fits_square:
            gram = blocks.reduce(lambda block: block.gram(block.ones())) / self.n
            gram[np.diag_indices(self.features)] += np.ravel(objective.penalty.ridge)
            eigenvalues = np.linalg.eigvalsh(gram[: self.dim, : self.dim])
            least = max(least, float(eigenvalues[0] - 4 * self.dim * EPSILON * eigenvalues[-1]))
        return least or None

    @cached_property
    def value_scale(self) -> float:
        """Where curvature has no bound, what F gains from errors the size of a fitted margin."""
        objective = self.objective
        loss = self.objective.loss
        if not loss.is_steep:
            return np.inf
        level = loss.best_constant(objective.mean(lambda block: block.targets))
        curvature = objective.mean(
            lambda block: loss.curvature(np.full(block.targets.shape, level), block.targets)
        )
        return curvature * (1 + level**2) if curvature > 0 else np.inf

    def _encode(self, y: Array, loss: CompleteLoss) -> Floats:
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
        """For plain least squares, the root that makes F - F* half of `|root' gradient|^2`."""
        return hessian.least_squares_root(self.objective)

    @property
    def has_lazy_steps(self) -> bool:
        """Whether the penalties can be put off, so that a step costs a row's non-zeros."""
        return self.objective.penalty.soft_threshold is not None

    def row_terms(self, indices: Indices) -> tuple[linear.LinearTerms, Indices]:
        """Terms that have the penalties if steps are lazy, and else none."""
        objective = self.objective
        block, local = objective.blocks.select(indices)
        lazy = self.has_lazy_steps
        terms = linear.LinearTerms(
            rows=block.rows,
            y=block.y,
            weights=block.weights,
            offsets=block.offsets,
            head=objective.loss.compiled_head,
            features=self.features,
            l2=self.l2 if lazy else 0.0,
            l1=float(self.l1) if lazy else 0.0,
            z=np.empty(2 * objective.outputs),
            queue=np.zeros(2, dtype=np.int64),
        )
        return terms, local

    def penalty_factors(self) -> Floats:
        """The factor of the penalties on each entry of `w`."""
        factors = np.zeros(self.objective.shape)
        factors[: self.features] = self.objective.penalty.factors
        return self.objective.flatten(factors)

    def terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        terms, local = self.row_terms(indices)
        if self.has_lazy_steps:
            return terms, local
        term = self.objective.penalty.term
        return linear.PenalisedTerms(terms, self.l2, term, self.penalty_factors()), local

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
        objective = self.objective
        loss = repr(objective.loss.original)
        return loss, self.l2, self.l1, self.intercept, *objective.blocks.identity()

    def fuller_identity(self) -> Iterable[object]:
        penalty = self.objective.penalty
        if _checks.is_built_in(self.objective.loss.original) and _checks.is_built_in(penalty.term):
            return repr(penalty.term), penalty.factors
        return repr(penalty.term), penalty.factors, self._probe()

    @np.errstate(all="ignore")
    def _probe(self) -> Array:
        """F at zero, and the loss and the penalty on a grid of the sizes that a fit may meet.

        They are rounded, so that another machine's last bits do not count.
        """
        loss = self.objective.loss
        term = self.objective.penalty.term
        sizes = np.geomspace(1e-4, 1e6, 41)
        grid = np.append(-sizes, sizes)[:, None]
        found = [[[self.unchecked_value(self.initial())]], term.value(grid), term.prox(grid, 0.5)]
        if self.objective.outputs == 1:
            for target in self.objective.sample.y[:4]:
                y = np.full_like(grid, target)
                found += [part(z, y) for part in (loss.value, loss.slope) for z in (grid, y + grid)]
        rounded: Array = np.concatenate(found).astype(np.float32)
        return rounded


def _regulariser(l2: float, l1: float, penalty: Penalty | None) -> Regulariser:
    l2 = _checks.non_negative("l2", l2)
    l1 = _checks.non_negative("l1", l1)
    if penalty is None:
        return Regulariser(l2, penalties.L1(l1))
    if l1:
        raise ValueError("penalty takes the place of the L1 term: give l1 or penalty, not both")
    return Regulariser(l2, penalties.checked(penalty))


def _largest_square(blocks: Blocks) -> int:
    affordable = (blocks.memory / _SQUARE_BYTES) ** 0.5
    return int(np.clip(affordable, _SMALL_SQUARE, LARGEST_SQUARE))


def _offsets(offset: ArrayLike | None, n: int, outputs: int) -> Floats:
    if offset is None:
        return NO_OFFSETS
    if outputs > 1:
        raise ValueError(
            "offset does not apply to the multinomial loss, where adding one number to every "
            "class's margin changes nothing"
        )
    return _checks.vector("offset", offset, n)


def _check_targets(name: object, loss: CompleteLoss, blocks: Blocks) -> None:
    if loss.allows is None:
        return

    def survey(block: RowBlock) -> tuple[list[tuple[int, float]], float]:
        refused = np.flatnonzero(~loss.allows(block.y))[:1]
        first = [(block.start + int(row), float(block.y[row])) for row in refused]
        return first, block.total(block.targets)

    refused, total = blocks.reduce(survey)
    for row, target in refused:
        place = "" if blocks.whole is None else f" at index {row}"
        raise ValueError(
            f"y has the value {target:g}{place}, but the targets of the loss {name!r} "
            f"must be {loss.allowed_targets}"
        )
    if np.isinf(loss.best_constant(total / blocks.n)):
        raise ValueError(
            f"y is {total / blocks.n:g} in every row that counts, which no model fits under the "
            f"loss {name!r}: its margins would have to be infinite"
        )
