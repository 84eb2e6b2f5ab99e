"""This is the one module that looks at its callers, for a sampler that has no adapter.

It does so for two purposes. A `DataLoader`, torchdata's included, does not tell its sampler how far
it has read ahead, or that it holds a saved state. And a trainer does not say that it shares the
batches among the ranks. Of a trainer, only the public count of epochs and their end are read. How
far its loop has come within one is never guessed: a resume there stops, and names the adapter.
"""

import inspect
import threading
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from reshuffle.torch.passes import END, Cursor, Pass, Reading
from reshuffle.torch.ranks import Place, World, running

_TRAINERS = {"accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "transformers"}


class Callers:
    """These are the loaders and trainers whose methods are running just now."""

    def __init__(self) -> None:
        self.iterator: Any = None
        #: Accelerate's loader, which the Hugging Face Trainer uses too.
        self.prepared: Any = None
        #: Whether any code of Accelerate's hands the samples on, and so may split or skip them.
        self.accelerated = False
        self.lightning: Any = None
        #: Whether another distributed sampler wraps ours, as Lightning's may.
        self.wrapped = False
        self.packages: set[str] = set()
        for package, frame in _frames():
            self.packages.add(package)
            self.accelerated |= package == "accelerate" and frame.f_code.co_name == "__iter__"
            caller = frame.f_locals.get("self") if frame.f_code.co_name[0] == "_" else None
            if caller is None:
                continue
            if isinstance(caller, _BaseDataLoaderIter):
                self.iterator = caller if self.iterator is None else self.iterator
            elif isinstance(caller, DistributedSampler):
                self.wrapped |= not hasattr(caller, "keep_position")
            elif is_prepared(caller):
                self.prepared = caller
            elif _is_lightning(caller) and caller.training:
                self.lightning = caller

    def place(self, world: World) -> Place:
        """A caller that shares the samples among the ranks must be given all of them."""
        splits = self.prepared is not None and (running() or (1,))[0] > 1
        if self.wrapped or splits or (self.prepared is not None and not world.given):
            return Place(1, 0)
        return world.place()

    def refuse_a_lightning_resume(self, loaded: bool = False) -> None:
        trainer = self.lightning
        if trainer is None or any(hasattr(one, "resumes_loaders") for one in trainer.callbacks):
            return
        # Until the counts are restored, a callback that saves at an error would spoil the file.
        if trainer.global_step if trainer.ckpt_path else loaded:
            raise RuntimeError(
                "to resume under Lightning, import ResumeLoaders and resumable from "
                "reshuffle.torch.lightning, pass Trainer(callbacks=[ResumeLoaders()]), and return "
                "resumable(loader, self.trainer). This checkpoint then loads as it is"
            )


class WatchedPass(Pass):
    """The callers read this pass of `source`, through the iterator `samples`."""

    def __init__(self, source: object, samples: object, place: Place, callers: Callers) -> None:
        iterator, reading = callers.iterator, Reading(place)
        self.prepared = callers.prepared
        self._reader = weakref.ref(samples if iterator is None else iterator)
        self._thread = threading.current_thread()
        self._opaque = callers.wrapped or (iterator is None and "torchdata" in callers.packages)
        if iterator is not None:
            # These attributes outlive the loader's iterator without keeping its workers alive.
            self.loader = loader = vars(iterator)
            # Persistent workers reset their counts for the next pass, but leave this as it was.
            self._tasks = loader.get("_task_info")
            workers, indices = loader["_num_workers"], loader["_index_sampler"]
            in_order = workers < 2 or loader.get("_in_order", True)
            reading = Reading(place, workers=workers, in_order=in_order)
            indices = getattr(indices, "wrapped", indices)
            reading = reading.through(source, indices, loader["_dataset"])
        super().__init__(Cursor(0), reading)

    def received(self) -> int | None:
        if self.prepared is not None and self.prepared.end_of_dataloader:
            return END
        reading, loader = self.reading, self.loader
        elsewhere = self._thread not in (threading.current_thread(), threading.main_thread())
        if self._opaque or (elsewhere and not self.exhausted):
            return None
        in_flight = loader["_send_idx"] - loader["_rcvd_idx"] if reading.workers else 0
        if reading.workers and self.handed and self._tasks is not None:
            in_flight = len(self._tasks)
        if in_flight == 0:
            return END if self.exhausted or self.handed is None else self.drawn()
        if not (reading.direct and reading.in_order):
            return None
        if self.handed is None:
            return int(loader["_num_yielded"] * reading.batch)
        batches = (self.drawn() + (0 if reading.drop_last else reading.batch - 1)) // reading.batch
        return max(batches - in_flight, 0) * reading.batch

    def is_open(self) -> bool:
        return self._reader() is not None


def called_by(name: str) -> bool:
    """Say whether a package or a function of this name is among the callers."""
    return any(name in (package, frame.f_code.co_name) for package, frame in _frames())


def called_with_a_count() -> bool:
    """Say whether `set_epoch` comes from a trainer, whose count may start again on a resume."""
    for package, frame in _frames():
        if not frame.f_code.co_name.endswith(("set_epoch", "sampler_epoch")):
            own = frame.f_code.co_name == "__iter__" and is_prepared(frame.f_locals.get("self"))
            return own or package in _TRAINERS
    return False


def loaders_in_sight() -> list[DataLoader[Any]]:
    """Return the loaders among the variables of the function that has called this package."""
    _, frame = next(_frames())
    variables = frame.f_globals | dict(frame.f_locals)
    return [value for value in variables.values() if issubclass(type(value), DataLoader)]


def starting_workers() -> dict[str, Any] | None:
    """Return the attributes of the loader's iterator, if that is starting its workers just now."""
    attributes = getattr(Callers().iterator, "__dict__", {})
    return attributes if "_workers" in attributes and "_send_idx" not in attributes else None


def fetcher() -> object:
    """Return the object that makes a worker's batches. Each pass of the loader has a new one."""
    frames = (frame for package, frame in _frames() if package == "torch")
    return next((one.f_locals["self"] for one in frames if one.f_code.co_name == "fetch"), None)


def is_prepared(caller: object) -> bool:
    """Accelerate's loaders claim to be a `DataLoader`, and hold the real one."""
    kind = type(caller)
    stands_in = not issubclass(kind, DataLoader) and isinstance(caller, DataLoader)
    return stands_in or (kind.__module__.startswith("accelerate.") and hasattr(caller, "dataset"))


def _is_lightning(caller: object) -> bool:
    names = dir(type(caller)) if hasattr(type(caller), "fit") else ()
    return "ckpt_path" in names or {"current_epoch", "lightning_module"} <= set(names)


def _frames() -> Iterator[tuple[str, FrameType]]:
    """Yield the frames of other packages than this one, from the inside out."""
    frame = inspect.currentframe()
    # A forked worker has its parent's frames beyond its own loop.
    while (frame := frame and frame.f_back) and frame.f_code.co_name != "_worker_loop":
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "reshuffle":
            yield package, frame
