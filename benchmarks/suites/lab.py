"""GraB, momentum, extensions and comparisons.

Times are for one epoch, without evaluations of F. `Sarah` and `HardestFirst` are the examples in
[Extending](extending.md). The last rows time whole calls of `compare`, with a given step.
"""

import ast
import re
from functools import partial
from pathlib import Path

import numpy as np

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, best_times, duration, speedup

CORES = 2
GUIDE = Path(__file__).parents[2] / "docs" / "extending.md"


def logistic(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) / np.sqrt(d)
    return rs.Linear(X, X[:, 0] + rng.normal(size=n) / np.sqrt(d) > 0, "logistic", l2=1e-4)


def guide_classes():
    """What the guide defines, without the runs that it makes."""
    code = ast.parse("".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)))
    kinds = ast.Import | ast.ImportFrom | ast.ClassDef
    code.body = [statement for statement in code.body if isinstance(statement, kinds)]
    exec(compile(code, str(GUIDE), "exec"), names := {"__name__": __name__})
    return names


def cost(name, problem, against=None, **changes):
    """`against` gives the options of the peer, which by default is reshuffled SGD."""

    def epoch(options):
        run = rs.solve(problem, schedule=1e-3, epochs=10, record=10, **options)
        return run.history["seconds"][-1] / 10

    def label(options):
        (part,) = options.values()
        return f"`{part if isinstance(part, str) else type(part).__name__}`"

    ours, peer = np.min([(epoch(changes), epoch(against or {})) for _ in range(5)], axis=0)
    return Row(
        f"{label(changes)}, {name}",
        duration(ours),
        f"{label(against) if against else 'SGD'}: {duration(peer)}",
        f"{ours / peer:.2g}x the time",
    )


def extensions(problems):
    guide = guide_classes()
    a9a = rs.Linear(*sets.libsvm("a9a.gz"), "logistic", l2=1e-4)
    for name, problem in {**problems, "a9a": a9a}.items():
        yield cost(name, problem, {"method": "svrg"}, method=guide["Sarah"]())
        yield cost(name, problem, {"order": "grab"}, order=guide["HardestFirst"]())


def measure():
    diabetes = rs.data.read("diabetes")
    problems = {f"dense {n} x {d}": logistic(n, d) for n, d in [(200000, 54), (20000, 1000)]}
    for name, problem in problems.items():
        yield cost(name, problem, order="grab")
    for method in ("momentum", "adam"):
        yield cost("dense 200000 x 54", problems["dense 200000 x 54"], method=method)
    yield from extensions(problems)
    network = rs.MLP(diabetes.X, diabetes.y)

    for name, problem, epochs in [
        ("dense 200000 x 54", problems["dense 200000 x 54"], 20),
        ("10-300-100-1", network, 300),
    ]:
        call = partial(rs.compare, problem, "reshuffle", 0.005, seeds=8, epochs=epochs)
        two, one = best_times(partial(call, threads=2), partial(call, threads=1), repeats=3)
        yield speedup(f"Eight seeds on two threads, {name}", two, "one thread", one)
