"""Orders and the PyTorch samplers.

A sampler's epoch is every index of rank 0, drawn as Python integers and thrown away. The first
index and the weighted epoch, whose weights are log-normal, include making the sampler. Memory is
the peak that `tracemalloc` sees. The stream's shards hold 500 to 1500 samples.
"""

import tracemalloc
from collections import deque
from functools import partial

import numpy as np
import torch
from torch.utils.data import DistributedSampler, WeightedRandomSampler

from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle.orders import Block, Reshuffle
from reshuffle.torch import MixtureSampler, ShardStream, ShuffleSampler

HUGE = {
    "`ShuffleSampler`": lambda: ShuffleSampler(10**10),
    "a mixture of 10 sources": lambda: MixtureSampler([10**9] * 10, range(1, 11)),
}


def first_index(make):
    return next(iter(make()))


def in_pieces(n, piece=2**16):
    visit = Reshuffle().indices(n, 0, 0)
    for start in range(0, n, piece):
        visit[start : start + piece]


def weighted_epoch(kind, weights):
    if kind is ShuffleSampler:
        deque(ShuffleSampler(len(weights), weights=weights), maxlen=0)
    else:
        deque(WeightedRandomSampler(weights, len(weights)), maxlen=0)


def stream_reads(sizes, ranks):
    reads = []

    def read(shard):
        reads.append(shard)
        return range(sizes[shard])

    for rank in range(ranks):
        deque(ShardStream(sizes, read, num_replicas=ranks, rank=rank), maxlen=0)
    return len(reads)


def block_reads(n, size, ranks):
    """Each rank reads every block that it draws from, once."""
    samplers = (ShuffleSampler(n, Block(size, 8), 0, ranks, rank) for rank in range(ranks))
    return sum(len({index // size for index in sampler}) for sampler in samplers)


def measure():
    for name, make in HUGE.items():
        (seconds,) = best_times(partial(first_index, make))
        tracemalloc.start()
        first_index(make)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Row(f"First index of {name}, n = 1e10", f"{duration(seconds)}, {peak / 1e6:.2g} MB")

    data = range(10**7)
    for ranks in (1, 8):
        samplers = (
            kind(data, num_replicas=ranks, rank=0) for kind in (ShuffleSampler, DistributedSampler)
        )
        ours, peer = best_times(*(partial(deque, s, maxlen=0) for s in samplers), repeats=3)
        yield speedup(f"An epoch, n = 1e7, world size {ranks}", ours, "DistributedSampler", peer)

    rng = np.random.default_rng(0)
    weights = torch.from_numpy(rng.lognormal(size=10**7))
    kinds = ShuffleSampler, WeightedRandomSampler
    ours, peer = best_times(*(partial(weighted_epoch, kind, weights) for kind in kinds), repeats=2)
    yield speedup("A weighted epoch, n = 1e7", ours, "WeightedRandomSampler", peer)

    shards = 128
    sizes = rng.integers(500, 1500, shards)
    ours = stream_reads(sizes, 8) / shards
    peer = block_reads(shards * 1000, 1000, 8) / shards
    work = f"Reads of each of {shards} shards by `ShardStream`, world size 8"
    yield Row(work, f"{ours:.2f}", f"Block: {peer:.2f}", f"{peer / ours:.3g}x")

    ours, peer = best_times(partial(in_pieces, 10**7), partial(rng.permutation, 10**7), repeats=3)
    yield speedup("One order, n = 1e7", ours, "NumPy `permutation`", peer)
