import pytest
from pytest import approx

import reshuffle as rs


def test_the_command_reports_the_librarys_plans(cli):
    report = cli("plan", "diabetes", "--accuracy", 1000, "--alpha", 50, "--json").json
    data = rs.data.read("diabetes")
    problem = rs.Linear(data.X, data.y, l2=50, intercept=False)
    assert (report["constants"]["L"], report["status"]["G"]) == (approx(problem.L), "safe")
    for name, plan in rs.theory.plan(problem, 1000).items():
        assert report["plans"][name]["epochs"] == plan.epochs
        assert report["plans"][name]["schedule"] == repr(plan.schedule)


def test_a_theorem_that_does_not_apply_gives_its_reason(cli):
    outcome = cli("plan", "diabetes", "--accuracy", 1e-3, "--alpha", 50)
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
