"""These estimators for scikit-learn are thin adapters over `reshuffle.solve`.

Examples
--------
>>> from reshuffle.sklearn import ShuffleRegressor
>>> ShuffleRegressor(penalty=None).fit([[0.0], [1e6], [2e6]], [1.0, 3.0, 5.0]).predict([[3e6]])
array([7.])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from reshuffle import _collector

with _collector.paused(lasting=True):
    from reshuffle.sklearn.linear import ShuffleClassifier, ShuffleRegressor

if TYPE_CHECKING:
    from reshuffle.sklearn.cv import ShuffleClassifierCV, ShuffleRegressorCV
    from reshuffle.sklearn.mlp import ShuffleMLPClassifier, ShuffleMLPRegressor

__all__ = [
    "ShuffleClassifier",
    "ShuffleClassifierCV",
    "ShuffleMLPClassifier",
    "ShuffleMLPRegressor",
    "ShuffleRegressor",
    "ShuffleRegressorCV",
]

if not TYPE_CHECKING:
    # These load on first use, since they need much of scikit-learn that a plain fit does not.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{'cv' if name.endswith('CV') else 'mlp'}"), name)

    def __dir__() -> list[str]:
        return __all__
