"""Orders and the PyTorch samplers.

A sampler's epoch is every index of rank 0, drawn as Python integers and thrown away. The first
index and the weighted epoch, whose weights are log-normal, include making the sampler. Memory is
the peak that `tracemalloc` sees. The stream's shards hold 500 to 1500 samples. Lengths are
log-normal, with a median of 150 and a sigma of 0.8. Mixing is that of the classes in windows of 64.
"""

import tracemalloc
from collections import deque
from functools import partial

import numpy as np
import torch
from torch.utils.data import DistributedSampler, WeightedRandomSampler
from transformers.trainer_pt_utils import LengthGroupedSampler

from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle.orders import Block, Reshuffle
from reshuffle.torch import LengthSampler, MixtureSampler, ShardStream, ShuffleSampler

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


def padding(lengths, batches):
    return 1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in batches)


def by_length(rng):
    lengths = rng.lognormal(5, 0.8, 10**7).astype(int) + 1
    listed = lengths.tolist()
    ours, peer = best_times(
        lambda: deque(LengthSampler(lengths, batch_size=32), maxlen=0),
        lambda: deque(LengthGroupedSampler(32, lengths=listed), maxlen=0),
        repeats=1,
    )
    yield speedup("An epoch of batches by length, n = 1e7", ours, "LengthGroupedSampler", peer)

    few = lengths[:100_000]
    ours = padding(few, LengthSampler(few, batch_size=32))
    grouped = np.array(list(LengthGroupedSampler(32, lengths=listed[: len(few)])))
    peer = padding(few, grouped.reshape(-1, 32))
    work = "Padding in batches of 32, n = 1e5"
    yield Row(work, f"{ours:.1%}", f"LengthGroupedSampler: {peer:.1%}", f"{peer / ours:.3g}x")


def mixing(kind, classes=20, window=64):
    """100 shards of 2,000 samples are sorted by class, and read as lists or lazily."""
    labels = list(ShardStream([2000] * 100, lambda shard: kind([shard * classes // 100] * 2000)))
    counts = np.eye(classes)[labels].reshape(-1, window, classes).sum(axis=1)
    return counts.var(axis=0).mean() / (window / classes * (1 - 1 / classes))


def mixture_epoch(sources):
    deque(MixtureSampler([10**6] * sources, np.arange(sources) % 7 + 1, 10**6), maxlen=0)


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

    lazy, whole = mixing(iter), mixing(list)
    work = "Mixing of sorted shards by a lazy `ShardStream` (1 is a reshuffle)"
    yield Row(work, f"{lazy:.2f}", f"whole shards: {whole:.2f}", f"{whole / lazy:.3g}x")

    many, few = best_times(partial(mixture_epoch, 1000), partial(mixture_epoch, 10), repeats=2)
    yield speedup("An epoch of 1,000 sources, n = 1e6", many, "10 sources", few)

    yield from by_length(rng)

    ours, peer = best_times(partial(in_pieces, 10**7), partial(rng.permutation, 10**7), repeats=3)
    yield speedup("One order, n = 1e7", ours, "NumPy `permutation`", peer)
