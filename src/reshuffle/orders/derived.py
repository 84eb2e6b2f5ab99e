"""This module builds orders on other orders, and looks up the names that stand for orders."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Floats, Indices
from reshuffle.orders.adaptive import Adaptive
from reshuffle.orders.balance import PairBalance
from reshuffle.orders.base import Lazy, Order, Visit, checked, checked_stack, read
from reshuffle.orders.plain import Function, Given, Incremental, Once, Replacement, Reshuffle

OrderLike: TypeAlias = str | Order | Callable[[int], Visit] | ArrayLike


def resolve(order: OrderLike) -> Order:
    """Return the order that a name, a permutation or a function of the epoch stands for."""
    if isinstance(order, Order):
        if order.needs_gradients and not isinstance(order, Adaptive):
            raise ValueError(
                f"the order {order.name!r} says that it needs gradients, but has no way to see "
                "them: derive it from reshuffle.orders.Adaptive"
            )
        return order
    if isinstance(order, str):
        return _checks.lookup("order", order, NAMED)()
    if isinstance(order, type):
        raise ValueError(f"order is the class {order.__name__}: call it to make an order")
    return Function(order) if callable(order) else Given(order)


@dataclass(frozen=True, init=False)
class _Derived(Order):
    base: Order

    def __init__(self, base: OrderLike = "reshuffle") -> None:
        base = resolve(base)
        if base.needs_gradients:
            raise ValueError(f"{self.name} cannot build on {base.name}, which needs gradients")
        object.__setattr__(self, "base", base)
        if base != Reshuffle():
            object.__setattr__(self, "name", f"{self.name}-{base.name}")


class FlipFlop(_Derived):
    """This order runs each epoch of another order, and then the same epoch backwards.

    The second pass cancels the first one's bias to leading order. The gain is proved for strongly
    convex quadratics, with the step held over a pair and the iterate judged after it.

    Parameters
    ----------
    base : order
        Its epoch k gives epochs 2k and 2k + 1.

    Examples
    --------
    >>> FlipFlop([2, 0, 1]).stack(3, seed=0, epochs=range(2))
    array([[2, 0, 1],
           [1, 0, 2]])

    References
    ----------
    Rajput, Lee and Papailiopoulos, "Permutation-Based SGD: Is Random Optimal?", ICLR 2022.
    """

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        visit = checked(self.base, n, seed, epoch // 2)
        if epoch % 2 == 0:
            return visit
        return Lazy(n, lambda at: read(visit, range(n - 1 - at.start, n - 1 - at.stop, -at.step)))

    def stack(self, n: int, seed: int, epochs: range) -> Indices:
        if epochs.step != 1:
            return super().stack(n, seed, epochs)
        forwards = checked_stack(self.base, n, seed, range(epochs.start // 2, -(-epochs.stop // 2)))
        pairs = np.stack([forwards, forwards[:, ::-1]], axis=1).reshape(-1, n)
        return pairs[epochs.start % 2 :][: len(epochs)]


class GraB(_Derived, Adaptive):
    """Under gradient balancing, each epoch's gradients decide the order of the next.

    For consecutive components a and b, let `c = g_a - g_b`. If `<s, c> <= 0`, c is added to the
    running sum s, a goes to the front of the next order and b to its back; otherwise c is
    subtracted and they swap. `solve` does this, in O(n + dim) memory; `indices` can only give the
    first epoch's order.

    Parameters
    ----------
    base : order
        Gives the first epoch, which must be a permutation.

    Examples
    --------
    >>> GraB("incremental").indices(3, seed=0, epoch=0)[:]
    array([0, 1, 2])

    References
    ----------
    Lu, Guo and De Sa, arXiv:2205.10733; pair balance is from Cooper et al., arXiv:2302.00845.
    """

    def indices(self, n: int, seed: int, epoch: int) -> Visit:
        visit = checked(self.base, n, seed, 0)
        if np.bincount(visit[:]).max() > 1:
            raise ValueError(
                f"grab only rearranges its first epoch, in which {self.base.name} misses some "
                "components: build it on a permutation"
            )
        return visit

    def start(self, n: int, w: Floats) -> PairBalance:
        return PairBalance(
            upcoming=np.zeros(n, np.int64),
            seen=np.zeros(1, np.int64),
            total=np.zeros_like(w),
            held=np.zeros_like(w),
        )

    def reorder(self, observer: PairBalance, last: Indices) -> Indices:
        observer.seen[:] = 0
        observer.total[:] = 0
        return observer.upcoming


NAMED: dict[str, Callable[[], Order]] = {
    order.name: order for order in (Incremental, Once, Reshuffle, Replacement, FlipFlop, GraB)
}
