"""A trained model that takes people's own columns, and the file that it is saved in."""

from reshuffle.model._model import Model, load

__all__ = ["Model", "load"]
