"""Linear fits, drawn at random.

`benchmarks/draws.py` draws ordinary problems: 100 to 500,000 rows, 5 to 5,000 columns and 2 to
1,000 classes, with at most 20 million entries; raw, standardised or unit rows; independent or
correlated columns; float32 or float64; dense or sparse; nine losses under L2, L1 or both. A quarter
are real sets. No tuning has seen the seeds used here. Our time is from the arrays to a gap at the
default `tol`.
The peer is the fastest solver of scikit-learn, glum, skglm, Cyanure and Snap ML on the same
arrays, at the loosest power of ten that gives an error of 1e-6, with no proof. Where none finishes,
the time that they were given counts as theirs, but at most 8 times ours.
`python -m benchmarks.suites.random_fits FIRST LAST` races other seeds, and prints every row.
"""

import logging
import sys
import warnings
from statistics import geometric_mean
from typing import NamedTuple

from scipy import sparse

from benchmarks.draws import draw
from benchmarks.harness import Row
from benchmarks.racing import HEAD_START, Outcome, race

SEEDS = range(9400, 9520)
SHOWN = 4


class Entry(NamedTuple):
    ratio: float
    name: str
    outcome: Outcome
    groups: tuple


def entries(seeds):
    warnings.simplefilter("ignore")
    logging.disable()
    for seed in seeds:
        name, X, y, settings = draw(seed)
        outcome = race(X, y, settings)
        print(seed, *outcome.row(name), sep=" | ", file=sys.stderr, flush=True)
        groups = (
            "All",
            "Sparse" if sparse.issparse(X) else "Dense",
            "Many classes" if settings["loss"] == "multinomial" else "One output",
            "The peer takes " + ("under 5 ms" if outcome.theirs < 5e-3 else "5 ms or more"),
        )
        ratio = outcome.ratio if outcome.peer else min(outcome.ratio, HEAD_START)
        yield Entry(ratio, name, outcome, groups)


def measure(seeds=SEEDS):
    ranked = sorted(entries(seeds))
    for group in sorted({group for entry in ranked for group in entry.groups}):
        ratios = [entry.ratio for entry in ranked if group in entry.groups]
        result = f"{geometric_mean(ratios):.3g}x, at worst {min(ratios):.2g}x"
        yield Row(f"**{group}: geometric mean of {len(ratios)}**", "", "", result)
    for entry in ranked[:SHOWN]:
        yield entry.outcome.row(f"Among the worst: {entry.name}")
    yield ranked[len(ranked) // 2].outcome.row(f"The median: {ranked[len(ranked) // 2].name}")


if __name__ == "__main__":
    for row in measure(range(*map(int, sys.argv[1:]))):
        print(*row, sep=" | ")
