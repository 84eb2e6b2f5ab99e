"""Where the training loop stands in a sampler or stream, and where the next pass starts."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from reshuffle.torch import callers
from reshuffle.torch.passes import END, Cursor, Pass, Reading
from reshuffle.torch.ranks import EpochCheck, Place, running

if TYPE_CHECKING:
    from reshuffle.torch.epochs import Epochs


class LoopBookmark:
    """Follows the loop's pass, and lets no look at a batch take its place."""

    #: This process's place, once an adapter is in charge. Only the adapter's passes count then.
    place: Place | None = None
    #: Where the passes start that the adapter is asking for just now.
    told: Iterator[Cursor] | None = None
    #: The passes begun, of every kind.
    begun = 0
    #: Whether `next_epoch` has said 0 for want of any state.
    guessed = False

    def __init__(self, source: "Epochs[Any]") -> None:
        self._source = source
        self.check = EpochCheck(",".join(map(str, source._settings.values())))
        self.move(Cursor(0), None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"told": None, "_latest": self.current(), "_before": None}

    def move(self, cursor: Cursor, cause: str | None) -> None:
        """Start the next pass at `cursor`, because of a "state", or because an "epoch" was set.

        From an epoch's end that is the next epoch, unless the pass is to be "empty".
        """
        self.next = cursor
        self.cause = cause
        self._latest: Pass | None = None
        self._before: Pass | None = None
        #: What the pass before had delivered when the latest began, if it was still open.
        self._mark: int | None = None
        self._asked_for = False
        self._last_epoch = cursor.epoch

    def current(self) -> Pass | None:
        """The loop's pass. It is the latest, unless that has turned out to be a look."""
        latest = self._latest
        inside = self._before is not None and self._mark is not None
        went_on = self._before and inside and self._before.received() != self._mark
        dropped = latest and not latest.reading.is_open() and _is_glance(latest)
        if went_on or (dropped and (inside or self.place)):
            self._latest, self._before, self._mark = self._before, None, None
        return self._latest

    def upcoming(self) -> Cursor:
        current = self.current()
        if current is None:
            return self.next if self.cause == "empty" else self.next.onward()
        spared = self.place or self._asked_for or current.received() == 0
        if spared and _is_glance(current):
            return current.start
        return Cursor(current.start.epoch + 1)

    def reached(self, consumed: int | None) -> Cursor:
        """Where the loop stands, or would after `consumed` samples of its pass."""
        current = self.current()
        if current is None:
            return self.next.onward()
        reading = current.reading
        received = current.received()
        if self._has_rival() and (_is_glance(current) or not reading.is_open()):
            raise RuntimeError(
                "an earlier pass is still open, so either might be the training loop's: delete its "
                "iterator if it is over, or else make the other pass in `sampler.keep_position()`"
            )
        if not reading.in_order and (received != END or consumed is not None):
            raise RuntimeError(
                "behind in_order=False there is no telling which samples the loop has had: pass "
                "in_order=True to the loader, or save only once the loop over an epoch has ended"
            )
        if consumed is not None:
            share = len(self._source._share(current.start, current.place))
            if current.drawn() < min(consumed, share) and current.handed:
                raise ValueError(
                    f"consumed={consumed}, but this pass has given only {current.drawn()} samples: "
                    "count this rank's alone, from the start of the epoch or from the resume"
                )
            received = consumed * reading.splits
        if received is None:
            raise RuntimeError(
                "the loader has read ahead by an unknown number of samples, which a resumed run "
                "would skip: add `loader = reshuffle.torch.ResumableLoader(loader)` and save that, "
                "save a torchdata loader's own state, or call state_dict(consumed=...)"
            )
        return self._source._after(current, received)

    def begin(self, samples: object) -> Pass:
        """Begin a pass for whatever is reading the iterator `samples`."""
        source = self._source
        around = callers.objects()
        reading = callers.FoundReading(source, samples, around)
        place = source._place(around)
        self.begun += 1
        if self.place:
            start = next(self.told) if self.told else Cursor(self.upcoming().epoch + self.begun)
            return Pass(source._laid_out(start, place, reading), place, reading)
        return self.open(self._start(reading, place, around), place, reading)

    def open(self, start: Cursor, place: Place, reading: Reading) -> Pass:
        """Record a pass, which may be the loop's."""
        before = self.current()
        new = Pass(self._source._laid_out(start, place, reading), place, reading)
        together = (place.ranks > 1 and place == running()) or reading.pads
        self._mark = before.received() if before and _is_inside(before, reading) else None
        if together and not self._source._repeats:
            new.unchecked = self.check.begin(start.epoch, self._mark is None)
        self._asked_for = before is None and self.cause is not None
        self._latest, self._before = new, before
        self._last_epoch = start.epoch
        self.guessed = False
        return new

    def compare(self, begun: Pass) -> None:
        """Compare epochs with the other ranks, once a pass is more than a look."""
        due = begun.unchecked and begun is self.current()
        if due and (begun.exhausted or (begun.received() or 0) > begun.reading.batch):
            begun.unchecked = False
            self.check.compare(begun.start.epoch)

    def _has_rival(self) -> bool:
        """Whether the pass before the latest is under way too."""
        before = self._before
        if not (before and self._mark and before.reading.is_open()) or _is_glance(before):
            return False
        return self._source._after(before, self._mark).position != END

    def _start(self, reading: callers.FoundReading, place: Place, around: list[object]) -> Cursor:
        current = self.current()
        if current:
            self.compare(current)
        start = self.upcoming()
        loaded = self.cause in ("state", "empty") and (current is None or start == current.start)
        prepared = reading.prepared
        if (epoch := callers.epoch_under_lightning(loaded, around)) is not None:
            self.check.enabled = False  # the trainer keeps its ranks in one epoch
            return Cursor(epoch)
        if loaded and self.next.position and (reading.skipped or prepared is not None):
            skipped = reading.skipped * reading.step * reading.batch * place.ranks
            differs = reading.direct and skipped and self.next.position not in (skipped, END)
            # Accelerate may fill up the last step with samples from the start of the resumed pass.
            unit = reading.batch if reading.step == 1 else reading.splits
            even = reading.pads or reading.drop_last or self._source._length % unit == 0
            refills = reading.splits > 1 and not (even or skipped or self.next.position == END)
            if differs or refills or (prepared is not None and not reading.direct):
                raise ValueError(
                    "this loader may skip or repeat other samples than an unbroken run: skip none, "
                    "and use `loader = reshuffle.torch.accelerate.prepare(accelerator, loader)`"
                )
            return self.next._replace(position=0) if skipped else start
        fresh = current is None and self.cause is None
        if prepared is not None and (fresh or callers.called_by("transformers")):
            return Cursor(reading.epoch)
        if reading.skipped and fresh:
            raise RuntimeError(
                "the loader's state has no record of the epoch, as its batch sampler saves none: "
                "save and load the sampler's state as well, or call set_epoch with the saved epoch"
            )
        if current and start != current.start and _is_inside(current, reading):
            return Cursor(self._last_epoch + 1)  # so that each look sees another batch
        return start


def _is_inside(outer: Pass, reading: Reading) -> bool:
    """Whether `outer` could go on after a new pass. Persistent workers serve only one."""
    loader = getattr(reading, "loader", None)
    replaced = loader and loader is getattr(outer.reading, "loader", None)
    return bool(not replaced and outer.reading.is_open() and outer.received())


def _is_glance(begun: Pass) -> bool:
    """Whether a pass has delivered one batch at most, and has not been seen to end."""
    received = begun.received()
    one = begun.reading.batch * begun.reading.step
    return received is not None and received <= one and begun.start.position != END
