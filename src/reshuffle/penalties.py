"""The penalties of `Linear`, and the protocol for adding one.

Examples
--------
>>> import reshuffle as rs
>>> problem = rs.Linear([[1.0], [2.0]], [1.0, 2.0], penalty=rs.penalties.L1(0.5))
>>> problem.value([1.0, 0.0])
0.5
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Array, Floats

__all__ = ["L1", "Penalty"]


class Penalty(Protocol):
    """A convex function `h` of one coefficient that is least at zero, as a NamedTuple.

    `Linear` adds it up over all coefficients, beside any L2 term. It may be infinite, which makes
    it a constraint. Build its methods from NumPy's ufuncs, since they are called on arrays and
    `prox` is also compiled. One more method is optional: `conjugate(v)`, the largest `v w - h(w)`
    for a slope `v` that `h` attains, gives a certified gap where there is no L2 term.

    Examples
    --------
    >>> float(L1(1.0).prox(3.0, step=0.5))
    2.5
    """

    @property
    def kinks(self) -> tuple[float, ...]:
        """The points, in ascending order, at which the slope jumps."""

    def value(self, w: Any) -> Any:
        """`h(w)`."""

    def slopes(self, w: Any) -> tuple[Any, Any]:
        """The derivatives from the left and from the right. Beyond a constraint, infinite."""

    def prox(self, w: Any, step: Any) -> Any:
        """The `x` that minimises `step h(x) + (x - w)^2 / 2`."""


class L1(NamedTuple):
    """`strength |w|`, the lasso's penalty. `Linear(..., l1=strength)` is short for it.

    Examples
    --------
    >>> float(L1(0.5).value(-4.0))
    2.0
    """

    strength: float

    @property
    def kinks(self) -> tuple[float, ...]:
        return (0.0,)

    @property
    def soft_threshold(self) -> float:
        """That `prox` is a soft threshold lets a sparse step put it off until it is needed."""
        return self.strength

    def value(self, w: Any) -> Any:
        return self.strength * np.abs(w)

    def slopes(self, w: Any) -> tuple[Any, Any]:
        strength = self.strength
        return np.where(w > 0, strength, -strength), np.where(w < 0, -strength, strength)

    def prox(self, w: Any, step: Any) -> Any:
        cut = step * self.strength
        return w - np.minimum(np.maximum(w, -cut), cut)

    def conjugate(self, v: Any) -> Any:
        return np.zeros_like(v)


def checked(penalty: Any) -> Penalty:
    if not (isinstance(penalty, tuple) and hasattr(penalty, "_fields")):
        raise ValueError(
            f"penalty must be an instance of a NamedTuple, not {penalty!r:.60}; "
            "see reshuffle.penalties.Penalty"
        )
    for name in ("kinks", "value", "slopes", "prox"):
        if not hasattr(penalty, name):
            raise ValueError(
                f"the penalty {penalty!r} has no `{name}`; see reshuffle.penalties.Penalty"
            )
    term: Any = penalty
    left, right = term.slopes(np.zeros(1))
    if not (np.all(term.value(np.zeros(1)) == 0) and np.all(left <= 0) and np.all(right >= 0)):
        raise ValueError(f"the penalty {penalty!r} must be convex, with its least value, 0, at 0")
    return term  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Regulariser:
    """`R(w) = sum factor_j (l2/2 w_j^2 + h(w_j))`: all that the solver asks of the penalties.

    The L2 term is smooth, and gradients and Hessians include it. Only `value` and `slack` cover
    both terms; the other methods are about `h`.
    """

    l2: float = 0.0
    term: Penalty = L1(0.0)  # noqa: RUF009
    #: One number, or an array that broadcasts against `w`. Zero leaves a coefficient free.
    factors: Any = 1.0

    @property
    def ridge(self) -> Any:
        """The strength of the L2 term on each coefficient."""
        return self.l2 * self.factors

    @property
    def soft_threshold(self) -> float | None:
        """The strength of `h` if it is an L1 term, zero included, and all factors are 1."""
        return getattr(self.term, "soft_threshold", None) if self.is_uniform else None

    @property
    def is_uniform(self) -> bool:
        return not isinstance(self.factors, np.ndarray)

    @property
    def is_smooth(self) -> bool:
        return getattr(self.term, "soft_threshold", None) == 0

    @property
    def is_zero(self) -> bool:
        return (self.is_smooth and not self.l2) or not np.count_nonzero(self.factors)

    @property
    def has_conjugate(self) -> bool:
        return self.l2 > 0 or hasattr(self.term, "conjugate")

    def weighted(self, penalty_weights: ArrayLike, features: int) -> "Regulariser":
        """With a user's factor for each column."""
        factors = _checks.vector("penalty_weights", penalty_weights, features)
        if (least := factors.min()) < 0:
            raise ValueError(f"penalty_weights must not be negative, but one is {least:g}")
        if (factors == 1).all():
            return self
        if not factors.any():
            return Regulariser(factors=0.0)
        return replace(self, factors=factors[:, None].copy())

    def on_rows(self, rows: Array, features: int, outputs: int) -> "Regulariser":
        """For these rows of a matrix of coefficients, whose rows past `features` are intercepts."""
        factors = np.zeros((len(rows), outputs))
        penalised = rows < features
        factors[penalised] = np.broadcast_to(self.factors, (features, 1))[rows[penalised]]
        return replace(self, factors=factors)

    @np.errstate(all="ignore")
    def value(self, w: Floats) -> float:
        total = np.vdot(self._scaled(w), w) * self.l2 / 2 if self.l2 else 0.0
        return float(total if self.is_smooth else total + self._scaled(self.term.value(w)).sum())

    def slopes(self, w: Floats) -> tuple[Floats, Floats]:
        left, right = self.term.slopes(w)
        left = np.broadcast_to(left, w.shape)
        right = np.broadcast_to(right, w.shape)
        return self._scaled(left), self._scaled(right)

    def prox(self, w: Floats, step: Any) -> Floats:
        moved: Floats = self.term.prox(w, step * self.factors)
        return moved if self.is_uniform else np.where(self.factors > 0, moved, w)

    def violation(self, w: Floats, gradient: Floats) -> Floats:
        """How far each entry is from optimal. Negative at a kink that holds it firmly."""
        left, right = self.slopes(w)
        excess: Floats = np.maximum(left + gradient, -gradient - right)
        return excess

    def least_multiple(self, gradient: Floats) -> float:
        """The least multiple of `h` that holds all penalised entries at zero against `gradient`."""
        left, right = self.slopes(np.zeros_like(gradient))
        holding = np.abs(np.where(gradient > 0, left, right))
        pulled = (gradient != 0) & (self.factors > 0)
        with np.errstate(divide="ignore"):
            return float((np.abs(gradient[pulled]) / holding[pulled]).max(initial=0))

    def piece(self, w: Floats) -> tuple[Floats, Floats]:
        """The kinks on either side of each entry. Both are the entry itself if it is at one."""
        kinks = np.asarray(self.term.kinks, dtype=float)
        edges = np.concatenate([[-np.inf], kinks, [np.inf]])
        low = edges[np.searchsorted(kinks, w, side="right")]
        high = edges[np.searchsorted(kinks, w, side="left") + 1]
        penalised = self.factors > 0
        return np.where(penalised, low, -np.inf), np.where(penalised, high, np.inf)

    def rate(self, w: Floats, direction: Floats) -> float:
        """The derivative of `h` along a direction."""
        if self.is_smooth:
            return 0.0
        left, right = self.slopes(w)
        slope = np.where(direction > 0, right, np.where(direction < 0, left, 0.0))
        return float(np.vdot(slope, direction))

    def change(self, w: Floats, move: Floats) -> float:
        """`h(w + move) - h(w)`, with all its digits where `h` is a straight line in between."""
        if self.is_smooth:
            return 0.0
        moved = self.prox(w + move, 0.0)
        left, right = self.slopes(w)
        slope = np.where(move > 0, right, np.where(move < 0, left, 0.0))
        left, right = self.slopes(moved)
        straight = slope == np.where(move > 0, left, right)
        difference = self._scaled(self.term.value(moved)) - self._scaled(self.term.value(w))
        return float(np.where(straight, slope * move, difference).sum())

    def nearest_gradient(self, w: Floats, v: Floats) -> Floats:
        """The subgradient of R at `w` that is nearest to `v`."""
        left, right = self.slopes(w)
        nearest: Floats = np.clip(v, left + self.ridge * w, right + self.ridge * w)
        return nearest

    def feasible_scale(self, v: Floats) -> float:
        """The largest factor, up to 1, that brings `v` into the domain of R's conjugate."""
        least, greatest = self.term.slopes(np.array([-np.inf, np.inf]))
        reach = np.where(v > 0, np.max(greatest), -np.min(least))
        reach = np.where(self.ridge > 0, np.inf, self._scaled(reach))
        beyond = np.abs(v) > reach
        return float((reach[beyond] / np.abs(v[beyond])).min(initial=1.0))

    def slack(self, w: Floats, v: Floats) -> float:
        """`R(w) + R*(v) - v.w` for a feasible `v`, as a sum of terms that are never negative."""
        penalised = self.factors > 0
        if not self.is_uniform:  # a free entry's `v` is zero, and so is its slack
            w = w * penalised
            v = v / np.where(penalised, self.factors, np.inf)
        if self.is_smooth:
            parts = (self.l2 * w - v) ** 2 / (2 * self.l2) if self.l2 else np.zeros(1)
        elif self.l2:
            best = self.term.prox(v / self.l2, 1 / self.l2)
            slope = np.clip(v - self.l2 * best, *self.term.slopes(best))
            parts = self.term.value(w) - slope * w - (self.term.value(best) - slope * best)
            parts += self.l2 / 2 * (w - best) ** 2
        else:
            term: Any = self.term
            parts = term.value(w) - v * w + term.conjugate(v)
        return float(self._scaled(parts).sum())

    def _scaled(self, values: Floats) -> Floats:
        """Times the factors, of which zero also cancels infinity."""
        return values if self.is_uniform else np.where(self.factors > 0, values, 0.0) * self.factors
