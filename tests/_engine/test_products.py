"""Products with rows equal NumPy's at every length, in whole vectors and in what is left over."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import reshuffle as rs
from reshuffle._engine import panels
from reshuffle.problems.blocks import RowBlock, rows_of
from reshuffle.problems.inputs import frozen
from tests import naive


@pytest.mark.parametrize("outputs", [1, 3, 4, 11])
def test_sparse_products(rng, outputs):
    X = rng.standard_normal((12, 12)) * np.tri(12, k=-1)
    s, c = rng.random(12), rng.dirichlet(np.ones(outputs), 12) * (np.arange(12) != 5)[:, None]
    block = RowBlock(rows_of(sparse.csr_array(X)), 12, np.zeros(12), frozen(s))
    X, v = np.column_stack([X, np.ones(12)]), rng.standard_normal((13, outputs))
    each = [np.diag(p) - (outputs > 1) * np.outer(p, p) for p in c]
    assert_allclose(block.times(v), X @ v)
    assert_allclose(block.gather(c), X.T @ (s[:, None] * c))
    assert_allclose(block.gram_diagonal(c), X.T**2 @ (s[:, None] * c))
    expected = np.einsum("i,ij,ikl,il->jk", s, X, each, X @ v)
    assert_allclose(block.hessian_times(c, v), expected, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_steps(rng, dtype):
    for width in 7, 8, 9, 16, 23:
        X, y = naive.data(rng, "logistic", n=10, d=width, density=1)
        X, w = X.astype(dtype), np.zeros(width + 1)
        for x, label in zip(np.column_stack([X, np.ones(10)]), y, strict=True):
            w += 0.5 * label * x / (1 + np.exp(label * x @ w))
        run = rs.solve(rs.Linear(X, y, "logistic"), order="incremental", schedule=0.5, epochs=1)
        assert_allclose(run.w, w)


@pytest.mark.parametrize(("loss", "classes"), [("logistic", 2), ("multinomial", 6)])
def test_dual_steps_with_a_threshold(rng, loss, classes):
    problem = rs.Linear(rng.standard_normal((60, 19)), np.arange(60) % classes, loss, 1.0, 0.05)
    w = rs.solve(problem, method="sdca", tol=1e-13).w
    coef, pull = (problem.unpack(part)[0] for part in (w, problem.gradient(w)))
    assert 0 < np.count_nonzero(coef) < coef.size
    assert_allclose(pull[coef != 0], -0.05 * np.sign(coef[coef != 0]), atol=1e-6)
    assert np.abs(pull[coef == 0]).max() <= 0.05


@pytest.mark.parametrize("features", [1, 15, 16, 37])
def test_the_gram_matrix_of_short_dense_rows(rng, features):
    X, roots = rng.standard_normal((1001, features)), rng.random(1001) * (rng.random(1001) < 0.7)
    scaled = np.column_stack([X, np.ones(1001)]) * roots[:, None]
    found = panels.gram(frozen(X), roots)
    np.testing.assert_allclose(np.tril(found), np.tril(scaled.T @ scaled), atol=1e-10)
