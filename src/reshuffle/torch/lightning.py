"""This is the adapter for Lightning's `Trainer`.

The position moves only with the trainer's count of finished batches. Every pass, whoever makes it,
starts from there, so neither a look in a hook nor Lightning's own reading ahead can move it.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader

from reshuffle.torch.loader import Batches, sources_of
from reshuffle.torch.passes import Cursor

# Lightning is published under two names, whose classes do not mix.
if TYPE_CHECKING or "pytorch_lightning" not in sys.modules or "lightning" in sys.modules:
    from lightning.pytorch import Callback, utilities
else:
    from pytorch_lightning import Callback, utilities


def resumable(loader: DataLoader[Any], trainer: Any) -> Any:
    """Wrap a training loader, so that a `trainer` with `ResumeLoaders` can resume it exactly."""
    if trainer.overfit_batches:  # Lightning then replaces the sampler, and needs the real loader
        return loader
    for callback in trainer.callbacks:
        if isinstance(callback, ResumeLoaders):
            return _TrainingLoader(loader, trainer, callback)
    if trainer.checkpoint_callbacks:
        raise ValueError("the trainer needs Trainer(callbacks=[ResumeLoaders()])")
    return loader  # a `Tuner` takes all callbacks away during its trials


@dataclass
class _Track:
    """A track has a loader's passes in this epoch, by their first batch. A short one has many."""

    starts: dict[int, Cursor]
    cycled: bool = False

    def at(self, done: int) -> tuple[Cursor, int]:
        first = max((first for first in self.starts if first <= done), default=min(self.starts))
        return self.starts[first], max(done - first, 0)

    def following(self, done: int) -> Cursor:
        """Return where the next epoch starts, if this one ends after `done` batches."""
        start, taken = self.at(done)
        return Cursor(start.epoch + bool(taken or start.position))


class ResumeLoaders(Callback):  # type: ignore[misc]
    """This callback keeps the positions of `resumable` loaders in every checkpoint."""

    resumes_loaders = True

    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        #: The trainer's total of finished batches when this epoch began.
        self._first = 0
        #: The epoch of a loader that has no track yet.
        self._epoch = 0
        #: The batches of this epoch that a checkpoint had finished, and its loaders' states.
        self._done = 0
        self._saved: list[dict[str, Any] | None] = []
        #: Whether Lightning will enter a finished epoch again, and must find it empty.
        self._finished = False

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        done = self._batches_done(trainer)
        over = self._is_over(trainer)
        states: list[dict[str, Any] | None] = []
        for number, loader in enumerate(_loaders(trainer)):
            if not isinstance(loader, _TrainingLoader):
                states.append(None)
                continue
            track = self._track(number, loader, trainer)
            place = (track.following(done), 0) if over and done else track.at(done)
            cycled = not over and (track.cycled or sum(at <= done for at in track.starts) > 1)
            extra = {"cycled": cycled, "length": utilities.data.sized_len(loader)}
            states.append(loader.batches.state(*place) | extra)
        checkpoint[__name__] = {"loaders": states or self._saved, "done": done, "over": over}

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        loop = checkpoint["loops"]["fit_loop"]
        epochs = loop["epoch_progress"]["total"]
        batches = loop["epoch_loop.batch_progress"]
        total, current = batches["total"], batches["current"]
        # Without this callback, a restart may have left the count of started epochs behind.
        in_a_batch = __name__ not in checkpoint and current["completed"] < current["ready"]
        closed = epochs["processed"] >= epochs["started"] and not in_a_batch
        last = batches["is_last_batch"] and current["processed"] == current["ready"]
        if total["ready"] > total["processed"] and current["completed"] == current["processed"]:
            last &= closed  # after a restart, the flag may be that of a batch that was not finished
        done = 0 if closed and last else current["processed"]
        # A checkpoint from a run without this callback has all that is needed, in these counts.
        saved = checkpoint.get(__name__, {"loaders": [], "done": done, "over": last and not closed})
        self._epoch = epochs["processed"] + (-bool(done) if closed else last)
        self._done = 0 if saved["over"] else saved["done"]
        self._saved = saved["loaders"]
        self._first = total["processed"] - self._done
        unclosed = saved["over"] and not closed
        self._finished = unclosed and current["completed"] == current["processed"]
        self._tracks = {}
        # Lightning tells where it stopped by comparing these counts. An unfinished batch would put
        # them out for the rest of the run, and under `max_steps` a closed epoch would be entered.
        is_open = bool(self._done or not closed)
        if not is_open:
            current.update(dict.fromkeys(current, 0))
        for counts in loop["epoch_progress"].values():
            # An epoch that was cut short, as by `max_time`, is opened again.
            counts["completed"] = counts["processed"] = counts["processed"] - (closed and is_open)
            counts["ready"] = counts["started"] = counts["processed"] + is_open
        total["ready"] = total["started"] = total["processed"]
        total["completed"] = total["processed"] - current["processed"] + current["completed"]
        batches["is_last_batch"] = unclosed
        if any(getattr(loader, "started", False) for loader in _loaders(trainer)):
            raise RuntimeError("a loader was read before the checkpoint: give it a length")

    def on_train_start(self, trainer: Any, module: Any) -> None:
        for number, loader in enumerate(_loaders(trainer)):
            if isinstance(loader, _TrainingLoader):
                self._track(number, loader, trainer)
            elif sources_of(loader):
                raise ValueError("wrap each training loader: resumable(loader, self.trainer)")
        # Lightning ends a restored epoch by its count of batches, though epochs may be longer now.
        progress = trainer.fit_loop.epoch_loop.batch_progress
        missing = trainer.num_training_batches - progress.current.processed
        if progress.is_last_batch and 0 < missing < math.inf:
            counts = progress.current.state_dict()
            progress.current.load_state_dict(
                {key: count + missing for key, count in counts.items()}
            )

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        """After some restarts, Lightning has not counted the start of the epoch that it is in."""
        progress = trainer.fit_loop.epoch_progress
        for counts in (progress.total, progress.current):
            counts.ready = counts.started = counts.processed + 1

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        done = self._batches_done(trainer)
        stopped = trainer.should_stop or trainer.global_step == trainer.max_steps
        if done and (self._is_over(trainer) or not stopped):
            for number, track in self._tracks.items():
                self._tracks[number] = _Track({0: track.following(done)})
            self._first += done
            self._done = 0
        self._finished = False

    def _batches_done(self, trainer: Any) -> int:
        """Lightning restores its counts only after it may have begun to read."""
        total: int = trainer.fit_loop.epoch_loop.batch_progress.total.processed
        return max(total - self._first, self._done)

    def _is_over(self, trainer: Any) -> bool:
        progress = trainer.fit_loop.epoch_loop.batch_progress
        last = progress.is_last_batch and progress.current.processed == progress.current.ready
        done, length = self._batches_done(trainer), trainer.num_training_batches
        return bool(done and (last if length == math.inf else done >= length)) or self._finished

    def _track(self, number: int, loader: "_TrainingLoader", trainer: Any) -> _Track:
        if number not in self._tracks:
            self._tracks[number] = self._restored(number, loader, trainer)
        return self._tracks[number]

    def _restored(self, number: int, loader: "_TrainingLoader", trainer: Any) -> _Track:
        done = self._done
        state = self._saved[number] if self._saved else None
        if state is None:
            if loader.batches.source._bookmark.cause == "state" and not trainer.ckpt_path:
                raise ValueError("under Lightning, resume with ckpt_path, not the sampler's state")
            return _Track({0: Cursor(self._epoch)})
        if done and state["length"] != utilities.data.sized_len(loader):
            raise ValueError(
                f"the checkpoint is from the middle of an epoch of {state['length']} batches: "
                "resume with the same ranks and batch size, or from the end of an epoch"
            )
        cursor, skipped = loader.batches.restore(state)
        return _Track({done - skipped: cursor}, state["cycled"])


