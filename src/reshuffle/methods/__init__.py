"""A method says how an epoch updates the iterate.

Pass a name to `solve`, or one of these objects to set its options.

Examples
--------
>>> import reshuffle as rs
>>> problem = rs.Quadratic([[[1.0]], [[3.0]]], [[2.0], [6.0]])
>>> rs.solve(problem, method=rs.methods.Momentum(beta=0.5), schedule=0.1).w.round(6)
array([2.])
"""

from collections.abc import Callable

from reshuffle._engine.loop import coordinates
from reshuffle._engine.samples import Batch, gradient_at, loss_at
from reshuffle.methods.base import SGD, Method, Run
from reshuffle.methods.momentum import NASG, SMG, Adam, Momentum
from reshuffle.methods.online import Online
from reshuffle.methods.reduced import SAGA, SVRG
from reshuffle.methods.sdca import SDCA

__all__ = [
    "NASG",
    "SAGA",
    "SDCA",
    "SGD",
    "SMG",
    "SVRG",
    "Adam",
    "Batch",
    "Method",
    "Momentum",
    "Online",
    "Run",
    "coordinates",
    "gradient_at",
    "loss_at",
]

NAMED: dict[str, Callable[[], Method]] = {
    method.name: method for method in (SGD, Momentum, SMG, NASG, Adam, SVRG, SAGA, SDCA, Online)
}
