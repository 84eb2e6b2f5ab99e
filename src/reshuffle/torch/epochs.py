"""Epochs, ranks and saved states: what the samplers and the stream have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain, cycle, islice
from typing import Any, Generic, cast

from reshuffle import _checks
from reshuffle.torch import loaders
from reshuffle.torch.progress import Cursor, Progress, T
from reshuffle.torch.ranks import EpochCheck, Place, World, running
from reshuffle.torch.reader import EVERYTHING, Reader, TrainerCount

_VERSION = 1
#: The settings that a state may record, by their values or by checksums, as errors name them.
_NUMBERS = ("version", "size", "seed", "num_samples", "buffer_shards")
_CHECKSUMS = {
    "order": "order",
    "weights": "set of weights",
    "sources": "list of sizes",
    "shares": "set of shares",
    "shards": "list of shard sizes",
}
#: The class that saved a state, by a setting that no other has.
_KINDS = {"order": "ShuffleSampler", "shares": "MixtureSampler", "shards": "ShardStream"}


class Epochs(ABC, Generic[T]):
    """Passes over `length` samples, shared among ranks. A subclass says which samples.

    `settings` are integers that a state must match to be loaded.
    """

    #: The names under which a state holds a cursor's layout.
    _layout_keys: tuple[str, ...] = ()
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
        self.seed = _checks.whole("seed", seed, 0)
        self.uneven = _checks.one_of("uneven", uneven, ("pad", "drop", "exact"))
        self._length = length
        self._world = World(num_replicas, rank)
        self._settings = {"version": _VERSION, "seed": self.seed, **settings}
        self._epoch_check = EpochCheck(",".join(map(str, self._settings.values())))
        self._next = Cursor(0)
        #: What a state or `set_epoch` has asked of the next pass.
        self._loaded: Cursor | None = None
        self._chosen = False
        #: By how many epochs a loaded state was ahead of the trainer's count.
        self._lead = 0
        self._latest = Progress()

    @abstractmethod
    def _pieces(self, start: Cursor, place: Place) -> Iterator[list[T]]:
        """One rank's samples from `start` to the end of that epoch, some at a time."""

    def _laid_out(self, start: Cursor, ranks: int, workers: int, batch: int) -> Cursor:
        """`start` with the layout of the pass that begins there."""
        return start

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
        states, ended = loaders.pending_state(self)
        epochs = [self._read(state).epoch for state in states if not self._differences(state)]
        return max(epochs) + ended if epochs else self._upcoming().epoch

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, wherever the next pass starts."""
        return len(self._share(0, self._place(loaders.find_reader(self))))

    def __iter__(self) -> Iterator[T]:
        # Loaders make iterators that they never use, so a pass begins only at its first sample.
        progress = Progress()
        samples = cast(_Pass[T], _Pass.from_iterable(self._counted(progress)))
        samples.source = self
        samples.progress = progress
        return samples

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": self._latest.detached()}

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass `epoch`, from its start or from a position just loaded for it.

        Trainers call this by themselves with their own count, which may start from 0 again after
        a resume. Their calls never undo a loaded state.
        """
        epoch = _checks.whole("epoch", epoch, 0)
        if loaders.called_with_a_count():  # `_first_cursor` reads that count when it is needed
            return
        loaded = self._loaded
        self._next = loaded if loaded and loaded.epoch == epoch else Cursor(epoch)
        self._chosen = True
        self._latest = Progress()
        self._epoch_check.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, int]:
        """Where training stands, as a few integers. Save it on one rank, and load it on all.

        Batches that a `DataLoader`'s workers or Accelerate have read ahead do not count.

        Parameters
        ----------
        consumed : int, optional
            The samples that this rank has trained on in this pass: batches finished, times the
            batch size. Give it if your own code reads ahead.

        Raises
        ------
        RuntimeError
            If `consumed` is needed, because a loader has read ahead by an unknown amount.
        """
        latest = self._latest
        if consumed is None and loaders.called_by_torchdata():
            return self._drawn_state(latest)
        delivered = latest.delivered()
        if delivered is None and latest.reader.reshuffled:
            raise RuntimeError(
                "Lightning has wrapped the loader's sampler and shuffled it again, so no state can "
                "be saved in mid-epoch: pass use_distributed_sampler=False"
            )
        if consumed is not None:
            consumed = _checks.whole("consumed", consumed, 0)
            self._check_consumed(latest, consumed)
            return self._write(self._reached(latest, consumed * (latest.reader.processes or 1)))
        if delivered is None:
            raise RuntimeError(
                "the loader has read ahead by an unknown number of samples, which a resumed run "
                "would skip: call state_dict(consumed=...) with the samples that this rank has "
                "trained on in this pass, or save the state of a torchdata loader"
            )
        return self._write(self._reached(latest, delivered, latest.reader.smallest_batch))

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from `state`; from an epoch's end, that is the next epoch."""
        cursor = self._read(state)
        self._load(cursor)
        if not loaders.called_by_torchdata():
            self._next = self._unfinished(cursor)

    def _load(self, cursor: Cursor) -> None:
        self._loaded = self._next = cursor
        self._chosen = False
        self._latest = Progress()
        self._epoch_check.forget()

    def _unfinished(self, cursor: Cursor) -> Cursor:
        return cursor if cursor.position < self._length else Cursor(cursor.epoch + 1)

    def _place(self, reader: Reader) -> Place:
        """Where a loader splits the samples among the ranks, it must be given all of them."""
        split = reader.processes and (reader.processes > 1 or not self._world.given)
        if split or reader.reshuffled:
            return Place(1, 0)
        return self._world.place()

    def _stop(self, position: int, ranks: int) -> int:
        """Where the ranks' reading ends, if it starts at `position`."""
        if self.uneven == "pad":
            return self._length + (position - self._length) % ranks
        if self.uneven == "drop":
            return self._length - (self._length - position) % ranks
        return self._length

    def _share(self, position: int, place: Place) -> range:
        return range(position + place.rank, self._stop(position, place.ranks), place.ranks)

    def _upcoming(self) -> Cursor:
        """Where the next pass starts, unless a trainer or a loader says otherwise."""
        latest = self._latest
        return latest.start if latest.start and latest.abandoned else self._next

    def _first_cursor(self, reader: Reader, ranks: int) -> Cursor:
        """Where the pass that `reader` is beginning starts."""
        loaded = self._loaded
        if reader.skipped and loaded and loaded.position:
            return self._before_skipping(loaded, reader, ranks)
        if self._chosen:
            return self._next
        if reader.trainer:
            return self._under_trainer(reader.trainer, reader, ranks)
        if loaded:
            return self._next
        counted = loaders.passes_counted(reader)
        if reader.fast_forwards and not counted:
            raise RuntimeError(
                "the loader's state has no record of the epoch, as its batch sampler saves none: "
                "save and load the sampler's state as well, or call set_epoch with the saved epoch"
            )
        if counted and self._latest.start is None:  # `set_epoch` cannot pass a loader that skips
            return Cursor(counted)
        return self._upcoming()

    def _before_skipping(self, loaded: Cursor, reader: Reader, ranks: int) -> Cursor:
        """A loader that skips the finished batches itself must be given the whole epoch."""
        skipped = reader.skipped * reader.step * reader.batch * ranks
        if reader.direct and loaded.position not in (skipped, self._length):
            raise ValueError(
                f"the loader skips {skipped} samples, but the loaded state has finished "
                f"{loaded.position}: the state alone is enough to resume, so skip none"
            )
        return Cursor(loaded.epoch, 0, loaded.layout)

    def _under_trainer(self, count: TrainerCount, reader: Reader, ranks: int) -> Cursor:
        """Follow the trainer's count of epochs, from a loaded state if there is one."""
        if loaded := self._loaded:
            if count.batches or 0 < count.epoch == loaded.epoch:
                start = loaded  # if that is finished, an empty pass lets the trainer count it
            elif count.epoch > loaded.epoch:  # it may end its epochs early
                start = Cursor(loaded.epoch + 1)
            else:
                start = self._unfinished(loaded)
            self._lead = start.epoch - count.epoch
            return start
        latest = self._latest
        earlier = latest.reader.trainer
        if latest.start and earlier == count and latest.start.position < self._length:
            return latest.start  # that pass was thrown away
        if earlier and earlier.epoch == count.epoch and count.batches and latest.exhausted:
            return self._next  # it goes round a short loader again
        finished = count.batches * reader.batch * ranks if reader.direct else 0
        return Cursor(max(count.epoch + self._lead, 0), min(finished, self._length))

    def _begin(self, progress: Progress) -> Cursor:
        reader = loaders.find_reader(self)
        place = self._place(reader)
        start = self._first_cursor(reader, place.ranks)
        start = self._laid_out(start, place.ranks, reader.workers, reader.batch)
        together = (reader.processes or 1) > 1 or (place.ranks > 1 and place == running())
        if reader.trainer:
            self._epoch_check.set_epoch(reader.trainer.epoch)
        if together and not (reader.dispatched or self._repeats):
            self._epoch_check.begin(start.epoch)
        progress.start = start
        progress.place = place
        progress.reader = reader
        self._latest = progress
        self._loaded = None
        self._chosen = False
        self._next = Cursor(start.epoch + 1)
        return start

    def _check_epoch(self, progress: Progress) -> None:
        if progress is self._latest:
            self._epoch_check.check(progress.exhausted)

    def _counted(self, progress: Progress) -> Iterator[Iterator[T]]:
        """The pieces of one pass, each recorded in `progress` as it is handed out."""
        start = progress.start or self._begin(progress)
        pieces = self._pieces(start, progress.place)
        reader = progress.reader
        if reader.pads and reader.direct and start.position:  # as in an unbroken pass
            first = chain.from_iterable(self._pieces(Cursor(start.epoch), progress.place))
            missing = (start.position - self._length) % reader.batch
            pieces = chain(pieces, [list(islice(cycle(first), missing))])
        for piece in map(progress.hand, pieces):
            yield piece
            self._check_epoch(progress)
        progress.exhausted = True
        self._check_epoch(progress)

    def _reached(self, progress: Progress, taken: int, smallest_batch: int = 1) -> Cursor:
        """The cursor after each rank has taken so many samples of a pass."""
        start = progress.start
        if start is None:
            return self._next
        ranks = progress.place.ranks
        position = start.position + taken * ranks
        if self._stop(start.position, ranks) - position <= (smallest_batch - 1) * ranks:
            return Cursor(start.epoch, self._length)
        return start._replace(position=position) if position else Cursor(start.epoch)

    def _check_consumed(self, progress: Progress, consumed: int) -> None:
        """Refuse a count that would skip samples. A short last batch may be counted as whole."""
        if progress.start is None or progress.remote or progress.reader.opaque:
            return
        share = len(self._share(progress.start.position, progress.place))
        if progress.drawn < min(consumed, share):
            raise ValueError(
                f"consumed={consumed}, but this pass has given only {progress.drawn} samples: "
                "count this rank's alone, from the start of the epoch or from the resume"
            )

    def _drawn_state(self, progress: Progress) -> dict[str, int]:
        drawn = EVERYTHING if progress.exhausted else progress.drawn
        return self._write(self._reached(progress, drawn, progress.reader.smallest_batch))

    def _write(self, cursor: Cursor) -> dict[str, int]:
        layout = cursor.layout or [0] * len(self._layout_keys)
        where = {"epoch": cursor.epoch, "position": cursor.position}
        return self._settings | where | dict(zip(self._layout_keys, layout, strict=True))

    def _differences(self, state: Mapping[str, int]) -> list[str]:
        differences = []
        for key in (*_NUMBERS, *_CHECKSUMS):
            saved = state.get(key)
            ours = self._settings.get(key)
            if saved != ours:
                values = "" if None in (saved, ours) else f" ({saved!r}, not {ours})"
                differences.append(_CHECKSUMS.get(key, key + values))
        return differences

    def _read(self, state: Mapping[str, int]) -> Cursor:
        kind = type(self).__name__
        if not isinstance(state, Mapping) or "version" not in state:
            expected = ", ".join(self._write(Cursor(0)))
            raise ValueError(f"not the state of a {kind}, which has {expected}")
        for key, other in _KINDS.items():
            if key in state and key not in self._settings:
                raise ValueError(f"the state is from a {other}, not a {kind}")
        if differences := self._differences(state):
            raise ValueError(
                f"the state is from another {' and another '.join(differences)} than this {kind}'s"
            )
        keys = "epoch", "position", *self._layout_keys
        epoch, position, *layout = (_checks.whole(key, state.get(key), 0) for key in keys)
        if position > self._length:
            raise ValueError(f"the state's position {position} is past the {self._length} samples")
        return Cursor(epoch, position, tuple(layout) if any(layout) else ())


class _Pass(chain[T]):
    """One pass, at the speed of `chain`, with the state that `StatefulDataLoader` looks for.

    Restored at an epoch's end it is empty, where its source would start the next epoch: that
    loader prefetches from a finished iterator before it throws it away.
    """

    source: Epochs[T]
    progress: Progress

    def state_dict(self) -> dict[str, int]:
        return self.source._drawn_state(self.progress)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.source._load(self.source._read(state))
        self.source._begin(self.progress)
