import numpy as np
import pytest

import reshuffle as rs


@pytest.fixture
def table(rng):
    x, noise, jitter = rng.standard_normal((3, 400))
    return {"x": x, "total": 1 + 1e-7 * jitter, "y": x**2 + 0.2 * noise}


def test_a_network_stops_by_itself_and_survives_odd_new_values(table):
    model = rs.fit(table, model="mlp")
    assert model.report["status"] == "converged" and model.report["epochs"] < 200
    assert model.report["held_out"]["r2"] > 0.9
    new = {"x": [1, 1, 1e3, 1e6], "total": [1, 1.01, 1, 1]}
    usual, changed, far, farther = model.predict(new)
    assert [usual, changed] == pytest.approx([1, 1], abs=0.3)
    assert far == farther


def test_a_network_of_noise_says_so(table, rng):
    with pytest.warns(rs.errors.ConvergenceWarning, match="learnt nothing"):
        model = rs.fit({**table, "y": rng.standard_normal(400)}, model="mlp", alpha=10)
    assert model.report["status"] == "stopped"
    assert np.ptp(model.predict(table)) < 0.1


def test_a_winding_curve_of_few_rows_is_not_taken_for_noise(rng):
    x = rng.uniform(-1, 1, 100)
    model = rs.fit({"x": x, "y": np.sin(7 * x)}, model="mlp")
    new = np.linspace(-0.9, 0.9, 50)
    assert np.std(model.predict({"x": new}) - np.sin(7 * new)) < 0.1


def test_copies_of_rows_are_not_memorised(rng):
    X = rng.standard_normal((200, 10))
    y = X[:, 0] + rng.standard_normal(200)
    table = {f"x{j}": np.tile(X[:, j], 4) for j in range(10)}
    model = rs.fit({**table, "y": np.tile(y, 4)}, model="mlp")
    new = rng.standard_normal((500, 10))
    assert np.std(model.predict({f"x{j}": new[:, j] for j in range(10)}) - new[:, 0]) < 0.55
    assert np.std(model.predict(table) - np.tile(y, 4)) > 0.5  # the noise has 1


@pytest.mark.parametrize("towns", [2, 50])  # dense and sparse
def test_a_mistyped_number_does_not_cost_its_column(rng, towns):
    x = rng.standard_normal(400)
    table = {"town": [f"town {k % towns}" for k in range(400)], "x": x.copy(), "y": x}
    table["x"][:10] = [1e6, *[np.nan] * 9]
    model = rs.fit(table, model="mlp")
    assert np.std(model.predict({**table, "x": x}) - x) < 0.3
    assert abs(model.predict(table)[0]) < 30
