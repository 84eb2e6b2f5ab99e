"""Which rank this process is, and whether all ranks read the same epoch."""

import os
from collections import Counter
from typing import NamedTuple

from torch import distributed
from torch.utils.data import get_worker_info

from reshuffle import _checks


class Place(NamedTuple):
    """This process is `rank` among so many `ranks`."""

    ranks: int
    rank: int


def running() -> Place | None:
    """This process's place in `torch.distributed`, if that has been started."""
    if distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_world_size(), distributed.get_rank())
    return None


class World:
    """`num_replicas` and `rank`. What was left out is looked up when it is needed.

    Trainers start `torch.distributed` late, often after the loaders were made.
    """

    def __init__(self, num_replicas: int | None, rank: int | None) -> None:
        self.given = num_replicas is not None
        self._ranks = _checks.optional(_checks.whole)("num_replicas", num_replicas)
        self._rank = None if rank is None else _checks.whole("rank", rank, 0)
        self._found = running()
        if self.known:
            self.place()

    @property
    def known(self) -> bool:
        return self.given or self._found is not None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_found": running() or self._found}  # a spawned worker has no group

    def place(self) -> Place:
        found = self._found = running() or self._found
        if not self.known and os.environ.get("WORLD_SIZE", "1") != "1":
            raise ValueError(
                "WORLD_SIZE is set but torch.distributed is not running, so every process would "
                "read all the data: call init_process_group first, or pass num_replicas and rank"
            )
        ranks = self._ranks or (found.ranks if found else 1)
        rank = self._rank
        if rank is None and ranks > 1:
            if found is None:
                raise ValueError(
                    "rank is needed with num_replicas, as torch.distributed is not running"
                )
            rank = found.rank
        if rank is not None and rank >= ranks:
            raise ValueError(f"rank {rank} is out of range for num_replicas={ranks}")
        return Place(ranks, rank or 0)


class EpochCheck:
    """Raises if ranks that work together read different epochs. No rank ever waits for another.

    A pass counts once it has ended, or once the ranks have met in a collective since it began: a
    mere look at one batch does neither. The passes that the ranks began after equally many
    collectives and calls of `set_epoch` belong together, and meet under one key in the process
    group's store.
    """

    _made: Counter[str] = Counter()  # noqa: RUF012  # tells apart samplers with equal settings

    def __init__(self, settings: str) -> None:
        self._settings = settings
        self._name: str | None = None
        self._calls = 0
        self._epoch_set: int | None = None
        self._collectives: int | None = None
        self._passes = 0
        self._unchecked: int | None = None

    def __reduce__(self) -> tuple[type["EpochCheck"], tuple[str]]:
        return EpochCheck, (self._settings,)  # a copy has a history of its own

    def set_epoch(self, epoch: int) -> None:
        self._calls += 1
        self._epoch_set = epoch
        self._passes = 0
        self.forget()

    def forget(self) -> None:
        """The latest pass no longer decides the next epoch."""
        self._unchecked = None

    def begin(self, epoch: int) -> None:
        self.check()
        collectives = _collectives()
        if collectives is None:
            return
        if self._name is None:
            self._made[self._settings] += 1
            self._name = f"reshuffle/{self._settings}/{self._made[self._settings]}"
        if collectives != self._collectives:
            self._passes = 0
        self._collectives = collectives
        self._unchecked = epoch

    def check(self, ended: bool = False) -> None:
        """Compare the latest pass with the other ranks', if it counts by now."""
        epoch = self._unchecked
        if epoch is None or (collectives := _collectives()) is None:
            return
        if collectives == self._collectives and not ended:
            return
        key = f"{self._name}/{self._collectives}/{self._calls}/{self._epoch_set}/{self._passes}"
        self._passes += 1
        self.forget()
        store = distributed.distributed_c10d._get_default_store()
        theirs = int(store.compare_set(key, "", str(epoch)))
        if store.add(f"{key}/ranks", 1) == distributed.get_world_size():
            store.delete_key(key)  # the store may outlive a restart of the job
            store.delete_key(f"{key}/ranks")
        if theirs != epoch:
            raise RuntimeError(
                f"rank {distributed.get_rank()} reads epoch {epoch} while another rank reads epoch "
                f"{theirs}, so they repeat some samples and miss others. Every pass is a new "
                "epoch, even a look at one batch: call set_epoch(epoch) on all ranks before each "
                "epoch, and load a state on all ranks"
            )


def _collectives() -> int | None:
    """How many collectives the default group has run, where this process can tell."""
    if running() is None or get_worker_info() is not None:
        return None
    try:
        return int(distributed.group.WORLD._get_sequence_number_for_group())  # type: ignore[union-attr]
    except RuntimeError:  # only Gloo, NCCL and their like keep count
        return None
