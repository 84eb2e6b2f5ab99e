"""From a file to a model.

A CSV file of 200 MB, with twenty columns of numbers and four of categories. Each side is a whole
process that fits all rows, then four fifths of them for a held-out accuracy. The peer is pandas and
a scikit-learn pipeline at the same penalty, with the best of its solvers and CSV engines.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup

ROWS = 1_000_000
PEER = """
import sys
import numpy as np, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

path, solver, engine = sys.argv[1:]
table = pd.read_csv(path, engine=engine)
y = (table.pop("sold") == "yes").to_numpy()
numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
X = make_column_transformer(
    (numbers, make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore"),
).fit_transform(table)
model = LogisticRegression(C=1e4 / len(y), solver=solver, warm_start=True).fit(X, y)
held = np.arange(len(y)) % 5 == 0
print(model.set_params(C=1e4 / (~held).sum()).fit(X[~held], y[~held]).score(X[held], y[held]))
"""


def write_table(path):
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((ROWS, 20))
    margin = numbers @ rng.normal(0, 0.4, 20)
    table = pd.DataFrame((numbers * np.geomspace(1, 1000, 20)).round(4)).add_prefix("x")
    for name in table.columns[::5]:
        table.loc[rng.random(ROWS) < 0.03, name] = np.nan
    for name, levels in ("region", 12), ("shop", 8), ("plan", 4), ("device", 3):
        codes = rng.integers(levels, size=ROWS)
        margin += rng.normal(0, 0.5, levels)[codes]
        table[name] = np.array([f"{name} {k}" for k in range(levels)])[codes]
    table["sold"] = np.where(margin + rng.logistic(size=ROWS) > 0, "yes", "no")
    table.to_csv(path, index=False)


def measure():
    printed = {}

    def process(name, *args):
        def run():
            command = [sys.executable, *map(str, args)]
            printed[name] = subprocess.run(command, check=True, capture_output=True).stdout

        return run

    with TemporaryDirectory() as folder:
        path, model = Path(folder, "table.csv"), Path(folder, "model")
        write_table(path)
        setups = [("lbfgs", "pyarrow"), ("newton-cholesky", "c"), ("lbfgs", "c")]
        peers = {setup: process("peer", "-c", PEER, path, *setup) for setup in setups}
        ours = process(
            "ours", "-m", "reshuffle", "fit", path, "--alpha", 1e-4, "--out", model, "--json"
        )
        seconds, *others = best_times(ours, *peers.values(), repeats=2)
        size = f"{path.stat().st_size / 1e6:.0f} MB"
        trained, record = rs.load(model), pd.read_csv(path, nrows=1).to_dict("records")[0]
    peer, (solver, engine) = min(zip(others, peers, strict=True))
    work = f"{size} to a scored model"
    yield speedup(work, seconds, f"pandas ({engine} engine) and {solver}", peer)
    accuracy, theirs = json.loads(printed["ours"])["held_out"]["accuracy"], float(printed["peer"])
    yield Row("Held-out accuracy", f"{accuracy:.4f}", f"{theirs:.4f}")
    (hundred,) = best_times(lambda: [trained.predict(record) for _ in range(100)])
    yield Row("`Model.predict` on one record", duration(hundred / 100))
