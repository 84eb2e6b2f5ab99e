"""The model file, and predictions from Python."""

import json
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

import reshuffle as rs
from reshuffle import _files
from reshuffle.model import Model

TABLE = {"x": [1.0, 3.0], "kind": ["07", "None"], "y": [10.5, 30.5]}


@pytest.fixture
def path(tmp_path):
    layer = np.array([[1.0], [0.25], [0.5]]), np.array([0.125])
    Model(rs.data.read(TABLE).encoder, [layer]).save(tmp_path / "model")
    return tmp_path / "model"


def test_predictions_follow_the_documented_formula(path):
    frame = pd.DataFrame({"X": [4, None, 2, 2], "kind": ["07", "None", "new", None]})
    expected = 20.5 + 10 * (0.125 + np.array([2 + 0.25, 0.5, 0, 0.5]))
    with pytest.warns(rs.errors.DataWarning, match="1 of 4 cells hold categories not seen"):
        np.testing.assert_allclose(rs.load(path).predict(frame), expected)


def test_columns_that_pandas_has_retyped(path):
    frame = pd.DataFrame({"x": pd.array([4], "Int64"), "kind": [7.0], "more": [[1, 2]]})
    mixed = pd.DataFrame({"x": [4, "4"], "kind": pd.Categorical(["07", "07"])})
    assert {*rs.load(path).predict(frame), *rs.load(path).predict(mixed)} == {44.25}


def test_many_classes_do_not_multiply_the_memory_of_a_prediction():
    table = {"x": np.arange(500), "y": [f"c{k:03}" for k in range(500)]}
    encoder = rs.data.read(table, task="classification").encoder
    centres = (np.arange(500) - 249.5) / np.arange(500).std()
    model, x = Model(encoder, [(centres[None], -(centres**2) / 2)]), np.arange(20_000) % 500
    tracemalloc.start()
    predicted = model.predict({"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predicted.tolist() == [f"c{k:03}" for k in x]
    assert peak < 8 * 500 * len(x) / 4


def test_a_network_predicts_as_its_problem_does(rng):
    table = {"a": rng.normal(size=9), "b": rng.normal(size=9), "y": [3, 5, 8] * 3}
    data = rs.data.read(table)
    network = rs.MLP(data.X, data.y, hidden=(6, 4), loss="multinomial", dtype="float64")
    w = rng.normal(size=network.dim)
    model = Model(data.encoder, network.unpack(w))
    odds = np.exp(network.scores(w, data.X))
    np.testing.assert_allclose(model.predict_proba(table), odds / odds.sum(axis=1, keepdims=True))
    assert model.predict(table).tolist() == [[3, 5, 8][k] for k in odds.argmax(axis=1)]


def test_the_file_is_json_and_arrays(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["header.json", "W0.npy", "b0.npy"]
        header = json.loads(archive.read("header.json"))
    assert (header["format"], header["version"]) == ("reshuffle model", 3)


def test_predicting_compiles_nothing(path):
    script = f"import sys, reshuffle; reshuffle.load({str(path)!r}).predict({TABLE})\n"
    script += "assert not {'numba', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_newer_and_truncated_files_are_refused(path):
    whole = path.read_bytes()
    header, arrays = _files.read_archive(path, "model", 3)
    _files.write_archive(path, "model", 4, {**header, "version": 4}, arrays)
    with pytest.raises(ValueError, match="newer"):
        rs.load(path)
    for end in range(0, len(whole), 97):
        path.write_bytes(whole[:end])
        with pytest.raises(ValueError, match="damaged"):
            rs.load(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda header, arrays: header.pop("target"),
        lambda header, arrays: header["columns"].pop(),
        lambda header, arrays: header["columns"][0].update(scale=0),
        lambda header, arrays: header["columns"][0].update(mean="one"),
        lambda header, arrays: header["columns"][0].update(place=9),
        lambda header, arrays: header["columns"][0].update(form=["day'); --", ""]),
        lambda header, arrays: header["columns"][1].update(levels=[1, 2]),
        lambda header, arrays: header.update(indices=[1, 4]),
        lambda header, arrays: arrays.pop("b0"),
        lambda header, arrays: arrays.update(b0=np.array([np.nan])),
        lambda header, arrays: arrays.update(W0=np.ones((3, 2)), b0=np.ones(2)),
    ],
)
def test_an_inconsistent_file_is_refused(path, damage):
    header, arrays = _files.read_archive(path, "model", 3)
    damage(header, arrays)
    _files.write_archive(path, "model", 3, header, arrays)
    with pytest.raises(ValueError, match="damaged"):
        rs.load(path)
