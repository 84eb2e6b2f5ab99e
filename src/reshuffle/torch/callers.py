"""The one place that looks at its callers, for a sampler that no adapter has told anything.

A `DataLoader` does not tell its sampler how far it reads ahead, and Accelerate does not say that it
splits the batches among the ranks. Lightning is noticed too, so that it does not resume without its
adapter. What is not recognised ends in an error that names a recipe.
"""

import inspect
import threading
import weakref
from collections.abc import Iterator
from itertools import islice
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from reshuffle.torch.passes import END, Reading
from reshuffle.torch.ranks import running

_TRAINERS = {"accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "transformers"}


class FoundReading(Reading):
    """How `source` is being read just now, through the iterator `samples`."""

    #: The batches that the loader draws and throws away.
    skipped = 0

    def __init__(self, source: object, samples: object, callers: list[object]) -> None:
        iterator = next((one for one in callers if isinstance(one, _BaseDataLoaderIter)), None)
        self._reader = weakref.ref(samples if iterator is None else iterator)
        # These attributes outlive the loader's iterator without keeping its workers alive.
        self.loader = {} if iterator is None else vars(iterator)
        self._indices = self.loader.get("_sampler_iter")
        self._thread = threading.current_thread()
        loaders = (one for one in callers if not isinstance(one, IterableDataset))
        prepared: list[Any] = list(filter(_is_prepared, loaders))
        self.prepared: Any = prepared[0] if prepared else None
        #: The epoch according to Accelerate's loader.
        self.epoch: int = prepared[0].iteration if prepared else 0
        self._opaque = any(map(_wraps_a_sampler, callers))
        if iterator is None:
            self._opaque |= called_by("torchdata")
            return
        self.workers = self.loader["_num_workers"]
        self.in_order = self.workers < 2 or self.loader.get("_in_order", True)
        if isinstance(self._indices, islice):
            self.skipped = self.loader["_sampler_iter_yielded"]
        indices = getattr(self.loader["_index_sampler"], "wrapped", self.loader["_index_sampler"])
        self.follow(source, *self._unwrapped(indices, self.loader["_dataset"]))

    def _unwrapped(self, indices: Any, dataset: Any) -> tuple[Any, Any]:
        """Take off what Accelerate has put around the batch sampler or the data set."""
        if self.prepared is None:
            return indices, dataset
        self.splits = (running() or (1,))[0]
        self.step = 1 if getattr(self.prepared, "split_batches", False) else self.splits
        self.skipped += self.prepared.skip_batches
        if hasattr(indices, "skip_batches"):
            self.skipped += indices.skip_batches
            indices = indices.batch_sampler
        shard = indices if hasattr(indices, "num_processes") else dataset
        if not hasattr(shard, "num_processes"):
            return indices, dataset
        self.splits, self.step = shard.num_processes, 1
        self.batch = 1 if shard is indices and shard.split_batches else self.splits
        self.pads = shard is indices and shard.even_batches and not shard.drop_last
        return (shard.batch_sampler, dataset) if shard is indices else (indices, shard.dataset)

    def received(self, drawn: int | None, exhausted: bool) -> int | None:
        prepared = self.prepared
        if prepared is not None and (
            prepared.end_of_dataloader or prepared.iteration != self.epoch
        ):
            return END
        elsewhere = self._thread not in (threading.current_thread(), threading.main_thread())
        in_flight = self.loader["_send_idx"] - self.loader["_rcvd_idx"] if self.workers else 0
        if self.workers and drawn and self._indices is not self.loader["_sampler_iter"]:
            in_flight = 0 if exhausted else self.workers * self.loader["_prefetch_factor"]
        if self._opaque or (elsewhere and not exhausted):
            return None
        if in_flight == 0 and self.prepared is None:
            return END if exhausted or drawn is None else drawn
        if not (self.direct and self.in_order):
            return None
        batches: int = self.loader["_num_yielded"]
        if drawn is not None:
            batches = (drawn + (not self.drop_last) * (self.batch - 1)) // self.batch - in_flight
        if self.prepared is not None:  # it holds one step back
            batches = (batches - 1) // self.step * self.step
        return max(batches, 0) * self.batch

    def is_open(self) -> bool:
        return self._reader() is not None


def split_by_a_trainer(ranks_given: bool, callers: list[object]) -> bool:
    """Whether a caller shares the samples among the ranks, and so must be given all of them."""
    for caller in callers:
        if _wraps_a_sampler(caller):
            return True
        if _is_prepared(caller) and not (ranks_given and (running() or (1,))[0] == 1):
            return True
    return False


def epoch_under_lightning(loaded: bool, callers: list[object]) -> int | None:
    """The epoch of a Lightning trainer that is training. It cannot resume without its adapter."""
    trainer: Any = next(filter(_is_lightning, callers), None)
    if trainer is None or not trainer.training:
        return None
    adapted = any(hasattr(callback, "resumes_loaders") for callback in trainer.callbacks)
    # Until the counts are restored, a callback that saves at an error would spoil the checkpoint.
    if (trainer.global_step if trainer.ckpt_path else loaded) and not adapted:
        raise RuntimeError(
            "to resume under Lightning, import ResumeLoaders and resumable from "
            "reshuffle.torch.lightning, pass Trainer(callbacks=[ResumeLoaders()]), and return "
            "resumable(loader, self.trainer). This checkpoint then loads as it is"
        )
    return int(trainer.current_epoch)


def called_by(package: str) -> bool:
    return any(_package(frame) == package for frame in _frames())


def called_with_a_count() -> bool:
    """Whether `set_epoch` comes from a trainer, whose count may start from 0 again on a resume."""
    for frame in _frames():
        if not frame.f_code.co_name.endswith(("set_epoch", "sampler_epoch")):
            own = frame.f_code.co_name == "__iter__" and _is_prepared(frame.f_locals.get("self"))
            return own or _package(frame) in _TRAINERS
    return False


def loaders_in_sight() -> list[DataLoader[Any]]:
    """The loaders among the variables of the function that has called this package."""
    frame = next(_frames())
    variables = frame.f_globals | dict(frame.f_locals)
    return [value for value in variables.values() if issubclass(type(value), DataLoader)]


def starting_workers() -> dict[str, Any] | None:
    """The attributes of the loader's iterator that is starting its workers just now, if any."""
    iterators = (vars(one) for one in objects() if isinstance(one, _BaseDataLoaderIter))
    return next((one for one in iterators if "_workers" in one and "_send_idx" not in one), None)


def fetcher() -> object:
    """In a worker, the object that makes its batches. Each pass of the loader has a new one."""
    frames = (frame for frame in _frames() if frame.f_code.co_name == "fetch")
    return next((frame.f_locals["self"] for frame in frames if _package(frame) == "torch"), None)


def _is_prepared(caller: object) -> bool:
    """Accelerate's loaders claim to be a `DataLoader`, and hold the real one."""
    kind = type(caller)
    stands_in = not issubclass(kind, DataLoader) and isinstance(caller, DataLoader)
    return stands_in or (kind.__module__.startswith("accelerate.") and hasattr(caller, "dataset"))


def _is_lightning(caller: object) -> bool:
    names = dir(type(caller)) if hasattr(type(caller), "fit") else ()
    return "ckpt_path" in names or {"current_epoch", "lightning_module"} <= set(names)


def _wraps_a_sampler(caller: object) -> bool:
    return isinstance(caller, DistributedSampler) and not hasattr(caller, "keep_position")


def objects() -> list[object]:
    """The objects whose special or private methods are running, from the inside out."""
    found = (one.f_locals.get("self") for one in _frames() if one.f_code.co_name.startswith("_"))
    return [one for one in found if one is not None]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    # A forked worker has its parent's frames beyond its own loop.
    while (frame := frame and frame.f_back) and frame.f_code.co_name != "_worker_loop":
        if not str(frame.f_globals.get("__name__")).startswith("reshuffle."):
            yield frame
