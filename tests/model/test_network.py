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
    assert usual == changed == pytest.approx(1, abs=0.2)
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
