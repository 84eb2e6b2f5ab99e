"""This package trains, saves and applies models that take people's own columns."""

from importlib import import_module
from typing import TYPE_CHECKING

from reshuffle.model.model import Model, load

if TYPE_CHECKING:
    from reshuffle.model.fitting import fit
else:
    # Training loads on first use, so that predicting never imports Numba.
    def __getattr__(name: str) -> object:
        if name == "fit":
            return import_module(f"{__name__}.fitting").fit
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Model", "fit", "load"]