class _TrainingLoader:
    """Lightning takes this for a plain iterable, and so does not share it among the ranks again."""

    def __init__(self, loader: DataLoader[Any], trainer: Any, callback: ResumeLoaders) -> None:
        self.batches = Batches(loader)
        self.started = False
        self._trainer = trainer
        self._callback = callback
        self._passes = 0
        #: Of a pass that has just ended: its track, the batches finished by then, and its end.
        self._ended: tuple[_Track, int, int] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("state_dict"):
            raise AttributeError(name)
        return getattr(self.batches.loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Lightning seeds the workers by setting `worker_init_fn`."""
        object.__setattr__(self.batches.loader if name == "worker_init_fn" else self, name, value)

    def __len__(self) -> int:
        return len(self.batches.loader)

    def __iter__(self) -> Iterator[Any]:
        numbers = [k for k, loader in enumerate(_loaders(self._trainer)) if loader is self]
        if not numbers:  # a look, before Lightning has the loader
            return self.batches.read(Cursor(0), 0)
        self._passes += 1
        return self._pass(numbers[0], self._passes == 1)

    def _pass(self, number: int, first: bool) -> Iterator[Any]:
        callback, trainer = self._callback, self._trainer
        self.started = True
        track = callback._track(number, self, trainer)
        at = done = callback._batches_done(trainer)
        # Lightning goes round a short loader again at once, perhaps one batch ahead of the loop.
        ended, self._ended = self._ended, None
        again = ended is not None and ended[0] is track and ended[1] == done
        if ended and again and ended[2] - done <= 1:
            at = ended[2]
        if (first and track.cycled) or (callback._finished and (first or again)):
            self._ended = (track, done, done) if len(_loaders(trainer)) > 1 else None
            return
        # A look at the end of a pass gets the next, where Lightning's first pass must be empty.
        for _ in range(1 if first else 2):
            start, skipped = track.at(at)
            began = at
            for batch in self.batches.read(start, skipped):
                at += 1
                yield batch
            if at > began or start.position or skipped:
                track.starts[at] = Cursor(start.epoch + 1)
            if at > began:
                break
        if len(_loaders(trainer)) > 1:
            self._ended = track, callback._batches_done(trainer), at


def _loaders(trainer: Any) -> list[Any]:
    if trainer.train_dataloader is None:
        return []
    return list(utilities.CombinedLoader(trainer.train_dataloader).flattened)
