import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import reshuffle as rs

#: A mean of 50 numbers. Under a short constant step s, the error settles in proportion to s with
#: replacement, and to s^2 in a fixed order.
MEAN = rs.Quadratic(np.ones((50, 1, 1)), np.linspace(0, 1, 50)[:, None])
STEPS = [1e-5, 1e-4, 1e-3, 2e-3, 4e-3, 8e-3, 9.0]


@pytest.mark.parametrize("options", [{"steps": STEPS}, {"schedules": STEPS}])
def test_a_sweep_over_steps_is_one_panel_with_the_slope_of_the_rise(options):
    found = rs.compare(MEAN, ["incremental", "once"], seeds=2, epochs=400, **options)
    assert found.slopes == approx({"incremental": 2, "once": 2}, abs=0.1)
    (axes,) = found.plot().axes
    assert axes.get_xlabel() == "step" and axes.lines[0].get_xdata().tolist() == STEPS[:-1]
    assert axes.lines[0].get_label() == f"incremental: slope {found.slopes['incremental']:.2f}"
    assert "diverged" in repr(found).splitlines()[17]


def test_each_budget_has_a_schedule_and_runs_of_its_own():
    found = rs.compare(MEAN, "once", "cosine", seeds=1, steps=0.01, epochs=[20, 5, 10])
    errors = {s.epochs: s.error for s in found.ranking}
    for epochs, error in errors.items():
        run = rs.solve(MEAN, order="once", schedule=rs.schedules.Cosine(0.01, epochs))
        assert error == approx(run.value - found.optimum)
    slope = np.polyfit(np.log(list(errors)), np.log(list(errors.values())), 1)[0]
    assert found.slopes == {"once": approx(slope)}


def test_designed_steps_give_sampling_with_replacement_its_rate():
    found = rs.compare(MEAN, "replacement", "designed", seeds=40, epochs=[4, 16, 64])
    assert found.slopes["replacement"] == approx(-1, abs=0.35)


def test_a_second_axis_makes_curves_and_every_row_says_where_it_lies(tmp_path, undrawn):
    options = {"steps": [0.01, 0.02], "batch_size": [1, 5], "metrics": "distance"}
    found = rs.compare(MEAN, "once", seeds=1, epochs=3, **options)
    assert list(found.slopes) == ["batches of 1", "batches of 5"]
    assert [axes.get_ylabel() for axes in found.plot().axes] == ["last F - F*", "last distance"]
    found.save(tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["slopes"] == found.slopes
    assert "The last error against the step" in (tmp_path / "report.html").read_text("utf-8")
    last = pd.read_csv(tmp_path / "runs.csv").query("epoch == 3")
    assert len(last) == 4
    for row in last.itertuples():
        settings = {"schedule": row.first_step, "batch_size": row.batch_size, "epochs": row.epochs}
        assert row.value == approx(rs.solve(MEAN, order="once", **settings).value)


def test_a_sweep_in_which_nothing_finishes_can_be_shown(tmp_path):
    found = rs.compare(MEAN, "once", 9.0, seeds=1, batch_size=[1, 2], metrics="gradient")
    found.plot(tmp_path / "figure.png")
    assert found.slopes == {"once": None} and "batch size" in repr(found)
