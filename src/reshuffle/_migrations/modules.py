"""This lets pickle find the classes that release 0.1 saved, whose modules have moved."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

#: Where a pickle looks for a class, and where that class is.
_MOVED = {
    "reshuffle._engine.losses": "reshuffle.losses",
    "reshuffle.methods._base": "reshuffle.methods",
    "reshuffle.methods._momentum": "reshuffle.methods",
    "reshuffle.methods._reduced": "reshuffle.methods",
    "reshuffle.methods._sdca": "reshuffle.methods",
    "reshuffle.orders._base": "reshuffle.orders.base",
    "reshuffle.orders._block": "reshuffle.orders",
    "reshuffle.orders._derived": "reshuffle.orders.derived",
    "reshuffle.orders._plain": "reshuffle.orders.plain",
    "reshuffle.schedules._classic": "reshuffle.schedules.classic",
    "reshuffle.schedules._proven": "reshuffle.schedules.proven",
    "reshuffle.sklearn._base": "reshuffle.sklearn.base",
    "reshuffle.sklearn._linear": "reshuffle.sklearn",
    "reshuffle.sklearn._mlp": "reshuffle.sklearn",
}


class _MovedModules:
    """This import hook loads nothing until a pickle asks for it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


def find_moved_modules() -> None:
    sys.meta_path.append(_MovedModules())
