"""Calls that change an estimator take turns, and take effect whole or not at all."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from reshuffle.methods.state import twin

Owner = TypeVar("Owner")
R = TypeVar("R")

#: Locks are kept by the identity of their owner, so that it can still be compared and pickled.
_locks: dict[int, threading.RLock] = {}
if hasattr(os, "register_at_fork"):  # a child lacks the threads that would release them
    os.register_at_fork(after_in_child=_locks.clear)


def lock_of(owner: object) -> threading.RLock:
    """Whoever holds this lock sees the owner between two changes."""
    key = id(owner)
    if key not in _locks:
        weakref.finalize(owner, _locks.pop, key, None)
    return _locks.setdefault(key, threading.RLock())


def atomically(owner: Owner, change: Callable[[Owner], R]) -> R:
    """Apply `change` to a draft of the owner, which then takes its attributes in one assignment.

    An exception, even Ctrl-C, thus leaves nothing to repair. The draft shares the owner's arrays,
    so `change` must replace an attribute, and never write into it.
    """
    with lock_of(owner):
        draft = twin(owner)
        result = change(draft)
        owner.__dict__ = vars(draft)
    return result
