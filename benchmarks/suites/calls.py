"""The other calls and commands.

Each public call that no other section times, on a small and a large input, beside what one would
use in its place. The small table has 300 rows and 8 columns, and the large one 100,000 and 40.
Analyses have no peer, so they stand beside the run or the factorisation that they speak of. An
epoch in Python takes at most 2,000 rows. Times are those of the processor, and a command's is that
of its whole process.
"""

import pickle
import resource
import subprocess
import sys
import time
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import optimize, sparse, special
from sklearn import datasets, linear_model, neural_network, utils
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import reshuffle as rs
from benchmarks.harness import Row, duration
from reshuffle.sklearn import ShuffleClassifier, ShuffleMLPClassifier, ShuffleRegressor

SIZES = (300, 8), (100_000, 40)
SCRIPT = """
import pickle, pandas as pd
table = pd.read_csv("table.csv")
model = pickle.load(open("pipeline", "rb"))
"""


def problems(X, y):
    n, d = X.shape
    signs = 2.0 * y - 1
    problem = rs.Linear(X, y, "logistic", l2=1e-3, intercept=False)
    w = np.full(d, 0.1)
    yield (
        "`Linear(X, y)`",
        partial(rs.Linear, X, y, "logistic"),
        "`check_X_y`",
        partial(utils.check_X_y, X, y),
    )
    yield (
        "`Linear.value`",
        partial(problem.value, w),
        "NumPy",
        lambda: np.logaddexp(0, -signs * (X @ w)).mean(),
    )
    yield (
        "`Linear.gradient`",
        partial(problem.gradient, w),
        "NumPy",
        lambda: (special.expit(X @ w) - y) @ X,
    )
    yield "`Linear.predict`", partial(problem.predict, w, X), "NumPy", lambda: X @ w > 0

    A = np.eye(d) + np.einsum("ij,ik->ijk", X[:2000], X[:2000])
    yield (
        "`solve(Quadratic)`",
        lambda: rs.solve(rs.Quadratic(A, X[:2000])),
        "NumPy",
        lambda: np.linalg.solve(A.mean(axis=0), X[:2000].mean(axis=0)),
    )

    def value(w, i):
        return np.logaddexp(0, -signs[i] * (X[i] @ w)) + 0.005 * w @ w

    def gradient(w, i):
        return (special.expit(X[i] @ w) - y[i]) * X[i] + 0.01 * w

    def mean(function):
        return lambda w: np.mean([function(w, i) for i in range(min(n, 2000))], axis=0)

    custom = rs.Custom(min(n, 2000), d, gradient, value)
    yield (
        "`solve(Custom)`, in Python",
        partial(rs.solve, custom),
        "SciPy's L-BFGS",
        partial(optimize.minimize, mean(value), 0 * w, jac=mean(gradient), method="L-BFGS-B"),
    )


def estimators(X, y):
    frame = pd.DataFrame(X).add_prefix("x")
    labels = pd.Series(np.array(["no", "yes"])[y])
    thin = sparse.csr_array(X * (X > 1))
    ours, peer = ShuffleClassifier(alpha=1 / len(y)), linear_model.LogisticRegression()
    for work, method, data in [
        ("`fit` of a data frame", "fit", (frame, labels)),
        ("`predict` of a data frame", "predict", (frame,)),
        ("`fit` of sparse rows", "fit", (thin, y)),
        ("`predict` of sparse rows", "predict", (thin,)),
        ("`score`", "score", (X, y)),
    ]:
        calls = [partial(getattr(model, method), *data) for model in (ours, peer)]
        yield f"A classifier's {work}", calls[0], "`LogisticRegression`", calls[1]
    ours, peer = ShuffleRegressor(alpha=1 / len(y)), linear_model.Ridge()
    yield (
        "A regressor's `fit` of a data frame",
        partial(ours.fit, frame, y),
        "`Ridge`",
        partial(peer.fit, frame, y),
    )
    ours, peer = ShuffleMLPClassifier(max_iter=1), neural_network.MLPClassifier(max_iter=1)
    calls = [partial(model.fit(X[:300], y[:300]).predict_proba, X) for model in (ours, peer)]
    yield "A network's `predict_proba`", calls[0], "`MLPClassifier`", calls[1]


