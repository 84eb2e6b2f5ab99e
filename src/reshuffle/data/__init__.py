"""This package turns people's own files into arrays, with one reader and one encoding.

`read` gives the encoded rows in memory, and `open` in blocks on disk. `columns` gives the typed
columns, before any encoding.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# This loads the package `read` first and then binds its name to the function, for good.
from reshuffle.data.dataset import Dataset, columns, read

if TYPE_CHECKING:
    from reshuffle.data.store.opening import open
    from reshuffle.data.store.store import Store
else:
    # The store loads on first use, so that predicting never imports Numba.
    def __getattr__(name: str) -> object:
        if name in ("Store", "open"):
            return getattr(import_module(f"{__name__}.store.opening"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Dataset", "Store", "columns", "open", "read"]
