"""Streams.

One pass of `partial_fit` under the logistic loss, with each library's defaults, scored on a
held-out fifth of the rows. The clicks are made up: 300,000 rows of one level from each of 10 or 30
fields, hashed into 2^20 columns. Vowpal Wabbit reads its own binary cache in one call, and fits
each class against the rest. It has no penalty, so `penalty=None` is scored too: on sector, even the
exact optimum under the default penalty has a higher log loss than Vowpal Wabbit.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import vowpalwabbit
from scipy import sparse, special
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

from benchmarks import sets
from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle.sklearn import ShuffleClassifier

WIDTH = 2**20


def clicks(fields, n=300_000):
    """Fields have from 5 to a million levels, of Zipf-like frequency."""
    rng = np.random.default_rng(0)
    levels = (np.geomspace(5, 1e6, fields) ** rng.random((n, fields))).astype(int)
    columns = rng.integers(WIDTH, size=2**21)[(levels + 30_011 * np.arange(fields)) % 2**21]
    starts = np.arange(0, n * fields + 1, fields)
    X = sparse.csr_matrix((np.ones(n * fields), columns.ravel(), starts), (n, WIDTH))
    X.sum_duplicates()
    z = X @ rng.normal(0, 1.5 / fields**0.5, WIDTH)
    return X, (z - z.mean() - 2 + rng.logistic(size=n) > 0).astype(int)


def sector():
    X, y = sets.libsvm("sector.scale.bz2")
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], np.unique(y, return_inverse=True)[1][order]


def in_batches(X, y, size):
    return [(X[at : at + size], y[at : at + size]) for at in range(0, len(y), size)]


def one_pass(make, batches, classes):
    model = make(random_state=0)
    for X, y in batches:
        model.partial_fit(X, y, classes=classes)
    return model


def write_examples(path, X, y, classes):
    dump_svmlight_file(X, y + 1 if classes > 2 else 2 * y - 1, str(path))
    path.write_text("".join(line.replace(" ", " | ", 1) for line in path.open()))


def wabbit(options):
    workspace = vowpalwabbit.Workspace(f"--quiet --loss_function logistic {options}")
    workspace.run_parser()
    workspace.finish()


def against_wabbit(train, test, classes, folder):
    """A function that makes its pass, and its probabilities for the test rows."""
    write_examples(folder / "train", *train, classes)
    write_examples(folder / "test", *test, classes)
    shape = "-b 20" if classes == 2 else f"-b 23 --oaa {classes}"
    wabbit(f"{shape} -d {folder}/train -k --cache_file {folder}/cache -f {folder}/model")
    wabbit(f"-t -i {folder}/model -d {folder}/test -r {folder}/margins")
    lines = (folder / "margins").read_text().splitlines()
    z = np.array([[float(cell.split(":")[-1]) for cell in line.split()] for line in lines])
    chances = special.expit(z if classes > 2 else np.hstack([-z, z]))
    again = partial(wabbit, f"{shape} --cache_file {folder}/cache")
    return again, chances / chances.sum(axis=1, keepdims=True)


def compare(name, X, y, size):
    cut, classes = len(y) * 4 // 5, np.unique(y)
    train, test = (X[:cut], y[:cut]), (X[cut:], y[cut:])
    run = partial(one_pass, batches=in_batches(*train, size), classes=classes)
    ours, sgd = partial(run, ShuffleClassifier), partial(run, partial(SGDClassifier, "log_loss"))
    with TemporaryDirectory() as folder:
        theirs, chances = against_wabbit(train, test, len(classes), Path(folder))
        seconds = best_times(ours, sgd, theirs, repeats=3)
    work = f"{name}, batch {size:,}"
    yield speedup(work, seconds[0], "`SGDClassifier`", seconds[1])
    yield speedup("The same", seconds[0], "Vowpal Wabbit", seconds[2])
    yield Row(
        "Accuracy", f"{ours().score(*test):.4f}", f"`SGDClassifier`: {sgd().score(*test):.4f}"
    )
    peer = log_loss(test[1], chances, labels=classes)
    for penalty in "l2", None:
        model = run(partial(ShuffleClassifier, penalty=penalty))
        loss = log_loss(test[1], model.predict_proba(test[0]), labels=classes)
        cells = f"{loss:.4f}", f"Vowpal Wabbit: {peer:.4f}", f"{loss / peer - 1:+.1%}"
        yield Row(f"Log loss, `penalty={penalty!r}`", *cells)


def single_rows():
    batches = in_batches(*clicks(30, n=500), 1)
    kinds = ShuffleClassifier, partial(SGDClassifier, "log_loss")
    ours, peer = best_times(
        *(partial(one_pass, kind, batches, [0, 1]) for kind in kinds), repeats=2
    )
    cells = duration(ours / 500), f"`SGDClassifier`: {duration(peer / 500)}", f"{peer / ours:.3g}x"
    return Row("A single row of 30 fields", *cells)


def measure():
    for fields in 10, 30:
        yield from compare(f"Clicks of {fields} fields", *clicks(fields), 1000)
    yield from compare("sector, 105 classes", *sector(), 200)
    yield single_rows()
