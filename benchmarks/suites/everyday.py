"""Everyday work through the estimators.

Each side is an estimator's `fit` at the same penalty and its own default tolerance, on standardised
columns. Only ours proves its answer.
"""

import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
from sklearn import datasets, linear_model
from sklearn.preprocessing import scale

from benchmarks.harness import Row, best_times, speedup
from reshuffle.sklearn import ShuffleClassifier, ShuffleRegressor

TABLES = {
    "iris": datasets.load_iris,
    "three wines": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,
}


def small_fits():
    tables = {name: load(return_X_y=True) for name, load in TABLES.items()}
    for n, d in (1000, 20), (5000, 20), (500, 100):
        tables[f"{n:,} x {d}"] = datasets.make_classification(n, d, random_state=1)
    for name, (X, y) in tables.items():
        ours = ShuffleClassifier(alpha=1 / len(y))
        yield f"Classes, {name}", scale(X), y, ours, linear_model.LogisticRegression()
    X, y = datasets.load_diabetes(return_X_y=True)
    for name, ours, peer in [
        ("Ridge", ShuffleRegressor(alpha=1 / len(y)), linear_model.Ridge()),
        ("Lasso", ShuffleRegressor(alpha=0.5, penalty="l1"), linear_model.Lasso(0.5)),
        ("Poisson", ShuffleRegressor("poisson", alpha=1), linear_model.PoissonRegressor()),
    ]:
        yield f"{name}, Diabetes", scale(X), y, ours, peer


def measure():
    warnings.simplefilter("ignore")
    ratios = []
    for name, X, y, *models in small_fits():
        ours, theirs = best_times(*(partial(model.fit, X, y) for model in models), repeats=20)
        ratios.append(theirs / ours)
        yield speedup(name, ours, f"`{type(models[1]).__name__}`", theirs)
    yield Row("**Small fits, geometric mean**", "", "", f"{geometric_mean(ratios):.3g}x")

    rng = np.random.default_rng(0)
    X = rng.standard_normal((400_000, 25), np.float32)
    y = (X[:, :5] + rng.gumbel(size=(len(X), 5))).argmax(axis=1)
    models = ShuffleClassifier(), linear_model.LogisticRegression()
    ours, theirs = best_times(
        *(partial(m.fit(X[:5000], y[:5000]).predict_proba, X) for m in models)
    )
    yield speedup("`predict_proba`, 400,000 x 25 in float32", ours, "`LogisticRegression`", theirs)
