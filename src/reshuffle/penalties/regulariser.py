"""This module joins all the penalties and bounds of a linear model, for the solver."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Array, Floats
from reshuffle.penalties.terms import L1, Penalty, multiple_of


@dataclass(frozen=True, eq=False)
class Regulariser:
    """`R(w) = sum factor_j (l2/2 w_j^2 + h(w_j))` within the bounds, and infinite beyond them.

    The L2 term is smooth, so gradients and Hessians include it. `value`, `nearest_gradient` and the
    methods about the conjugate cover all of R; the others are about `h` and the bounds.
    """

    l2: float = 0.0
    term: Penalty = L1(0.0)  # noqa: RUF009
    #: One number, or an array that broadcasts against `w`. Zero leaves a coefficient free.
    factors: Any = 1.0
    #: The least and the greatest value of each coefficient, as arrays that broadcast likewise.
    bounds: tuple[Floats, Floats] | None = None

    @property
    def ridge(self) -> Any:
        """This is the strength of the L2 term on each coefficient."""
        return self.l2 * self.factors

    @cached_property
    def l1(self) -> float | None:
        """This is the strength of `h` if that is an L1 term, zero included, and nothing else."""
        return None if self.bounds else getattr(self.term, "soft_threshold", None)

    @property
    def soft_threshold(self) -> float | None:
        """This is `l1`, provided that all factors are 1."""
        return self.l1 if self.is_uniform else None

    @cached_property
    def grip(self) -> float:
        """A weaker pull than this, times its factor, cannot move a coefficient off zero."""
        if self.l1 is not None:
            return self.l1
        left, right = self.term.slopes(np.zeros(1))
        return float(min(-np.max(left), np.min(right)))

    @property
    def is_uniform(self) -> bool:
        return not isinstance(self.factors, np.ndarray)

    @property
    def has_term(self) -> bool:
        return getattr(self.term, "soft_threshold", None) != 0

    @property
    def is_smooth(self) -> bool:
        return self.l1 == 0

    @property
    def is_zero(self) -> bool:
        absent = not (self.has_term or self.l2) or not np.count_nonzero(self.factors)
        return absent and not self.bounds

    @property
    def has_conjugate(self) -> bool:
        return self.l2 > 0 or hasattr(self.term, "conjugate")

    def weighted(self, penalty_weights: ArrayLike, features: int) -> "Regulariser":
        """Return the same with a user's factor for each column."""
        factors = _checks.vector("penalty_weights", penalty_weights, features)
        if (least := factors.min()) < 0:
            raise ValueError(f"penalty_weights must not be negative, but one is {least:g}")
        if (factors == 1).all():
            return self
        if not factors.any():
            return Regulariser(factors=0.0)
        return replace(self, factors=factors[:, None].copy())

    def bounded(self, bounds: Any, features: int) -> "Regulariser":
        """Return the same with a user's bounds, each a number or one for each column."""
        low, high = _checked_bounds(bounds, features)
        if np.isinf(low).all() and np.isinf(high).all():
            return self
        twin = replace(self, bounds=(low[:, None], high[:, None]))
        if not np.isfinite(twin.value(twin.start((features, 1)))):
            raise ValueError(f"the penalty {self.term!r} is infinite everywhere within the bounds")
        return twin

    def at(self, multiple: float, l2: float) -> "Regulariser":
        """Return the same with `h` multiplied, and with another L2 term."""
        return Regulariser(l2, multiple_of(self.term, multiple), self.factors, self.bounds)

    def on_columns(self, kept: Array) -> "Regulariser":
        """Return the part for some columns."""
        factors = self.factors if self.is_uniform else self.factors[kept]
        bounds = self.bounds and (self.bounds[0][kept], self.bounds[1][kept])
        return Regulariser(self.l2, self.term, factors, bounds)

    def on_entries(self, columns: Array, features: int) -> "Regulariser":
        """Return the part for entries in these columns. Those past `features` are intercepts."""
        penalised = columns < features
        rows = np.minimum(columns, features - 1)
        factors = (self.factors if self.is_uniform else self.factors[rows, 0]) * penalised
        bounds = self.bounds and (
            np.where(penalised, self.bounds[0][rows, 0], -np.inf),
            np.where(penalised, self.bounds[1][rows, 0], np.inf),
        )
        return Regulariser(self.l2, self.term, factors * 1.0, bounds)

    def start(self, shape: tuple[int, ...]) -> Floats:
        """Return the point at which R is least: zero, or as near to it as the bounds allow."""
        return self._clipped(np.zeros(shape))

    @np.errstate(all="ignore")
    def value(self, w: Floats) -> float:
        if self.bounds and ((w < self.bounds[0]) | (w > self.bounds[1])).any():
            return np.inf
        total = np.vdot(self._scaled(w), w) * self.l2 / 2 if self.l2 else 0.0
        return float(total + self._scaled(self.term.value(w)).sum() if self.has_term else total)

    def slopes(self, w: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives from the left and from the right."""
        left, right = self._term_slopes(w)
        if not self.bounds:
            return left, right
        low, high = self.bounds
        return np.where(w <= low, -np.inf, left), np.where(w >= high, np.inf, right)

    def prox(self, w: Floats, step: Any) -> Floats:
        moved: Floats = self.term.prox(w, step * self.factors)
        return self._clipped(moved if self.is_uniform else np.where(self.factors > 0, moved, w))

    def nearest(self, w: Floats) -> Floats:
        """Return the nearest point that keeps to all constraints."""
        return self.prox(w, 0.0) if self.l1 is None else w

    def moved(self, w: Floats, step: Floats) -> Floats:
        """Return `w + step`, where rounding neither breaks a constraint nor misses a bound."""
        moved = w + step
        for wall in self.bounds or ():
            moved = np.where(step == wall - w, wall, moved)
        return self.nearest(moved)

    def violation(self, w: Floats, gradient: Floats) -> Floats:
        """Return how far each entry is from optimal; below zero where a kink holds it firmly."""
        left, right = self.slopes(w)
        excess: Floats = np.maximum(left + gradient, -gradient - right)
        return excess

    def least_multiple(self, gradient: Floats) -> float:
        """Return the least multiple of `h` that holds all penalised entries at their `start`."""
        left, right = self.slopes(self.start(gradient.shape))
        holding = np.abs(np.where(gradient > 0, left, right))
        pulled = (gradient != 0) & (self.factors > 0)
        with np.errstate(divide="ignore"):
            return float((np.abs(gradient[pulled]) / holding[pulled]).max(initial=0))

    def piece(self, w: Floats) -> tuple[Floats, Floats]:
        """Return the kinks or bounds on either side of each entry; at one, the entry itself."""
        kinks = np.asarray(self.term.kinks if self.has_term else (), dtype=float)
        edges = np.concatenate([[-np.inf], kinks, [np.inf]])
        penalised = self.factors > 0
        low = np.where(penalised, edges[np.searchsorted(kinks, w, side="right")], -np.inf)
        high = np.where(penalised, edges[np.searchsorted(kinks, w, side="left") + 1], np.inf)
        if not self.bounds:
            return low, high
        held = (w == self.bounds[0]) | (w == self.bounds[1])
        return np.where(held, w, self._clipped(low)), np.where(held, w, self._clipped(high))

    def rate(self, w: Floats, direction: Floats) -> float:
        """Return the derivative of `h` along a direction."""
        if self.is_smooth:
            return 0.0
        left, right = self.slopes(w)
        slope = np.where(direction > 0, right, np.where(direction < 0, left, 0.0))
        return float(np.vdot(slope, direction))

    def change(self, w: Floats, move: Floats) -> float:
        """Return `h(w + move) - h(w)`, with all its digits where `h` is straight in between."""
        if not self.has_term:
            return 0.0
        moved = self.moved(w, move)
        left, right = self.slopes(w)
        slope = np.where(move > 0, right, np.where(move < 0, left, 0.0))
        left, right = self.slopes(moved)
        straight = slope == np.where(move > 0, left, right)
        difference = self._scaled(self.term.value(moved)) - self._scaled(self.term.value(w))
        return float(np.where(straight, slope * move, difference).sum())

    def nearest_gradient(self, w: Floats, v: Floats) -> Floats:
        """Return the subgradient of R at `w` that is nearest to `v`."""
        left, right = self.slopes(w)
        nearest: Floats = np.clip(v, left + self.ridge * w, right + self.ridge * w)
        return nearest

    def is_unopposed(self, direction: Floats) -> Array:
        """Say for each entry whether R stays as it is, however far the entry goes this way."""
        unopposed: Array = self._reach(direction) == 0
        return unopposed & np.isinf(self._wall(direction)) if self.bounds else unopposed

    def is_loose(self, shape: tuple[int, ...]) -> Array:
        """Say for each entry whether nothing but a bound opposes a pull in one of the two ways."""
        if self.is_uniform and (self.ridge or self.l1):
            return np.zeros(shape, bool)
        up = np.ones(shape)
        return np.asarray((self._reach(up) == 0) | (self._reach(-up) == 0))

    def feasible_scales(self, w: Floats, v: Floats) -> set[float]:
        """Return factors, up to 1, that bring `v` into the domain of R's conjugate.

        One is the largest. A far bound makes the slack large there, so the other does without the
        bounds that `w` is not at.
        """
        reaches = [self._reach(v)]
        if self.bounds:
            wall = self._wall(v)
            reaches = [
                np.where(held, np.inf, reaches[0]) for held in (np.isfinite(wall), w == wall)
            ]
        size = np.abs(v)
        return {float((r[size > r] / size[size > r]).min(initial=1.0)) for r in reaches}

    def slack(self, w: Floats, v: Floats) -> float:
        """Return `R(w) + R*(v) - v.w` for a feasible `v`, as a sum of non-negative terms."""
        if not self.bounds:
            return self._unbounded_slack(w, v)
        # The conjugate is attained at a bound if `v` is steeper than R there.
        low, high = (np.broadcast_to(wall, w.shape) for wall in self.bounds)
        best = w
        pinned = np.zeros(w.shape, bool)
        for wall, side, beyond in (low, 1, np.less_equal), (high, 0, np.greater_equal):
            at = np.where(np.isfinite(wall), wall, 0.0)
            there = np.isfinite(wall) & beyond(v, self._term_slopes(at)[side] + self.ridge * at)
            best = np.where(there, at, best)
            pinned |= there
        parts = self._scaled(self.term.value(w) - self.term.value(best))
        parts = parts + (self.ridge * (w + best) / 2 - v) * (w - best)
        return float(parts.sum()) + self._unbounded_slack(w * ~pinned, v * ~pinned)

    def _unbounded_slack(self, w: Floats, v: Floats) -> float:
        penalised = self.factors > 0
        if not self.is_uniform:  # a free entry's `v` is zero, and so is its slack
            w = w * penalised
            v = v / np.where(penalised, self.factors, np.inf)
        if not self.has_term:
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

    def _term_slopes(self, w: Floats) -> tuple[Floats, Floats]:
        left, right = (
            slope if np.shape(slope) == w.shape else np.broadcast_to(slope, w.shape)
            for slope in self.term.slopes(w)
        )
        return self._scaled(left), self._scaled(right)

    def _reach(self, v: Floats) -> Floats:
        """Return the strongest pull, of the sign of `v`, that the two terms can balance."""
        least, greatest = self.term.slopes(np.array([-np.inf, np.inf]))
        reach = np.where(v > 0, np.max(greatest), -np.min(least))
        return np.where(self.ridge > 0, np.inf, self._scaled(reach))

    def _wall(self, direction: Floats) -> Floats:
        """Return the bound that each entry heads for."""
        low, high = self.bounds or (-np.inf, np.inf)
        return np.where(direction > 0, high, low)

    def _clipped(self, w: Floats) -> Floats:
        return np.minimum(np.maximum(w, self.bounds[0]), self.bounds[1]) if self.bounds else w

    def _scaled(self, values: Floats) -> Floats:
        """Multiply by the factors, of which zero also cancels infinity."""
        return values if self.is_uniform else np.where(self.factors > 0, values, 0.0) * self.factors


def _checked_bounds(bounds: Any, features: int) -> tuple[Floats, Floats]:
    try:
        low, high = bounds
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be a pair (low, high), not {bounds!r:.60}") from None
    low = _checked_side("low", -np.inf if low is None else low, features)
    high = _checked_side("high", np.inf if high is None else high, features)
    if len(empty := np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))):
        j = empty[0]
        raise ValueError(
            f"bounds cross, or leave no finite value, for column {j}: "
            f"low is {low[j]:g} and high is {high[j]:g}"
        )
    return low, high


def _checked_side(name: str, values: ArrayLike, features: int) -> Floats:
    _checks.refuse_masked("bounds", values)
    side = np.asarray(values)
    if side.dtype.kind not in "iuf":
        raise ValueError(f"bounds must be real numbers or inf, but {name} is {values!r:.60}")
    if side.shape not in ((), (features,)):
        raise ValueError(
            f"bounds must each be a number or have shape ({features},), one for each column, "
            f"but {name} has shape {side.shape}"
        )
    if np.isnan(side).any():
        raise ValueError(f"bounds contain NaN, in {name}: use -inf or inf for no bound")
    return np.full(features, side, np.float64)
