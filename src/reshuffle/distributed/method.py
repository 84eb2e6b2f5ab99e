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
from reshuffle.solver.auto import constants
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.auto.svrg import PreconditionedSVRG
from reshuffle.solver.epoch import Stepper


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
        problem = cast(Linear, super().place(problem, seed))
        return problem.on(Shards(self.client, problem.objective.blocks, seed))

    def stages(self) -> dict[str, Method]:
        return super().stages() | {"svrg": _LocalPasses()}

    def identity(self) -> object:
        return self.name


class _LocalPasses(PreconditionedSVRG):
    name = "local-svrg"

    def visits_rows(self, run: Run) -> bool:
        return False

    def end_epoch(self, run: Run) -> None:
        shards = cast(Shards, objective_of(run).blocks)
        self.inverse(run)  # which then travels with the anchor
        start = replace(run, tuning=None, finding=None)
        run.w += shards.each(partial(_local_pass, start, shards.seed)) / shards.n
        super().end_epoch(run)


class _Pass(PreconditionedSVRG):
    """A worker's steps alone: the anchor is moved once all shards are in."""

    def end_epoch(self, run: Run) -> None:
        pass


def _local_pass(start: Run, seed: int, shard: Blocks) -> Floats:
    """The shard's move, times its rows. Its steps add up to those of a whole epoch."""
    problem = cast(Linear, start.problem).on(shard)
    batch = max(min(start.batch_size, shard.n // constants.SVRG_UPDATES, shard.window), 1)
    step = start.step * (start.problem.n / start.batch_size) * (batch / shard.n)
    run = replace(start, problem=problem, w=start.w.copy(), batch_size=batch, step=step)
    order = problem.arrange(orders.Reshuffle())
    Stepper(run, _Pass()).epoch(lambda: orders.checked(order, shard.n, seed, run.epoch))
    move: Floats = (run.w - start.w) * shard.n
    return move
