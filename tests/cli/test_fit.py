"""`fit` and `predict`, from file to file."""

import csv
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import reshuffle as rs


@pytest.fixture
def houses(cli, rng):
    n = 200
    table = pd.DataFrame(
        {
            "Area": rng.uniform(20, 200, n).round(2),
            "Town": rng.choice(["Köln", "St. Ives", "Ely"], n),
            "Listed": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "Garden": rng.random(n) < 0.5,
        }
    )
    trend = table.Listed.dt.year - 2021 + table.Garden + 2 * (table.Town == "Ely")
    table["Price"] = (3000 * table.Area + 4e4 * trend + rng.normal(0, 1e4, n)).round(1)
    table.loc[::13, "Area"] = np.nan
    table.to_csv("houses.csv", index=False)
    return table


def predictions(cli, *args):
    outcome = cli("predict", *args)
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def pipeline(model):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = (numbers, make_column_selector(dtype_include="number"))
    return make_pipeline(make_column_transformer(columns, remainder=OneHotEncoder()), model)


def test_codes_and_numbered_columns(cli):
    rows = [(shop, size, 10 * (shop == 2) + size / 4) for shop in (1, 2, 3) for size in range(9)]
    pd.DataFrame(rows, columns=[701, 350, 52]).to_csv("sales.csv", index=False)
    assert "--header" in cli("fit", "sales.csv").refusal
    assert cli("fit", "sales.csv", "--header", "--categorical", 701, "--out", "m").code == 0
    Path("new.csv").write_text("350,701\n4,2\n8,3\n")
    assert "--header" in cli("predict", "m", "new.csv").refusal
    found = predictions(cli, "m", "new.csv", "--header").prediction
    assert found.tolist() == pytest.approx([11, 2], abs=0.02)


def test_report(cli, houses):
    report = cli("fit", "houses.csv", "--no-time", "--json").json
    assert (report["rows"], report["features"], report["task"]) == (200, 8, "regression")
    assert report["status"] == "converged" and report["gap"] <= 1e-6 * report["objective"]
    assert report["held_out"]["r2"] > 0.6 > 0 >= report["baseline"]["r2"]
    strongest = report["coefficients"][0]
    assert strongest["feature"] == "Area"
    assert strongest["value"] == pytest.approx(3000 * houses.Area.std(), rel=0.05)

    shown = cli("fit", "houses.csv", "--drop", "garden", "--plot", "curve.png")
    assert all(word in shown.out for word in ("gap", "baseline", "Area", "not saved"))
    assert all(word in shown.err for word in ("dropped 'Garden'", "trend: 'Listed'", "epoch"))
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", ["linear", pytest.param("mlp", marks=pytest.mark.slow)])
def test_held_out_rows_are_not_trained_on(cli, rng, model):
    pd.DataFrame(rng.normal(size=(60, 101))).add_prefix("x").to_csv("noise.csv", index=False)
    memorising = "--model", model, "--alpha", 1e-4, "--epochs", 100
    report = cli("fit", "noise.csv", *memorising, "--out", "m", "--json").json
    assert report["held_out_rows"] == 12 and report["held_out"]["r2"] < 0.2
    seen = predictions(cli, "m", "noise.csv").prediction
    assert np.corrcoef(seen, pd.read_csv("noise.csv").x100)[0, 1] > 0.99


