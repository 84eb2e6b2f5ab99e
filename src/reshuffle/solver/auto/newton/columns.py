"""A quadratic model with a kinked penalty, too large to write out, solved through its columns."""

import numpy as np
from scipy import sparse

from reshuffle import orders
from reshuffle._engine import lasso
from reshuffle._types import Array, Floats, Indices
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import UNWEIGHTED, Block, bend, rows_of
from reshuffle.problems.linear.objective import Objective, PerRow, Point
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.newton.active_set import Face
from reshuffle.solver.auto.newton.conjugate import conjugate_gradients, diagonal


class ColumnModel:
    """Newton's model of F around a point, in some `rows` of `theta`.

    Coordinate descent finds which entries are zero, but crawls where columns are correlated. So it
    takes turns with conjugate gradients on the entries that are not.
    """

    def __init__(
        self,
        objective: Objective,
        point: Point,
        curvatures: PerRow,
        rows: Indices,
        penalty: Regulariser,
    ) -> None:
        n, features = objective.blocks.n, rows[rows < objective.features]
        parts = objective.reduce(
            lambda block: [(block.columns(features).matrix(), curvatures(block), block.weights)]
        )
        matrices, bends, weights = zip(*parts, strict=True)
        if objective.blocks.dense:
            columns = np.ones((len(rows), n))
            np.concatenate([part.T for part in matrices], axis=1, out=columns[: len(features)])
        else:
            ones = np.ones((n, len(rows) - len(features)))
            columns = sparse.hstack([sparse.vstack(matrices), ones], format="csc").T
        self.transposed = Block(rows_of(columns), n, np.empty(len(rows)), UNWEIGHTED)
        self.c, shares = np.vstack(bends), np.concatenate(weights)
        self.shares = (shares[:, None] if len(shares) else 1.0) / n
        self.theta, self.gradient = point.theta[rows], point.gradient[rows]
        self.penalty, self.l2 = penalty, penalty.ridge
        if objective.loss.lead is not None:
            # Its curvature dies away, which leaves the model flat where F is not. This damping
            # bounds the step of each entry, and vanishes at the optimum.
            largest = abs(columns).max(axis=1).reshape(-1, 1)
            largest = largest.toarray() if sparse.issparse(largest) else largest
            violation = penalty.violation(self.theta, self.gradient)
            self.l2 += np.maximum(violation, 0) * largest / constants.TRUSTED_MARGIN
        self.heights = diagonal(objective, curvatures)[rows] + self.l2
        self.heights += 1e-12 * (self.heights.max() or 1.0)

    def minimise(self, free: Array, rounds: int, negligible: float) -> tuple[Floats, bool]:
        """The step in the `free` entries, and whether a round came to gain a negligible share."""
        x, total = self.theta.copy(), 0.0
        for turn in range(rounds):
            gains = self._sweep(x, np.flatnonzero(free), turn)
            if gains[-1] <= 1e-4 * negligible * (total + sum(gains)):
                return x - self.theta, True
            gain = sum(gains) + self._descend_on_face(x, constants.ROUND_PRODUCTS * (1 + 2 * turn))
            total += gain
            if gain <= negligible * total:
                return x - self.theta, True
        return x - self.theta, False

    def _margins(self, step: Floats) -> Floats:
        return self.transposed.gather(step)[:-1]

    def _times(self, step: Floats) -> Floats:
        bent = self.shares * bend(self.c, self._margins(step))
        product: Floats = self.transposed.times(bent) + self.l2 * step
        return product

    def _sweep(self, x: Floats, entries: Indices, seed: int) -> list[float]:
        """Shuffled sweeps of coordinate descent on `x`, and what each gained."""
        change = self._margins(x - self.theta)
        mean = (self.c * change).sum(axis=1) if x.shape[1] > 1 else None
        c, weighted, dz = (part.T.copy() for part in (self.c, self.shares * self.c, change))
        model = c, weighted, self.heights, self.gradient, self.theta, x, dz, mean, self.l2
        penalty = self.penalty.term, self.penalty.factors
        visits = orders.checked_stack(
            orders.Reshuffle(), len(entries), seed, range(constants.ROUND_SWEEPS)
        )
        columns = self.transposed.rows
        return [lasso.sweep_columns(columns, entries[at], *model, *penalty) / 2 for at in visits]

    def _descend_on_face(self, x: Floats, products: int) -> float:
        """Move `x` towards the minimiser among points on its face, and return the gain.

        Entries that reach a kink stay there, and the others make up for that.
        """
        moving, penalty_slope, low, high = Face.of(self.penalty, x)
        pull = -(self.gradient + self._times(x - self.theta) + penalty_slope)
        step, left = np.zeros_like(x), pull.copy()
        for _ in range(constants.ROUND_FACES):
            step += conjugate_gradients(self._times, left, moving / self.heights, 1e-3, products)[0]
            reached = np.clip(x + step, low, high)
            moving &= reached == x + step
            step = reached - x
            left = pull - self._times(step)
            bend_of_penalty = self.penalty.change(x, step) - float(np.vdot(penalty_slope, step))
            if (gain := float(np.vdot(step, pull + left)) / 2 - bend_of_penalty) > 0:
                x[:] = reached
                return gain
        return 0.0
