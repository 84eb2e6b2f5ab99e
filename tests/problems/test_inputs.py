"""Data whose meaning would be lost in turning them into a plain array."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import reshuffle as rs

FRAME, Y = pd.DataFrame({"a": [1.0, 2.0], "b": [5.0, 3.0]}), [0.0, 1.0]


@pytest.mark.parametrize("kind", [rs.Linear, rs.MLP])
def test_a_frame_with_its_columns_in_another_order_is_refused(kind):
    problem = kind(FRAME, Y)
    w = problem.initial(0) + 1
    assert_array_equal(problem.predict(w, FRAME), problem.predict(w, FRAME.to_numpy()))
    with pytest.raises(ValueError, match=r"in the order \['a', 'b'\]"):
        problem.predict(w, FRAME[["b", "a"]])


@pytest.mark.parametrize("kind", [rs.Linear, rs.MLP])
def test_masked_cells_are_refused(kind):
    assert kind(np.ma.masked_greater(FRAME.to_numpy(), 9), Y).n == 2
    with pytest.raises(ValueError, match="X has masked"):
        kind(np.ma.masked_greater(FRAME.to_numpy(), 4), Y)
    with pytest.raises(ValueError, match="y has masked"):
        kind(FRAME, np.ma.masked_equal(Y, 0))


def test_text_is_not_taken_for_true():
    with pytest.raises(ValueError, match="intercept must be True or False"):
        rs.Linear(FRAME, Y, intercept="False")


def test_a_class_of_one_row_among_many_is_found():
    y = np.zeros(5000)
    y[[1, 4998]] = 2, 1
    assert rs.Linear(np.ones((5000, 1)), y, "multinomial").classes.tolist() == [0, 1, 2]
    y[3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        rs.Linear(np.ones((5000, 1)), y, "multinomial")


def test_classes_are_refused_for_regression():
    with pytest.raises(ValueError, match="classes"):
        rs.Linear([[1.0], [2.0]], [0, 1], classes=[0, 1])


@pytest.mark.parametrize("kind", [rs.Linear, rs.MLP])
@pytest.mark.parametrize(("part", "value"), [("indices", 3), ("indices", -1), ("indptr", 10**9)])
def test_a_sparse_matrix_that_is_edited_later_is_refused(kind, part, value):
    X = sparse.csr_array(np.eye(3))
    problem = kind(X, [1.5, 2.5, 4.0])
    w = problem.initial()
    getattr(X, part)[1] = value
    for call in problem.value, problem.gradient, problem.gap, lambda w: problem.gradient(w, 1):
        with pytest.raises(ValueError, match="changed since"):
            call(w)
    with pytest.raises(ValueError, match="changed since"):
        rs.solve(problem)
