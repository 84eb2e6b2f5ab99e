"""An order says which component comes next.

An order is a pure function of `(n, seed, epoch)`, so any part of any epoch can be read at any
time, on any machine. A seed gives the same orders in every release.

Examples
--------
>>> from reshuffle import orders
>>> flipflop = orders.FlipFlop("incremental")
>>> [flipflop.indices(n=4, seed=0, epoch=epoch)[:].tolist() for epoch in range(2)]
[[0, 1, 2, 3], [3, 2, 1, 0]]
"""

from reshuffle.orders.adaptive import Adaptive
from reshuffle.orders.base import Order, Visit
from reshuffle.orders.base import checked as checked
from reshuffle.orders.base import checked_stack as checked_stack
from reshuffle.orders.block import Block
from reshuffle.orders.derived import NAMED as NAMED
from reshuffle.orders.derived import FlipFlop, GraB
from reshuffle.orders.derived import OrderLike as OrderLike
from reshuffle.orders.derived import resolve as resolve
from reshuffle.orders.permutation import Permutation
from reshuffle.orders.plain import Function, Given, Incremental, Once, Replacement, Reshuffle
from reshuffle.orders.window import Window

__all__ = [
    "Adaptive",
    "Block",
    "FlipFlop",
    "Function",
    "Given",
    "GraB",
    "Incremental",
    "Once",
    "Order",
    "Permutation",
    "Replacement",
    "Reshuffle",
    "Visit",
    "Window",
]
