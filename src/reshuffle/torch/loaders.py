"""All that is assumed of PyTorch, torchdata, Accelerate, Lightning and the Hugging Face Trainer.

No loader tells a sampler that it reads ahead, splits the batches among ranks or counts epochs from
0 again. Each of these loses samples unless the sampler knows, so it looks for its callers on the
stack. Nothing is imported from those packages.
"""

import gc
import inspect
import sys
import threading
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import Any

from reshuffle.torch.reader import Reader, TrainerCount

_STATEFUL = "torchdata.stateful_dataloader.stateful_dataloader"
_LOADERS = ("torch.utils.data.dataloader", _STATEFUL)
_WORKERS = ("torch.utils.data._utils.worker", "torchdata.stateful_dataloader.worker")
_BATCH_SAMPLERS = ("torch.utils.data.sampler", "torchdata.stateful_dataloader.sampler")
_PREFETCH_THREAD = "torchdata.nodes._populate_queue"
_ACCELERATE = "accelerate.data_loader"
_TRANSFORMERS = "transformers.trainer"
_FIT_LOOP = "lightning.pytorch.loops.fit_loop"
_EPOCH_LOOP = "lightning.pytorch.loops.training_epoch_loop"
_EVALUATION_LOOP = "lightning.pytorch.loops.evaluation_loop"
_FETCHERS = "lightning.pytorch.loops.fetchers"
_FABRIC = "lightning.fabric.wrappers"
_SAMPLER_WRAPPER = "lightning.fabric.utilities.distributed"
#: Lightning is also published as two packages.
_ALIASES = {"pytorch_lightning": "lightning.pytorch", "lightning_fabric": "lightning.fabric"}


def find_reader(source: object) -> Reader:
    """What is reading from the sampler or stream `source`, or asking for its length, just now."""
    reader = Reader()
    outermost: dict[str, FrameType] = {}
    for module, frame in _callers():
        outermost[module] = frame
        if module in _LOADERS and reader.iterator is None:
            attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
            if "_index_sampler" in attributes:
                reader.iterator = attributes
                _measure_batches(reader, attributes, source)
        elif module == _ACCELERATE:
            _note_accelerate(reader, frame.f_locals.get("self"))
    reader.opaque = _PREFETCH_THREAD in outermost
    reader.reshuffled = _SAMPLER_WRAPPER in outermost
    if threading.current_thread() is not threading.main_thread():
        reader.thread = threading.get_ident()
    if _TRANSFORMERS in outermost and reader.prepared is not None:
        reader.trainer = TrainerCount(passes_counted(reader))
    elif {_FIT_LOOP, _FETCHERS} <= outermost.keys() and _EVALUATION_LOOP not in outermost:
        loop = outermost[_FIT_LOOP].f_locals["self"]
        reader.trainer = _lightning_count(loop, _EPOCH_LOOP in outermost)
    return reader


def passes_counted(reader: Reader) -> int:
    """The epoch according to Accelerate's loader, or 0 without one."""
    return int(getattr(reader.prepared, "__dict__", {}).get("iteration", 0))


def _lightning_count(loop: Any, in_epoch: bool) -> TrainerCount:
    epochs = loop.epoch_progress.current
    batches = loop.epoch_loop.batch_progress
    # Restarted after the last batch was counted, Lightning enters that finished epoch again.
    reenters = loop.restarting and batches.total.completed == batches.total.processed
    if batches.is_last_batch and not reenters:
        return TrainerCount(max(epochs.processed, epochs.started))
    goes_on = in_epoch or loop.restarting  # otherwise the count of batches is about to be reset
    return TrainerCount(epochs.processed, batches.current.processed if goes_on else 0)


def _note_accelerate(reader: Reader, caller: Any) -> None:
    if _is(caller, "DataLoaderShard", "DataLoaderDispatcher"):
        attributes = vars(caller)  # which are incomplete while it is being made
        reader.prepared = caller
        reader.skipped = reader.skipped or attributes.get("skip_batches", 0)
        reader.processes = reader.processes or 1
        reader.dispatched = _is(caller, "DataLoaderDispatcher")
        if reader.dispatched and "state" in attributes:
            reader.processes = caller.state.num_processes
            if not (caller.split_batches or attributes.get("submesh_tp")):
                reader.step = caller.state.num_processes
        caller = caller.dataset
    if _is(caller, "BatchSamplerShard", "IterableDatasetShard"):
        reader.processes = caller.num_processes


