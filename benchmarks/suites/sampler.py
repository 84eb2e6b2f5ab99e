"""Orders and the PyTorch sampler.

A sampler's epoch is every index of rank 0, drawn as Python integers and thrown away. The first
index includes making the sampler; its memory is the peak that `tracemalloc` sees. Orders are
made as the solver asks for them: one long epoch in pieces, or many short ones at once.
"""

import tracemalloc
from collections import deque
from functools import partial

import numpy as np
from torch.utils.data import DistributedSampler

from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle.orders import Reshuffle
from reshuffle.torch import ShuffleSampler


def first_index():
    return next(iter(ShuffleSampler(10**10)))


def in_pieces(n, piece=2**16):
    visit = Reshuffle().indices(n, 0, 0)
    for start in range(0, n, piece):
        visit[start : start + piece]


def measure():
    (seconds,) = best_times(first_index)
    yield Row("First index, n = 1e10", duration(seconds), goal="10 ms", met=seconds < 0.01)
    tracemalloc.start()
    first_index()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("Its memory", f"{peak / 1e6:.2g} MB", goal="10 MB", met=peak < 10e6)

    data = range(10**7)
    for ranks, goal in ((1, 1), (8, 3)):
        samplers = (
            kind(data, num_replicas=ranks, rank=0) for kind in (ShuffleSampler, DistributedSampler)
        )
        ours, peer = best_times(*(partial(deque, s, maxlen=0) for s in samplers), repeats=3)
        yield speedup(
            f"An epoch, n = 1e7, world size {ranks}", ours, "DistributedSampler", peer, goal
        )

    rng = np.random.default_rng(0)
    ours, peer = best_times(partial(in_pieces, 10**7), partial(rng.permutation, 10**7), repeats=3)
    yield speedup("One order, n = 1e7", ours, "NumPy `permutation`", peer)
    for n in (64, 1000):
        rows = np.tile(np.arange(n), (1000, 1))
        ours, peer = best_times(
            partial(Reshuffle().stack, n, 0, range(1000)),
            partial(rng.permuted, rows, axis=1, out=rows),
        )
        yield speedup(f"1000 orders, n = {n}", ours, "NumPy `permuted`", peer)
