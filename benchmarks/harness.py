"""What all suites share: timing, the rows of a table, and where the real data is."""

import os
import time
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    """One line of a suite's table."""

    work: str
    ours: str
    peer: str = ""
    result: str = ""


def best_times(*contenders, repeats=5):
    """The best seconds of each callable, after a warm-up. Turns alternate, so noise hits all."""
    for contender in contenders:
        contender()
    best = [float("inf")] * len(contenders)
    for _ in range(repeats):
        for place, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[place] = min(best[place], time.perf_counter() - start)
    return best


def cpu_times(*contenders, repeats=2):
    """The least CPU seconds of each callable, in alternating turns. They must be warm already."""
    best = [float("inf")] * len(contenders)
    for _ in range(repeats):
        for place, contender in enumerate(contenders):
            start = time.process_time()
            contender()
            best[place] = min(best[place], time.process_time() - start)
    return best


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def speedup(work, ours, peer_name, peer):
    """A row that gives the peer's seconds over ours."""
    return Row(work, duration(ours), f"{peer_name}: {duration(peer)}", f"{peer / ours:.3g}x")


def data_folder():
    if "RESHUFFLE_DATA" not in os.environ:
        raise SystemExit("set RESHUFFLE_DATA to the folder of data sets (see CONTRIBUTING.md)")
    return Path(os.environ["RESHUFFLE_DATA"])
