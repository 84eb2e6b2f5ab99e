"""The stream's method under `solve`, and its running moments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import reshuffle as rs
from reshuffle.methods.online.scales import RunningScales
from reshuffle.problems import inputs
from reshuffle.problems.blocks import rows_of


def columns_of_every_kind(rng, n):
    X = rng.uniform(1, 2, (n, 8)) * rng.choice([-1, 1], 8)
    X[:, 0] += 1e6
    X[:, 1:3] = np.sign(X[:, 1:3])
    X[n // 2 :, 2] *= 3
    X[:, 1:] *= rng.random((n, 7)) < [0.3, 0.3, 0.05, 0.5, 0.6, 0.9, 0.99]
    return X


@pytest.mark.parametrize("size", [1, 2, 7, 120])
@pytest.mark.parametrize("centring", [True, False])
def test_running_moments_are_those_of_all_rows_so_far(size, centring, rng):
    X = columns_of_every_kind(rng, 120)
    X[:, 7] = np.abs(X[:, 7]) * np.resize([1, -1], 120)
    scales, rows = RunningScales(8), rows_of(inputs.matrix(sparse.csr_array(X)))
    for stop in range(size, 121, size):
        batch = scales.absorb(rows, np.arange(stop - size, stop), centring)
        if stop < 20:
            continue
        seen = X[:stop, scales.met[batch.slots]]
        counts = np.count_nonzero(seen, axis=0)
        squares = np.square(seen - centring * seen.mean(axis=0)).sum(axis=0)
        assert_allclose(batch.scales.counts, counts)
        assert_allclose(batch.scales.mean, seen.mean(axis=0), atol=1e-12)
        assert_allclose(batch.scales.spread, np.sqrt(squares / counts))

        values, places, starts = batch.rows
        parts = values[: starts[-1]], places[: starts[-1]], starts.astype(int)
        shifts = centring * seen.mean(axis=0) * (2 * counts > stop)
        centred = sparse.csr_array(parts, (size, len(counts))).toarray()
        assert_allclose(centred, seen[-size:] - shifts, atol=1e-8)


def test_offsets_and_penalty_weights_under_a_log_link(rng):
    X, offset = rng.standard_normal((400, 4)) * [1, 10, 1, 1] + 2, rng.normal(3, 1, 400)
    y = rng.poisson(np.exp(X @ [0.3, 0.02, 0.0, 0.01] + offset - 4))
    problem = rs.Linear(X, y, "poisson", 0.3, 0.2, offset=offset, penalty_weights=[0, 1, 2, 5])
    best, run = rs.solve(problem), rs.solve(problem, method="online", epochs=100)
    assert_allclose(run.w, best.w, atol=0.02)
    assert (run.w == 0).tolist() == [False, False, True, True, False]


def test_it_stops_at_tol_and_reads_blocks():
    with rs.data.open("diabetes", memory="1MB") as store:
        problem = rs.Linear(store, l2=0.1)
        run = rs.solve(problem, method="online", tol=1e-2)
        assert run.status == "converged"
        assert 0 < run.value - rs.solve(problem).value <= run.gap


def test_it_starts_from_w0(rng):
    X = rng.standard_normal((3, 20))
    w0 = rng.standard_normal(21)
    problem = rs.Linear(X, X @ w0[:-1] + w0[-1] + 1e-9)
    assert_allclose(rs.solve(problem, method="online", epochs=1, w0=w0).w, w0, atol=1e-8)


@pytest.mark.parametrize(
    ("problem", "options", "cause"),
    [
        (rs.Quadratic([[[1.0]]], [[1.0]]), {}, "needs a Linear problem"),
        (rs.Linear([[1.0], [2.0]], [1, 2]), {"batch_size": 2}, "one row at a time"),
        (rs.Linear([[1.0], [2.0]], [1, 2]), {"order": "grab"}, "forms no gradients"),
        (rs.Linear([[1.0], [2.0]], [1, 2]), {"schedule": 0.1}, "no step to set"),
        (rs.Linear([[1.0], [2e120]], [1, 2]), {}, r"size 2e\+120"),
    ],
)
def test_what_it_refuses(problem, options, cause):
    with pytest.raises(ValueError, match=cause):
        rs.solve(problem, method="online", **options)
