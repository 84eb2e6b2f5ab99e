"""An exact, resumable sampler in constant memory."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from itertools import chain
from numbers import Number
from operator import length_hint
from typing import NamedTuple, cast

from torch import distributed
from torch.utils.data import Sampler

from reshuffle import _checks, orders

_VERSION = 1
_PIECE = 2**15


class _Cursor(NamedTuple):
    """A place in the order that all ranks share; position n is the epoch's end."""

    epoch: int
    position: int


@dataclass
class _Progress:
    """How far one pass has come, counted by the piece so that no Python runs for each index."""

    start: _Cursor | None = None
    handed: int = 0
    piece: Iterator[int] = field(default_factory=lambda: iter(()))
    exhausted: bool = False

    @property
    def drawn(self) -> int:
        return self.handed - length_hint(self.piece)


class ShuffleSampler(Sampler[int]):
    """A replacement for `RandomSampler` and `DistributedSampler` that resumes exactly.

    Every pass is a new epoch. All ranks follow one global order, which does not depend on their
    number: from position p, rank r of R reads positions p + r, p + r + R, and so on.

    Parameters
    ----------
    data : Sized or int
        A data set, or its length.
    order : order
        Any order that needs no gradients; see `reshuffle.orders`.
    seed : int
        Must be the same on all ranks.
    num_replicas, rank : int, optional
        By default those of `torch.distributed`, or 1 and 0 where that is not running.
    uneven : {"pad", "drop", "exact"}
        What to do with the samples that the ranks cannot share evenly. `"pad"` fills up with the
        epoch's first samples and `"drop"` leaves them out, so that all ranks take equally many
        steps. `"exact"` gives each sample once, for evaluation. With more ranks than samples,
        `"pad"` gives every rank one, `"drop"` none, and `"exact"` one to the first n ranks.

    Examples
    --------
    >>> sampler = ShuffleSampler(6)
    >>> indices = iter(sampler)
    >>> head = [next(indices), next(indices)]
    >>> resumed = ShuffleSampler(6)
    >>> resumed.load_state_dict(sampler.state_dict())
    >>> sorted(head + list(resumed))
    [0, 1, 2, 3, 4, 5]
    """

    def __init__(
        self,
        data: Sized | int,
        order: orders.OrderLike = "reshuffle",
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        uneven: str = "pad",
    ) -> None:
        self.n = _length(data)
        self.order = orders.resolve(order)
        if self.order.needs_gradients:
            raise ValueError(
                f"the order {self.order.name!r} needs gradients, which a sampler never sees: "
                "use it with reshuffle.solve and a ModuleProblem"
            )
        self.seed = _checks.whole("seed", seed, 0)
        self.num_replicas, self.rank = _world(num_replicas, rank)
        self.uneven = _checks.one_of("uneven", uneven, ("pad", "drop", "exact"))
        if self.order.repeats:  # a permutation of the wrong length is refused now
            orders.checked(self.order, self.n, self.seed, 0)
        self._identity = {
            "version": _VERSION,
            "size": self.n,
            "seed": self.seed,
            "order": zlib.crc32(repr(self.order).encode()),
        }
        self._next = _Cursor(0, 0)
        self._loaded: _Cursor | None = None
        self._latest = _Progress()

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, wherever the next pass starts."""
        return len(self._share(0))

    def __iter__(self) -> Iterator[int]:
        # Loaders make iterators that they never use, so a pass begins only at its first index.
        progress = _Progress()
        indices = cast(_Pass, _Pass.from_iterable(self._pieces(progress)))
        indices.sampler, indices.progress = self, progress
        return indices

    @property
    def next_epoch(self) -> int:
        """The epoch of the next pass: after loading a state, the one to resume a loop at."""
        return self._next.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass `epoch`, from its start or from a position just loaded for it."""
        epoch = _checks.whole("epoch", epoch, 0)
        loaded = self._loaded
        self._next = loaded if loaded and loaded.epoch == epoch else _Cursor(epoch, 0)
        self._latest = _Progress()

    def state_dict(self, consumed: int | None = None) -> dict[str, int]:
        """Where training stands, as a few integers that any rank of any world can load.

        Parameters
        ----------
        consumed : int, optional
            Batches finished in this pass, times the batch size. Give it with a plain `DataLoader`
            that has workers, which draws indices ahead; by default all that were drawn count.
        """
        return self._state(self._latest, consumed)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from `state`; from an epoch's end, that is the next epoch."""
        self._loaded = cursor = self._cursor(state)
        self._next = cursor if cursor.position < self.n else _Cursor(cursor.epoch + 1, 0)
        self._latest = _Progress()

    def _stop(self, position: int) -> int:
        """Where the ranks' reading ends, if it starts at `position`."""
        if self.uneven == "pad":
            return self.n + (position - self.n) % self.num_replicas
        if self.uneven == "drop":
            return self.n - (self.n - position) % self.num_replicas
        return self.n

    def _share(self, position: int) -> range:
        return range(position + self.rank, self._stop(position), self.num_replicas)

    def _begin(self, progress: _Progress, start: _Cursor) -> _Cursor:
        progress.start = start
        self._latest, self._next, self._loaded = progress, _Cursor(start.epoch + 1, 0), None
        return start

    def _pieces(self, progress: _Progress) -> Iterator[Iterator[int]]:
        epoch, position = progress.start or self._begin(progress, self._next)
        visit = orders.checked(self.order, self.n, self.seed, epoch)
        share = self._share(position)
        for first in range(0, len(share), _PIECE):
            at = share[first : first + _PIECE]
            indices = visit[at.start : at.stop : at.step].tolist()
            if at[-1] >= self.n:
                padding = at[-1] % self.n
                indices += visit[padding : padding + 1].tolist()
            progress.handed, progress.piece = first + len(at), iter(indices)
            yield progress.piece
        progress.exhausted = True

    def _state(self, progress: _Progress, consumed: int | None = None) -> dict[str, int]:
        drawn = progress.drawn if consumed is None else _checks.whole("consumed", consumed, 0)
        if progress.start is None:
            return self._identity | self._next._asdict()
        epoch, start = progress.start
        position = start + drawn * self.num_replicas
        if position >= self._stop(start) or (progress.exhausted and consumed is None):
            position = self.n
        return self._identity | _Cursor(epoch, position)._asdict()

    def _cursor(self, state: Mapping[str, int]) -> _Cursor:
        keys = [*self._identity, *_Cursor._fields]
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError(f"not the state of a ShuffleSampler, which has {', '.join(keys)}")
        for key, ours in self._identity.items():
            if state.get(key) != ours:
                detail = repr(self.order) if key == "order" else f"{ours}: {state.get(key)!r}"
                raise ValueError(f"the state is from another {key} than this sampler's {detail}")
        epoch, position = (_checks.whole(key, state.get(key), 0) for key in _Cursor._fields)
        if position > self.n:
            raise ValueError(f"the state's position {position} is past the {self.n} samples")
        return _Cursor(epoch, position)