def files(X, y):
    towns = np.random.default_rng(0).choice(["Ely", "York", "Bath"], len(y))
    table = pd.DataFrame(X[:, :10].round(4)).add_prefix("x").assign(town=towns, sold=y)
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")
    datasets.dump_svmlight_file((X * (X > 1)).round(4), y, "table.svm", zero_based=False)
    for kind, read in ("csv", partial(pd.read_csv, engine="pyarrow")), ("parquet", pd.read_parquet):
        path = f"table.{kind}"
        yield (
            f"`data.read` of {path}",
            partial(rs.data.read, path),
            "pandas, then encoders",
            lambda path=path, read=read: encoder().fit_transform(read(path)),
        )
    yield (
        "`data.read` of LIBSVM text",
        partial(rs.data.read, "table.svm"),
        "`load_svmlight_file`",
        partial(datasets.load_svmlight_file, "table.svm"),
    )

    yield (
        "`data.open` of table.csv",
        partial(rs.data.open, "table.csv"),
        "`data.read`",
        partial(rs.data.read, "table.csv"),
    )

    rows = table.drop(columns="sold")
    model = rs.fit(table, alpha=1e-4)
    pipeline = make_pipeline(encoder(), linear_model.LogisticRegression()).fit(rows, y)
    yield (
        "`Model.predict`",
        partial(model.predict, rows),
        "a pipeline",
        partial(pipeline.predict, rows),
    )

    def by_pickle():
        Path("pipeline").write_bytes(pickle.dumps(pipeline))
        pickle.loads(Path("pipeline").read_bytes())

    yield (
        "`Model.save`, then `load`",
        lambda: (model.save("model"), rs.load("model")),
        "pickle",
        by_pickle,
    )
    script = SCRIPT + "pd.DataFrame(model.predict_proba(table)).to_csv('out.csv')"
    yield (
        "`reshuffle predict`",
        command("predict model table.csv"),
        "a script",
        process("-c", script),
    )
    script = SCRIPT + "y = table.pop('sold'); model.fit(table, y)"
    yield (
        "`reshuffle fit`",
        command("fit table.csv --alpha 1e-4 --out model"),
        "a script",
        process("-c", script),
    )


def encoder():
    return make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())


def analyses(X, y):
    problem = partial(rs.Linear, X, y, "logistic", l2=0.01, intercept=False)
    run = {"order": "reshuffle", "schedule": 1e-3, "epochs": 20}
    solve = partial(rs.solve, problem(), **run)
    yield (
        "`theory.constants`",
        lambda: rs.theory.constants(problem()),
        "`eigvalsh(X'X)`",
        lambda: np.linalg.eigvalsh(X.T @ X),
    )
    yield "`theory.guarantee`", lambda: rs.theory.guarantee(problem(), **run), "the run", solve
    yield "`theory.diagnose`", lambda: rs.theory.diagnose(problem(), **run), "the run", solve
    yield "`theory.plan`", lambda: rs.theory.plan(problem(), 1e-4), "the run", solve
    yield (
        "`compare`, four orders",
        partial(rs.compare, problem(), schedules=1e-3, seeds=1, epochs=20, forecast=False),
        "four runs",
        lambda: [solve() for _ in range(4)],
    )
    found = rs.compare(problem(), schedules=1e-3, seeds=1, epochs=4, forecast=False)
    yield "`Comparison.plot`", partial(found.plot, "figure.png"), "Matplotlib", plain_figure
    yield (
        "`solve` with a checkpoint",
        lambda: (solve(checkpoint="run"), Path("run").unlink()),
        "without",
        solve,
    )


def plain_figure():
    figure = Figure(figsize=(14, 4.4), layout="constrained")
    for axes in figure.subplots(1, 3):
        axes.loglog(range(1, 5), np.geomspace(1, 1e-6, 16).reshape(4, 4), label=list("abcd"))
        axes.legend()
    figure.savefig("figure.png", dpi=150)


def orders(X, y):
    n = 10 * len(y)
    shuffle = partial(np.random.default_rng(0).permutation, n)
    for order in rs.orders.Block(100, 4), rs.orders.Window(100), rs.orders.Replacement():
        yield (
            f"`{order!r}` of ten times the rows",
            lambda order=order: order.indices(n, 0, 1)[:],
            "`permutation`",
            shuffle,
        )


def pytorch(X, y):
    rows, targets = torch.tensor(X[:2000], dtype=torch.float32), torch.tensor(y[:2000])
    module = torch.nn.Linear(X.shape[1], 2)
    loss = torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(module.parameters(), 0.01)

    def epoch():
        for batch in torch.randperm(len(rows)).split(8):
            optimizer.zero_grad()
            loss(module(rows[batch]), targets[batch]).backward()
            optimizer.step()

    problem = rs.torch.ModuleProblem(module, loss, rows, targets)
    ours = partial(rs.solve, problem, schedule=0.01, epochs=1, batch_size=8)
    yield "An epoch of a `ModuleProblem`", ours, "a training loop", epoch
    peer = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: 1 / (k + 1))
    ours = rs.torch.ShuffleLR(optimizer, rs.schedules.Polynomial(0.01), steps_per_epoch=len(y))
    yield "`ShuffleLR.step`", ours.step, "`LambdaLR`", peer.step


def process(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def command(line):
    return process("-m", "reshuffle", *line.split())


def clock():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(call):
    """The least time of at least two calls, of which the first may compile."""
    times = []
    while len(times) < 2 or sum(times[1:]) < 0.03:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def timed(suite, n, d):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, d))
    y = 1 * (X[:, :3].sum(axis=1) + rng.logistic(size=n) > 0)
    return [(work, seconds(ours), name, seconds(peer)) for work, ours, name, peer in suite(X, y)]


def measure():
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder, chdir(folder):
        for suite in problems, estimators, files, analyses, orders, pytorch:
            for pair in zip(*(timed(suite, *size) for size in SIZES), strict=True):
                (work, _), ours, (name, _), peer = zip(*pair, strict=True)
                ours_shown, peer_shown = ("; ".join(map(duration, times)) for times in (ours, peer))
                ratios = "; ".join(f"{ratio:.2g}x" for ratio in np.divide(peer, ours))
                yield Row(work, ours_shown, f"{name}: {peer_shown}", ratios)
