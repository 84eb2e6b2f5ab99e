"""Estimators for scikit-learn: thin adapters over `reshuffle.solve`.

Examples
--------
>>> from reshuffle.sklearn import ShuffleRegressor
>>> ShuffleRegressor(penalty=None).fit([[0.0], [1e6], [2e6]], [1.0, 3.0, 5.0]).predict([[3e6]])
array([7.])
"""

from reshuffle.sklearn.cv import ShuffleClassifierCV, ShuffleRegressorCV
from reshuffle.sklearn.linear import ShuffleClassifier, ShuffleRegressor
from reshuffle.sklearn.mlp import ShuffleMLPClassifier, ShuffleMLPRegressor

__all__ = [
    "ShuffleClassifier",
    "ShuffleClassifierCV",
    "ShuffleMLPClassifier",
    "ShuffleMLPRegressor",
    "ShuffleRegressor",
    "ShuffleRegressorCV",
]
