"""This module defines a penalty on one coefficient, and checks a user's own."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from reshuffle._engine.linear import prox


class Penalty(Protocol):
    """A penalty is a NamedTuple for a convex function `h` of one coefficient, least at zero.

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
        """The slope jumps at these points, which are in ascending order."""

    def value(self, w: Any) -> Any:
        """Return `h(w)`."""

    def slopes(self, w: Any) -> tuple[Any, Any]:
        """Return the derivatives from the left and the right, infinite beyond a constraint."""

    def prox(self, w: Any, step: Any) -> Any:
        """Return the `x` that minimises `step h(x) + (x - w)^2 / 2`."""


class L1(NamedTuple):
    """This is the lasso's penalty, `strength |w|`. `Linear(..., l1=strength)` is short for it.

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


class Multiple(NamedTuple):
    """This is a positive multiple of another penalty, as each point of a path has."""

    term: Any
    factor: float

    @property
    def kinks(self) -> Any:
        return self.term.kinks

    @property
    def conjugate(self) -> Any:
        """This exists only if the other penalty's does."""
        conjugate = self.term.conjugate
        return lambda v: self.factor * conjugate(v / self.factor)

    def value(self, w: Any) -> Any:
        return self.factor * self.term.value(w)

    def slopes(self, w: Any) -> tuple[Any, Any]:
        left, right = self.term.slopes(w)
        return self.factor * left, self.factor * right

    def prox(self, w: Any, step: Any) -> Any:
        return prox(self.term, w, step * self.factor)


def multiple_of(term: Penalty, factor: float) -> Penalty:
    """Return `factor` times a penalty. Zero times any penalty is none."""
    strength = getattr(term, "soft_threshold", None if factor else 0.0)
    return Multiple(term, float(factor)) if strength is None else L1(float(factor * strength))


def checked(penalty: Any) -> Penalty:
    """Return a user's penalty, or raise a ValueError that says what it lacks."""
    see = "see reshuffle.penalties.Penalty"
    if not (isinstance(penalty, tuple) and hasattr(penalty, "_fields")):
        raise ValueError(f"penalty must be an instance of a NamedTuple, not {penalty!r:.60}; {see}")
    term: Any = penalty
    for name in ("kinks", "value", "slopes", "prox"):
        if not hasattr(term, name):
            raise ValueError(f"the penalty {term!r} has no `{name}`; {see}")
    refusal = (
        f"the penalty {term!r} must treat each coefficient alone, and all alike, which a group "
        f"lasso does not; for each column there are penalty_weights and bounds; {see}"
    )
    try:
        separable = _is_separable(term)
    except (ValueError, IndexError) as error:  # it expects the shape of a whole model
        raise ValueError(f"{refusal}. On a short array it raised: {error}") from error
    if not separable:
        raise ValueError(refusal)
    left, right = term.slopes(np.zeros(1))
    if not (np.all(term.value(np.zeros(1)) == 0) and np.all(left <= 0) and np.all(right >= 0)):
        raise ValueError(f"the penalty {term!r} must be convex, with its least value, 0, at 0")
    return term  # type: ignore[no-any-return]


@np.errstate(all="ignore")
def _is_separable(term: Penalty) -> bool:
    """Say whether some numbers get the same results together as they do one by one."""
    w = np.array([[0.3, -2.0], [50.0, 0.0], [-0.01, 7.0]])
    for part in term.value, lambda w: term.prox(w, 0.5):
        alone = np.reshape([part(np.full((1, 1), x)) for x in w.flat], w.shape)
        if np.shape(part(w)) != w.shape or not np.allclose(part(w), alone, 1e-9, 0, True):
            return False
    return True
