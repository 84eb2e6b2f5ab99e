"""People's own files as arrays: one reader and one encoding, for every command.

A `Source` yields bounded batches of rows, as often as asked. `infer` gathers types and statistics
in one pass and returns an `Encoder`, which turns any batch into a matrix. `read` joins the batches;
`open` puts them on disk.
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
