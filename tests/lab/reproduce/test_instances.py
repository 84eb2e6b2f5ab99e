import json
from itertools import permutations

import numpy as np
import pytest
from pytest import approx

import reshuffle as rs
from reshuffle.lab.reproduce import ahn_sra_dimensions, nguyen_tran_rate
from reshuffle.lab.reproduce.instances import EQUAL, KINK, UNEQUAL, Copies, rotating


@pytest.mark.parametrize(
    ("instance", "small", "large"),
    [(EQUAL, 1.259299591e-2, 7.234103e-10), (UNEQUAL, 1.748698643e-2, 7.874418e-9)],
)
def test_exact_error_pins(instance, small, large):
    assert instance.exact_errors(4, 10)[-1] == approx(small, rel=1e-9)
    assert instance.exact_errors(64, 1024)[-1] == approx(large, rel=1e-6, abs=0)


def test_the_unequal_instance_falls_like_k_squared_when_n_is_small():
    epochs = 2 ** np.arange(9, 14)
    errors = UNEQUAL.exact_errors(4, epochs[-1])[epochs - 1]
    assert np.polyfit(np.log(epochs), np.log(errors), 1)[0] == approx(-2, abs=1e-3)


def test_every_copy_has_the_exact_error_over_all_permutations():
    problem = Copies(UNEQUAL, n=4, copies=3)
    ends = [
        rs.solve(problem, order=list(order), schedule=UNEQUAL.schedule, epochs=1, w0=np.ones(3)).w
        for order in permutations(range(4))
    ]
    assert np.mean(np.square(ends), axis=0) == approx([UNEQUAL.exact_errors(4, 1)[0]] * 3)


def test_the_kink_is_at_the_solution():
    problem, w = Copies(KINK, n=4, copies=2), np.array([-1.0, 1.0])
    assert (problem.value(w), problem.gradient(w).tolist()) == (2.5, [-1, 4])
    assert abs(problem.gradient(w, 0) - problem.gradient(w)).tolist() == [1, 1]


@pytest.mark.parametrize("dimension", [2, 5])
def test_the_rotating_sum_has_the_constants_that_it_claims(dimension):
    problem = rotating(6, dimension, kappa=16)
    assert problem.convex and problem.L <= 1 and problem.mu == approx(1 / 16)
    assert problem.gradient(np.zeros(dimension)) == approx(0)
    assert not np.allclose(problem.A[0] @ problem.A[1], problem.A[1] @ problem.A[0])


def test_in_several_dimensions_no_slope_is_worse_than_theory(tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(ahn_sra_dimensions, "DIMENSIONS", [8])
    slopes = ahn_sra_dimensions.reproduce(tmp_path, 6, print)
    assert len(slopes) == 8 and all(curve["slope"] < curve["theory"] + 0.5 for curve in slopes)
    assert all(abs(curve["slope"]) > 0.6 for curve in slopes)


def test_theorem_2s_runs_stay_under_its_bound(tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(nguyen_tran_rate, "EPOCHS", [100, 200, 400])
    bound, *_ = nguyen_tran_rate.reproduce(tmp_path)
    found = json.loads((tmp_path / "theorem-2.json").read_text())
    assert bound["exponent"] == approx(1.5, abs=0.02) and found["gradients"] == [800, 1600, 3200]
    assert (
        np.less(found["best"], found["mean"]).all() and np.less(found["mean"], found["bound"]).all()
    )
