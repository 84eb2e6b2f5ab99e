"""A round on a cluster, as a method."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from distributed import Client

from reshuffle import orders
from reshuffle._types import Floats
from reshuffle.distributed.shards import Shards
from reshuffle.methods.base import Method, Run
from reshuffle.methods.linear import objective_of
from reshuffle.problems import Linear, Problem
from reshuffle.problems.storage import Blocks
from reshuffle.solver.driver import Driver
from reshuffle.solver.history import History
from reshuffle.solver.linear.auto import Auto
from reshuffle.solver.linear.svrg import PreconditionedSVRG


@dataclass(frozen=True)
class Cluster(Auto):
    """`"auto"` for a `Linear` problem, with the rows spread over the workers of a Dask cluster.

    In an epoch each worker starts from the shared point `y` and makes one reshuffled pass over its
    shard, `w -= step * P (g_i(w) - g_i(y) + grad F(y))`, where `P` inverts the Hessian; the mean of
    their results is the next `y`. Newton steps finish the fit, and do all of it for models that are
    too wide for `P` or are not smooth. Every value, gradient and gap is a sum over all shards.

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

    References
    ----------
    Mishchenko, Khaled and Richtarik, "Proximal and Federated Random Reshuffling", arXiv:2102.06704.
    """

    client: Client

    def check(self, problem: Problem, order: orders.Order, batch_size: int) -> None:
        if not isinstance(self.client, Client):
            raise ValueError(f"client must be a distributed.Client, not {self.client!r}")
        if not isinstance(problem, Linear):
            raise ValueError(f"a cluster fits Linear problems only, not {type(problem).__name__}")
        if order != orders.Reshuffle():
            raise ValueError(
                f"workers reshuffle their own shards: leave out the order {order.name}"
            )

    def place(self, problem: Problem, seed: int) -> Problem:
        problem = cast(Linear, problem)
        return problem.on(Shards(self.client, problem.objective.blocks, seed))

    def _stages(self) -> dict[str, Method]:
        return super()._stages() | {"svrg": _LocalPasses()}

    def identity(self) -> object:
        return self.name


class _LocalPasses(PreconditionedSVRG):
    name = "local-svrg"

    def visits_rows(self, run: Run) -> bool:
        return False

    def end_epoch(self, run: Run) -> None:
        shards = cast(Shards, objective_of(run).blocks)
        shared = {name: run.state[name] for name in ("anchor", "full", "inverse")}
        start = replace(run, state=shared, cache={}, finding=None)
        run.w += shards.each(partial(_local_pass, start, shards.seed)) / shards.n
        super().end_epoch(run)


def _local_pass(start: Run, seed: int, shard: Blocks) -> Floats:
    """The shard's move, times its rows. Its steps add up to those of a whole epoch."""
    problem = cast(Linear, start.problem).on(shard)
    batch = max(min(start.batch_size, shard.n // 32, shard.window), 1)
    step = start.step * (start.problem.n / start.batch_size) * (batch / shard.n)
    run = replace(start, problem=problem, w=start.w.copy(), batch_size=batch, step=step)
    order, history = problem.arrange(orders.Reshuffle()), History({}, False, run.w)
    Driver(run, PreconditionedSVRG(), order, None, seed, history, None)._pass()
    move: Floats = (run.w - start.w) * shard.n
    return move
