"""`python -m benchmarks [SUITE ...]` measures the suites and rewrites their part of the page.

A suite is a module in `suites/` with a `measure()` that yields rows. The first line of its
docstring is its heading, and the rest is its method. It gets one core unless it sets `CORES`.
"""

import ast
import os
import platform
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile

SUITES = Path(__file__).parent / "suites"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
INTRODUCTION = """# Benchmarks

`make bench` regenerates this page; `python -m benchmarks SUITE` regenerates one section. Both sides
of a ratio are measured in the same run, warm, on the same work. Ratios carry over to other
machines; times do not.

Measured on {processor}, {cores} cores, Python {python}.
"""


def section(name):
    module = ast.parse((SUITES / f"{name}.py").read_text())
    cores = next(
        (node.value.value for node in module.body if ast.unparse(node).startswith("CORES =")), 1
    )
    # Pinned before the suite imports NumPy or JAX, which size their thread pools at that time.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    heading, _, method = ast.get_docstring(module).partition("\n")
    print(f"## {heading.rstrip('.')}\n\n{method.strip()} (Suite `{name}`.)\n")
    print("| Work | reshuffle | Against | Result |\n|---|---|---|---|")
    for row in import_module(f"benchmarks.suites.{name}").measure():
        line = f"| {' | '.join(row)} |"
        print(line)
        print(line, file=sys.stderr, flush=True)


def main(names):
    known = sorted(file.stem for file in SUITES.glob("[!_]*.py"))
    if unknown := set(names) - set(known):
        raise SystemExit(f"unknown suites {sorted(unknown)}; choose from {', '.join(known)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    introduction = INTRODUCTION.format(
        processor=processor[1] if processor else platform.machine(),
        cores=os.cpu_count(),
        python=platform.python_version(),
    )
    for name in names or known:
        command = [sys.executable, "-c", f"import benchmarks.__main__ as b; b.section({name!r})"]
        with TemporaryFile("w+") as output:  # a pipe would wait for any process that a peer left
            subprocess.run(command, check=True, stdout=output)
            output.seek(0)
            measured = output.read()
        old = re.split(r"\n(?=## )", PAGE.read_text())[1:] if PAGE.exists() else []
        sections = {re.search(r"Suite `(\w+)`", text)[1]: text for text in [*old, measured]}
        PAGE.write_text("\n".join([introduction, *(sections[k] for k in known if k in sections)]))


if __name__ == "__main__":
    main(sys.argv[1:])
