"""This is the adapter for torchdata's `StatefulDataLoader`, which saves the samplers' states."""

from collections.abc import Iterator, Mapping
from typing import Any


def next_epoch(loader: Any) -> int:
    """Return the epoch to resume a loop at, once a `StatefulDataLoader` has loaded a state.

    Such a loader hands the state to its sampler or stream only when it is next iterated.
    """
    state = loader.next_iter_state or loader.state_dict()
    epochs = [part["epoch"] for part in _ours(state)]
    if not epochs:
        raise ValueError(
            "the loader's state has no record of the epoch: its batch sampler or data set must "
            "pass on the state_dict and load_state_dict of the sampler or stream inside"
        )
    return int(max(epochs) + state["_iterator_finished"])


def is_resuming(loader: Any, source: Any) -> bool:
    """Say whether `loader` holds a state of `source` that it has yet to go on from."""
    state = getattr(loader, "next_iter_state", None) or {}
    if getattr(loader, "_initial_iter_for_state_dict", False):  # asked for a state before `iter`
        state = loader.state_dict()
    settings = {key: one for key, one in source._settings.items() if key != "shares"}.items()
    return any(settings <= part.items() for part in _ours(state))


def _ours(state: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if "epoch" in state and "position" in state:
        yield state
    for part in state.values():
        if isinstance(part, Mapping):
            yield from _ours(part)
