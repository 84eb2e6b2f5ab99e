"""Epochs, ranks and saved states: what the samplers and the stream have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, cycle, islice
from typing import Any, Generic, cast
from weakref import ref

from reshuffle import _checks
from reshuffle.torch import callers, torchdata
from reshuffle.torch.bookmark import LoopBookmark
from reshuffle.torch.passes import END, Cursor, Pass, Reading, T
from reshuffle.torch.ranks import Place, World

#: The settings that a state may record, by their values or by checksums, as errors name them.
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
    """Passes over `length` samples, shared among ranks. A subclass says which samples.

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
        """One rank's samples from `start` to the end of that epoch, some at a time."""

    def _laid_out(self, start: Cursor, place: Place, reading: Reading) -> Cursor:
        """`start` with the layout of the pass that begins there."""
        return start

    def _total(self, cursor: Cursor) -> int:
        """The number of positions in the cursor's epoch."""
        return self._length

    @property
    def seed(self) -> int:
        """The seed, which is fixed, as states rely on it. `set_epoch` chooses another order."""
        return self._settings["seed"]

    @property
    def num_replicas(self) -> int:
        """The number of ranks."""
        return self._world.place().ranks

    @property
    def rank(self) -> int:
        """This process's number among the ranks."""
        return self._world.place().rank

    @property
    def next_epoch(self) -> int:
        """The epoch of the next pass: after loading a state, the one to resume a loop at."""
        bookmark = self._bookmark
        bookmark.guessed = False
        for loader in callers.loaders_in_sight():
            if torchdata.is_resuming(loader, self):
                return torchdata.next_epoch(loader)
        bookmark.guessed = bookmark.cause is None and not bookmark.begun
        return bookmark.upcoming().epoch

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, wherever the next pass starts."""
        # Lightning asks for this first, and would hide an error from the workers' start.
        around = callers.objects()
        callers.epoch_under_lightning(loaded=False, callers=around)
        return len(self._share(Cursor(0), self._place(around)))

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
        bookmark = self._bookmark
        if callers.called_with_a_count():
            callers.epoch_under_lightning(loaded=False, callers=callers.objects())
            return
        current = bookmark.current()
        loaded = bookmark.cause == "state" and bookmark.next.epoch == epoch
        if not (loaded and (current is None or bookmark.upcoming() == current.start)):
            bookmark.move(Cursor(epoch), "epoch")
        elif bookmark.next.position == END:
            bookmark.cause = "empty"
        bookmark.check.restart(epoch)

    @contextmanager
    def keep_position(self) -> Iterator[None]:
        """Passes and calls of `set_epoch` inside this `with` block are forgotten at its end."""
        kept = self._bookmark
        self._bookmark = LoopBookmark(self)
        self._bookmark.place = kept.place
        self._bookmark.check.enabled = False
        try:
            yield
        finally:
            kept.begun += self._bookmark.begun
            self._bookmark = kept

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where training stands, as a few integers. Save it on one rank, and load it on all.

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

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`; from an epoch's end, that is the next epoch."""
        self._load(self._read(state), callers.called_by("torchdata"))

    def _load(self, cursor: Cursor, by_loader: bool) -> None:
        """A loader that restores itself goes on with the very pass that it saved, even if empty."""
        bookmark = self._bookmark
        if by_loader and bookmark.guessed and cursor.onward().epoch:
            raise RuntimeError(
                f"next_epoch was 0, but the loader goes on from epoch {cursor.epoch}: start the "
                "loop at `reshuffle.torch.torchdata.next_epoch(loader)`"
            )
        bookmark.move(cursor, "empty" if by_loader and cursor.position == END else "state")
        bookmark.guessed = False
        if bookmark.begun:
            bookmark.check.restart(cursor.epoch)

    def _place(self, around: list[object]) -> Place:
        if self._bookmark.place:
            return self._bookmark.place
        split = callers.split_by_a_trainer(self._world.given, around)
        return Place(1, 0) if split else self._world.place()

    def _stop(self, start: Cursor, ranks: int) -> int:
        """Where the ranks' reading ends."""
        return start.position + self._rounded(max(self._total(start) - start.position, 0), ranks)

    def _rounded(self, samples: int, ranks: int) -> int:
        """How many the ranks read together, if so many are left."""
        return samples + {"pad": -samples % ranks, "drop": -(samples % ranks)}.get(self.uneven, 0)

    def _share(self, start: Cursor, place: Place) -> range:
        return range(start.position + place.rank, self._stop(start, place.ranks), place.ranks)

    def _after(self, begun: Pass, taken: int) -> Cursor:
        """The cursor after each rank has taken so many samples of a pass."""
        start, ranks, reading = begun.start, begun.place.ranks, begun.reading
        position = start.position + taken * ranks
        never_sent = reading.batch - 1 if reading.direct and reading.drop_last else 0
        if self._stop(start, ranks) - position <= never_sent * ranks:
            position = END
        return start._replace(position=position)

    def _counted(self, holder: "list[ref[_Samples[T]]]") -> Iterator[Iterator[T]]:
        """The pieces of one pass. It holds its iterator weakly, so as to tell when that is gone."""
        bookmark = self._bookmark
        begun = cast(_Samples[T], holder[0]()).begin()
        start = begun.start
        pieces = self._pieces(start, begun.place) if start.position != END else iter(())
        if begun.reading.pads and begun.reading.direct and 0 < start.position < END:
            # Accelerate fills up the last batches with the first samples of an unbroken pass.
            first = chain.from_iterable(self._pieces(start._replace(position=0), begun.place))
            missing = (start.position - self._total(start)) % begun.reading.batch
            pieces = chain(pieces, [list(islice(cycle(first), missing))])
        for piece in map(begun.hand, pieces):
            yield piece
            bookmark.compare(begun)
        begun.exhausted = True
        bookmark.compare(begun)

    def _drawn_state(self, begun: Pass | None) -> dict[str, Any]:
        """torchdata allows for its own reading ahead, and asks for a state at every batch."""
        if begun is None:
            return self._write(self._bookmark.upcoming())
        cursor = self._after(begun, END if begun.exhausted else begun.drawn())
        known = begun.reading.in_order or cursor.position == END
        return self._write(cursor) | ({} if known else {"position": -1})

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        position = min(cursor.position, self._length)
        return {"version": 1, **self._settings, "epoch": cursor.epoch, "position": position}

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        return self._cursor(state, self._settings, self._length)

    def _cursor(self, state: Mapping[str, Any], settings: Mapping[str, Any], total: int) -> Cursor:
        """The cursor in a state, which must have these settings, of an epoch of this length."""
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
    """One pass, at the speed of `chain`, with the state that `StatefulDataLoader` looks for."""

    source: Epochs[T]
    begun: Pass | None = None

    def begin(self) -> Pass:
        self.begun = self.begun or self.source._bookmark.begin(self)
        return self.begun

    def state_dict(self) -> dict[str, Any]:
        return self.source._drawn_state(self.begun)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.source._load(self.source._read(state), by_loader=True)
        self.begin()
