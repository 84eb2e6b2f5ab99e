"""What each version of a format wrote. Users hold such files: add to these, never remake them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import reshuffle as rs

STORED = Path(__file__).parent / "stored"


def test_a_linear_model_of_a_table():
    """Its rows had price = 2 size (7 if missing) + 10 in the west + (day of January - 1) / 2."""
    rows = {"size": ["1,5", None], "town": ["west", "east"], "sold": ["21/01/2024", "03/01/2024"]}
    assert_allclose(rs.load(STORED / "linear.model").predict(rows), [23, 8], rtol=1e-6)


def test_a_hinge_model_of_libsvm_text():
    """Its rows were labelled by the sign of feature 1 less feature 3."""
    model, rows = rs.load(STORED / "libsvm.model"), np.array([[0.6, 0, 0.4], [0.1, 0, 0.3]])
    assert model.predict(rows).tolist() == [1, -1]
    assert_allclose(model.predict_proba(rows)[:, 1], [0.875569, 0.202848], atol=1e-6)


def test_a_model_of_text():
    """Of version 2. Its spam was "win £100, café now!", and its ham "see you 明天"."""
    rows = {"message": ["Win £100!", "CAFÉ", "明天 you"]}
    chances = rs.load(STORED / "text.model").predict_proba(rows)[:, 1]
    assert_allclose(chances, [0.911046, 0.727174, 0.0733], atol=1e-6)


def test_a_model_of_counts():
    """Of version 2. Its claims a year were 2 ** (load in kg), or 5 at -999, and thrice in York."""
    rows = {"load": ["2 kg", "500 g", "-999"], "town": ["Ely", "York", "Ely"], "years": [1, 2, 3]}
    claims = rs.load(STORED / "counts.model").predict(rows)
    assert_allclose(claims, [4, 2**0.5 * 3 * 2, 5 * 3], rtol=1e-5)


def test_a_network():
    """Its classes were parted at x = -1 and 1."""
    model, rows = rs.load(STORED / "network.model"), {"x": [-2, 0.8, 1.2]}
    assert model.predict(rows).tolist() == ["left", "middle", "right"]
    chances = model.predict_proba(rows).diagonal()
    assert_allclose(chances, [0.999930, 0.832291, 0.911675], atol=1e-6)


@pytest.mark.parametrize("name", ["linear.model", "libsvm.model", "network.model", "counts.model"])
def test_a_model_saved_again_is_the_same_model(name, tmp_path):
    old = rs.load(STORED / name)
    old.save(tmp_path / name)
    new = rs.load(tmp_path / name)
    assert (new.encoder, new.sharpness, new.link) == (old.encoder, old.sharpness, old.link)
    np.testing.assert_equal(new.layers, old.layers)


X = (np.arange(360).reshape(120, 3) ** 2 % 17 - 8) / 4
y = np.arange(120) % 5 + X[:, 0] > 2
RUNS = {
    "sgd": (rs.Linear(X, y, "logistic", 0.01), {"schedule": 0.125, "order": "grab", "epochs": 4}),
    "tuned": (rs.Linear(X, y, "logistic", 0.01), {"method": "momentum", "epochs": 4}),
    "svrg": (rs.Linear(X * 50, y, "logistic", 0.01), {"tol": 1e-10}),
    "sdca": (rs.Linear(X, y, "hinge", 0.01), {"tol": 1e-10}),
    "newton": (rs.Linear(X, y, "logistic", l1=0.01), {"tol": 1e-10}),
    "network": (rs.MLP(X, y, (4,), "tanh"), {"w0": np.arange(21) / 32, "epochs": 4}),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint(name, tmp_path):
    """Each was left by this call, with a callback that stopped it after the first epoch."""
    (problem, options), seen = RUNS[name], []
    path = shutil.copy(STORED / f"{name}.checkpoint", tmp_path)
    resumed = rs.solve(problem, checkpoint=path, callback=seen.append, **options)
    assert seen[0].epoch == 2
    assert resumed.value == pytest.approx(rs.solve(problem, **options).value, rel=1e-4)


#: With each, the epoch after which a callback stopped it.
RUNS_OF_VERSION_2 = {
    "grab": (1, *RUNS["sgd"]),
    "tuned": (2, *RUNS["tuned"]),
    "sdca": (3, *RUNS["sdca"]),
    "newton": (2, *RUNS["newton"]),
    "network": (2, *RUNS["network"]),
    "custom": (
        2,
        rs.Custom(4, 1, lambda w, i: w - i, lambda w, i: (w[0] - i) * (w[0] - i) / 2),
        {"schedule": 0.125, "epochs": 4},
    ),
}


@pytest.mark.parametrize("name", RUNS_OF_VERSION_2)
def test_a_checkpoint_of_version_2(name, tmp_path):
    stop, problem, options = RUNS_OF_VERSION_2[name]
    path = shutil.copy(STORED / f"{name}-2.checkpoint", tmp_path)
    seen = []
    resumed = rs.solve(problem, checkpoint=path, callback=seen.append, **options)
    unbroken = rs.solve(problem, **options)
    assert seen[0].epoch == stop + 1
    assert resumed.status == unbroken.status
    assert resumed.value == pytest.approx(unbroken.value, rel=1e-4)


def test_a_checkpoint_of_a_path(tmp_path):
    """This call left it after the first penalty."""
    problem = rs.Linear(X, y, "logistic")
    options = {"alphas": [0.125, 0.0625, 0.03125], "folds": 2}
    path = shutil.copy(STORED / "path-2.checkpoint", tmp_path)
    resumed = rs.path(problem, checkpoint=path, **options)
    unbroken = rs.path(problem, **options)
    assert_allclose(resumed.values, unbroken.values, rtol=2e-6)
    assert_allclose(resumed.losses, unbroken.losses, rtol=1e-3)
    assert_allclose(resumed.w(0), unbroken.w(0), atol=1e-3)


def test_a_checkpoint_of_a_fit_keeps_the_penalty_that_it_chose(tmp_path):
    """Release 0.2 left it, with this penalty and objective."""
    path = shutil.copy(STORED / "fit-2.checkpoint", tmp_path)
    report = rs.fit({"a": X[:, 0], "b": X[:, 1], "y": y}, checkpoint=path).report
    assert (report["alpha"], report["alpha_chosen"]) == (0.0072, True)
    assert report["objective"] == pytest.approx(0.52706205, rel=1e-6)


@pytest.mark.parametrize("alpha", ["auto", 0.01])
def test_a_released_checkpoint_of_other_features_is_left_alone(alpha, tmp_path):
    """The table of the test above, but for a wild cell, which that release would have kept."""
    table = {"a": np.append(1e6, X[1:, 0] + np.arange(119) / 1e3), "b": X[:, 1], "y": y}
    path = Path(shutil.copy(STORED / "fit-2.checkpoint", tmp_path))
    with pytest.warns(rs.errors.DataWarning) as notes:
        expected = rs.fit(table, alpha=alpha).layers
        for _ in "started", "resumed":
            np.testing.assert_equal(rs.fit(table, alpha=alpha, checkpoint=path).layers, expected)
    assert f"saves its progress to {path}.1" in str(notes[-1].message)
    assert path.read_bytes() == (STORED / "fit-2.checkpoint").read_bytes()


def test_a_checkpoint_of_version_3(tmp_path):
    """This call left it after the first epoch."""
    problem, options = RUNS["sgd"]
    path = shutil.copy(STORED / "grab-3.checkpoint", tmp_path)
    seen = []
    resumed = rs.solve(problem, checkpoint=path, callback=seen.append, **options)
    assert seen[0].epoch == 2
    assert_allclose(resumed.w, rs.solve(problem, **options).w)


def write_sales(path):
    lines = ["size,rooms,town,sold,price"]
    for k in range(3000):
        size = "" if k % 41 == 0 else k * k % 997 / 7
        sold = np.datetime64("2020-01-01") + np.timedelta64(k // 9, "D")
        lines.append(f"{size},{k % 7 / 3},t{k % 5},{sold},{k * k % 997 / 3 + k % 11}")
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("name", ["table", "blocks"])
def test_a_checkpoint_of_a_file(name, tmp_path):
    """It holds a digest of the encoded rows, so every bit of them must stay, and their order."""
    path = write_sales(tmp_path / "sales.csv")
    if name == "blocks":
        problem = rs.Linear(rs.data.open(path, memory="1MB"))
    else:
        data = rs.data.read(path)
        problem = rs.Linear(data.X, data.y)
    saved, seen = shutil.copy(STORED / f"{name}.checkpoint", tmp_path), []
    resumed = rs.solve(problem, schedule=0.01, epochs=3, checkpoint=saved, callback=seen.append)
    assert seen[0].epoch == 2
    assert_allclose(resumed.w, rs.solve(problem, schedule=0.01, epochs=3).w, atol=1e-12)


THREE = np.digitize(X[:, 0] + X[:, 1] / 2, [-0.5, 0.5])
NUMBERS = X @ [1, 2, 3] + np.arange(120) % 5
PICKLES = {
    "classifier": (y, [0.887221, 0.458248], [0.933309, 0.548124]),
    "stream": (THREE, [0.970204, 0.044436], [0.976846, 0.034054]),
    "online": (NUMBERS, [-5.913199, 6.332172], [-6.398596, 6.539552]),
    "regressor": (NUMBERS, [-6.774166, 6.102552], [-6.774333, 6.169986]),
    "tuned": (NUMBERS, [-6.518686, 6.329567], [-6.734694, 6.681869]),
    "network_classifier": (THREE, [0.763547, 0.366076], [0.77192, 0.344916]),
    "network_stream": (NUMBERS, [-2.065167, 1.123735], [-1.939211, 1.618231]),
}


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_estimator_predicts_and_goes_on(name):
    """Each had learnt the first 80 rows. The figures are those of the version that saved it."""
    (target, saved, later), model = (
        PICKLES[name],
        pickle.loads((STORED / f"{name}.pickle").read_bytes()),
    )

    def predictions():
        return model.predict(X[:2]) if target is NUMBERS else model.predict_proba(X[:2])[:, 0]

    assert_allclose(predictions(), saved, atol=1e-5)
    model.partial_fit(X[80:], target[80:])
    assert_allclose(predictions(), later, atol=1e-4)


COUNTS = np.arange(120) % 5
#: With each, its first and last output for two rows, as saved and after 40 further rows.
PICKLES_OF_0_2_0 = {
    "fitted": (THREE, [2.73913, 1.290909], [2.734637, 1.287468]),
    "counts": (COUNTS, [3.244482, 1.85918], [2.723425, 1.99171]),
    "stream": (THREE, [2.942601, 2.015674], [3.291279, 2.148781]),
    "scheduled": (NUMBERS, [-8.939853, 6.224486], [-5.680728, 6.290569]),
    "tuned": (NUMBERS, [-7.714771, 6.29425], [-7.144132, 6.307396]),
    "classifier_cv": (THREE, [74.726771, 22.294892], None),
    "regressor_cv": (NUMBERS, [-6.426616, 6.201648], None),
    "network": (THREE, [0.892368, 0.683502], [0.901011, 0.696079]),
    "network_plain": (NUMBERS, [-6.686274, 7.574904], [-6.863529, 7.488733]),
    "network_stream": (NUMBERS, [-2.065172, 1.123737], [-1.939221, 1.618234]),
}


@pytest.mark.parametrize("name", PICKLES_OF_0_2_0)
def test_an_estimator_that_0_2_0_pickled_predicts_and_goes_on(name):
    target, saved, later = PICKLES_OF_0_2_0[name]
    model = pickle.loads((STORED / f"{name}-0.2.0.pickle").read_bytes())
    outputs = getattr(model, "decision_function", getattr(model, "predict_proba", model.predict))
    assert_allclose(outputs(X[:2]).flat[[0, -1]], saved, atol=1e-5)
    assert repr(clone(model)) == repr(model)
    if later:
        model.partial_fit(X[80:], target[80:])
        assert_allclose(outputs(X[:2]).flat[[0, -1]], later, atol=1e-4)


@pytest.mark.parametrize(
    ("order", "code", "rest"),
    [
        ("incremental", 2818926921, [3, 4, 5, 6]),
        ("once", 296662998, [5, 2, 1, 6]),
        ("reshuffle", 3761748147, [2, 1, 6, 0]),
        ("replacement", 1561242259, [3, 0, 1, 3]),
        ("flipflop", 1592430321, [5, 3, 4, 0]),
        (rs.orders.Block(2, 2), 4287451751, [5, 6, 1, 0]),
        ([4, 0, 6, 2, 1, 5, 3], 2645579790, [2, 1, 5, 3]),
    ],
)
def test_a_samplers_state(order, code, rest):
    state = {"version": 1, "size": 7, "seed": 3, "order": code, "epoch": 1, "position": 3}
    sampler = rs.torch.ShuffleSampler(7, order, seed=3)
    sampler.load_state_dict(state)
    assert sampler.state_dict() == state
    assert list(sampler) == rest


def test_a_schedulers_state():
    import torch

    state = {"version": 1, "last_epoch": 7, "steps_per_epoch": 2, "base_lrs": [0.5]}
    optimizer = torch.optim.SGD([torch.zeros(1)])
    scheduler = rs.torch.ShuffleLR(optimizer, rs.schedules.Polynomial(1.0), steps_per_epoch=2)
    scheduler.load_state_dict(state)
    assert (scheduler.state_dict()["last_epoch"], scheduler.get_last_lr()) == (7, [1 / 4])
