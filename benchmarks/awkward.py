"""Awkward linear problems, drawn at random. A seed always gives the same one."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

import reshuffle as rs
from benchmarks import sets
from benchmarks.draws import draw

NUMBERS = ["squared", "huber", "epsilon_insensitive", "poisson"]
LABELS = ["logistic", "logistic", "hinge", "squared_hinge", "modified_huber", "multinomial"]
DENSE = [(12, 8), (60, 3), (30, 50), (200, 20), (100, 600), (500, 250), (3000, 60), (40_000, 30)]
#: With the entries in a row.
SPARSE = [(200, 50, 4), (1000, 600, 8), (20_000, 300, 8), (800, 6000, 30), (6000, 5000, 12)]
COLUMNS = ["plain", "correlated", "heavy-tailed", "badly scaled", "offset", "collinear"]
TRAITS = [
    "wild scales",
    "a huge offset",
    "an outlier",
    "wild weights",
    "no intercept",
    "a far start",
    "a tight tol",
]


class Fit(NamedTuple):
    name: str
    X: Any
    y: Any
    #: The keywords of `rs.Linear`.
    settings: dict
    tol: float = 1e-6
    #: The size of the random point to start from.
    start: float = 0.0

    def __call__(self):
        problem = rs.Linear(self.X, self.y, **self.settings)
        w0 = self.start * np.random.default_rng(0).standard_normal(problem.dim)
        return rs.solve(problem, w0=w0, tol=self.tol)


def awkward(seed, shapes=DENSE + SPARSE):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    loss, shape, kind = pick(NUMBERS + LABELS), pick(shapes), pick(COLUMNS)
    X = _dense(rng, kind, *shape) if shape in DENSE else _sparse(rng, kind, *shape)
    z = X @ rng.standard_normal((shape[1], pick([3, 10]) if loss == "multinomial" else 1))
    z = 2 * (z - z.mean(axis=0)) / z.std() + pick([0, 0.1, 1, 1]) * rng.gumbel(size=z.shape)
    if loss == "multinomial":
        y = np.unique(z.argmax(axis=1), return_inverse=True)[1]
    elif loss == "poisson":
        y = rng.poisson(np.exp(np.clip(z[:, 0] / 3, -5, 5)))
    else:
        y = z[:, 0] * pick([1, 1, 1e4]) if loss in NUMBERS else z[:, 0] > np.median(z)
    if kind == "badly scaled":
        X = X @ sparse.diags_array(10 ** rng.uniform(-3, pick([3, 7]), shape[1]))
    if kind == "offset" and shape in DENSE:
        X[:, 0] += pick([1e3, 1e9])
    l2, l1 = pick([(1 / len(y), 0)] * 3 + [(1e-7, 0), (0, 0), (0, 0), (0, 1e-3), (1e-3, 1e-3)])
    storage = "dense" if shape in DENSE else "sparse"
    name = f"{loss}, l2 = {l2:.1g}, l1 = {l1:g}: {kind}, {storage} {shape[0]:,} x {shape[1]:,}"
    return Fit(name, X, y, {"loss": loss, "l2": l2, "l1": l1})


def spoiled(seed):
    """A small awkward problem, with a few more traits that take it to the limits of rounding."""
    name, X, y, settings, tol, start = awkward(seed, DENSE[:4])
    rng = np.random.default_rng([seed, 1])
    traits = rng.choice(TRAITS, 3, replace=False)
    if "wild scales" in traits:
        X = X * 10 ** rng.uniform(-8, 8, X.shape[1])
    if "a huge offset" in traits:
        X[:, 1] += 1e12
    if "an outlier" in traits and settings["loss"] in NUMBERS:
        y[0] += 10**6
    if "wild weights" in traits:
        settings["weights"] = 10 ** rng.uniform(-6, 6, len(y))
    if "no intercept" in traits:
        settings["intercept"] = False
    if "a far start" in traits:
        start = 1.0
    if "a tight tol" in traits:
        tol = 1e-10
    return Fit(f"{name}, with {', '.join(traits)}", X, y, settings, tol, start)


def _dense(rng, kind, n, d):
    X = rng.standard_t(1.5, (n, d)) if kind == "heavy-tailed" else rng.standard_normal((n, d))
    if kind == "correlated":
        X = X.cumsum(axis=1) / np.sqrt(np.arange(1, d + 1))
    if kind == "collinear":
        X[:, -1] = X[:, 0] - X[:, 1] + 1e-7 * X[:, -1]
    return X


def _sparse(rng, kind, n, d, entries):
    """Correlated columns are as common as words are, and collinear ones are one-hot."""
    shares = rng.random((n, entries))
    columns = d**shares - 1 if kind == "correlated" else d * shares
    if kind == "collinear":
        columns = (np.arange(entries) + shares) * (d // entries)
    values = rng.standard_t(1.5, shares.shape) if kind == "heavy-tailed" else np.ones(shares.shape)
    places = np.repeat(np.arange(n), entries), columns.astype(int).ravel()
    return sparse.csr_array((values.ravel() / np.sqrt(entries), places), (n, d))


def ordinary(seed):
    return Fit(*draw(seed))


def valley(seed):
    """A sum that `auto` cannot see into: a robust regression on columns of very unlike sizes."""
    rng = np.random.default_rng(seed)
    dim = rng.choice([3, 10, 25])
    X = rng.standard_normal((30, dim)) * 10 ** rng.uniform(-rng.choice([1, 3, 5]), 1, dim)
    y = rng.choice([1, 100]) * rng.standard_normal(30)

    def value(w, i):
        return np.hypot(1, X[i] @ w - y[i])

    def gradient(w, i):
        return X[i] * (X[i] @ w - y[i]) / value(w, i)

    return partial(rs.solve, rs.Custom(30, dim, gradient, value))


def regression(n, d, columns="plain", **settings):
    """Least squares on dense columns, all of which matter."""
    rng = np.random.default_rng(0)
    X = _dense(rng, columns, n, d)
    y = X @ rng.standard_normal(d) / d**0.5 + rng.standard_normal(n)
    return Fit(f"{columns} {n:,} x {d:,}", X, y, settings)


def texts(loss, strength):
    """Reuters' articles as rows of unit length, with this multiple of the usual L2 term."""
    X, y = sets.libsvm("reuters.trn.bz2")
    return Fit("Reuters", normalize(X), y, {"loss": loss, "l2": strength / len(y)})


def with_constant_column(l2):
    """Reuters' articles with a large constant column, which rules out dual ascent."""
    fit = texts("logistic", 1)
    X = sparse.hstack([fit.X, np.full((len(fit.y), 1), 1e6)], format="csr")
    return fit._replace(X=X, settings=fit.settings | {"l2": l2})


def too_wide_for_its_store(seed):
    """Bounded classes on a store whose budget holds the Hessian of only some coefficients."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(100, 5)) @ rng.normal(size=(5, 150))
    X = 0.3 * rng.normal(size=(100, 150)) + factors / 2
    y = (X @ rng.normal(size=(150, 9)) / 6 + rng.gumbel(size=(100, 9))).argmax(axis=1)
    table = {"y": y, **{f"x{j}": column for j, column in enumerate(X.T)}}
    store = rs.data.open(table, "y", memory="4MB", task="classification")
    return partial(rs.solve, rs.Linear(store, loss="multinomial", l2=0.004, bounds=(-0.05, None)))
