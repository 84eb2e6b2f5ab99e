import numpy as np
import pytest
from pytest import approx

import reshuffle as rs
from reshuffle.schedules import parse as parse_schedule

pytestmark = pytest.mark.usefixtures("undrawn")


def test_the_command_reports_the_librarys_plans(cli):
    report = cli(
        "plan", "diabetes", "--accuracy", 1000, "--alpha", 50, "--order", "once", "--json"
    ).json
    data = rs.data.read("diabetes")
    problem = rs.Linear(data.X, data.y, l2=50, intercept=False)
    assert (report["constants"]["L"], report["status"]["G"]) == (approx(problem.L), "safe")
    for name, plan in rs.theory.plan(problem, 1000).items():
        assert report["plans"][name]["epochs"] == plan.epochs
        assert report["plans"][name]["schedule"] == repr(plan.schedule)


@pytest.mark.slow
def test_the_forecasts_steps_reach_the_accuracy_in_a_comparison(cli):
    problem = "diabetes", "--intercept", "--batch-size", 2, "--order", "reshuffle", "--json"
    planned = cli("plan", *problem, "--accuracy", 1e-3).json["forecast"]["orders"]["reshuffle"]
    assert planned["error"] <= 1e-3 and planned["proven_epochs"] is None
    options = "--schedule", planned["schedule"], "--epochs", planned["epochs"], "--seeds", 20
    (standing,) = cli("compare", *problem, *options).json["ranking"]
    assert standing["forecast"] == approx(planned["error"]) == approx(standing["error"], rel=0.5)


def test_forecasts_come_first_beside_the_theorems_that_cover_each_order(cli):
    options = "--accuracy", 1000, "--alpha", 50, "--order", "reshuffle,once,replacement,grab"
    lines = cli("plan", "diabetes", *options).out.splitlines()
    assert "in about 1 epoch" in lines[0] and "Interpolated" in lines[1] and "estimate" in lines[3]
    assert [line.split()[1] for line in lines[5:9]] == [*"111-"]
    assert "Mishchenko" in lines[6] and lines[7].endswith("-")
    theorems = lines[lines.index("What the theorems prove, for batches of one:") + 1 : -1]
    assert len(theorems) == 7
    assert any("grab" in line and "follows the gradients" in line for line in lines)


@pytest.mark.slow
def test_a_file_sorted_by_its_target_needs_a_larger_buffer_than_a_shuffled_one(cli, rng):
    X = rng.normal(size=(300, 8))
    rows = np.c_[X, X[:, 0] + rng.normal(size=300)]
    least = []
    for table in rows, rows[rows[:, -1].argsort()]:
        np.savetxt("rows.csv", table, delimiter=",")
        options = "--accuracy", 0.01, "--intercept", "--order", "reshuffle", "--json"
        least.append(cli("plan", "rows.csv", *options).json["forecast"]["buffers"]["least"])
    assert least[0] == 1 and least[1] > 100


def test_without_a_forecast_the_theorems_are_still_shown(cli):
    outcome = cli("plan", "diabetes", "--accuracy", 0.1, "--loss", "epsilon_insensitive")
    assert "no forecast: a forecast needs a smooth loss" in outcome.out and "Ahn-Sra" in outcome.out


def test_a_theorem_that_does_not_apply_gives_its_reason(cli):
    outcome = cli("plan", "diabetes", "--accuracy", 1e-3, "--alpha", 50, "--order", "once")
    assert "Nguyen-Tran Corollary 1 does not apply" in outcome.out
    assert "error floor" in outcome.out and "variant='two-phase'" in outcome.out


@pytest.mark.parametrize(
    ("args", "message"),
    [(["--accuracy", 0], "--accuracy"), (["--accuracy", 1, "--model", "tree"], "linear, mlp")],
)
def test_mistakes(cli, args, message):
    assert message in cli("plan", "diabetes", *args).refusal


@pytest.mark.parametrize("command", [["plan", "--accuracy", 1], ["diagnose", "--epochs", 2]])
def test_the_option_that_a_refusal_asks_for_exists(cli, tmp_path, command):
    rows = (f"{k % 4},0{k}/0{k % 3 + 1}/2024,{k * k}.5" for k in range(1, 10))
    (tmp_path / "dates.csv").write_text("\n".join(["size,day,y", *rows]))
    assert "--date-order" in cli(*command, "dates.csv").refusal
    outcome = cli(*command, "dates.csv", "--date-order", "day", "--drop", "size", "--alpha", 1)
    assert outcome.code == 0 and "9 rows, 1 feature" in outcome.err


def test_a_designed_schedule_can_be_typed_as_it_is_printed():
    schedule = rs.schedules.Interpolated([(0, 0.5), (3, 2e-05)])
    assert parse_schedule(repr(schedule)) == parse_schedule("interpolated:0,0.5,3,2e-5") == schedule
    with pytest.raises(ValueError, match="a knot's step"):
        parse_schedule("interpolated:0,0.5,3")


def test_a_shuffle_buffer_is_an_order_of_the_commands(cli):
    options = "--order", "incremental,window:1,window:9", "--schedule", 0.01, "--epochs", 2
    ranking = cli("compare", "diabetes", *options, "--no-forecast", "--json").json["ranking"]
    errors = {standing["name"]: standing["error"] for standing in ranking}
    assert errors["incremental"] == errors["window:1"] != errors["window:9"]
    assert "window:1000" in cli("plan", "diabetes", "--accuracy", 1, "--order", "window").refusal


def test_an_order_with_no_forecast_is_not_said_to_miss_the_accuracy(cli):
    shown = cli("plan", "diabetes", "--accuracy", 1000, "--alpha", 50, "--order", "grab").out
    assert "follows the gradients" in shown.splitlines()[0]
