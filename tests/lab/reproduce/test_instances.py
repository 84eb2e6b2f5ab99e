from itertools import permutations

import numpy as np
import pytest
from pytest import approx

import reshuffle as rs
from reshuffle.lab.reproduce.instances import EQUAL, KINK, UNEQUAL, Copies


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
