"""Data larger than memory.

A CSV file of 40 columns, sorted by class, and the same rows ten times over. Memory is the peak of
the whole `reshuffle fit` process, beside a fit on 1000 rows. F is compared with a fit in memory at
the same penalty. Epochs are of plain SGD, from the page cache. The cluster is local, on the longer
file.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle.distributed import Cluster, connect

CORES = 2
ROWS, COLUMNS, BUDGET = 700_000, 40, 20
# The peak that `getrusage` reports of a child includes its parent's.
MEASURED = """
import atexit, re, sys
from reshuffle.cli import main
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
main()
"""


def write_files(folder):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS)).round(4)
    table = pd.DataFrame(X).add_prefix("x")
    table["y"] = (X @ rng.normal(0, 0.3, COLUMNS) + rng.logistic(size=ROWS) > 0).astype(int)
    table[:1000].to_csv(folder / "tiny.csv", index=False)
    classes = [part.to_csv(index=False, header=False) for _, part in table.groupby("y")]
    for name, copies in ("short.csv", 1), ("long.csv", 10):
        with (folder / name).open("w") as file:
            print(*table.columns, sep=",", file=file)
            file.writelines(text for text in classes for _ in range(copies))


def fit(path, *options):
    """The report of `reshuffle fit`, and its peak in MB."""
    command = [sys.executable, "-c", MEASURED, "fit", path, "--json", *options]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return json.loads(done.stdout), int(done.stderr.split()[-1]) * 1024 / 1e6


def memory(folder):
    fit(folder / "tiny.csv")  # compiles
    _, tiny = fit(folder / "tiny.csv")
    _, peak = fit(folder / "short.csv")
    yield Row("The shorter file in memory", f"{peak:.0f} MB")
    for path in folder / "short.csv", folder / "long.csv":
        report, peak = fit(path, "--memory", f"{BUDGET}MB", "--cache", folder / "cache")
        work, extra = f"{path.stat().st_size / 1e6:,.0f} MB in a budget of {BUDGET}MB", peak - tiny
        whole, _ = fit(folder / "short.csv", "--alpha", str(report["alpha"]))
        error = abs(report["objective"] / whole["objective"] - 1)
        result = f"{extra:+.0f} MB; F within {error:.0e}"
        yield Row(work, f"{peak:.0f} MB", f"tiny fit: {tiny:.0f} MB", result)


def epoch_seconds(*problems):
    def epoch(problem):
        # Many, since the threads of BLAS spin on for a while after F is evaluated at the start.
        return rs.solve(problem, schedule=1e-3, epochs=10, record=10).history["seconds"][-1] / 10

    return np.min([[epoch(problem) for problem in problems] for _ in range(3)], axis=0)


def epochs(folder):
    path, cores = folder / "short.csv", os.sched_getaffinity(0)
    data = rs.data.read(path)
    in_memory = rs.Linear(data.X, data.y, "logistic", 1e-4)
    for budget, used in ("200MB", 2), ("200MB", 1), ("20MB", 2):
        os.sched_setaffinity(0, sorted(cores)[:used])  # the reader's thread inherits it
        store = rs.data.open(path, memory=budget, cache=folder / "cache")
        ours, peer = epoch_seconds(rs.Linear(store, loss="logistic", l2=1e-4), in_memory)
        os.sched_setaffinity(0, cores)
        work = f"An epoch from a store, {budget}, {used} core{'s' * (used > 1)}"
        cells = duration(ours), f"in memory: {duration(peer)}", f"{ours / peer:.2f}x the time"
        yield Row(work, *cells)


def on_cluster(problem, count):
    """The seconds of a fit, and those of an empty round."""
    with connect(count) as client:
        method = Cluster(client)
        shards = method.place(problem, seed=0).objective.blocks
        return best_times(
            lambda: rs.solve(problem, method=method),
            lambda: shards.each(lambda shard: 0.0),
            repeats=2,
        )


def workers(folder):
    store = rs.data.open(folder / "long.csv", memory="200MB", cache=folder / "cache")
    problem = rs.Linear(store, loss="logistic", l2=1e-4)
    slow, _ = on_cluster(problem, 1)
    fast, empty = on_cluster(problem, 2)
    yield speedup("A certified fit on two workers", fast, "one worker", slow)
    yield Row("An empty round", duration(empty))


def measure():
    with TemporaryDirectory() as name:
        write_files(folder := Path(name))
        for part in memory, epochs, workers:
            yield from part(folder)
