"""A call that changes an estimator takes effect whole or not at all, and takes its turn."""

import contextvars
import copy
import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from reshuffle.methods.online import scales
from reshuffle.sklearn import ShuffleClassifier, ShuffleMLPRegressor, ShuffleRegressor


def traced(call, on_line):
    """Run `call`, and tell `on_line` of each line of the library that is about to run."""

    def trace(frame, event, _):
        if event == "line":
            on_line((frame.f_code, frame.f_lineno))
        return trace if frame.f_globals["__name__"].startswith("reshuffle.") else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        contextvars.copy_context().run(call)
    finally:
        sys.settrace(earlier)


def interrupt(call, moment):
    lines = itertools.count()

    def ctrl_c(_):
        if next(lines) == moment:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        traced(call, ctrl_c)


def last_moments(call):
    """For each line that the call runs, the number of lines that have run before its last turn."""
    lines = []
    traced(call, lines.append)
    return sorted({line: moment for moment, line in enumerate(lines)}.values())


def rows(n, width, seed=0):
    """The first column is filled, and the others are rare."""
    rng = np.random.default_rng(seed)
    columns = np.column_stack([np.zeros(n, int), rng.integers(1, width, (n, 3))])
    X = sparse.csr_array((rng.normal(1, 1, 4 * n), (np.arange(n).repeat(4), columns.ravel())))
    X.resize(n, width)
    return X, X @ np.cos(np.arange(width)) + rng.standard_normal(n)


def several_pieces():
    X, y = rows(2300, 3000)
    y = np.digitize(y, [0, 2])
    model = ShuffleClassifier(random_state=0).partial_fit(X[:200], y[:200], [0, 1, 2])
    return model, X[200:], y[200:]


def a_restart():
    """The first targets mislead, so the stream throws away what it has learnt."""
    X, y = rows(60, 30)
    return ShuffleRegressor(random_state=0).partial_fit(X[:2], y[:2] * 1e9), X[2:], y[2:]


def new_settings():
    X, y = rows(60, 30)
    model = ShuffleRegressor(random_state=0).partial_fit(X[:20], y[:20])
    return model.set_params(alpha=0.1), X[20:], y[20:]


def after_fit():
    X, y = rows(60, 30)
    return ShuffleRegressor(random_state=0).fit(X[:20], y[:20]), X[20:], y[20:]


def momentum():
    X, y = rows(40, 5)
    model = ShuffleRegressor(solver="momentum", schedule=0.01, random_state=0)
    return model.partial_fit(X[:20].toarray(), y[:20]), X[20:].toarray(), y[20:]


def network():
    X, y = rows(40, 5)
    model = ShuffleMLPRegressor((4,), random_state=0)
    return model.partial_fit(X[:20].toarray(), y[:20]), X[20:].toarray(), y[20:]


def margins(model, X):
    return getattr(model, "decision_function", model.predict)(X)


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("start", "stride"),
    [
        *((start, 7) for start in (several_pieces, after_fit)),
        *((start, 3) for start in (a_restart, new_settings)),
        *((start, 23) for start in (momentum, network)),
        *(
            pytest.param(start, 1, marks=SLOW)
            for start in (several_pieces, a_restart, new_settings, after_fit, momentum, network)
        ),
    ],
)
def test_an_exception_at_any_line_leaves_the_model_as_before_or_after(start, stride):
    original, X, y = start()
    model = copy.deepcopy(original)
    states = [margins(model, X), *(margins(model.partial_fit(X, y), X) for _ in range(2))]
    assert not np.array_equal(states[0], states[1])

    model = copy.deepcopy(original)
    for moment in last_moments(partial(model.partial_fit, X, y))[::stride]:
        model = copy.deepcopy(original)
        interrupt(partial(model.partial_fit, X, y), moment)
        calls = model.n_iter_ - original.n_iter_
        if moment % 2:  # or else the next call is the first to meet what was left
            assert_array_equal(margins(model, X), states[calls])
        assert_array_equal(margins(model.partial_fit(X, y), X), states[calls + 1])


def test_a_second_interrupt_while_a_batch_is_taken_back_does_no_harm():
    original, X, y = a_restart()
    original.partial_fit(X, y)
    model = copy.deepcopy(original)
    late = last_moments(lambda: model.partial_fit(X, y))[-12]

    def broken_off():
        model = copy.deepcopy(original)
        interrupt(lambda: model.partial_fit(X, y), late)
        assert model.n_iter_ == original.n_iter_
        return model

    expected = margins(model, X)
    model = broken_off()
    for moment in last_moments(partial(model.predict, X)):
        model = broken_off()
        interrupt(partial(model.predict, X), moment)
        assert_array_equal(margins(model.partial_fit(X, y), X), expected)


def test_tickets_start_again_unnoticed(monkeypatch):
    original, X, y = several_pieces()
    expected = margins(copy.deepcopy(original).partial_fit(X, y), X)
    monkeypatch.setattr(scales, "_MOST_TICKETS", 0)
    model = copy.deepcopy(original)
    late = last_moments(lambda: model.partial_fit(X, y))[-12]
    model = copy.deepcopy(original)
    interrupt(partial(model.partial_fit, X, y), late)
    assert model.n_iter_ == 1
    assert_array_equal(margins(model.partial_fit(X, y), X), expected)


def test_threads_that_learn_predict_and_pickle_take_turns():
    """All learn the same rows, so the result does not depend on who comes first."""
    X, y = rows(300, 100_000)
    model, alone = (ShuffleRegressor(random_state=0) for _ in range(2))
    states = [alone.partial_fit(X, y).predict(X) for _ in range(24)]

    def work(_):
        model.partial_fit(X, y)
        return model.predict(X), pickle.loads(pickle.dumps(model)).predict(X)

    with ThreadPoolExecutor(4) as pool:
        seen = [found for pair in pool.map(work, range(24)) for found in pair]
    assert_array_equal(model.predict(X), states[-1])
    assert_allclose([np.abs(states - found).max(axis=1).min() for found in seen], 0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "value", "width", "cause"),
    [("n_features_in_", 9, 9, "has 9 columns"), ("classes_", np.arange(6), 3, "size 3|beyond")],
)
def test_attributes_that_were_overwritten_lead_no_loop_astray(name, value, width, cause):
    model = ShuffleClassifier().partial_fit(np.eye(3), [0, 1, 2], [0, 1, 2])
    setattr(model, name, value)
    with pytest.raises(ValueError, match=cause):
        model.partial_fit(np.ones((1, width)), model.classes_[-1:])


@pytest.mark.parametrize("kind", [ShuffleRegressor, ShuffleMLPRegressor])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil"])
def test_a_broken_sparse_matrix_is_refused_by_every_method(kind, layout):
    X, y = rows(30, 6)
    model = kind(random_state=0).partial_fit(X, y)
    X = X.astype(int).asformat(layout)
    indices = X.rows[0] if layout == "lil" else X.col if layout == "coo" else X.indices
    indices[0] = 10**9
    for call in model.predict, lambda X: model.partial_fit(X, y), lambda X: model.fit(X, y):
        with pytest.raises(ValueError, match="out of range"):
            call(X)
