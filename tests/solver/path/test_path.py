"""Every point of a path is optimal to within its gap, whichever way it was found."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import linear_model

import reshuffle as rs
from reshuffle.solver import checkpoint
from reshuffle.solver.path import fits
from tests import naive

SLOW = pytest.mark.slow
SMOOTH = ["squared", "logistic", "squared_hinge", "multinomial", "poisson", "gamma", "tweedie:1.5"]


def assert_certified(found, tol=1e-6):
    assert set(found.statuses) == {"converged"}
    assert (found.gaps <= tol * found.values).all()


def assert_true_gaps(found, X, y, loss, l1_ratio, **options):
    """The values are recomputed naively; each optimum comes from a cold, tight, single fit."""
    for k, alpha in enumerate(found.alphas):
        strengths = {"l1": alpha * l1_ratio, "l2": alpha * (1 - l1_ratio)}
        model = naive.Model(X, y, loss, **strengths, **options)
        assert model.value(found.w(k)) == pytest.approx(found.values[k], rel=1e-9)
        problem = rs.Linear(X, y, loss, epsilon=naive.EPSILON, **strengths, **options)
        lowest = model.value(rs.solve(problem, tol=1e-10).w)
        assert found.values[k] - lowest <= found.gaps[k] + 1e-12 * lowest


@pytest.fixture
def unaided(monkeypatch):
    """No point may be left to `solve`."""
    monkeypatch.delattr(fits, "solve")


@pytest.mark.parametrize(
    "seed", [*range(39), *(pytest.param(k, marks=SLOW) for k in range(39, 400))]
)
def test_no_gap_is_below_the_error(seed):
    rng = np.random.default_rng(seed)
    loss, l1_ratio = [*naive.LOSSES][seed % len(naive.LOSSES)], [0, 0.5, 1][seed % 3]
    d, tol = rng.choice([4, 40]), rng.choice([0.1, 1e-3, 1e-7])
    X, y = naive.data(rng, loss, n=30, d=d)
    X = (X + rng.standard_normal(d)) * 10 ** rng.uniform(-1, 1, d)
    options = {
        "intercept": False,
        "weights": rng.random(30) * (np.arange(30) > 1),
        "offset": None if loss == "multinomial" else rng.standard_normal(30) / 3,
        "penalty_weights": np.append(0, rng.uniform(0.2, 3, d - 1)),
    }
    options = {name: value for name, value in options.items() if rng.random() < 0.4}
    problem = rs.Linear(X, y, loss, epsilon=naive.EPSILON, **options)
    found = rs.path(problem, 4, l1_ratio=l1_ratio, tol=tol)
    assert_certified(found, tol)
    assert_true_gaps(found, X, y, loss, l1_ratio, **options)


@pytest.mark.parametrize("shape", [(200, 12), (60, 300)])
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_elastic_net_matches_scikit_learn(rng, unaided, shape, l1_ratio, form):
    X, y = naive.data(rng, "squared", *shape)
    X += 2 * (X != 0)
    tight, loose = (
        rs.path(rs.Linear(form(X), y), 40, l1_ratio=l1_ratio, tol=tol) for tol in (1e-10, 1e-2)
    )
    assert_certified(tight, 1e-10)
    centred, alphas = (X - X.mean(axis=0), y - y.mean()), tight.alphas
    options = {"l1_ratio": l1_ratio, "tol": 1e-12, "max_iter": 10**5}
    peer = linear_model.enet_path(*centred, alphas=alphas, **options)[1].T
    assert_allclose([tight.w(k)[:-1] for k in range(40)], peer, atol=1e-5)
    penalties = l1_ratio * abs(peer).sum(axis=1) + (1 - l1_ratio) / 2 * (peer**2).sum(axis=1)
    least = ((peer @ centred[0].T - centred[1]) ** 2).mean(axis=1) / 2 + alphas * penalties
    assert (loose.values - least <= loose.gaps + 1e-13).all()


@pytest.mark.parametrize("d", [8, 150])
@pytest.mark.parametrize("loss", SMOOTH)
def test_smooth_losses_meet_the_conditions_of_an_optimum_unaided(rng, unaided, loss, d):
    X, y = naive.data(rng, loss, 100, 20 if loss == "multinomial" else d)
    weights = rng.random(100)
    found = rs.path(rs.Linear(X, y, loss, weights=weights), np.geomspace(0.1, 5e-3, 15), tol=1e-9)
    assert_certified(found, 1e-9)
    model, w = naive.Model(X, y, loss, weights=weights), found.w(-1)
    pull = model.full_gradient(w) / found.alphas[-1]
    assert_allclose(pull[w != 0], -(np.sign(w) * model.factors)[w != 0], atol=1e-4)
    assert np.abs(pull).max() < 1 + 1e-4


def test_a_quantile_path_matches_linear_programs(rng):
    X, y = naive.data(rng, "squared", 50, 5)
    found = rs.path(rs.Linear(X, y, "quantile:0.8"), 5)
    assert_certified(found)
    rows = np.hstack([X, -X, np.ones((50, 1)), -np.ones((50, 1)), np.eye(50), -np.eye(50)])
    for alpha, value in zip(found.alphas, found.values, strict=True):
        costs = [alpha] * 10 + [0, 0] + [0.8 / 50] * 50 + [0.2 / 50] * 50
        assert value == pytest.approx(optimize.linprog(costs, A_eq=rows, b_eq=y).fun, rel=2e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "multinomial"])
def test_the_range_starts_where_the_first_coefficient_enters(rng, loss):
    X, y = naive.data(rng, loss, 80)
    options = {"penalty_weights": [0, 1, 2, 3, 1, 1], "weights": rng.random(80)}
    problem = rs.Linear(X, y, loss, **options)
    found = rs.path(problem, 3)
    after = rs.path(problem, [0.99 * found.alphas[0]], tol=1e-10)
    first, second = (np.atleast_2d(problem.unpack(each.w(0))[0]) for each in (found, after))
    assert first[:, 0].all() and not first[:, 1:].any() and second[:, 1:].any()


@pytest.mark.parametrize(("l1_ratio", "factor"), [(1, 1e5 * 1e-3), (0, 1e5**2)])
def test_the_range_follows_the_units(rng, l1_ratio, factor):
    X, y = naive.data(rng, "squared")
    plain, scaled = (
        rs.path(rs.Linear(*data), 5, l1_ratio=l1_ratio)
        for data in [(X, y), (X * 1e5, y * 1e-3 + 7)]
    )
    assert_allclose(scaled.alphas, plain.alphas * factor, rtol=1e-6)
    assert_allclose(scaled.values, plain.values * 1e-6, rtol=2e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_range_reaches_a_column_in_tiny_units(rng, l1_ratio):
    X = rng.standard_normal((300, 4))
    y = X.sum(axis=1) + 0.1 * rng.standard_normal(300)
    found = rs.path(rs.Linear(X * [1e4, 1, 1, 1e-3], y), 30, l1_ratio=l1_ratio, folds=3)
    assert_certified(found)
    assert found.losses.mean(axis=0)[found.best] < 0.007


@pytest.mark.parametrize("d", [5, 90])
def test_columns_that_add_nothing_change_nothing(rng, d):
    X, y = naive.data(rng, "logistic", 60, d, density=1)
    X = X.round(3)
    plain = rs.path(rs.Linear(X, y, "logistic"), np.geomspace(0.2, 0.01, 6))
    awkward = np.hstack([X + 1e9, np.full((60, 1), 7e8), np.zeros((60, 1))])
    found = rs.path(rs.Linear(awkward, y, "logistic"), plain.alphas)
    assert_certified(found)
    assert_allclose(found.values, plain.values, rtol=3e-6)


def test_given_penalties_may_be_unsorted_repeated_or_zero(rng):
    X, y = naive.data(rng, "squared")
    found = rs.path(rs.Linear(X, y), [0.1, 0, 50, 0.1])
    assert found.alphas.tolist() == [50, 0.1, 0.1, 0]
    assert_true_gaps(found, X, y, "squared", 1)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", [(20, 3), (20, 50)])
def test_a_constant_target_gives_the_constant(rng, l1_ratio, shape):
    problem = rs.Linear(rng.standard_normal(shape), np.full(20, 0.1))
    found = rs.path(problem, 4, l1_ratio=l1_ratio, folds=2)
    assert set(found.statuses) == {"converged"} and (np.diff(found.alphas) < 0).all()
    assert_allclose(found.w(found.best), [0] * shape[1] + [0.1], atol=1e-12)


def test_sparse_points_are_stored_sparsely_and_cannot_be_changed(rng):
    X = sparse.random_array((40, 50_000), density=1e-3, random_state=rng, format="csr")
    found = rs.path(rs.Linear(X, rng.standard_normal(40)), 20)
    assert len(pickle.dumps(found)) < 30_000 and found.w(19).shape == (50_001,)
    found.w(19)[:] = 0
    assert found.w(19).any()
    with pytest.raises(ValueError, match="read-only"):
        found.alphas[0] = 1


def test_a_point_with_no_optimum_warns():
    with pytest.warns(rs.errors.ConvergenceWarning, match="1 of the path's 2 fits.*separable"):
        found = rs.path(rs.Linear([[0.0], [1.0]], [0, 1], "logistic"), [0.1, 0])
    assert found.statuses == ("converged", "stopped")


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ({"l2": 0.1}, {}, "already has a penalty"),
        ({"l1": 0.1}, {}, "already has a penalty"),
        ({"penalty_weights": [0] * 6}, {}, "all zero"),
        ({}, {"alphas": [0.1, -1]}, "alphas must not be negative"),
        ({}, {"alphas": [0.1, np.nan]}, "alphas contains NaN"),
        ({}, {"alphas": 0.1}, r"such as \[0.1\]"),
        ({}, {"alphas": 0}, "at least 1"),
        ({}, {"alphas": []}, "a count or a list"),
        ({}, {"l1_ratio": 1.5}, "between 0 and 1"),
        ({}, {"tol": -1}, "tol must be"),
        ({}, {"method": "sgd"}, "or a Cluster"),
    ],
)
def test_bad_calls_name_their_cause(rng, problem, options, message):
    with pytest.raises(ValueError, match=message):
        rs.path(rs.Linear(*naive.data(rng, "squared"), **problem), **options)


def test_only_linear_problems_have_paths():
    with pytest.raises(ValueError, match="needs a Linear"):
        rs.path(rs.Quadratic([[[1.0]]], [[1.0]]))


@pytest.mark.parametrize("d", [6, 70])
def test_a_checkpoint_resumes_without_repeating_a_fit(rng, tmp_path, monkeypatch, capsys, d):
    problem = rs.Linear(*naive.data(rng, "logistic", 60, d), "logistic")
    call = {"alphas": 12, "folds": 2, "tol": 1e-9}
    unbroken, tried, fit = rs.path(problem, **call), [], fits._Solvers.fit
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)

    def failing(self, alpha, theta):
        tried.append(alpha)
        if len(tried) == 20:
            raise OSError("the power went")
        return fit(self, alpha, theta)

    monkeypatch.setattr(fits._Solvers, "fit", failing)
    with pytest.raises(OSError, match="power"):
        rs.path(problem, **call, checkpoint=tmp_path / "path")
    resumed = rs.path(problem, **call, checkpoint=tmp_path / "path", progress=True)
    assert tried.count(unbroken.alphas[0]) == 3
    assert "fit 36/36" in capsys.readouterr().err
    assert_array_equal(resumed.alphas, unbroken.alphas)
    assert_allclose(resumed.losses, unbroken.losses, rtol=1e-4)
    assert_allclose([resumed.w(k) for k in range(12)], [*map(unbroken.w, range(12))], atol=1e-3)
    with pytest.raises(ValueError, match="different: folds"):
        rs.path(problem, **call | {"folds": 3}, checkpoint=tmp_path / "path")


def test_the_plot_has_the_held_out_loss_and_each_coefficient(rng, tmp_path):
    found = rs.path(rs.Linear(*naive.data(rng, "squared")), 5, folds=2)
    losses, coefficients = found.plot(tmp_path / "path.svg").axes
    assert_allclose(losses.lines[2].get_ydata(), found.losses.mean(axis=0))
    ends = sorted(line.get_ydata()[-1] for line in coefficients.lines[:-1])
    assert_allclose(ends, sorted(found.w(4)[:-1]))
    assert "<svg" in (tmp_path / "path.svg").read_text()


@pytest.mark.parametrize("intercept", [True, False])
def test_a_free_column_does_not_drift_where_the_softmax_is_flat(rng, intercept):
    X, y = naive.data(rng, "multinomial", 30, 4, density=1)
    options = {"penalty_weights": [0, 1, 2, 1], "intercept": intercept}
    found = rs.path(rs.Linear(X, y, "multinomial", **options), 4)
    single = rs.solve(rs.Linear(X, y, "multinomial", l1=found.alphas[1], **options))
    assert max(np.abs(w).max() for w in (single.w, *map(found.w, range(4)))) < 1e3


def test_a_point_that_rounding_leaves_unproved_says_why(rng):
    G = rng.standard_normal((400, 3))
    with pytest.warns(rs.errors.ConvergenceWarning, match="gap above tol"):
        found = rs.path(rs.Linear(G * [1e9, 1, 1e-9], G.sum(axis=1) + rng.random(400)), 20)
    unproved = (found.gaps > 1e-6 * found.values).tolist()
    assert ["rounding forbids" in message for message in found.messages] == unproved


def test_a_column_that_is_left_out_as_constant_is_named(rng):
    X, y = naive.data(rng, "squared")
    X[:, 2] = 0.3 + np.spacing(0.3) * rng.integers(-1, 2, len(y))
    problem = rs.Linear(X, y)
    for message in rs.solve(problem).message, *rs.path(problem, 2).messages:
        assert "left out, with coefficients of zero: 2." in message


def test_a_column_that_the_free_ones_explain_sets_no_range_by_its_rounding(rng, unaided):
    X = np.eye(3)[rng.integers(3, size=200)]
    problem = rs.Linear(X, X @ [1, 2, 4] + rng.standard_normal(200), penalty_weights=[1, 0, 0])
    found = rs.path(problem, 5)
    assert_certified(found)
    assert found.alphas.min() > 1e-9
