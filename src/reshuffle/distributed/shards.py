"""Rows that are spread over a cluster have the same interface as rows in memory."""

import copy
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import reduce
from typing import Any, TypeVar

import cloudpickle
from distributed import Client, Future, KilledWorker, wait
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError

from reshuffle._types import Indices
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.storage import Blocks, add

T = TypeVar("T")

#: How long a cluster may have no running worker: enough for Dask to restart one.
_PATIENCE_SECONDS = 15.0
#: How often a round may lose workers before it is blamed for that.
_MOST_LOSSES = 4
#: The most results that one process receives at a time.
_FAN_IN = 8
UNSEEN = "pass a cache folder that all workers can read, as this user and under the same path"


class Shards(Blocks):
    """Each thread of each worker has one shard.

    A shard stays on its worker. If that is lost or paused, the shard is sent to another, and the
    round starts again, with the same bits. Tasks are closures, which may refer to this object: only
    its sizes travel with them.
    """

    def __init__(self, client: Client, source: Blocks) -> None:
        self.n = source.n
        self.features = source.features
        self.entries = source.entries
        self.dense = source.dense
        self.memory = source.memory
        self._client = client
        self._source = source
        homes = [worker for worker, threads in self._workers().items() for _ in range(threads)]
        self._homes = homes[: self.n]
        self.count = len(self._homes)
        self._shards = [
            self._submit(home, _receive, shard)
            for home, shard in zip(self._homes, source.split(self.count), strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if not name.startswith("_")}

    def each(self, task: Callable[[Blocks], T], combine: Callable[[T, T], T] = add) -> T:
        """Run a round, and combine the results of all shards, always in the same order."""
        pickled_task = cloudpickle.dumps(task)
        pickled_combine = cloudpickle.dumps(combine)
        try:
            for _ in range(_MOST_LOSSES):
                parts = self._start_round(pickled_task, pickled_combine)
                if self._finishes(parts):
                    # Results may arrive out of alignment, which would change BLAS's rounding.
                    results: list[T] = copy.deepcopy(self._client.gather(parts))
                    return reduce(combine, results)
                self._client.cancel(parts)
                self._move_lost_shards()
        except KilledWorker:
            pass
        except (CancelledError, ClosedClientError, CommClosedError):
            raise ConnectionError("the connection to the Dask scheduler was lost") from None
        raise ConnectionError(
            "a round has killed or paused worker after worker: do they have the memory for it?"
        )

    def _start_round(self, task: bytes, combine: bytes) -> list[Future[Any]]:
        homes = self._homes
        parts = [
            self._submit(home, _apply, task, shard)
            for home, shard in zip(homes, self._shards, strict=True)
        ]
        while len(parts) > _FAN_IN:
            groups = (parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN))
            homes = homes[::_FAN_IN]
            parts = [
                self._submit(home, _join, combine, *group)
                for home, group in zip(homes, groups, strict=True)
            ]
        return parts

    def reduce(self, task: Callable[[RowBlock], T], combine: Callable[[T, T], T] = add) -> T:
        return self.each(lambda shard: shard.reduce(task, combine), combine)

    def select(self, indices: Indices) -> tuple[RowBlock, Indices]:
        return self._source.select(indices)

    def sample(self, count: int) -> RowBlock:
        return self._source.sample(count)

    def identity(self) -> Iterable[object]:
        return self._source.identity()

    def split(self, count: int) -> list[Blocks]:
        return self._source.split(count)

    def _submit(self, home: str, function: Callable[..., Any], *args: object) -> Future[Any]:
        future: Future[Any] = self._client.submit(function, *args, pure=False, workers=[home])
        return future

    def _finishes(self, parts: list[Future[Any]]) -> bool:
        """Say no once a shard's worker is lost or paused, for which Dask would wait for ever."""
        while True:
            try:
                with self._client.as_current():
                    wait(parts, timeout=1)
                return True
            except TimeoutError:
                if not self._workers().keys() >= set(self._homes):
                    return False

    def _move_lost_shards(self) -> None:
        workers = self._workers()
        for place, shard in enumerate(self._source.split(self.count)):
            if self._homes[place] not in workers:
                home = min(workers, key=lambda name: self._homes.count(name) / workers[name])
                self._homes[place] = home
                self._shards[place] = self._submit(home, _receive, shard)

    def _workers(self) -> dict[str, int]:
        """Return the threads of each running worker, after waiting a while for there to be one."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            known = self._client.scheduler_info(n_workers=-1)["workers"]
            running = {
                name: info["nthreads"]
                for name, info in known.items()
                if info["status"] == "running"
            }
            if running:
                return running
            if time.monotonic() > deadline:
                raise ConnectionError(_no_workers(len(known)))
            time.sleep(0.2)


def _no_workers(paused: int) -> str:
    time_spent = f"for {_PATIENCE_SECONDS:g} seconds"
    if paused:
        return (
            f"all workers of the Dask scheduler have been paused {time_spent}, as they are when "
            "memory runs short: raise their --memory-limit"
        )
    return f"the Dask scheduler has had no workers {time_spent}: start some with `dask worker`"


def _receive(shard: Blocks) -> Blocks:
    try:
        shard.sample(1)
    except (OSError, ValueError) as error:
        raise ValueError(f"a worker cannot read the blocks: {UNSEEN} ({error})") from None
    return shard


def _apply(task: bytes, shard: Blocks) -> object:
    """The copy shares the rows, and takes any buffers with it when the task ends."""
    return cloudpickle.loads(task)(copy.copy(shard))


def _join(combine: bytes, first: object, *others: object) -> object:
    """Sums are made in place, but a task that may be run again must leave its inputs alone."""
    return reduce(cloudpickle.loads(combine), others, copy.deepcopy(first))
