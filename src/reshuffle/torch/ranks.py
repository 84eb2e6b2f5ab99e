"""This module finds which rank this process is, and whether all ranks read the same epoch."""

import os
from collections import Counter
from typing import Any, NamedTuple

from torch import distributed
from torch.utils.data import get_worker_info

from reshuffle import _checks


class Place(NamedTuple):
    """This process is `rank` among so many `ranks`."""

    ranks: int
    rank: int


def running() -> Place | None:
    """Return this process's place in `torch.distributed`, if that has been started."""
    if distributed.is_available() and distributed.is_initialized():
        return Place(distributed.get_world_size(), distributed.get_rank())
    return None


class World:
    """A world has `num_replicas` and `rank`. What was left out is looked up when it is needed.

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
    """This raises if ranks that work together read different epochs. None waits for another.

    The ranks meet under keys in the process group's store, where the last to come compares. They
    meet in their k-th pass since `set_epoch` that is more than a look. To find a whole pass that
    one rank has made alone, they also meet if all are at a pass's start after the same history of
    exchanges. Ranks that exchange unequally, as by `send`, just never meet there.
    """

    _made: Counter[str] = Counter()  # noqa: RUF012  # tells apart samplers with equal settings

    def __init__(self, settings: str) -> None:
        self.enabled = True
        self._settings = settings
        self._name: str | None = None
        self._restarts = 0
        self._standing: str | None = None
        self.restart(0)

    def __reduce__(self) -> tuple[type["EpochCheck"], tuple[str]]:
        return EpochCheck, (self._settings,)  # a copy has a history of its own

    def restart(self, epoch: int) -> None:
        self._restarts += 1
        self._first_epoch = epoch
        self._compared: list[int] = []
        self._history: tuple[int, ...] = ()

    def begin(self, epoch: int, outermost: bool) -> bool:
        """Note the start of a pass, and say whether it is to be compared."""
        if not self.enabled or get_worker_info() is not None:
            return False
        if self._name is None:
            self._made[self._settings] += 1
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # the store outlives a restart
            self._name = f"reshuffle/{attempt}/{self._settings}/{self._made[self._settings]}"
        if outermost and (exchanges := _exchanges()) not in self._history:
            self._history = (*self._history[-2:], exchanges)
            if self._standing:
                _store().add(self._standing, -1)
            self._standing = self._meet(self._history, epoch) if len(self._history) == 3 else None
        return True

    def compare(self, epoch: int) -> None:
        if not self._compared or epoch > self._compared[-1]:
            self._compared.append(epoch)
            self._meet(len(self._compared), epoch)

    def _meet(self, occasion: object, epoch: int) -> str:
        """Count this rank in, and return the key."""
        everyone = f"{self._name}/{self._restarts}/{self._first_epoch}/{occasion}"
        alike = f"{everyone}/{epoch}"
        store, ranks = _store(), distributed.get_world_size()
        store.add(alike, 1)
        if store.add(everyone, 1) == ranks and store.add(alike, 0) < ranks:
            raise RuntimeError(
                f"rank {distributed.get_rank()} reads epoch {epoch} while another rank does "
                "not, so they repeat some samples and miss others. Every pass is a new epoch, even "
                "a look at one batch: call set_epoch(epoch) on all ranks before each epoch, and "
                "load a state on all ranks"
            )
        return everyone


def _store() -> Any:
    return distributed.distributed_c10d._get_default_store()


def _exchanges() -> int:
    """Return this rank's number of operations in the default group, or 0 if none are counted."""
    try:
        return int(distributed.group.WORLD._get_sequence_number_for_group())  # type: ignore[union-attr]
    except RuntimeError:
        return 0