RESAVED = {
    "german": {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"},
    "unicode text": {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n", "na_rep": "N/A"},
    "american": {"date_format": "%m/%d/%Y", "quoting": csv.QUOTE_ALL, "na_rep": "null"},
    "index": {"index": True, "header": ["AREA ", " town", "listed", "GARDEN", "price"]},
}


@pytest.mark.parametrize("form", RESAVED)
def test_same_predictions_however_either_table_is_saved(cli, houses, form):
    houses.to_csv("other.csv", **{"index": False, **RESAVED[form]})
    for name in "houses", "other":
        assert cli("fit", f"{name}.csv", "--target", " PRICE", "--out", name).code == 0
    expected = predictions(cli, "houses", "houses.csv")
    for model, data in ("houses", "other.csv"), ("other", "houses.csv"):
        pd.testing.assert_frame_equal(predictions(cli, model, data), expected, rtol=1e-9)


def test_predict_matches_columns_by_name_and_python_agrees(cli, houses):
    cli("fit", "houses.csv", "--out", "m")
    known = predictions(cli, "m", "houses.csv").prediction
    first = houses.iloc[1]
    Path("new.csv").write_text(
        "garden, Extra ,LISTED,town,area\n"
        f"{str(first.Garden).upper()},x,{first.Listed:%d %b %Y},{first.Town},{first.Area}\n"
        ",,,,\nfalse,,,Atlantis,\n",
        encoding="utf-8",
    )
    found = predictions(cli, "m", "new.csv").prediction
    assert len(found) == 3 and found[0] == pytest.approx(known[1])
    assert known.min() < found[2] < known.max()
    with pytest.warns(rs.errors.DataWarning, match="'town': 1 of 3 cells hold categories not seen"):
        np.testing.assert_allclose(rs.load("m").predict(pd.read_csv("new.csv")), found)
    np.testing.assert_allclose(rs.load("m").predict(houses), known)
    houses.drop(columns="Town").to_csv("short.csv")
    assert "no column 'Town'" in cli("predict", "m", "short.csv").refusal


def test_a_short_file_borrows_the_conventions_of_training(cli, houses):
    houses.to_csv("german.csv", index=False, **RESAVED["german"])
    cli("fit", "german.csv", "--out", "m")
    Path("plain.csv").write_text("Area,Town,Listed,Garden\n85.125,Ely,2022-02-01,True\n")
    Path("unsure.csv").write_text("Area;Town;Listed;Garden\n85,125;Ely;01.02.2022;True\n")
    Path("serial.csv").write_text("Area,Town,Listed,Garden\n85.125,Ely,44593,True\n")
    assert len({cli("predict", "m", f"{f}.csv").out for f in ("plain", "unsure", "serial")}) == 1


def test_tables_without_headers_match_by_position(cli, houses):
    moved = houses[["Area", "Price", "Town"]]
    moved.to_csv("all.csv", header=False, index=False)
    moved.drop(columns="Price").to_csv("features.csv", header=False, index=False)
    houses.to_csv("wide.csv", header=False, index=False)
    assert cli("fit", "all.csv", "--target", 2, "--out", "m", "--json").json["rows"] == 200
    assert predictions(cli, "m", "all.csv").equals(predictions(cli, "m", "features.csv"))
    assert "by position" in cli("predict", "m", "wide.csv").refusal


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--loss", "hinge"],
        pytest.param(["--model", "mlp", "--epochs", 20], marks=pytest.mark.slow),
    ],
)
def test_classifiers_give_labels_and_probabilities(cli, houses, options):
    dear = np.where(houses.pop("Price") > 4e5, "dear", "cheap, really")
    houses.assign(Band=dear).to_csv("bands.csv", index=False)
    assert (
        cli("fit", "bands.csv", "--out", "m", "--json", *options).json["task"] == "classification"
    )
    found = predictions(cli, "m", "bands.csv")
    assert list(found) == ["prediction", "probability_cheap, really", "probability_dear"]
    assert (found.prediction == dear).mean() > 0.9
    assert ((found.probability_dear > 0.5) == (found.prediction == "dear")).all()
    assert found.probability_dear.mean() == pytest.approx((dear == "dear").mean(), abs=0.05)
    np.testing.assert_allclose(rs.load("m").predict_proba(houses), found.iloc[:, 1:], rtol=1e-6)
    assert rs.load("m").predict(houses).tolist() == found.prediction.tolist()


def test_weights_count_as_repeated_rows(cli):
    Path("weighed.csv").write_text("x,y,w\n0,0.5,1\n0,3.5,2\n1,7.5,1\n1,100,0\n")
    cli("fit", "weighed.csv", "--weights", "w", "--alpha", 1e-9, "--out", "m")
    np.testing.assert_allclose(rs.load("m").predict({"x": [0, 1]}), [2.5, 7.5], rtol=1e-3)


def test_libsvm_files_may_differ_in_width(cli):
    Path("train").write_text("+1 1:1 3:1\n-1 2:1\n" * 5)
    Path("narrow").write_text("0 1:1\n0 2:1\n0\n")
    Path("wide").write_text("0 1:1 9:5\n0 2:1 4:1\n0 7:1\n")
    cli("fit", "train", "--out", "m")
    found = predictions(cli, "m", "narrow")
    assert found.equals(predictions(cli, "m", "wide")) and found.prediction[:2].tolist() == [1, -1]
    assert rs.load("m").predict(np.eye(3)).tolist() == [1, -1, 1]
    assert "trained on LIBSVM" in cli("predict", "m", "diabetes").refusal


def test_names_and_labels_stay_text(cli):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "-1.5", "\x1b[31mred", "[bold]{x}"]
    name = 'x"; DROP TABLE t; --\x1b[2J'
    table = pd.DataFrame({name: [f"k{k}" for k in range(6)] * 5, "=y": labels * 5})
    table.to_csv("odd.csv", index=False)
    fitted, predicted = cli("fit", "odd.csv", "--out", "m"), cli("predict", "m", "odd.csv")
    assert "DROP TABLE" in fitted.out and "\x1b" not in fitted.out + fitted.err + predicted.out
    written = [row[0] for row in csv.reader(io.StringIO(predicted.out))][1:7]
    assert written == ["'=1+1", "'@SUM(A1)", "'-2+3", "-1.5", "\\x1b[31mred", "[bold]{x}"]
    assert rs.load("m").predict(table).tolist() == labels * 5


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["absent.csv"], "absent.csv: No such file"),
        (["houses.csv", "--target", "prize"], "did you mean 'Price'?"),
        (["houses.csv", "--loss", "logistic", "--task", "regression"], "is for classification"),
        (["houses.csv", "--schedule", 1000], "diverged"),
        (["houses.csv", "--plot", "no/such/curve.png"], "cannot write"),
        (["houses.csv", "--plot", "curve.doc"], ".png"),
        (["houses.csv", "--checkpoint", "m"], "would write over"),
        (["houses.csv", "--checkpoint", "./houses.csv"], "an input"),
        (["m"], "an input"),
    ],
)
def test_a_refusal_leaves_every_file_whole(cli, houses, args, cause):
    Path("m").write_bytes(b"an older model")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli("fit", *args, "--out", "m")
    assert cause in outcome.refusal and not outcome.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_outputs_never_replace_an_input_under_another_name(cli, houses):
    Path("soft").symlink_to("houses.csv")
    os.link("houses.csv", "hard")
    cli("fit", "houses.csv", "--out", "m")
    for link in "soft", "hard":
        assert "an input" in cli("fit", "houses.csv", "--out", link).refusal
    assert "an input" in cli("predict", "m", "houses.csv", "--out", "m").refusal
    cli("predict", "m", "houses.csv", "--out", "p.csv")
    assert Path("p.csv").read_text() == cli("predict", "m", "houses.csv").out


