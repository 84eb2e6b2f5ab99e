"""Default networks on real tables.

The estimators, with their defaults on raw columns, against scikit-learn's MLP of the same 100 units
with `early_stopping=True` on standardised columns and targets. Text is one-hot, and gaps hold the
median. The loss is the log loss or squared error on a random quarter of the rows. Losses and times
are means over three splits. Results are ours over theirs.
"""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import sets
from benchmarks.harness import Row, data_folder, duration
from reshuffle.sklearn import ShuffleMLPClassifier, ShuffleMLPRegressor


def table(name, target, **options):
    frame = pd.read_csv(data_folder() / name, **options).dropna(subset=[target])
    y = frame.pop(target).to_numpy()
    features = pd.get_dummies(frame).astype(float)
    return features.fillna(features.median()).to_numpy(), y


def dense_libsvm(name):
    X, y = sets.libsvm(name)
    return X.toarray(), y


CLASSES = {
    "bank": lambda: table("bank.csv", "y"),
    "adult": lambda: table("adult.gz", 14, sep=" ", header=None),
    "covtype": sets.covtype,
    "phishing": lambda: dense_libsvm("phishing.gz"),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
}
NUMBERS = {
    "housing": lambda: table("housing.csv.gz", "median_house_value"),
    "red wine": lambda: table("winequality-red.csv", "quality", sep=";"),
    "white wine": lambda: table("winequality-white.csv", "quality", sep=";"),
    "life expectancy": lambda: table("life_expectancy.csv", "Life expectancy "),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True, scaled=False),
}


def contenders(classifies, seed):
    kind = MLPClassifier if classifies else MLPRegressor
    peer = make_pipeline(StandardScaler(), kind(early_stopping=True, random_state=seed))
    if classifies:
        return ShuffleMLPClassifier(random_state=seed), peer
    peer = TransformedTargetRegressor(peer, transformer=StandardScaler())
    return ShuffleMLPRegressor(random_state=seed), peer


def trial(X, y, classifies, seed):
    """The held-out loss and the seconds of each contender."""
    old, new, y_old, y_new = train_test_split(X, y, random_state=seed)
    for model in contenders(classifies, seed):
        start = time.perf_counter()
        model.fit(old, y_old)
        seconds = time.perf_counter() - start
        if classifies:
            yield log_loss(y_new, model.predict_proba(new)), seconds
        else:
            yield mean_squared_error(y_new, model.predict(new)), seconds


def shares(loss, seconds):
    return f"loss {loss:.2f}, time {seconds:.2f}"


def measure():
    warnings.simplefilter("ignore", ConvergenceWarning)
    list(trial(*NUMBERS["diabetes"](), False, 0))  # to warm up
    ratios = []
    for name, load in (CLASSES | NUMBERS).items():
        X, y = load()
        ours, peer = np.mean([list(trial(X, y, name in CLASSES, seed)) for seed in range(3)], 0)
        ratios.append(ours / peer)
        mine, theirs = (f"{loss:.3g} in {duration(seconds)}" for loss, seconds in (ours, peer))
        yield Row(name, mine, f"scikit-learn: {theirs}", shares(*ratios[-1]))
    yield Row("Geometric mean", "", "scikit-learn", shares(*gmean(ratios)))
