"""A bookmark knows where the training loop stands, and where the next pass starts."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from torch.utils.data import IterableDataset

from reshuffle.torch.callers import Callers, WatchedPass
from reshuffle.torch.passes import END, Cursor, Pass
from reshuffle.torch.ranks import EpochCheck, Place, World, running

if TYPE_CHECKING:
    from reshuffle.torch.epochs import Epochs

#: A start comes from a state, or from `set_epoch`. From an epoch's end, it may ask for an empty
#: pass in place of the next epoch.
Cause = Literal["state", "epoch", "empty"]
_NEEDS_PREPARE = (
    "under Accelerate, a sampler cannot see how far the loop has come: replace "
    "`accelerator.prepare(loader)` and `register_for_checkpointing(sampler)` by "
    "`loader = reshuffle.torch.accelerate.prepare(accelerator, loader)`, and loop over that "
    "with no `skip_first_batches`. It loads old states too"
)


class LoopBookmark:
    """This follows the loop's pass, and lets no look at a batch take its place."""

    #: An adapter takes charge by saying among whom the data is shared. Only its passes count then.
    world: World | None = None
    #: The passes that the adapter is asking for just now start at these cursors.
    told: Iterator[Cursor] | None = None
    #: So many passes have begun, of every kind.
    begun = 0
    #: Whether the loop means to resume: it has read `next_epoch`, or has Accelerate save the state.
    announced = False

    def __init__(self, source: "Epochs[Any]") -> None:
        self._source = source
        self.check = EpochCheck(",".join(map(str, source._settings.values())))
        self.move(Cursor(0), None)

    def __getstate__(self) -> dict[str, Any]:
        self.current()  # which forgets a look
        return vars(self) | {"told": None, "_before": None, "_restorer": None}

    def move(self, cursor: Cursor, cause: Cause | None) -> None:
        """Start the next pass at `cursor`."""
        self.next, self.cause = cursor, cause
        self._latest: Pass | None = None
        self._before: Pass | None = None
        #: The pass before had delivered so much when the latest began, if it was still open.
        self._mark: int | None = None
        #: Whether the latest pass starts where the user asked, so that a look must not use it up.
        self._asked_for = False
        self._last_epoch = cursor.epoch
        #: The attributes of the loader's iterator that has restored this place, if one has.
        self._restorer: object = None

    def set_epoch(self, epoch: int) -> None:
        if not (self._is_at_a_state() and self.next.epoch == epoch):
            self.move(Cursor(epoch), "epoch")
        elif self.next.position == END:
            self.cause = "empty"
        self.check.restart(epoch)

    def load(self, cursor: Cursor, by_loader: bool = False) -> None:
        """A loader that restores itself goes on with the very pass that it saved, even if empty."""
        guessed = self.announced and self.cause is None and not self.begun
        if by_loader and guessed and cursor.onward().epoch:
            raise RuntimeError(
                f"next_epoch was 0, but the loader goes on from epoch {cursor.epoch}: start the "
                "loop at `reshuffle.torch.torchdata.next_epoch(loader)`"
            )
        self.move(cursor, "empty" if by_loader and cursor.position == END else "state")
        self._restorer = getattr(Callers().iterator, "__dict__", None)
        if self.begun:
            self.check.restart(cursor.epoch)

    def current(self) -> Pass | None:
        """Return the loop's pass. It is the latest, unless that has turned out to be a look."""
        latest, before, inside = self._latest, self._before, self._mark is not None
        went_on = before and inside and before.received() != self._mark
        dropped = latest and not latest.is_open() and latest.is_glance()
        if went_on or (dropped and (inside or self.world)):
            self._latest, self._before, self._mark = before, None, None
        return self._latest

    def upcoming(self) -> Cursor:
        current = self.current()
        if current is None:
            return self.next if self.cause == "empty" else self.next.onward()
        spared = self.world or self._asked_for or current.received() == 0
        return current.start if spared and current.is_glance() else Cursor(current.start.epoch + 1)

    def reached(self, consumed: int | None) -> Cursor:
        """Return where the loop stands, or would after `consumed` samples of its pass."""
        current = self.current()
        if current is None:
            return self.next.onward()
        start, reading, received = current.start, current.reading, current.received()
        if self._has_rival() and (current.is_glance() or not current.is_open()):
            raise RuntimeError(
                "an earlier pass is still open, so either might be the training loop's: delete its "
                "iterator if it is over, or else make the other pass in `sampler.keep_position()`"
            )
        if not reading.in_order and (received != END or consumed is not None):
            raise RuntimeError(
                "behind in_order=False there is no telling which samples the loop has had: pass "
                "in_order=True to the loader, or save only once the loop over an epoch has ended"
            )
        unseen = current.prepared is not None and not current.prepared.end_of_dataloader
        if unseen and (consumed is None or not self._is_read_plainly(current)):
            raise RuntimeError(_NEEDS_PREPARE)
        if consumed is not None and (unseen or current.prepared is None):
            share = len(self._source._share(start, reading.place))
            if current.handed and current.drawn() < min(consumed, share):
                raise ValueError(
                    f"consumed={consumed}, but this pass has given only {current.drawn()} samples: "
                    "count this rank's alone, from the start of the epoch or from the resume"
                )
            received = consumed
        if received is None:
            raise RuntimeError(
                "the loader has read ahead by an unknown number of samples, which a resumed run "
                "would skip: add `loader = reshuffle.torch.ResumableLoader(loader)` and save that, "
                "save a torchdata loader's own state, or call state_dict(consumed=...)"
            )
        return self._source._after(start, reading, received)

    def place(self, callers: Callers) -> Place:
        return self.world.place() if self.world else callers.place(self._source._world)

    def begin(self, samples: object) -> Pass:
        """Begin a pass for whatever is reading the iterator `samples`."""
        source, callers = self._source, Callers()
        new = WatchedPass(source, samples, self.place(callers), callers)
        self.begun += 1
        if not self.world:
            new.start = self._start(new, callers)
            return self.open(new)
        if callers.accelerated and self.world is source._world and not self.told:
            raise RuntimeError(_NEEDS_PREPARE)  # or the data would be split, or skipped, twice
        start = next(self.told) if self.told else Cursor(self.upcoming().epoch + self.begun)
        new.start = source._laid_out(start, new.reading)
        return new

    def open(self, new: Pass) -> Pass:
        """Record a pass, which may be the loop's."""
        before, everyone = self.current(), running()
        new.start = start = self._source._laid_out(new.start, new.reading)
        self._mark = before.received() if before and _is_inside(before, new) else None
        # Accelerate reads a stream on the first rank alone, which the others would meet too late.
        shared = new.prepared is not None and not isinstance(self._source, IterableDataset)
        together = shared or new.reading.place == everyone
        if everyone and everyone.ranks > 1 and together and not self._source._repeats:
            new.unchecked = self.check.begin(start.epoch, self._mark is None)
        # A loop that takes each batch from a new pass never saves a state past an epoch's first.
        resumed = start.position > new.reading.batch * new.reading.place.ranks
        self._asked_for = (before is None or resumed) and self.cause is not None
        self._latest, self._before = new, before
        self._last_epoch = start.epoch
        self.announced = False
        return new

    def compare(self, begun: Pass) -> None:
        """Compare epochs with the other ranks, once a pass is known to be more than a look."""
        if begun.unchecked and begun is self.current():
            counted = begun.prepared is None and begun.received() and not begun.is_glance()
            if counted or begun.exhausted or begun.received() == END:
                begun.unchecked = False
                self.check.compare(begun.start.epoch)

    def _start(self, new: Pass, callers: Callers) -> Cursor:
        """Return where a pass starts that no adapter has asked for, or refuse to guess that."""
        if current := self.current():
            self.compare(current)
        if self._restorer and self._restorer is not new.loader:
            self.cause = "state"  # the empty pass went by, in a wrapper that never came to read it
        start, loaded = self.upcoming(), self._is_at_a_state()
        fresh = current is None and self.cause is None
        callers.refuse_a_lightning_resume(loaded)
        if callers.lightning is not None:
            self.check.enabled = False  # the trainer keeps its ranks in one epoch
            return Cursor(callers.lightning.current_epoch)
        # Where a batch sampler has no state, torchdata skips the finished batches by itself.
        skips = new.loader and isinstance(new.loader.get("_sampler_iter"), islice)
        if skips and new.loader["_sampler_iter_yielded"]:
            if fresh:
                raise RuntimeError(
                    "the loader's state has no record of the epoch, as its batch sampler saves "
                    "none: save and load the sampler's state as well, or call set_epoch"
                )
            return Cursor(self.next.epoch) if loaded else start
        if callers.accelerated and start.is_inside_epoch() and not self._is_read_plainly(new):
            raise RuntimeError(_NEEDS_PREPARE)
        if new.prepared is not None:
            if self.announced:
                raise RuntimeError(_NEEDS_PREPARE)
            if fresh or ("transformers" in callers.packages and not loaded):
                return Cursor(new.prepared.iteration)
        if current and start != current.start and _is_inside(current, new):
            return Cursor(self._last_epoch + 1)  # so that each look sees another batch
        return start

    def _is_at_a_state(self) -> bool:
        """Say whether a state has been loaded, and nothing but looks have been taken since."""
        current = self.current()
        return self.cause in ("state", "empty") and (
            current is None or self.upcoming() == current.start
        )

    def _is_read_plainly(self, begun: Pass) -> bool:
        """Say whether Accelerate's loader can neither split nor skip the batches of a pass."""
        alone = (running() or (1,))[0] == 1
        return alone and begun.reading.direct and not isinstance(self._source, IterableDataset)

    def _has_rival(self) -> bool:
        """Say whether the pass before the latest is under way too."""
        before = self._before
        if not (before and self._mark and before.is_open()) or before.is_glance():
            return False
        return self._source._after(before.start, before.reading, self._mark).position != END


def _is_inside(outer: Pass, new: Pass) -> bool:
    """Say whether `outer` could go on after the new pass. Persistent workers serve only one."""
    replaced = new.loader is not None and new.loader is outer.loader
    return bool(not replaced and outer.is_open() and outer.received())
