import shutil
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

import reshuffle as rs
from reshuffle import _forward, _threads
from reshuffle.networks.early_stopping import EarlyStopping
from reshuffle.networks.ensemble import mean_network
from reshuffle.solver import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::reshuffle.errors.DataWarning")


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


def test_the_mean_of_networks_is_one_network(rng):
    X = rng.standard_normal((9, 3))
    for widths in (3, 4, 2), (3, 5, 4, 6, 1):
        size = sum((m + 1) * n for m, n in pairwise(widths))
        members = [_forward.layers_of(rng.standard_normal(size), widths) for _ in range(3)]
        expected = np.mean([_forward.outputs(layers, X) for layers in members], axis=0)
        np.testing.assert_allclose(_forward.outputs(mean_network(members), X), expected)


def test_neither_threads_nor_an_interruption_change_a_bit(table, monkeypatch, tmp_path):
    monkeypatch.setattr(_threads, "allowed", lambda: 3)
    expected = rs.fit(table, model="mlp").layers
    reviews = count()
    review = EarlyStopping.review

    def interrupted(*arguments):
        if next(reviews) == 60:
            raise KeyboardInterrupt
        return review(*arguments)

    monkeypatch.setattr(EarlyStopping, "review", interrupted)
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0.02)
    with pytest.raises(KeyboardInterrupt):
        rs.fit(table, model="mlp", checkpoint=tmp_path / "run")
    assert (tmp_path / "run").exists()
    resumed = rs.fit(table, model="mlp", checkpoint=tmp_path / "run")
    np.testing.assert_equal(resumed.layers, expected)


def test_a_released_checkpoint_leads_to_the_right_answer(tmp_path):
    """0.2.0 left it after this call, with one hidden layer of 8 units to keep the file small."""
    x = np.arange(60) % 11 / 4
    path = shutil.copy(Path(__file__).parents[1] / "stored/fit-network.checkpoint", tmp_path)
    model = rs.fit({"x": x, "y": x * x + np.arange(60) / 99}, model="mlp", checkpoint=path)
    assert model.predict({"x": [0, 2]}) == pytest.approx([0.3, 4.3], abs=0.3)


@pytest.mark.parametrize("memory", [None, pytest.param("4MB", marks=pytest.mark.slow)])
def test_counts_over_exposures_give_the_rate(rng, memory):
    x, years = rng.uniform(-2, 2, 3000), rng.uniform(0.2, 3, 3000)
    table = {"x": x, "years": years, "claims": rng.poisson(years * (0.5 + x**2))}
    model = rs.fit(table, model="mlp", exposure="years", memory=memory)
    found = model.predict({"x": [-1.5, 0, 1.5], "years": [1, 10, 2]})
    np.testing.assert_allclose(found, [2.75, 5, 5.5], rtol=0.2)


@pytest.mark.slow
def test_a_quantile_follows_the_spread(rng):
    x = rng.uniform(-2, 2, 3000)
    table = {"x": x, "y": 1e6 * (0.2 + x**2) * rng.standard_normal(3000)}
    found = rs.fit(table, model="mlp", loss="quantile:0.9").predict({"x": [-1.5, 0, 1.5]})
    np.testing.assert_allclose(found / 1.2816e6, [2.45, 0.2, 2.45], atol=0.5)


@pytest.mark.filterwarnings("ignore:The network has learnt nothing")
def test_counts_too_rare_to_be_held_out_are_fitted(rng):
    table = {"x": rng.standard_normal(200), "claims": 1 * (np.arange(200) < 3)}
    total = rs.fit(table, model="mlp", loss="poisson").predict(table).sum()
    assert 1.5 < total < 6


@pytest.mark.filterwarnings("ignore:The network has learnt nothing")
@pytest.mark.parametrize(
    ("rows", "events", "loss", "size"),
    [(30, 3, "tweedie:1.5", 1e4), (300, 3, "poisson", 1), (400, 8, "tweedie:1.5", 1e-3)],
)
def test_a_few_events_are_not_memorised(rng, rows, events, loss, size):
    old, new = ({name: rng.standard_normal(n) for name in "abc"} for n in (rows, 500))
    model = rs.fit({**old, "y": size * (np.arange(rows) < events)}, model="mlp", loss=loss)
    assert np.abs(np.log(model.predict(new) / (events * size / rows))).mean() < 1


def test_numbers_that_are_codes_are_learnt_as_categories(rng):
    prices, product = rng.standard_normal(100), rng.integers(100, size=1500)
    paid = prices[product] + 0.1 * rng.standard_normal(1500)
    model = rs.fit({"product": 1000 + product, "paid": paid}, model="mlp")
    assert np.std(model.predict({"product": 1000 + np.arange(100)}) - prices) < 0.1


def test_thirty_rows_with_constant_and_empty_columns_give_a_sound_model(rng):
    def rows(n):
        x, noise = rng.standard_normal((2, n))
        return {"x": x, "noise": noise, "one": np.ones(n), "rare": [1.0, *[None] * (n - 1)]}

    old, new = rows(30), rows(500)
    sold = old["x"] + 0.5 * rng.standard_normal(30) > 0
    chances = rs.fit({**old, "sold": sold}, model="mlp").predict_proba(new)[:, 1]
    assert log_loss(new["x"] + 0.5 * rng.standard_normal(500) > 0, chances) < 0.6


def test_a_step_and_columns_of_noise_are_no_obstacle(rng):
    X = rng.uniform(-1, 1, (2000, 15))
    y = 2.0 * (X[:, 0] > 0) * (X[:, 1] > 0.5) + 0.01 * X[:, 2]
    table = {f"x{j}": X[:, j] for j in range(15)}
    assert rs.fit({**table, "y": y}, model="mlp").report["held_out"]["r2"] > 0.88
