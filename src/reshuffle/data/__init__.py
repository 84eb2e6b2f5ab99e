"""People's own files as arrays: one reader and one encoding, for every command.

`read` gives the encoded rows in memory, and `open` in blocks on disk. `columns` gives the typed
columns, before any encoding.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from reshuffle.data._read import Dataset, columns, read

if TYPE_CHECKING:
    from reshuffle.data._open import open
    from reshuffle.data._store import Store
else:
    # The store loads on first use, so that predicting never imports Numba.
    def __getattr__(name: str) -> object:
        if name in ("Store", "open"):
            return getattr(import_module(f"{__name__}._open"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Dataset", "Store", "columns", "open", "read"]
