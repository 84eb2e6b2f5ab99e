"""Paths and cross-validation.

100 L1 penalties, from the largest down to a hundredth of it (wide sets) or a thousandth (tall
ones). Each side runs at its loosest tolerance at which no point's relative error exceeds 1e-5;
ours starts at 1e-2. Our time includes every gap and the copy of the
data into columns, which the peers are handed. Times are CPU seconds. Cross-validation fits five
folds and all rows, which for adelie means six paths with weights. In the dense set all columns have
correlation 0.5. The weak L1 term is a single fit, which we prove to 1e-6. Ridge with
folds tries 30 penalties on each side: we fit five folds and all rows, and `RidgeCV` leaves one out.
"""

import signal
import statistics
import time
import warnings
from functools import partial

import adelie
import numpy as np
from scipy import sparse
from sklearn import linear_model, preprocessing
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import KFold

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, cpu_times, speedup
from reshuffle.sklearn import ShuffleRegressor, ShuffleRegressorCV

ERROR = 1e-5
#: A run of `lasso_path`, or one with a weak L1 term, is given up at this many times our time.
PATIENCE = 10


def tf_idf(X, y):
    return TfidfTransformer().fit_transform(X), y


def standardised(X, y):
    return np.ascontiguousarray(preprocessing.scale(X[:, X.std(axis=0) > 0])), y


def correlated():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((500, 5000)) + rng.standard_normal((500, 1))) / 2**0.5
    z = X[:, :25] @ rng.standard_normal(25)
    return X, z + z.std() / 3**0.5 * rng.standard_normal(500)


SETS = {
    "reuters": lambda: sets.libsvm("reuters.trn.bz2"),
    "news20, tf-idf": lambda: tf_idf(*sets.libsvm("news20.bz2", range(1, 11))),
    "sector": lambda: sets.libsvm("sector.scale.bz2", range(1, 53)),
    "a9a": lambda: sets.libsvm("a9a.gz"),
    "covtype, standardised": lambda: standardised(*sets.covtype(2)),
    "dense 500 x 5000": correlated,
}


def timed(run, limit=0):
    """The CPU seconds and the result; or the `limit`, if there is one and it runs out, and None."""

    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGPROF, give_up)
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        found = run()
    except TimeoutError:
        return limit, None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - start, found


class Race:
    """Each contender returns the points of a path as rows, with the intercepts last."""

    def __init__(self, X, y, loss, depth, count=100):
        self.X, self.loss = X, loss
        self.y = y * 1.0 if loss == "squared" else (y > 0) * 1.0
        largest = abs(X.T @ (self.y - self.y.mean())).max() / len(y)
        self.alphas = largest * np.geomspace(1, depth, count)
        self.columns = sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)

    def values(self, points):
        z, y = self.X @ points[:, :-1].T + points[:, -1], self.y[:, None]
        losses = (z - y) ** 2 / 2 if self.loss == "squared" else np.logaddexp(0, z) - y * z
        return losses.mean(axis=0) + self.alphas * abs(points[:, :-1]).sum(axis=1)

    def ours(self, tol, folds=None):
        found = rs.path(rs.Linear(self.X, self.y, self.loss), self.alphas, tol=tol, folds=folds)
        return lambda: np.array([found.w(k) for k in range(len(self.alphas))])

    def adelie(self, tol, weights=None):
        family = adelie.glm.gaussian if self.loss == "squared" else adelie.glm.binomial
        X = adelie.matrix.sparse(self.columns) if sparse.issparse(self.X) else self.columns
        settings = {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False}
        found = adelie.grpnet(X, family(self.y, weights=weights), lmda_path=self.alphas, **settings)
        return lambda: np.column_stack([found.betas.toarray(), found.intercepts])

    def adelie_folds(self, tol, folds):
        self.adelie(tol)
        for train, _ in folds:
            self.adelie(tol, np.bincount(train, minlength=len(self.y)) / len(train))

    def lasso_path(self, tol):
        means, level = np.asarray(self.X.mean(axis=0)).ravel(), self.y.mean()
        X, centring = self.columns, {"X_offset": means, "X_scale": np.ones_like(means)}
        X, centring = (X, centring) if sparse.issparse(X) else (X - means, {})
        settings = {"alphas": self.alphas, "tol": tol, "max_iter": 10**5, **centring}
        w = linear_model.lasso_path(X, self.y - level, **settings)[1].T
        return lambda: np.column_stack([w, level - w @ means])

    def loosest(self, run, first, least, limit=0, checked=slice(None)):
        """The tolerance that gets there and its time, or None and the `limit` on a run's time."""
        for tol in first / 10 ** np.arange(0, 12, 0.5):
            seconds, points = timed(lambda tol=tol: run(tol), limit)
            if points is None or len(found := points()) < len(self.alphas):
                break
            if (self.values(found) <= least * (1 + ERROR))[checked].all():
                return tol, seconds
        return None, limit


