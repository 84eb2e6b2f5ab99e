"""This module defines what every problem offers to users, and to the methods that minimise it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._coordinates import all_at_once
from reshuffle._engine import loop, samples
from reshuffle._types import Floats, Indices
from reshuffle.orders import Order

ChunkLoop: TypeAlias = Callable[[Indices, Floats], None]
"""Takes the updates of a chunk, given its indices and steps."""


class Problem(ABC):
    """This is a finite sum `F(w) = (1/n) sum f_i(w)`: the base of all problems.

    Attributes
    ----------
    n : int
        The number of components.
    dim : int
        The length of `w`.
    dtype : numpy.dtype
        The precision of `w`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[1.0], [2.0]], [1.0, 2.0], intercept=False)
    >>> problem.value([0.0]), problem.gradient([0.0], i=1)
    (1.25, array([-4.]))
    """

    n: int
    dim: int
    dtype: np.dtype[Any] = np.dtype(np.float64)

    #: Whether every component is known to be convex.
    convex = False
    #: The strength of the L1 term, which is not part of the components.
    l1 = 0.0
    #: Whether F has a term beside the components, such as L1, that takes a proximal step.
    composite = False
    #: Whether that term is nothing but bounds on each entry.
    only_bounded = False
    #: What every result's message must add, such as that a column was left out.
    caveat = ""

    #: About how many multiplications it takes to evaluate one component.
    work = 1000
    #: False if `terms` is plain Python, so that the loops around it must be too.
    compiled = True
    #: Samples to a chunk, for a problem whose rounding depends on where chunks end.
    #: With None the driver sizes chunks by the clock.
    chunk: int | None = None

    def value(self, w: ArrayLike) -> float | None:
        """Return F at `w`, or None for a problem that has no values."""
        self.check_rows()
        return self.unchecked_value(self.checked_point(w))

    def gradient(self, w: ArrayLike, i: int | None = None) -> Floats:
        """Return the gradient at `w` of F, or of the component `i`. An L1 term is left out."""
        w = self.checked_point(w)
        if i is None:
            self.check_rows()
            return self.unchecked_gradient(w)
        if not isinstance(i, Integral) or not 0 <= i < self.n:
            raise ValueError(f"index {i!r} is out of range for {self.n} components")
        self.check_rows(int(i))
        return self.mean_gradient(w, np.array([i], dtype=np.int64))

    def initial(self, seed: int = 0) -> Floats:
        """Return the default starting point: zero, except for networks."""
        return np.zeros(self.dim, self.dtype)

    def gap(self, w: ArrayLike) -> float | None:
        """Return a proven upper bound on `F(w) - F*`, or None if this problem has none."""
        self.check_rows()
        return self.assess(self.checked_point(w), spare_no_cost=True)[1]

    @property
    def L(self) -> float | None:
        """This is the largest smoothness constant of a component, or None if there is none."""
        return None

    @property
    def mu(self) -> float | None:
        """This is a lower bound on the strong convexity of F, or None if none is known."""
        return None

    @property
    def value_scale(self) -> float:
        """Rounding is measured by this size of F, if F at the start may be far larger."""
        return np.inf

    @abstractmethod
    def unchecked_value(self, w: Floats) -> float | None: ...

    @abstractmethod
    def terms(self, indices: Indices) -> tuple[loop.Terms, Indices]:
        """Return terms that hold the components `indices`, and the indices that they have there."""

    def values(self, gradients: loop.Terms) -> samples.Values:
        """Return the values of the components that some `terms` hold. Most terms give their own."""
        return cast(samples.Values, gradients)

    @abstractmethod
    def identity(self) -> Iterable[object]:
        """Return what tells this problem from any other. By it, a checkpoint knows its run.

        Code cannot be compared, so users' functions are listed by some of what they compute. An
        entry may be a function of `w` that gives an array: it is tried where the run has been.
        Released checkpoints hold a digest of the entries, so keep them and their order.
        """

    def expand(self, w: Floats) -> Floats:
        """Return a copy of `w` as the caller knows it, if this problem stands for a wider one."""
        return w.copy()

    def restrict(self, w: Floats) -> Floats:
        """Undo `expand`."""
        return w.copy()

    def assess(self, w: Floats, spare_no_cost: bool) -> tuple[float | None, float | None]:
        """Return F and its gap. A gap of many passes may be left out, unless `spare_no_cost`."""
        return self.unchecked_value(w), None

    def objection(self, value: float) -> str:
        """Say why a run that levels off at this value has not converged, or nothing if it has."""
        return ""

    def unchecked_gradient(self, w: Floats) -> Floats:
        total = np.zeros(self.dim)
        for start in range(0, self.n, 1024):
            indices = np.arange(start, min(start + 1024, self.n))
            total += len(indices) / self.n * self.mean_gradient(w, indices)
        return total.astype(self.dtype, copy=False)

    def least_subgradient(self, w: Floats) -> Floats:
        """Return the shortest subgradient of F, any L1 term included."""
        return self.unchecked_gradient(w)

    def descend(self, w: Floats, indices: Indices, steps: Floats, batch: int) -> None:
        """Run plain SGD in place. `indices` is (epochs, samples); `steps` is (epochs, updates).

        A problem overrides this with its fast path. The result must not depend on how many epochs
        share a call. A short last batch takes its share of a step.
        """
        terms, local = self.terms(indices)
        self.run_kernel(
            loop.advance, terms, loop.Descent(), w, np.empty_like(w), local, steps, batch
        )

    def fused_loop(
        self, rule: loop.Rule, observer: object, w: Floats, batch: int
    ) -> ChunkLoop | None:
        """Return a faster `loop.advance` for these, which stores no gradient, if there is one."""
        return None

    def arrange(self, order: Order) -> Order:
        """Return the order in which the components are visited when `order` is asked for."""
        return order

    def mean_gradient(self, w: Floats, indices: Indices) -> Floats:
        out = np.empty_like(w)
        self.run_kernel(loop.batch_gradient, *self.terms(indices), w, out)
        return out

    def run_kernel(self, kernel: Callable[..., None], *args: object) -> None:
        if self.compiled:
            return kernel(*args)
        with all_at_once():
            kernel.__wrapped__(*args)  # type: ignore[attr-defined]

    def check_rows(self, row: int | None = None) -> None:  # noqa: B027
        """Refuse data, or one row of them, that the caller has made unsafe for compiled code."""

    def checked_point(self, w: ArrayLike, name: str = "w") -> Floats:
        return np.require(_checks.vector(name, w, self.dim, self.dtype), requirements="W")


def check_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Linear, Quadratic, MLP or Custom, not {problem!r:.60}")
    problem.check_rows()
