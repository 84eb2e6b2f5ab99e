"""Rows that are spread over a cluster, behind the same seam as rows in memory."""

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
from reshuffle.problems.blocks import Block
from reshuffle.problems.storage import Blocks, add

T = TypeVar("T")

#: How long a cluster may have no worker: enough for Dask to restart one.
_PATIENCE_SECONDS = 15.0
#: The most results that one process receives at a time.
_FAN_IN = 8
UNSEEN = "pass a cache folder that all workers can read, as this user and under the same path"


class Shards(Blocks):
    """One shard for each thread of each worker.

    A shard is the result of a task, so Dask makes it again elsewhere if its worker is lost. Tasks
    are closures, which may refer to this object: only its sizes travel with them.
    """

    def __init__(self, client: Client, source: Blocks, seed: int) -> None:
        self.n, self.features, self.entries = source.n, source.features, source.entries
        self.dense, self.memory, self.seed = source.dense, source.memory, seed
        self._client, self._source = client, source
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
        """One round: combine the task's results over all shards, always in the same order."""
        sent, joined = cloudpickle.dumps(task), cloudpickle.dumps(combine)
        try:
            parts = [
                self._submit(home, _apply, sent, shard)
                for home, shard in zip(self._homes, self._shards, strict=True)
            ]
            homes = self._homes
            while len(parts) > _FAN_IN:
                groups = (parts[k : k + _FAN_IN] for k in range(0, len(parts), _FAN_IN))
                homes = homes[::_FAN_IN]
                parts = [
                    self._submit(home, _join, joined, *group)
                    for home, group in zip(homes, groups, strict=True)
                ]
            results: list[T] = self._gather(parts)
        except KilledWorker as error:
            cause = f"a round has killed worker after worker, the last {error.last_worker.address}"
            raise ConnectionError(f"{cause}: do they have the memory for it?") from None
        except (CancelledError, ClosedClientError, CommClosedError):
            raise ConnectionError("the connection to the Dask scheduler was lost") from None
        return reduce(combine, results)

    def reduce(self, task: Callable[[Block], T], combine: Callable[[T, T], T] = add) -> T:
        return self.each(lambda shard: shard.reduce(task, combine), combine)

    def select(self, indices: Indices) -> tuple[Block, Indices]:
        return self._source.select(indices)

    def sample(self, count: int) -> Block:
        return self._source.sample(count)

    def identity(self) -> Iterable[object]:
        return self._source.identity()

    def split(self, count: int) -> list[Blocks]:
        return self._source.split(count)

    def _submit(self, home: str, function: Callable[..., Any], *args: object) -> Future[Any]:
        future: Future[Any] = self._client.submit(
            function, *args, pure=False, workers=[home], allow_other_workers=True
        )
        return future

    def _gather(self, parts: list[Future[Any]]) -> Any:
        """Dask alone would wait for ever on a cluster that has lost all its workers."""
        while True:
            try:
                with self._client.as_current():
                    wait(parts, timeout=1)
                return self._client.gather(parts)
            except TimeoutError:
                self._workers()

    def _workers(self) -> dict[str, int]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (threads := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the Dask scheduler has had no workers for {_PATIENCE_SECONDS:g} seconds: "
                    "start some with `dask worker`"
                )
            time.sleep(0.2)
        return dict(threads)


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