class _Pass(chain[int]):
    """One pass, at the speed of `chain`, with the state that `StatefulDataLoader` looks for.

    Restored at an epoch's end it is empty, where the sampler would start the next epoch: that
    loader prefetches from a finished iterator before it throws it away.
    """

    sampler: ShuffleSampler
    progress: _Progress

    def state_dict(self) -> dict[str, int]:
        return self.sampler._state(self.progress)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.sampler._begin(self.progress, self.sampler._cursor(state))


def _length(data: Sized | int) -> int:
    try:
        length = data if isinstance(data, Number) else len(data)  # type: ignore[arg-type]
    except (TypeError, NotImplementedError):
        raise ValueError(
            f"data must be a data set with a length, or that length; {type(data).__name__} has none"
        ) from None
    return _checks.whole("the length of the data", length)


def _world(num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    running = distributed.is_available() and distributed.is_initialized()
    if num_replicas is None:
        if not running and os.environ.get("WORLD_SIZE", "1") != "1":
            raise ValueError(
                "WORLD_SIZE is set but torch.distributed is not running, so every process would "
                "read all the data: call init_process_group first, or pass num_replicas and rank"
            )
        num_replicas = distributed.get_world_size() if running else 1
    num_replicas = _checks.whole("num_replicas", num_replicas)
    if rank is None:
        if num_replicas > 1 and not running:
            raise ValueError(
                "rank is needed with num_replicas, as torch.distributed is not running"
            )
        rank = distributed.get_rank() if num_replicas > 1 else 0
    if _checks.whole("rank", rank, 0) >= num_replicas:
        raise ValueError(f"rank {rank} is out of range for num_replicas={num_replicas}")
    return num_replicas, int(rank)