def paths():
    ratios, of_folds, of_lasso_path = [], [], []
    for name, load in SETS.items():
        X, y = load()
        for loss, work in ("squared", "lasso"), ("logistic", "logistic"):
            race = Race(X, y, loss, 1e-2 if X.shape[1] > len(y) else 1e-3)
            least = race.values(race.ours(1e-6)())
            tol, peer = race.loosest(race.ours, 1e-2, least), race.loosest(race.adelie, 1e-5, least)
            tol, peer = tol[0], peer[0]
            ours, theirs = cpu_times(lambda: race.ours(tol), lambda: race.adelie(peer))  # noqa: B023
            ratios.append(theirs / ours)
            yield speedup(f"{work}, {name}", ours, "adelie", theirs)
            folds = list(KFold(5, shuffle=True, random_state=0).split(X))
            both = lambda: race.ours(tol, folds), lambda: race.adelie_folds(peer, folds)  # noqa: B023
            of_folds.append(np.divide(*cpu_times(*both, repeats=1)[::-1]))
            if loss == "squared":
                seconds = race.loosest(race.lasso_path, 1e-2, least, PATIENCE * ours)[1]
                of_lasso_path.append(seconds / ours)
    yield summary("paths", "adelie", ratios)
    yield summary("five-fold cross-validation", "adelie", of_folds)
    yield summary("lasso paths", f"`lasso_path`, given up at {PATIENCE}x", of_lasso_path)


def summary(work, peer, ratios):
    mean = statistics.geometric_mean(ratios)
    result = f"{mean:.3g}x ({min(ratios):.2g}x to {max(ratios):.3g}x)"
    return Row(f"Geometric mean, {work}", "", peer, result)


def weak_l1():
    X, y = sets.libsvm("news20.bz2", range(1, 11))
    for loss, work in ("squared", "lasso"), ("logistic", "logistic"):
        race = Race(X, y, loss, 1e-3, count=30)
        problem = rs.Linear(X, race.y, loss, l1=race.alphas[-1])
        ours, fit = min(
            (timed(lambda p=problem: rs.solve(p)) for _ in range(2)), key=lambda t: t[0]
        )
        assert fit.status == "converged"
        tol, theirs = race.loosest(race.adelie, 1e-7, fit.value, PATIENCE * ours, checked=-1)
        peer = "adelie" if tol else "adelie, given up"
        yield speedup(f"{work} at l1 max / 1000, raw counts of news20", ours, peer, theirs)


def ridge():
    rng = np.random.default_rng(0)
    for shape in (80, 5000), (5000, 200):
        X = rng.standard_normal(shape) + rng.standard_normal((shape[0], 1))
        y = X[:, :20].sum(axis=1) + rng.standard_normal(len(X))
        models = ShuffleRegressorCV(), linear_model.RidgeCV(np.logspace(-1, 5, 30))
        ours, theirs = best_times(*(partial(model.fit, X, y) for model in models))
        yield speedup(f"ridge with folds, {shape[0]} x {shape[1]}", ours, "RidgeCV", theirs)
    X = rng.standard_normal((50_000, 500))
    Y = X[:, :30] + rng.standard_normal((len(X), 30))
    models = ShuffleRegressor(alpha=1 / len(X)), linear_model.Ridge()
    ours, theirs = best_times(*(partial(model.fit, X, Y) for model in models), repeats=2)
    yield speedup("ridge on 30 outputs, 50000 x 500", ours, "Ridge", theirs)


def measure():
    warnings.simplefilter("ignore")
    yield from paths()
    yield from weak_l1()
    yield from ridge()
