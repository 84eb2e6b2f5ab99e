"""Networks, to the same training loss.

`ShuffleMLPRegressor` of shape 8-300-100-1 on standardised California housing. Each side is timed
until it has the loss of scikit-learn's `MLPRegressor` after 15 epochs. Peers get the better of the
steps 0.001 and 0.003, and PyTorch its fused Adam with no data loader. Our time includes finding a
step.
"""

import time
import warnings
from functools import partial
from itertools import count, islice

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

from benchmarks.harness import best_times, data_folder, speedup
from reshuffle.sklearn import ShuffleMLPRegressor

HIDDEN, EPOCHS, STEPS = (300, 100), 15, (0.001, 0.003)


def loss(predicted, y):
    return float(np.mean((predicted - y) ** 2) / 2)


def scikit_learn(X, y, batch, step):
    """Yields a function that predicts, after each epoch."""
    seed = np.random.RandomState(0)  # with a number, each call would repeat one order
    model = MLPRegressor(
        hidden_layer_sizes=HIDDEN, batch_size=batch, learning_rate_init=step, random_state=seed
    )
    while True:
        yield model.partial_fit(X, y).predict


def pytorch(X, y, batch, step):
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    net = torch.nn.Sequential(
        linear(X.shape[1], HIDDEN[0]), relu(), linear(*HIDDEN), relu(), linear(HIDDEN[1], 1)
    )
    optimizer = torch.optim.Adam(net.parameters(), step, fused=True)
    X, y = torch.from_numpy(X), torch.from_numpy(y)[:, None]
    while True:
        order = torch.randperm(len(y))
        for rows, targets in zip(X[order].split(batch), y[order].split(batch), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(net(rows), targets).backward()
            optimizer.step()
        yield lambda X: net(torch.from_numpy(X)).detach().numpy()[:, 0]


PEERS = {"scikit-learn": scikit_learn, "PyTorch": pytorch}


def train(peer, epochs, *arguments):
    return list(islice(peer(*arguments), epochs))


def epochs_of(peer, X, y, *settings):
    """The seconds of training so far and the loss, after each epoch."""
    training, seconds = peer(X, y, *settings), 0.0
    for _ in range(EPOCHS):
        start = time.perf_counter()
        predict = next(training)
        seconds += time.perf_counter() - start
        yield seconds, loss(predict(X), y)


def measure():
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.set_num_threads(1)
    table = np.loadtxt(data_folder() / "cal_housing.data.gz", delimiter=",")
    table = scale(table).astype(np.float32)
    X, y = np.ascontiguousarray(table[:, :-1]), table[:, -1].copy()
    for batch in (32, 200):
        next(pytorch(X[:400], y[:400], batch, STEPS[0]))  # to warm up
        curves = {
            (name, step): list(epochs_of(peer, X, y, batch, step))
            for name, peer in PEERS.items()
            for step in STEPS
        }
        goal = min(value for _, value in curves["scikit-learn", STEPS[0]])
        _, name, step, needed = min(
            (seconds, name, step, epoch + 1)
            for (name, step), curve in curves.items()
            for epoch, (seconds, value) in enumerate(curve)
            if value <= goal
        )
        models = (
            ShuffleMLPRegressor(HIDDEN, batch_size=batch, max_iter=epochs, tol=None, random_state=0)
            for epochs in count(1)
        )
        model = next(model for model in models if loss(model.fit(X, y).predict(X), y) <= goal)
        theirs = partial(train, PEERS[name], needed, X, y, batch, step)
        ours, peer = best_times(partial(model.fit, X, y), theirs, repeats=3)
        work = f"Batch {batch}, to a loss of {goal:.3f}"
        yield speedup(f"{work} ({model.n_iter_} epochs)", ours, name, peer)
