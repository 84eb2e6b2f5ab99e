import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("undrawn")
QUICK = "--order", "reshuffle", "--schedule", "0.01", "--seeds", "2", "--epochs", "3"


def runs(folder="results/compare"):
    return pd.read_csv(Path(folder) / "runs.csv")


def test_by_default_the_four_orders_are_tuned_and_ranked(cli):
    outcome = cli("compare", "diabetes", "--epochs", 40)
    assert outcome.code == 0 and "results/compare/figure.png" in outcome.out
    assert outcome.out.splitlines()[4].split()[:2] in (["4", "replacement"], ["4", "incremental"])
    seeds = runs().groupby("order").seed.nunique().to_dict()
    assert seeds == dict.fromkeys(["incremental", "once", "reshuffle", "replacement"], 5)


def test_the_command_in_the_report_repeats_the_comparison_in_place(cli, rng):
    frame = pd.DataFrame(rng.normal(size=(30, 3)), columns=["<script>", "x", "unused"])
    frame.to_csv(name := "my <script>.csv", index=False)
    options = "--target", "<script>", "--drop", "unused", "--intercept", "--header"
    steps = "--schedule", "polynomial:0.1,power=0.5", "--step", "0.01,cosine"
    first = cli("compare", name, *options, *steps, "--order", "once", "--epochs", 4, "--json").json
    assert first["dim"] == 2 and len(first["ranking"]) == 3
    page = Path("results/compare/report.html").read_text("utf-8")
    assert "<script" not in page and "my &lt;script&gt;.csv" in page
    before = runs().drop(columns="seconds")
    assert cli(*shlex.split(first["command"])[1:], "--json").json["out"] == first["out"]
    assert runs().drop(columns="seconds").equals(before)


def test_another_comparison_is_never_overwritten_in_silence(cli):
    cli("compare", "diabetes", *QUICK)
    before, other = runs(), ("compare", "diabetes", *QUICK, "--alpha", 1)
    assert "--overwrite" in cli(*other, "--out", "results/compare").refusal
    assert "results/compare-2" in cli(*other).err
    assert runs().equals(before)
    assert cli(*other, "--overwrite").code == 0
    assert runs().value.equals(runs("results/compare-2").value)


def test_files_that_are_not_ours_are_kept(cli):
    np.savetxt("runs.csv", np.arange(200).reshape(-1, 2) ** 0.5, delimiter=",")
    assert "holds other results" in cli("compare", "diabetes", "--out", ".").refusal
    assert "an input" in cli("compare", "runs.csv", "--out", ".", "--overwrite").refusal


@pytest.mark.slow
def test_the_papers_schedules_apply_to_the_default_problem(cli):
    options = "--order", "reshuffle,grab", "--method", "sgd,saga", "--schedule", "ahn-sra"
    ranking = cli("compare", "diabetes", *options, "--epochs", 4, "--json").json["ranking"]
    assert [s["name"] for s in ranking if s["bound"]] == ["reshuffle, sgd"]
    assert (ranking[-1]["name"], ranking[-1]["status"]) == ("grab, saga", "failed")


@pytest.mark.slow
def test_a_network_reaches_a_global_minimum_under_reshuffling(cli):
    found = cli("compare", "diabetes", "--model", "mlp", "--order", "reshuffle", "--json").json
    assert found["dim"] == 11 * 300 + 301 * 100 + 101
    assert found["ranking"][0]["error"] < 1e-8


@pytest.mark.slow
def test_the_file_order_of_w8a_costs_a_factor_of_ten(cli, data_folder):
    options = "--order", "incremental,reshuffle", "--seeds", 3, "--json"
    best, worst = cli("compare", data_folder / "w8a.gz", *options).json["ranking"]
    assert worst["name"] == "incremental" and worst["error"] > 10 * best["error"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--order", "once,random"], "choose from incremental"),
        (["--method", "sag"], "saga"),
        (["--schedule", "linear"], "cosine"),
        (["--schedule", "0"], "step must be a positive"),
        (["--epochs", "10,many"], "--epochs takes positive whole numbers"),
        (["--batch-size", "0"], "--batch-size takes positive"),
        (["--steps", "nan"], "--steps takes positive"),
        (["--metric", "score"], "choose from distance"),
        (["--model", "tree"], "choose from linear, mlp"),
        (["--method", "saga", "--order", "grab"], "no entry could run: saga's table"),
    ],
)
def test_a_mistake_is_named(cli, options, cause):
    assert cause in cli("compare", "diabetes", *options).refusal


def test_lists_of_numbers_make_a_sweep_that_its_command_repeats(cli):
    options = "--order", "once", "--schedule", "cosine", "--seeds", 1, "--metric", "distance"
    sizes = "--steps", "0.001,0.01", "--epochs", "2,4", "--batch-size", 4
    first = cli("compare", "diabetes", *options, *sizes, "--no-forecast", "--json").json
    assert list(first["slopes"]) == ["2 epochs", "4 epochs"] and "distance" in runs()
    assert {(s["batch_size"], s["forecast"]) for s in first["ranking"]} == {(4, None)}
    again = cli(*shlex.split(first["command"])[1:], "--json").json
    assert (again["slopes"], again["out"]) == (first["slopes"], first["out"])
