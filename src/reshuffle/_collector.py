"""Compiling and importing make so many objects that the search for cycles slows them down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused(lasting: bool = False) -> Iterator[None]:
    """Put off that search. Objects that are `lasting` go straight to the oldest generation."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if lasting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()
