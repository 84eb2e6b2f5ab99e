"""Networks.

ReLU networks in float32 on standardised Diabetes, by plain SGD under reshuffling, from the same
start. Ours is the whole `solve` call, recording included; JAX runs all the steps in one `jit` over
`lax.scan`, and PyTorch is eager, with `torch.optim.SGD`. Times are for one update. The limit is the
time to read the rows of weights that ReLU leaves live, then to read and write them, at the best
rates that plain sweeps over that many bytes reach here.
"""

import jax
import jax.numpy as jnp
import numba
import numpy as np
import torch
from sklearn.datasets import load_diabetes

import reshuffle as rs
from benchmarks.harness import Row, best_times, duration, speedup
from reshuffle._engine.vectors import aligned_zeros, lanes, load, splat, store, totals

STEP = 0.005


def jax_descent(layers, X, y, batches):
    X, y = jnp.asarray(X), jnp.asarray(y)

    def loss(layers, rows):
        units = X[rows]
        for k, (W, b) in enumerate(layers):
            units = (jax.nn.relu(units) if k else units) @ W + b
        return jnp.mean((units[..., 0] - y[rows]) ** 2) / 2

    def update(layers, rows):
        return jax.tree.map(lambda p, g: p - STEP * g, layers, jax.grad(loss)(layers, rows)), None

    run = jax.jit(lambda layers, batches: jax.lax.scan(update, layers, batches)[0])
    arguments = jax.device_put((layers, batches.squeeze()))
    return lambda: jax.block_until_ready(run(*arguments))


def torch_descent(layers, X, y, batches):
    modules = []
    for W, b in layers:
        linear = torch.nn.Linear(*W.shape)
        linear.load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
        modules += [linear, torch.nn.ReLU()]
    model = torch.nn.Sequential(*modules[:-1])
    optimizer = torch.optim.SGD(model.parameters(), lr=STEP / 2)  # its loss lacks the half
    ready = [(torch.tensor(X[rows]), torch.tensor(y[rows, None])) for rows in batches]

    def run():
        for inputs, targets in ready:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

    return run


@numba.njit
def read(array, sweeps):
    n = lanes(array)
    a = b = c = d = splat(array, 0)
    for _ in range(sweeps):
        for j in range(0, len(array), 4 * n):
            a, b = a + load(array, j), b + load(array, j + n)
            c, d = c + load(array, j + 2 * n), d + load(array, j + 3 * n)
    return totals(a, b, c, d)


@numba.njit
def rewrite(array, sweeps):
    for _ in range(sweeps):
        for j in range(0, len(array), lanes(array)):
            store(array, j, load(array, j) + 1)


def limit(work, layers, X, seconds):
    units, live = X, 0
    for W, b in layers:
        live += (np.mean(units != 0) * len(W) + 1) * len(b)
        units = np.maximum(units @ W + b, 0)
    array, sweeps = aligned_zeros(int(live) // 64 * 64, np.float32), 1000
    least = sum(best_times(lambda: read(array, sweeps), lambda: rewrite(array, sweeps))) / sweeps
    rate = f"{2 * array.nbytes / least / 1e9:.0f} GB/s"
    peer = f"Cache limit, {array.nbytes / 1e3:.0f} kB twice at {rate}: {duration(least)}"
    return Row(work, duration(seconds), peer, f"{least / seconds:.0%} of the limit")


def race(X, y, hidden, batch, epochs, jax_goal=None, torch_goal=None):
    problem = rs.MLP(X, y, hidden)
    start, updates = problem.unpack(problem.initial(0)), epochs * -(-len(X) // batch)
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(X)) for _ in range(epochs)])
    batches = order[: len(order) // batch * batch].reshape(-1, batch)

    def solve():
        return rs.solve(problem, schedule=STEP, epochs=epochs, batch_size=batch)

    ours, by_jax, by_torch = best_times(
        solve, jax_descent(start, X, y, batches), torch_descent(start, X, y, batches[:500])
    ) / np.array([updates, len(batches), len(batches[:500])])
    work = f"{'-'.join(map(str, problem.widths))}, batch {batch}"
    yield speedup(work, ours, "JAX", by_jax, jax_goal)
    yield speedup(work, ours, "PyTorch", by_torch, torch_goal)
    if batch == 1:
        yield limit(work, problem.unpack(solve().w), X, ours)


def measure():
    X, y = (
        ((part - part.mean(axis=0)) / part.std(axis=0)).astype(np.float32)
        for part in load_diabetes(return_X_y=True)
    )
    yield from race(X, y, (300, 100), batch=1, epochs=300, jax_goal=6, torch_goal=80)
    yield from race(X, y, (900, 300, 100), batch=1, epochs=50, jax_goal=10)
    for batch in 34, 221:  # these divide the 442 rows, as JAX needs
        yield from race(X, y, (300, 100), batch, epochs=300)
