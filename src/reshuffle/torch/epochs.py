"""The samplers and the stream share this handling of epochs, ranks and saved states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any, Generic, cast
from weakref import ref

from reshuffle import _checks
from reshuffle.torch import callers, torchdata
from reshuffle.torch.bookmark import LoopBookmark
from reshuffle.torch.passes import END, Cursor, Pass, Reading, T
from reshuffle.torch.ranks import Place, World

#: A state may record these settings, by their values or by checksums, which errors name thus.
_NUMBERS = ("size", "seed", "num_samples", "buffer_shards")
_CHECKSUMS = {
    "order": "order",
    "weights": "set of weights",
    "sources": "list of sizes",
    "shares": "set of shares",
    "shards": "list of shard sizes",
    "lengths": "list of lengths",
    "batches": "max_tokens or batch_size",
}
#: The class that saved a state, by a setting that no other has.
_KINDS = {
    "order": "ShuffleSampler",
    "shares": "MixtureSampler",
    "shards": "ShardStream",
    "lengths": "LengthSampler",
}


class Epochs(ABC, Generic[T]):
    """This makes passes over `length` samples, shared among ranks. A subclass says which.

    They are a function of a cursor and a rank alone, and a `LoopBookmark` keeps the cursor.
    `settings` are integers that a state must match to be loaded.
    """

    #: What `reshuffle.audit` is not to blame: "repeats" of samples, or "grouping" of like ones.
    by_design: tuple[str, ...] = ()
    #: Whether all epochs are alike, so that ranks need not agree on one.
    _repeats = False

    def __init__(
        self,
        length: int,
        settings: Mapping[str, int],
        seed: int,
        num_replicas: int | None,
        rank: int | None,
        uneven: str,
    ) -> None:
        self.uneven = _checks.one_of("uneven", uneven, ("pad", "drop", "exact"))
        self._length = length
        self._world = World(num_replicas, rank)
        self._settings = {"seed": _checks.whole("seed", seed, 0), **settings}
        self._bookmark = LoopBookmark(self)

    @abstractmethod
    def _pieces(self, start: Cursor, place: Place) -> Iterator[list[T]]:
        """Yield one rank's samples from `start` to the end of that epoch, some at a time."""

    @abstractmethod
    def _laid_out(self, start: Cursor, reading: Reading) -> Cursor:
        """Return `start` with the layout and the readers of the pass that begins there."""

    def _total(self, cursor: Cursor) -> int:
        """Return the number of positions in the cursor's epoch, since its last stop."""
        total = self._length
        for ranks, *_, position in cursor.stops:
            total = self._rounded(total, ranks) - position
        return total

    @property
    def seed(self) -> int:
        """The seed is fixed, as states rely on it. `set_epoch` chooses another order."""
        return self._settings["seed"]

    @property
    def num_replicas(self) -> int:
        """This is the number of ranks."""
        return self._world.place().ranks

    @property
    def rank(self) -> int:
        """This is the process's number among the ranks."""
        return self._world.place().rank

    @property
    def next_epoch(self) -> int:
        """This is the epoch of the next pass. After loading a state, resume your loop at it."""
        for loader in callers.loaders_in_sight():
            if torchdata.is_resuming(loader, self):
                self._bookmark.announced = False
                return torchdata.next_epoch(loader)
        self._bookmark.announced = True
        return self._bookmark.upcoming().epoch

    def __len__(self) -> int:
        """Return this rank's samples in a whole epoch, wherever the next pass starts."""
        around = callers.Callers()
        # Lightning asks for this first, and would hide an error from the workers' start.
        around.refuse_a_lightning_resume()
        return len(self._share(Cursor(0), self._bookmark.place(around)))

    def __iter__(self) -> Iterator[T]:
        # Loaders make iterators that they never use, so a pass begins only at its first sample.
        holder: list[ref[_Samples[T]]] = []
        samples = cast(_Samples[T], _Samples.from_iterable(self._counted(holder)))
        samples.source = self
        holder.append(ref(samples))
        return samples

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass `epoch`, from its start or from a position just loaded for it."""
        epoch = _checks.whole("epoch", epoch, 0)
        if callers.called_with_a_count():
            callers.Callers().refuse_a_lightning_resume()
        else:
            self._bookmark.set_epoch(epoch)

    @contextmanager
    def keep_position(self) -> Iterator[None]:
        """Passes and calls of `set_epoch` inside this `with` block are forgotten at its end."""
        kept = self._bookmark
        self._bookmark = LoopBookmark(self)
        self._bookmark.world = kept.world
        self._bookmark.check.enabled = False
        try:
            yield
        finally:
            kept.begun += self._bookmark.begun
            self._bookmark = kept

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Return where training stands, as a few integers. Save it on one rank, load it on all.

        Batches that a `DataLoader`'s workers have read ahead do not count.

        Parameters
        ----------
        consumed : int, optional
            The samples that this rank has trained on in this pass: batches finished, times the
            batch size. Give it if your own code reads ahead.

        Raises
        ------
        RuntimeError
            If there is no telling which samples the loop has received.
        """
        if consumed is None and callers.called_by("torchdata"):
            return self._drawn_state(self._bookmark.current())
        consumed = None if consumed is None else _checks.whole("consumed", consumed, 0)
        return self._write(self._bookmark.reached(consumed))

    @property
    def load_state_dict(self) -> Callable[[Mapping[str, Any]], None]:
        """This takes a state, and the next pass goes on from it, or from the next epoch's start."""
        # Accelerate looks this up on registering, which is the first sign that the run will save.
        self._bookmark.announced |= callers.called_by("register_for_checkpointing")
        return self._load

    def _load(self, state: Mapping[str, Any]) -> None:
        self._bookmark.load(self._read(state), by_loader=callers.called_by("torchdata"))

    def _rounded(self, samples: int, ranks: int) -> int:
        """Return how many samples the ranks read together, if so many are left."""
        return samples + {"pad": -samples % ranks, "drop": -(samples % ranks)}.get(self.uneven, 0)

    def _share(self, start: Cursor, place: Place) -> range:
        """Return the positions that one rank reads. Those past the total are padding."""
        left = self._rounded(max(self._total(start) - start.position, 0), place.ranks)
        return range(start.position + place.rank, start.position + left, place.ranks)

    def _after(self, start: Cursor, reading: Reading, taken: int) -> Cursor:
        """Return the cursor after each rank has taken so many samples from `start`."""
        position = start.position + taken * reading.place.ranks
        never_sent = reading.batch - 1 if reading.direct and reading.drop_last else 0
        ended = (
            self._share(start, reading.place).stop - position <= never_sent * reading.place.ranks
        )
        return start._replace(position=END if ended else position)

    def _counted(self, holder: "list[ref[_Samples[T]]]") -> Iterator[Iterator[T]]:
        """Yield the pieces of a pass. Its iterator is held weakly, to tell when that is gone."""
        bookmark = self._bookmark
        begun = cast(_Samples[T], holder[0]()).begin()
        if begun.start.position != END:
            for piece in map(begun.hand, self._pieces(begun.start, begun.reading.place)):
                yield piece
                bookmark.compare(begun)
        begun.exhausted = True
        bookmark.compare(begun)

    def _drawn_state(self, begun: Pass | None) -> dict[str, Any]:
        """torchdata allows for its own reading ahead, and asks for a state at every batch."""
        if begun is None:
            return self._write(self._bookmark.upcoming())
        cursor = self._after(begun.start, begun.reading, END if begun.exhausted else begun.drawn())
        known = begun.reading.in_order or cursor.position == END
        return self._write(cursor) | ({} if known else {"position": -1})

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        position = min(cursor.position, self._length)
        return {"version": 1, **self._settings, "epoch": cursor.epoch, "position": position}

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        return self._cursor(state, self._settings, self._length)

    def _cursor(self, state: Mapping[str, Any], settings: Mapping[str, Any], total: int) -> Cursor:
        """Return the cursor in a state, which must have these settings and length of epoch."""
        kind = type(self).__name__
        if not isinstance(state, Mapping) or state.get("version") not in (1, 2):
            raise ValueError(f"not the state of a {kind}, in version 1 or 2")
        for key, other in _KINDS.items():
            if key in state and key not in self._settings:
                raise ValueError(f"the state is from a {other}, not a {kind}")
        differences = [
            _CHECKSUMS.get(key, f"{key} ({state.get(key)}, not {settings.get(key)})")
            for key in (*_NUMBERS, *_CHECKSUMS)
            if state.get(key) != settings.get(key)
        ]
        if differences:
            raise ValueError(
                f"the state is from another {' and another '.join(differences)} than this {kind}'s"
            )
        if state.get("position") == -1:
            raise ValueError("the state was saved in mid-epoch behind in_order=False: it is void")
        epoch, position = (_checks.whole(key, state.get(key), 0) for key in ("epoch", "position"))
        if position > total:
            raise ValueError(f"the state's position {position} is past the {total} samples")
        return Cursor(epoch, END if position == total else position)


class _Samples(chain[T]):
    """This runs a pass at the speed of `chain`, and has the state that torchdata looks for."""

    source: Epochs[T]
    begun: Pass | None = None

    def begin(self) -> Pass:
        self.begun = self.begun or self.source._bookmark.begin(self)
        return self.begun

    def state_dict(self) -> dict[str, Any]:
        return self.source._drawn_state(self.begun)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.source._bookmark.load(self.source._read(state), by_loader=True)
        self.begin()
