"""Sweeps.

Sixteen constant steps of reshuffled SGD on L2 logistic regression, in float64, with F after every
epoch. The peer is JAX's `vmap` over a `lax.scan`, compiled beforehand. It gets dense rows and its
permutations for free, and leaves out a short last batch. The last row times `compare` on 3 orders,
10 steps, 20 seeds and 100 epochs, without its figures. On wide dense rows in large batches,
both sides are bound by the same three matrix products.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, stats

import reshuffle as rs
from benchmarks import sets
from benchmarks.harness import Row, cpu_times, speedup

jax.config.update("jax_enable_x64", True)

L2 = 1e-4
STEPS = np.geomspace(1e-4, 0.3, 16)
#: Each set, with the epochs that it is run for.
SETS = {
    "heart_scale, dense 270 x 13": (lambda: _densified(*sets.libsvm("heart_scale")), 100),
    "dense 2000 x 200": (lambda: sets.dense(2000, 200), 20),
    "dense 200000 x 54": (lambda: sets.dense(200_000, 54), 5),
    "dense 20000 x 1000": (lambda: sets.dense(20_000, 1000), 5),
    "a9a, sparse": (sets.REAL["a9a"], 5),
    "w8a, sparse": (sets.REAL["w8a"], 5),
}


def _densified(X, y):
    return X.toarray() if sparse.issparse(X) else X, y


def _run(step, batches, X, y):
    """F after each epoch of one run. `batches` is (epochs, updates, batch size)."""

    def update(w, rows):
        x, label = X[rows], y[rows]
        slopes = -label * jax.nn.sigmoid(-label * (x @ w))
        return w - step * (slopes @ x / len(rows) + L2 * w), None

    def epoch(w, visit):
        w = jax.lax.scan(update, w, visit)[0]
        return w, jnp.logaddexp(0, -y * (X @ w)).mean() + L2 / 2 * w @ w

    return jax.lax.scan(epoch, jnp.zeros(X.shape[1]), batches)[1]


over_steps = jax.jit(jax.vmap(_run, (0, None, None, None)))
over_seeds = jax.jit(jax.vmap(over_steps, (None, 0, None, None)))


def _batches(order, n, seed, epochs, batch):
    visits = rs.orders.resolve(order).stack(n, seed, range(epochs))
    return visits[:, : n - n % batch].reshape(epochs, -1, batch)


def race(X, y, epochs, batches=(1, 32, 512)):
    """Our seconds and JAX's, for each batch size."""
    problem = rs.Linear(X, y, "logistic", l2=L2, intercept=False)
    data = tuple(jnp.asarray(part, float) for part in _densified(X, y))
    for batch in batches:
        ours = partial(rs.sweep, problem, STEPS, epochs=epochs, batch_size=batch, record=1)
        visits = jnp.asarray(_batches("reshuffle", len(y), 0, epochs, min(batch, len(y))))

        def theirs(visits=visits):
            return np.asarray(over_steps(STEPS, visits, *data))

        values, expected = ours().values[:, 0, 1:], theirs()
        np.testing.assert_allclose(values, expected, rtol=1e-9 if batch == 1 else 0.1)
        yield batch, *cpu_times(ours, theirs)


def comparison():
    X, y = _densified(*sets.libsvm("heart_scale"))
    problem = rs.Linear(X, y, "logistic", l2=L2, intercept=False)
    orders, steps = ["once", "reshuffle", "replacement"], np.geomspace(1e-3, 0.3, 10)
    visits = [[_batches(order, len(y), seed, 100, 1) for seed in range(20)] for order in orders]
    visits = jnp.asarray(np.concatenate(visits))

    def ours():
        return rs.compare(problem, orders, steps=steps, seeds=20, epochs=100)

    def theirs():
        return np.asarray(over_seeds(steps, visits, X, y))

    ours(), theirs()
    mine, peer = cpu_times(ours, theirs)
    return speedup("`compare` on heart_scale, 600 runs", mine, "JAX", peer)


def measure():
    ratios = []
    for name, (make, epochs) in SETS.items():
        for batch, ours, theirs in race(*make(), epochs):
            ratios.append(theirs / ours)
            yield speedup(f"{name}, batches of {batch}", ours, "JAX", theirs)
    yield Row("Geometric mean", "", "JAX", f"{stats.gmean(ratios):.3g}x")
    yield comparison()