def test_predict_writes_nothing_if_a_late_row_is_bad(cli, houses):
    cli("fit", "houses.csv", "--out", "m")
    Path("bad.csv").write_bytes(Path("houses.csv").read_bytes() + b"1,2\n")
    outcome = cli("predict", "m", "bad.csv")
    assert "line 202" in outcome.refusal and not outcome.out


def test_a_schedule_that_needs_a_length_gets_the_default_one(cli, houses):
    assert cli("fit", "houses.csv", "--schedule", "cosine:1e-4", "--json").json["epochs"] == 100


@pytest.mark.parametrize(
    "stop", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_killed_fit_resumes_to_the_same_model(cli, houses, stop):
    args = ["fit", "houses.csv", "--alpha", "1e-4", "--schedule", "1e-4", "--epochs", "40"]
    cli(*args, "--out", "unbroken")
    # The child saves after every epoch, and waits at its tenth save to be stopped.
    script = (
        "import itertools, sys; from reshuffle.solver import checkpoint as c\n"
        "from reshuffle.cli import main\n"
        "c._SECONDS_BETWEEN_SAVES, save, count = 0, c.Checkpoint.save, itertools.count()\n"
        "def slow(*args):\n"
        "    save(*args)\n"
        "    if next(count) == 10: print(flush=True); sys.stdin.read()\n"
        "c.Checkpoint.save = slow; main()"
    )
    args += ["--checkpoint", "run", "--out", "resumed"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, *args], **pipes) as child:
        child.stdout.readline()
        child.send_signal(stop)
    assert child.returncode in (-signal.SIGKILL, 128 + signal.SIGTERM)
    saved = Path("run").read_bytes()
    assert not Path("resumed").exists()
    assert "other settings" in cli(*args, "--alpha", 0.5).refusal
    assert Path("run").read_bytes() == saved
    assert cli(*args).code == 0
    assert Path("resumed").read_bytes() == Path("unbroken").read_bytes()


@pytest.mark.parametrize(
    ("name", "target", "reading", "rows"),
    [
        ("life_expectancy.csv", "Life expectancy ", {}, 2928),
        ("housing.csv.gz", "median_house_value", {}, 20640),
        ("cal_housing.data.gz", 8, {"header": None}, 20640),
        ("adult.gz", 14, {"header": None, "sep": " ", "na_values": "?"}, 48842),
        ("winequality-red.csv", "quality", {"sep": ";"}, 1599),
        ("bank.csv", "y", {}, 4521),
    ],
)
@pytest.mark.slow
def test_real_tables_match_scikit_learn(cli, data_folder, name, target, reading, rows):
    table = pd.read_csv(data_folder / name, **reading).dropna(subset=[target])
    chosen = ["--target", target] if isinstance(target, str) else []
    # The peer's score is on rows like those it has seen, and so must ours be.
    report = cli("fit", data_folder / name, *chosen, "--no-time", "--out", "m", "--json").json
    assert (report["rows"], report["status"]) == (rows, "converged")
    ours = rs.load("m").predict(table)
    y, table = table.pop(target), table.rename(columns=str)
    if report["task"] == "regression":
        metric, peer = "r2", Ridge(alpha=1e-4 * rows)
        score = 1 - np.mean((ours - y) ** 2) / y.var(ddof=0)
    else:
        metric, peer = "accuracy", LogisticRegression(C=1e4 / rows, max_iter=1000)
        score = np.mean(ours == y)
    assert score == pytest.approx(pipeline(peer).fit(table, y).score(table, y), abs=0.004)
    assert report["held_out"][metric] == pytest.approx(score, abs=0.04)


@pytest.mark.slow
def test_a9a(cli, data_folder):
    assert cli("fit", data_folder / "a9a.gz", "--out", "m", "--json").json["features"] == 123
    labels = pd.read_csv(data_folder / "a9a.t.gz", sep=" ", header=None, usecols=[0])[0]
    assert (predictions(cli, "m", data_folder / "a9a.t.gz").prediction == labels).mean() > 0.848
