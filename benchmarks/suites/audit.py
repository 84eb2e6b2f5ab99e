"""The audit of a loader.

Times are of two epochs of a `DataLoader` over tensors in memory, with no workers, which is the
quickest loader there is to compare with. Memory is the peak that Python traces. For the ranking, a
network with 64 hidden units is trained for 3 epochs (Adam at 0.01, batches of 64) on 20,000 rows in
40 shards. Nine loaders read them, stored in three orders. The rank correlation is between
`mixing(1024)`, with no option given, and the final training loss. Both are means over 3 seeds, each
of which draws the network and the loader's order. The step is constant, or falls linearly to zero.
`python -m benchmarks.suites.audit` draws those runs for the guide.
"""

import tracemalloc
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from sklearn.preprocessing import scale
from torch.utils.data import DataLoader, TensorDataset

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, cpu_times, data_folder, duration
from reshuffle.torch import ShardStream, ShuffleSampler

ROWS, SHARDS, BATCH, EPOCHS, SEEDS, WINDOW = 20_000, 40, 64, 3, 3, 1024
SCHEDULES = {"constant step": 0.01, "falling step": rs.schedules.Trapezoid(0.01, EPOCHS, decay=1)}
FIGURE = Path(__file__).parents[2] / "docs" / "figures" / "audit.png"


def overheads():
    samples = {
        "20 numbers": torch.randn(100_000, 20),
        "512 token ids": torch.randint(30_000, (20_000, 512)),
        "images of 3 x 32 x 32": torch.randn(20_000, 3, 32, 32),
        "images of 3 x 224 x 224": torch.randn(1000, 3, 224, 224),
    }
    for (name, inputs), batch in product(samples.items(), (8, BATCH)):
        labels = torch.randint(10, (len(inputs),))
        loader = DataLoader(TensorDataset(inputs, labels), batch, shuffle=True)
        ours, alone = cpu_times(partial(rs.audit, loader), partial(read, loader), repeats=3)
        work = f"{name}, batches of {batch}"
        yield Row(work, duration(ours), f"reading: {duration(alone)}", f"{ours / alone - 1:+.0%}")


def read(loader):
    for _ in range(2):
        for _ in loader:
            pass


def memory():
    rng = np.random.default_rng(0)
    images = rng.random((500, 3, 32, 32), np.float32)
    batches = [
        (images, np.arange(k, k + 500), rng.integers(0, 10, 500)) for k in range(0, 10**6, 500)
    ]
    tracemalloc.start()
    str(rs.audit(batches))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Row("Memory for a million images", f"{peak / 1e6:.0f} MB")


def epochs_of(source, places=list):
    for epoch in range(EPOCHS):
        source.set_epoch(epoch)
        yield np.array(places(source))


def hugging_face(shards, buffer, seed):
    stream = Dataset.from_dict({"row": range(ROWS)}).to_iterable_dataset(shards)
    shuffled = stream.shuffle(seed=EPOCHS * seed, buffer_size=buffer)
    return epochs_of(shuffled, lambda stream: [sample["row"] for sample in stream])


@cache
def loaders(seed):
    """The rows that each loader gives in each epoch, by their places in the stored file."""
    shards = np.arange(ROWS).reshape(SHARDS, -1).tolist()

    def order(kind):
        return kind.stack(ROWS, seed, range(EPOCHS))

    def stream(kind):
        return epochs_of(ShardStream(shards, lambda k: kind(shards[k]), 4, seed=seed))

    epochs = {
        "No shuffle": order(rs.orders.Incremental()),
        "Buffer of 1,000": order(rs.orders.Window(1000)),
        "Buffer of 5,000": order(rs.orders.Window(5000)),
        "Shards in random order": order(rs.orders.Block(ROWS // SHARDS, 1)),
        "Hugging Face, 1 shard": hugging_face(1, 10_000, seed),
        "Hugging Face, 40 shards": hugging_face(SHARDS, 1000, seed),
        "ShardStream, whole shards": stream(list),
        "ShardStream, lazy": stream(iter),
        "ShuffleSampler": epochs_of(ShuffleSampler(ROWS, seed=seed)),
    }
    return {name: list(visits) for name, visits in epochs.items()}


def tables():
    X, y = sets.covtype()
    yield "Forest cover", scale(X), y.astype(int), "multinomial", X[:, 0]
    rows = np.loadtxt(data_folder() / "cal_housing.data.gz", delimiter=",")[:ROWS]
    rows[:, 3:7] = np.log(rows[:, 3:7])
    yield "California housing", scale(rows[:, :-1]), scale(rows[:, -1]), "squared", rows[:, 1]


def runs(X, y, loss, column, schedule):
    """For each loader, the mixing and the final loss in each stored order."""
    problem = rs.MLP(X, y, hidden=(64,), loss=loss)
    stored = np.arange(ROWS), np.argsort(y, kind="stable"), np.argsort(column, kind="stable")
    options = {"method": "adam", "schedule": schedule, "epochs": EPOCHS, "batch_size": BATCH}

    def run(name, file, seed):
        visits = [file[visit] for visit in loaders(seed)[name]]
        batches = [(X[rows], y[rows]) for rows in np.array_split(visits[0], ROWS // BATCH)]
        fit = rs.solve(problem, order=visits.__getitem__, seed=seed, **options)
        return rs.audit(batches, epochs=1).mixing(WINDOW), fit.value

    return {
        name: np.mean([[run(name, file, seed) for file in stored] for seed in range(SEEDS)], axis=0)
        for name in loaders(0)
    }


def rankings():
    for (step, schedule), (name, *table) in product(SCHEDULES.items(), tables()):
        yield f"{name}, {step}", runs(*table, schedule)


def correlation(found):
    return spearmanr(np.vstack(list(found.values()))).statistic


def measure():
    yield from overheads()
    yield from memory()
    for name, found in rankings():
        yield Row(f"Rank correlation with the loss: {name}", f"{correlation(found):.2f}")


def draw():
    figure = Figure(figsize=(9.2, 7.6), layout="constrained")
    for axes, (name, found) in zip(figure.subplots(2, 2).flat, rankings(), strict=True):
        reshuffled = found["ShuffleSampler"][:, 1].mean()
        for (label, points), marker in zip(found.items(), "Xv^s<>DPo", strict=True):
            axes.loglog(points[:, 0], points[:, 1] / reshuffled, marker, label=label, alpha=0.85)
        ticks = [tick for tick in (1, 1.5, 2, 3, 5, 10, 20) if tick < axes.get_ylim()[1]]
        axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_yticks([], minor=True)
        axes.set(xlabel=f"mixing({WINDOW})", ylabel="training loss over a reshuffle's")
        axes.set_title(f"{name}: rank correlation {correlation(found):.2f}", fontsize="medium")
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    handles = axes.get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=5, fontsize="small", frameon=False)
    figure.savefig(FIGURE, dpi=100)


if __name__ == "__main__":
    draw()
