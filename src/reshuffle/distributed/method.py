"""A fit on a cluster is a method like any other."""

from dataclasses import dataclass
from typing import cast

from distributed import Client

from reshuffle import orders
from reshuffle.distributed.shards import Shards
from reshuffle.problems import Linear, Problem
from reshuffle.solver.auto.linear import Auto


@dataclass(frozen=True)
class Cluster(Auto):
    """This is `"auto"` for a `Linear` problem whose rows are spread over a Dask cluster.

    Every value, gradient, Hessian and gap is a sum over the workers' shards, and takes one round.
    The steps are those of a fit from disk on one machine.

    Parameters
    ----------
    client : distributed.Client
        Its workers must be able to read a store's folder. Rows in memory are sent to them once.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear(rs.data.open("diabetes"), l2=1e-4)
    >>> with rs.distributed.connect(2) as client:  # doctest: +SKIP
    ...     rs.solve(problem, method=rs.distributed.Cluster(client)).status
    'converged'
    """

    client: Client

    def check(self, problem: Problem, order: orders.Order, batch_size: int) -> None:
        if not isinstance(self.client, Client):
            raise ValueError(f"client must be a distributed.Client, not {self.client!r}")
        if not isinstance(problem, Linear):
            raise ValueError(f"a cluster fits Linear problems only, not {type(problem).__name__}")
        if order != orders.Reshuffle():
            raise ValueError(f"a cluster chooses its own batches: leave out the order {order.name}")

    def place(self, problem: Problem, seed: int) -> Problem:
        problem = cast(Linear, super().place(problem, seed))
        return problem.on(Shards(self.client, problem.objective.blocks))

    def identity(self) -> object:
        return self.name