def _measure_batches(reader: Reader, iterator: Mapping[str, Any], source: object) -> None:
    indices = iterator["_index_sampler"]
    dataset = iterator["_dataset"]
    if isinstance(indices, Wrapper):
        indices = indices.wrapped
    else:
        reader.indices = iterator.get("_sampler_iter")
    if isinstance(reader.indices, islice):
        reader.skipped = iterator["_sampler_iter_yielded"]
        reader.fast_forwards = reader.skipped > 0
    while _is(indices, "SkipBatchSampler", "BatchSamplerShard"):
        if _is(indices, "BatchSamplerShard"):
            reader.batch *= 1 if indices.split_batches else indices.num_processes
            reader.pads = indices.even_batches and not indices.drop_last
        else:
            reader.skipped += indices.skip_batches
        indices = indices.batch_sampler
    if _is(dataset, "IterableDatasetShard"):
        reader.batch *= dataset.num_processes
        dataset = dataset.dataset
    if type(indices).__name__ == "BatchSampler" and type(indices).__module__ in _BATCH_SAMPLERS:
        reader.batch *= indices.batch_size
        reader.drop_last = indices.drop_last
        indices = indices.sampler
    reader.direct = indices is source or dataset is source


class Wrapper:
    """Stands in for the index sampler of a loader's iterator, which starts it for every pass."""

    def __init__(self, iterator: dict[str, Any]) -> None:
        self.wrapped = iterator["_index_sampler"]
        iterator["_index_sampler"] = self


def starting_workers() -> dict[str, Any] | None:
    """The attributes of the loader's iterator that is starting its workers just now, if any."""
    for module, frame in _callers():
        if module in _LOADERS and frame.f_code.co_name == "__init__":
            attributes: dict[str, Any] = vars(frame.f_locals["self"])
            if "_workers" in attributes:
                return attributes
    return None


def fetcher() -> object:
    """In a worker, the object that makes its batches. Each pass of the loader has a new one."""
    frames = (frame for module, frame in _callers() if module == "torch.utils.data._utils.fetch")
    return next((frame.f_locals["self"] for frame in frames), None)


def called_with_a_count() -> bool:
    """Whether `set_epoch` comes from a trainer or a loader that passes its own count."""
    for module, frame in _callers():
        if not frame.f_code.co_name.endswith(("set_epoch", "sampler_epoch")):
            return module in (_ACCELERATE, _TRANSFORMERS, _FIT_LOOP, _FABRIC)
    return False


def called_by_torchdata() -> bool:
    """torchdata accounts for its own prefetching, and resumes the very pass that it saved."""
    return any(module.startswith("torchdata.") for module, _ in _callers())


def pending_state(source: object) -> tuple[list[Mapping[str, Any]], bool]:
    """What a `StatefulDataLoader` over `source` will go on from in its next `iter`.

    Returns the states that it saved from passes, and whether its loop had ended.
    """
    if _STATEFUL not in sys.modules:
        return [], False
    for holder in gc.get_referrers(source):
        attributes = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
        state = attributes.get("next_iter_state")
        if attributes.get("_initial_iter_for_state_dict"):  # it was asked for a state before `iter`
            state = attributes["_iterator"].state_dict()
        if state:
            return list(_pass_states(state)), bool(state.get("_iterator_finished"))
    return [], False


def _pass_states(state: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for key, part in state.items():
        if isinstance(part, Mapping):
            yield from _pass_states(part)
            if "position" in part and key not in ("sampler_state", "dataset_state"):
                yield part


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        package, dot, rest = (frame.f_globals.get("__name__") or "").partition(".")
        module = _ALIASES.get(package, package) + dot + rest
        if module in _WORKERS and frame.f_code.co_name == "_worker_loop":
            return  # a forked worker has its parent's frames beyond this one
        if module != __name__:  # a frame that held itself would keep all its callers alive
            yield module, frame


def _is(thing: object, *names: str) -> bool:
    """`isinstance`, for classes of Accelerate."""
    kinds = type(thing).__mro__
    return any(kind.__module__ == _ACCELERATE and kind.__name__ in names for kind in kinds)
