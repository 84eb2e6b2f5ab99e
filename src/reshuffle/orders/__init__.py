"""Orders: which component comes next.

An order is a pure function of `(n, seed, epoch)`, so any part of any epoch can be read at any
time, on any machine. A seed gives the same orders in every release.

Examples
--------
>>> from reshuffle import orders
>>> flipflop = orders.FlipFlop("incremental")
>>> [flipflop.indices(n=4, seed=0, epoch=epoch)[:].tolist() for epoch in range(2)]
[[0, 1, 2, 3], [3, 2, 1, 0]]
"""

from reshuffle.orders._base import Order, Visit
from reshuffle.orders._base import checked as checked
from reshuffle.orders._base import checked_stack as checked_stack
from reshuffle.orders._block import Block
from reshuffle.orders._derived import NAMED as NAMED
from reshuffle.orders._derived import FlipFlop, GraB
from reshuffle.orders._derived import OrderLike as OrderLike
from reshuffle.orders._derived import resolve as resolve
from reshuffle.orders._permutation import Permutation
from reshuffle.orders._plain import Function, Given, Incremental, Once, Replacement, Reshuffle

__all__ = [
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
]
