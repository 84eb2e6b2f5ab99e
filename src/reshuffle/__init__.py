"""Reshuffle runs shuffling gradient methods: SGD without replacement, compiled and certified.

Examples
--------
>>> import reshuffle as rs
>>> fit = rs.solve(rs.Linear([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]))
>>> fit.w.round(6)
array([2., 1.])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from reshuffle._migrations.modules import find_moved_modules

if TYPE_CHECKING:
    from reshuffle import data, errors, losses, methods, orders, penalties, schedules, theory
    from reshuffle.lab import compare
    from reshuffle.model import fit, load
    from reshuffle.orders.audit import Audit, audit
    from reshuffle.problems import MLP, Custom, Linear, Problem, Quadratic
    from reshuffle.solver import Result, solve
    from reshuffle.solver.path import Path, path
    from reshuffle.solver.sweep import Sweep, sweep

__version__ = "0.3.0"
__all__ = [
    "MLP",
    "Audit",
    "Custom",
    "Linear",
    "Path",
    "Problem",
    "Quadratic",
    "Result",
    "Sweep",
    "audit",
    "compare",
    "data",
    "errors",
    "fit",
    "load",
    "losses",
    "methods",
    "orders",
    "path",
    "penalties",
    "schedules",
    "solve",
    "sweep",
    "theory",
]

_HOMES = {
    **dict.fromkeys(["MLP", "Custom", "Linear", "Problem", "Quadratic"], "problems"),
    **dict.fromkeys(["Result", "solve"], "solver"),
    **dict.fromkeys(["Path", "path"], "solver.path"),
    **dict.fromkeys(["Sweep", "sweep"], "solver.sweep"),
    **dict.fromkeys(["Audit", "audit"], "orders.audit"),
    "compare": "lab",
    **dict.fromkeys(["fit", "load"], "model"),
}
#: These packages are public too, but are left out of `import *`.
_OTHERS = ("distributed", "lab", "model", "sklearn", "torch")

find_moved_modules()

if not TYPE_CHECKING:
    # Names load on first use, so that the sampler and `--help` never import Numba.
    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in __all__ or name in _OTHERS:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
