"""What "auto" does with a network."""

import numpy as np
import pytest
from scipy import sparse

import reshuffle as rs

slow = pytest.mark.slow


@pytest.mark.parametrize("l2", [0, 0.01])
@pytest.mark.parametrize("hidden", [(), (5, 4)])
@pytest.mark.parametrize("form", [np.array, pytest.param(sparse.csr_array, marks=slow)])
def test_the_standardised_problem_is_the_raw_one_in_other_units(rng, form, hidden, l2):
    """Adam's first step has the sign of the gradient, which differences of the raw F give too."""
    G = rng.standard_normal((48, 4))
    G[::2, 3] = 0
    X, Y = G * [1e-2, 30, 0, 5] + [1, 100, 7, 0], G[:, :2] * [1, 20] + [50, 0]
    network = rs.MLP(form(X), Y, hidden, "tanh", l2=l2)
    scaling, standard = network.standardised

    def raw_value(v):
        scaling.to_raw(network.layer_views(w := v.astype(np.float64)))
        errors = _outputs(network.layer_views(w), X) - Y
        squares = sum((W**2).sum() for W, _ in network.layer_views(w))
        return (errors**2).sum() / 96 + l2 / 2 * squares

    v = network.initial()
    assert standard.value(v) * Y.var(axis=0).mean() == pytest.approx(raw_value(v), rel=1e-5)
    slopes = np.array([raw_value(v + h) - raw_value(v - h) for h in 1e-5 * np.eye(len(v))]) / 2e-5
    adam = rs.methods.Adam(epsilon=1.0)
    moved = rs.solve(standard, method=adam, schedule=1.0, epochs=1, batch_size=48).w
    slopes /= Y.var(axis=0).mean()
    np.testing.assert_allclose(v - moved, slopes / (abs(slopes) + 1), atol=1e-5)


def _outputs(layers, units):
    for k, (W, b) in enumerate(layers):
        units = (np.tanh(units) if k else units) @ W + b
    return units


@pytest.mark.parametrize(
    ("x_offset", "x_unit", "y_offset", "y_unit", "dtype"),
    [
        (0, 1e15, 0, 1e-20, "float32"),
        (100, 1, 100, 1e20, "float32"),
        pytest.param(1.7e9, 1, 0, 1, "float64", marks=slow),
        pytest.param(0, 1, 1e10, 1, "float64", marks=slow),
        pytest.param(0, 1e-60, 0, 1e60, "float64", marks=slow),
    ],
)
def test_any_offset_and_size_is_learnt(rng, x_offset, x_unit, y_offset, y_unit, dtype):
    G = rng.standard_normal((200, 3))
    X, y = (G + x_offset) * x_unit, (G.sum(axis=1) + y_offset) * y_unit
    network = rs.MLP(X, y, (16,))
    fit = rs.solve(network)
    assert (network.dtype, fit.status) == (dtype, "converged")
    assert np.mean((network.predict(fit.w, X) - y) ** 2) < 1e-3 * y.var()


def test_float32_that_cannot_hold_the_network_has_not_converged(rng):
    G = rng.standard_normal((200, 2))
    network = rs.MLP(G + np.array([1e7, 0]), G.sum(axis=1), (16,), dtype="float32")
    with pytest.warns(rs.errors.ConvergenceWarning, match="float64"):
        assert rs.solve(network).status == "stopped"


def test_dead_units_have_not_converged(rng):
    X = rng.standard_normal((200, 2))
    network = rs.MLP(X, X.sum(axis=1), (4,))
    w0 = network.pack([(np.full((2, 4), 2), np.full(4, -100)), (np.ones((4, 1)), [1])])
    with pytest.warns(rs.errors.ConvergenceWarning, match="learnt nothing"):
        assert rs.solve(network, w0=w0).status == "stopped"


def test_weights_of_absent_columns_start_at_zero_and_are_kept_once_trained(rng):
    X = rng.standard_normal((200, 2))
    whole, part = (rs.MLP(rows, rows.sum(axis=1), (8,)) for rows in (X, X * [1, 0]))
    assert not part.unpack(rs.solve(part).w)[0][0][1].any()
    trained = rs.solve(whole).w
    before, after = (part.unpack(w)[0][0][1] for w in (trained, rs.solve(part, w0=trained).w))
    np.testing.assert_array_equal(after, before)
