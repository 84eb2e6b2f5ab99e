"""Certified fits.

Time from arrays to a relative error of 1e-8 in F, with `l2 = 1/n`. The loss is logistic unless
a row says otherwise. Each side runs at the loosest power of ten that gets there; our time includes
the gap. "By default" is our `tol=1e-6`, with peers needing an error of 1e-6 and no proof. Peers are
the solvers of scikit-learn, Cyanure, Snap ML and skglm; those that penalise the intercept are
judged on their own objective. Hinge fits have no intercept. The lasso's penalty is a hundredth of
the least that zeroes all coefficients.
"""

import logging
import warnings
from statistics import geometric_mean

import numpy as np

from benchmarks import sets
from benchmarks.harness import Row
from benchmarks.racing import race

ERROR = 1e-8


def logistic(group, label):
    ratios = []
    for name, make in group.items():
        X, y = make()
        outcome = race(X, y, {"loss": "logistic", "l2": 1 / len(y)}, ERROR)
        ratios.append(outcome.ratio)
        yield outcome.row(name)
    yield Row(f"**{label}, geometric mean**", "", "", f"{geometric_mean(ratios):.3g}x")


def at_both_tolerances(name, X, y, **settings):
    yield race(X, y, settings, ERROR).row(name)
    yield race(X, y, settings).row("The same, by default")


def hinge():
    for name in ("a9a", "w8a", "ijcnn1", "news20, classes 1-10"):
        X, y = sets.REAL[name]()
        settings = {"loss": "hinge", "l2": 1 / len(y), "intercept": False}
        yield from at_both_tolerances(f"Hinge, {name}", X, y, **settings)


def lasso():
    for name in ("a9a", "news20, classes 1-10", "raw covtype, class 2"):
        X, y = sets.REAL[name]()
        y = y.astype(float)
        l1 = np.abs((y - y.mean()) @ X).max() / len(y) / 100
        yield race(X, y, {"l1": l1}, ERROR, hand_columns=True).row(f"Lasso, {name}")


def multinomial():
    X, y = sets.covtype()
    settings = {"loss": "multinomial", "l2": 1 / len(y)}
    yield from at_both_tolerances("Multinomial, raw covtype", X, y, **settings)


def measure():
    warnings.simplefilter("ignore")
    logging.disable()
    yield from logistic(sets.REAL, "Real sets")
    yield from logistic(sets.LARGE, "Large sets")
    yield from hinge()
    yield from lasso()
    yield from multinomial()
