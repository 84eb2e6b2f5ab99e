"""Ordinary linear problems, drawn at random. A seed always gives the same one."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks import sets
from benchmarks.harness import data_folder

#: So that a race takes seconds: the most stored entries, and the most times the classes.
MOST_ENTRIES, MOST_WORK = 2e7, 1e9
LOSSES = {
    "logistic": 5,
    "multinomial": 5,
    "squared": 4,
    "poisson": 1,
    "gamma": 0.5,
    "tweedie:1.5": 0.5,
    "hinge": 1,
    "squared_hinge": 1,
    "huber": 0.5,
}


class Draw(NamedTuple):
    name: str
    X: Any
    y: Any
    #: The keywords of `rs.Linear`.
    settings: dict


def draw(seed):
    rng = np.random.default_rng(seed)
    loss = _choose(rng, LOSSES)
    source = _choose(rng, {_dense: 12, _sparse: 3, _real: 5})
    origin, X, y = source(rng, loss)
    scaling = _choose(rng, {"raw": 1, "standardised": 2, "unit rows": 1})
    dtype = _choose(rng, {np.float32: 1, np.float64: 1})
    X = _scaled(X, scaling).astype(dtype)
    penalty, settings = _settings(rng, X, y, loss)
    classes = f" in {len(np.unique(y))} classes" * (loss == "multinomial")
    shape = f"{X.shape[0]:,} x {X.shape[1]:,}{classes}"
    name = f"{loss}, {penalty}: {origin} {shape}, {scaling}, {dtype.__name__}"
    return Draw(name, X, y, settings)


def _choose(rng, odds):
    shares = np.array([*odds.values()], float)
    return [*odds][rng.choice(len(odds), p=shares / shares.sum())]


def _log_uniform(rng, low, high):
    return int(low * (high / low) ** rng.random())


def _shape(rng, loss, row_length):
    while True:
        n, d = _log_uniform(rng, 100, 500_000), _log_uniform(rng, 5, 5000)
        classes = _log_uniform(rng, 3, 1000) if loss == "multinomial" else 1
        entries = n * row_length(d)
        if (
            entries <= MOST_ENTRIES
            and (entries + 50 * n) * classes <= MOST_WORK
            and 10 * classes <= n
        ):
            return n, d, classes


def _dense(rng, loss):
    n, d, classes = _shape(rng, loss, lambda d: d)
    X = rng.standard_normal((n, d), np.float32)
    kind = _choose(rng, {"independent": 2, "factors": 1, "chained": 1})
    if kind == "factors":
        rank = min(d, 200)
        loadings = rng.standard_normal((rank, d)) / np.arange(1, rank + 1)[:, None] ** 0.7
        X = 0.3 * X + rng.standard_normal((n, rank), np.float32) @ loadings.astype(np.float32)
    for column in range(1, d if kind == "chained" else 0):
        X[:, column] = 0.9 * X[:, column - 1] + 0.436 * X[:, column]
    y = _targets(rng, X, loss, classes)
    X += rng.standard_normal(d).astype(np.float32)
    X *= np.exp(rng.standard_normal(d)).astype(np.float32)
    return kind if kind == "independent" else f"correlated ({kind})", X, y


def _sparse(rng, loss):
    words = _log_uniform(rng, 10, 100)
    n, d, classes = _shape(rng, loss, lambda d: words)
    d = max(d, 20 * words)
    columns = (d ** rng.random(words * n)).astype(np.int32) - 1
    starts = np.arange(0, words * n + 1, words, dtype=np.int32)
    X = sparse.csr_matrix((np.ones(words * n), columns, starts), (n, d))
    X.sum_duplicates()
    return "sparse", X.copy(), _targets(rng, normalize(X.sqrt()), loss, classes)


def _targets(rng, X, loss, classes):
    z = X @ rng.standard_normal((X.shape[1], classes)).astype(X.dtype)
    z = (z - z.mean(axis=0)) / z.std()
    strength = rng.uniform(1, 5)
    if loss == "multinomial":
        labels = (strength * z + rng.gumbel(size=z.shape)).argmax(axis=1)
        return np.unique(labels, return_inverse=True)[1]
    z = z[:, 0].astype(float)
    if loss in ("logistic", "hinge", "squared_hinge"):
        return np.where(strength * z + rng.uniform(-1, 1) + rng.logistic(size=len(z)) > 0, 1, -1)
    if loss in ("squared", "huber"):
        return strength * z + rng.standard_t(5, len(z))
    mean = np.exp(strength * z / 6 + rng.uniform(-1, 2))
    if loss == "gamma":
        return rng.gamma(2, mean / 2)
    counts = rng.poisson(mean).astype(float)
    return counts if loss == "poisson" else rng.gamma(counts)


@cache
def _embedded(name):
    X, y = sets.libsvm(name)
    return TruncatedSVD(256, n_iter=2, random_state=0).fit_transform(normalize(X)), y


def _houses():
    table = np.loadtxt(data_folder() / "cal_housing.data.gz", delimiter=",")
    return table[:, :-1], table[:, -1] / 1e5


def _wine():
    table = np.loadtxt(data_folder() / "winequality-white.csv", delimiter=";", skiprows=1)
    return table[:, :-1], table[:, -1]


TWO_CLASSES = {
    "a9a": lambda: sets.libsvm("a9a.gz"),
    "w8a": lambda: sets.libsvm("w8a.gz"),
    "ijcnn1": lambda: sets.libsvm("ijcnn1.trn.bz2"),
    "phishing": lambda: sets.libsvm("phishing.gz", [1]),
    "Reuters": lambda: sets.libsvm("reuters.trn.bz2"),
    "covtype": lambda: sets.covtype(2),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
}
MANY_CLASSES = {
    "covtype": sets.covtype,
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "three wines": lambda: datasets.load_wine(return_X_y=True),
    "white wine": _wine,
    "news20's components": lambda: _embedded("news20.bz2"),
    "sector's components": lambda: _embedded("sector.scale.bz2"),
}
NUMBERS = {
    "California housing": _houses,
    "white wine": _wine,
    "Diabetes": lambda: datasets.load_diabetes(return_X_y=True, scaled=False),
}


def _real(rng, loss):
    binary = loss in ("logistic", "hinge", "squared_hinge")
    group = TWO_CLASSES if binary else MANY_CLASSES if loss == "multinomial" else NUMBERS
    name = str(rng.choice([*group]))
    X, y = group[name]()
    if group is not NUMBERS:
        y = np.unique(y, return_inverse=True)[1]
    return name, X if sparse.issparse(X) else np.ascontiguousarray(X), 2 * y - 1 if binary else y


def _scaled(X, scaling):
    if scaling == "raw":
        return X
    if sparse.issparse(X):
        scaler = StandardScaler(with_mean=False)
        return normalize(X) if scaling == "unit rows" else scaler.fit_transform(X)
    X = StandardScaler().fit_transform(X)
    return normalize(X) if scaling == "unit rows" else X


def _settings(rng, X, y, loss):
    """An L2 term about scikit-learn's default, or an L1 term that keeps some of the columns."""
    l2 = 10 ** rng.uniform(-0.5, 1.5) / len(y)
    if loss in ("hinge", "squared_hinge"):
        return "L2", {"loss": loss, "l2": l2, "intercept": False}
    settings = {"loss": loss} | ({"epsilon": 1.35} if loss == "huber" else {})
    penalty = _choose(rng, {"L2": 6, "L1": 1, "elastic net": 1})
    if penalty == "L2":
        return penalty, settings | {"l2": l2}
    if loss == "multinomial":
        slopes = y[:, None] == np.unique(y)
    else:
        slopes = {"logistic": y / 2, "gamma": y / y.mean()}.get(loss, y)
    zeroing = np.abs(X.T @ (slopes - slopes.mean(axis=0))).max() / len(y)
    l1 = float(zeroing * 10 ** rng.uniform(-2.5, -1))
    return penalty, settings | {"l1": l1, "l2": l1 * (penalty != "L1")}
