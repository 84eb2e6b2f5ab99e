import csv
import json
from pathlib import Path

import pytest
from pytest import approx

from reshuffle.lab.reproduce import nguyen_tran, nguyen_tran_rate
from reshuffle.solver import checkpoint

SHORT = "--pretraining", 60, "--coarse", 3, "--fine", 3, "--epochs", 40


@pytest.mark.slow
def test_ahn_and_sras_slopes_are_reproduced(cli):
    printed = cli("reproduce", "ahn-sra", "--seeds", 16, "--out", "made", "--json").json
    summary = json.loads(Path("made/summary.json").read_text())
    assert summary["slopes"] == printed["slopes"]
    found = {(s["instance"], s["order"], s["against"]): s for s in summary["slopes"]}
    expected = {"kink": (-2, -1), "equal": (-3, -1), "unequal": (-2.293, -1.692)}
    for instance, slopes in expected.items():
        for against, slope in zip(("epochs", "n"), slopes, strict=True):
            for order, predicted in ("reshuffle", slope), ("replacement", -1):
                assert found[instance, order, against]["predicted"] == approx(predicted, abs=1e-3)
                assert found[instance, order, against]["slope"] == approx(predicted, abs=0.15)
    two_phase, per_epoch = (variant["errors"] for variant in summary["variants"])
    assert two_phase[-1] < two_phase[-2] / 3 and per_epoch[-1] > 0.9 * per_epoch[-2]
    rows = list(csv.DictReader(Path("made/errors.csv").read_text().splitlines()))
    bounds = {(r["instance"], r["epochs"]): float(r["bound"]) for r in rows if r["bound"]}
    assert (bounds["kink", "1024"], bounds["equal", "1024"]) == approx((1.36e-2, 8.56e-6), rel=4e-3)
    assert all(float(row["high"]) < float(row["bound"]) for row in rows if row["bound"])
    assert all(Path("made", name).stat().st_size for name in ("rates.png", "first-epoch.png"))
    assert len(summary["dimensions"]) == 10 and Path("made/dimensions.png").stat().st_size
    for curve in summary["dimensions"]:
        assert curve["slope"] < curve["theory"] + 0.35
        assert curve["against"] == "kappa" or curve["slope"] == approx(curve["theory"], abs=0.35)


@pytest.mark.slow
def test_the_quick_run_on_diabetes_interpolates(cli):
    outcome = cli("reproduce", "nguyen-tran", "--json")
    (run,) = json.loads(Path("results/nguyen-tran/summary.json").read_text())["runs"]
    assert outcome.json["runs"] == [run]
    assert (run["data"], run["n"], run["features"], run["seeds"]) == ("diabetes", 442, 10, 5)
    assert run["final_loss"] < 1e-8
    assert "processor time" in outcome.err.splitlines()[0]
    made = sorted(path.suffix for path in Path("results/nguyen-tran").iterdir())
    assert made == [".csv", ".json", ".json", ".json", ".png", ".png"]
    bound, mean, best = (error["exponent"] for error in outcome.json["theorem_2"])
    assert bound == approx(1.5, abs=0.01) and mean == approx(1.5, abs=0.2) and best < 0.5


@pytest.mark.slow
def test_a_broken_run_resumes_with_the_same_bits_and_a_finished_one_only_redraws(cli, monkeypatch):
    def numbers(folder):
        return next(Path(folder).glob("diabetes-*.json")).read_bytes()

    monkeypatch.setattr(nguyen_tran_rate, "EPOCHS", [8, 16])

    def save_then_die(self, snapshot):
        save(self, snapshot)
        if self._path.name.startswith("seed") and snapshot["epoch"] >= 20:
            raise OSError("killed")

    assert cli("reproduce", "nguyen-tran", *SHORT, "--out", "whole").code == 0
    save = checkpoint.Checkpoint.save
    with monkeypatch.context() as patch:
        patch.setattr(
            checkpoint.Checkpoint, "offer", lambda self, snapshot: save_then_die(self, snapshot())
        )
        assert "killed" in cli("reproduce", "nguyen-tran", *SHORT, "--out", "broken").refusal
    assert len(list(Path("broken").glob("*/seed-*"))) == 5
    assert cli("reproduce", "nguyen-tran", *SHORT, "--out", "broken").code == 0
    assert numbers("broken") == numbers("whole")

    Path("whole/figure1.png").unlink()
    monkeypatch.delattr(nguyen_tran, "solve")
    monkeypatch.delattr(nguyen_tran_rate, "solve")
    assert "redrawing" in cli("reproduce", "nguyen-tran", *SHORT, "--out", "whole").err
    assert Path("whole/figure1.png").exists()
    next(Path("whole").glob("diabetes-*.json")).write_text("[]")
    assert "delete it" in cli("reproduce", "nguyen-tran", *SHORT, "--out", "whole").refusal


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nguyen-tran", "--data", "absent.csv"], "absent.csv"),
        (["nguyen-tran", "--data", "other.csv"], "none of the paper's data sets"),
        (["nguyen-tran", "--epochs", 0], "--epochs"),
        (["ahn-sra", "--out", "other.csv"], "other.csv"),
        (["ahn-sra", "--out", "."], "holds other results"),
        (["einstein"], "einstein"),
    ],
)
def test_mistakes(cli, args, message):
    Path("summary.json").write_text("{}")
    Path("other.csv").write_text("a,b\n1,2\n3,5\n")
    assert message in cli("reproduce", *args).refusal
