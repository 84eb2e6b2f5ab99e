"""The audit of a loader.

Times are of two epochs of a `DataLoader` over tensors in memory, with no workers, which is the
quickest loader there is to compare with. Memory is the peak that Python traces. For the ranking, a
network with 64 hidden units is trained for 3 epochs (Adam at 0.01, batches of 64, 3 seeds) on
20,000 rows in 40 shards. Nine loaders read them, stored in three orders. The rank correlation is
between `mixing(1024)` over those epochs, with no option given, and the final training loss.
`python -m benchmarks.suites.audit` draws those runs for the guide.
"""

import tracemalloc
from functools import cache, partial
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
FIGURE = Path(__file__).parents[2] / "docs" / "figures" / "audit.png"


def overheads():
    samples = {
        "20 numbers": torch.randn(100_000, 20),
        "512 token ids": torch.randint(30_000, (20_000, 512)),
        "images of 3 x 32 x 32": torch.randn(20_000, 3, 32, 32),
        "images of 3 x 224 x 224": torch.randn(1000, 3, 224, 224),
    }
    for name, inputs in samples.items():
        labels = torch.randint(10, (len(inputs),))
        loader = DataLoader(TensorDataset(inputs, labels), BATCH, shuffle=True)
        ours, alone = cpu_times(partial(rs.audit, loader), partial(read, loader), repeats=3)
        yield Row(name, duration(ours), f"reading: {duration(alone)}", f"{ours / alone - 1:+.0%}")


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


def hugging_face(shards, buffer):
    stream = Dataset.from_dict({"row": range(ROWS)}).to_iterable_dataset(shards)
    shuffled = stream.shuffle(seed=0, buffer_size=buffer)
    return epochs_of(shuffled, lambda stream: [sample["row"] for sample in stream])


def order(kind):
    return (kind.indices(ROWS, 0, epoch)[:] for epoch in range(EPOCHS))


@cache
def loaders():
    """The rows that each loader gives in each epoch, by their places in the stored file."""
    shards = np.arange(ROWS).reshape(SHARDS, -1).tolist()
    epochs = {
        "No shuffle": order(rs.orders.Incremental()),
        "Buffer of 1,000": order(rs.orders.Window(1000)),
        "Buffer of 5,000": order(rs.orders.Window(5000)),
        "Shards in random order": order(rs.orders.Block(ROWS // SHARDS, 1)),
        "Hugging Face, 1 shard": hugging_face(1, 10_000),
        "Hugging Face, 40 shards": hugging_face(SHARDS, 1000),
        "ShardStream, whole shards": epochs_of(ShardStream(shards, shards.__getitem__, 4)),
        "ShardStream, lazy": epochs_of(ShardStream(shards, lambda k: iter(shards[k]), 4)),
        "ShuffleSampler": epochs_of(ShuffleSampler(range(ROWS))),
    }
    return {name: list(visits) for name, visits in epochs.items()}


def tables():
    X, y = sets.covtype()
    yield "Forest cover", scale(X), y.astype(int), "multinomial", X[:, 0]
    rows = np.loadtxt(data_folder() / "cal_housing.data.gz", delimiter=",")[:ROWS]
    rows[:, 3:7] = np.log(rows[:, 3:7])
    yield "California housing", scale(rows[:, :-1]), scale(rows[:, -1]), "squared", rows[:, 1]


def runs(X, y, loss, column):
    """For each loader, the mixing and the final loss in each stored order."""
    problem = rs.MLP(X, y, hidden=(64,), loss=loss)
    stored = np.arange(ROWS), np.argsort(y, kind="stable"), np.argsort(column, kind="stable")

    def mixing_of(visit):
        batches = [(X[rows], y[rows]) for rows in np.array_split(visit, ROWS // BATCH)]
        return rs.audit(batches, epochs=1).mixing(WINDOW)

    def run(visits):
        options = {"method": "adam", "schedule": 0.01, "epochs": EPOCHS, "batch_size": BATCH}
        fits = (
            rs.solve(problem, order=visits.__getitem__, seed=k, **options) for k in range(SEEDS)
        )
        mixing = np.mean([mixing_of(visit) for visit in visits])
        return mixing, np.mean([fit.value for fit in fits])

    return {
        name: np.array([run([file[visit] for visit in visits]) for file in stored])
        for name, visits in loaders().items()
    }


def correlation(found):
    return spearmanr(np.vstack(list(found.values()))).statistic


def measure():
    yield from overheads()
    yield from memory()
    for name, *table in tables():
        yield Row(f"Rank correlation with the loss, {name}", f"{correlation(runs(*table)):.2f}")


def draw():
    figure = Figure(figsize=(9.2, 4.4), layout="constrained")
    for axes, (name, *table) in zip(figure.subplots(1, 2), tables(), strict=True):
        found = runs(*table)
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
