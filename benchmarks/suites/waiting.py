"""Waiting times.

Whole processes, on two cores. A cold one starts with an empty compile cache, as after installing.
First fits are set beside a process that fits the sparse rows with `LogisticRegression`.
"""

import compileall
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import reshuffle
from benchmarks.harness import Row, best_times, duration

CORES = 2
DATA = "import numpy as np, reshuffle as rs; X = np.random.default_rng(0).normal(size=(1000, 5)); "
SPARSE = "import scipy.sparse as s; S = s.random_array((1000, 2000), density=0.01); "
SPARSE += "y = X[:, 0] > 0; "
PEER = "from sklearn.linear_model import LogisticRegression as Model; Model().fit(S, y)"
FIRST_FITS = {
    "a small linear model": "rs.solve(rs.Linear(X, X[:, 0] > X[:, 1], 'logistic', l2=1e-3))",
    "a sparse one": "rs.solve(rs.Linear(S, y, 'logistic', l2=1e-3))",
    "a sparse one by an estimator": "rs.sklearn.ShuffleClassifier().fit(S, y)",
    "a network": "rs.solve(rs.MLP(X, X[:, 0]), schedule=0.005, epochs=10)",
    "a network by an estimator": "rs.sklearn.ShuffleMLPClassifier(random_state=0).fit(X, y)",
}
DEMO = (
    "compare diabetes --alpha 0.1 --order replacement,once,reshuffle --schedule designed "
    "--epochs 16,32,64,128,256,512,1024 --seeds 10"
)
ESTIMATORS = (
    "from reshuffle.sklearn import ShuffleClassifier as Model",
    "from sklearn.linear_model import LogisticRegression as Model",
)
SMALL_FIT = "; import sklearn.datasets as d; Model().fit(*d.make_classification(random_state=0))"


def small_fit():
    """Both packages' bytecode is compiled, as pip leaves it."""
    compileall.compile_dir(Path(reshuffle.__file__).parent, quiet=1)
    commands = ([sys.executable, "-c", estimator + SMALL_FIT] for estimator in ESTIMATORS)
    ours, peer = best_times(*(partial(subprocess.run, line, check=True) for line in commands))
    cells = duration(ours), f"scikit-learn: {duration(peer)}", f"{ours / peer:.2f}x the time"
    return Row("One small fit of an estimator, warm", *cells)


def wait(cache, *arguments):
    with TemporaryDirectory() as folder:
        environment, start = {**os.environ, "NUMBA_CACHE_DIR": cache}, time.perf_counter()
        options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
        subprocess.run([sys.executable, *arguments], **options)
        return time.perf_counter() - start


def first_fit(name, script):
    turns = []
    for _ in range(2):
        with TemporaryDirectory() as cache:
            turns.append([wait(cache, "-c", DATA + SPARSE + fit) for fit in (PEER, script, script)])
    peer, cold, warm = map(min, zip(*turns, strict=True))
    against = f"scikit-learn: {duration(peer)}"
    for work, ours in (f"First fit of {name}, cold", cold), ("The same, warm", warm):
        yield Row(work, duration(ours), against, f"{ours / peer:.2f}x the time")


def measure():
    yield small_fit()
    for name, script in FIRST_FITS.items():
        yield from first_fit(name, script)
    with TemporaryDirectory() as cache:
        for command, state in [
            (DEMO, "cold"),
            ("reproduce nguyen-tran", "warm"),
            ("reproduce ahn-sra", "cold"),
        ]:
            name = "The command of `make demo`" if command == DEMO else f"`{command}`"
            seconds = wait(cache, "-m", "reshuffle", *command.split())
            yield Row(f"{name}, {state}", duration(seconds))
