"""`Quadratic` and `Custom`."""

import operator
import pickle
from dataclasses import dataclass

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import reshuffle as rs


def test_a_quadratic_is_its_formula_even_if_not_symmetric(rng):
    A, b, w = rng.standard_normal((5, 3, 3)) + 4 * np.eye(3), rng.random((5, 3)), rng.random(3)
    problem, symmetric = rs.Quadratic(A, b), (A + A.mT) / 2
    assert problem.value(w) == pytest.approx(np.mean(A @ w @ w / 2 - b @ w))
    assert_allclose(problem.gradient(w, 2), symmetric[2] @ w - b[2])
    optimum = np.linalg.solve(symmetric.mean(axis=0), b.mean(axis=0))
    assert problem.gap(w) == pytest.approx(problem.value(w) - problem.value(optimum))


def test_a_quadratic_without_a_minimum_has_no_gap():
    problem = rs.Quadratic([[[1.0]], [[-2.0]]], [[0.0], [0.0]])
    assert (problem.gap([1.0]), problem.mu, problem.L, problem.convex) == (None, None, 2, False)


def test_mismatched_shapes_and_indices():
    with pytest.raises(ValueError, match="shapes"):
        rs.Quadratic(np.ones((2, 3, 3)), np.ones((2, 2)))
    with pytest.raises(ValueError, match="out of range"):
        rs.Quadratic(np.ones((2, 1, 1)), np.ones((2, 1))).gradient([0.0], 2)


@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit])
def test_a_gradient_of_the_wrong_length_is_caught_wherever_it_occurs(wrap):
    for wrong in (0, 3):
        problem = rs.Custom(5, 2, wrap(lambda w, i, wrong=wrong: np.ones(1 if i == wrong else 2)))
        with pytest.raises(ValueError, match="length"):
            rs.solve(problem, schedule=0.1)


def test_an_edited_gradient_takes_effect():
    for target in (1.0, 2.0):
        scope = {}
        exec(f"def gradient(w, i): return w - {target}", scope)
        problem = rs.Custom(1, 1, numba.njit(scope["gradient"]))
        assert rs.solve(problem, schedule=1.0, epochs=1).w == [target]


def test_values_are_optional_but_tuning_needs_them():
    problem = rs.Custom(2, 1, lambda w, i: w - i)
    run = rs.solve(problem, schedule=0.1, epochs=3)
    assert (run.value, run.gap, run.history["value"].tolist()) == (None, None, [None] * 4)
    with pytest.raises(ValueError, match="schedule"):
        rs.solve(problem)


def test_compiled_values():
    problem = rs.Custom(300, 1, lambda w, i: w - i, numba.njit(lambda w, i: (w[0] - i) ** 2 / 2))
    assert problem.value([1.0]) == pytest.approx(np.mean((1 - np.arange(300)) ** 2) / 2)


def test_a_problem_without_values_is_not_told_to_drop_its_schedule():
    run = rs.solve(rs.Custom(2, 1, lambda w, i: w - i), schedule=0.1, epochs=1)
    assert run.message.endswith("allow more epochs.")


def test_a_function_may_be_an_object_without_a_hash():
    @dataclass
    class Distance:
        power: int

        def __call__(self, w, i):
            return (w[0] - i) ** self.power

    assert rs.Custom(3, 1, operator.sub, Distance(2)).value([0.0]) == 5 / 3


def test_a_custom_problem_can_be_pickled_after_use():
    problem = rs.Custom(3, 1, operator.sub)
    assert problem.gradient([4.0]) == pickle.loads(pickle.dumps(problem)).gradient([4.0]) == [3]
