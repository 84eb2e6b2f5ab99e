"""Users' losses, penalties, functions and orders get true answers, or a clear refusal."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.special import xlogy
from sklearn import linear_model

import reshuffle as rs
from reshuffle.sklearn import ShuffleRegressorCV
from tests import naive


class Likelihood(NamedTuple):
    """Poisson's, with no constant: it is negative on large counts."""

    binary: bool = False
    smoothness: None = None

    def value(self, z, y):
        return np.exp(z) - y * z

    def slope(self, z, y):
        return np.exp(z) - y

    def curvature(self, z, y):
        return np.exp(z)


class WithConjugate(Likelihood):
    def slack(self, z, y, u):
        return np.exp(z) - (u + y) * z + xlogy(u + y, u + y) - (u + y)

    def feasible(self, u, y):
        return np.maximum(u, -y)


@pytest.mark.parametrize("loss", [Likelihood(), WithConjugate()], ids=["plain", "conjugate"])
@pytest.mark.parametrize("level", [2, 9])
def test_a_loss_that_can_be_negative(rng, loss, level):
    X = rng.standard_normal((60, 5))
    y = rng.poisson(np.exp(level + X[:, 0] / 2))
    problem = rs.Linear(X, y, loss, l2=0.01)
    least = problem.value(rs.solve(rs.Linear(X, y, "poisson", l2=0.01), tol=1e-12).w)
    fit = rs.solve(problem)
    assert (fit.status, least < 0) == ("converged", True)
    assert fit.value - least <= (1e-6 * -least if fit.gap is None else fit.gap)
    for w in 0 * fit.w, 0.9 * fit.w:
        assert problem.gap(w) is None or problem.gap(w) >= problem.value(w) - least


def test_a_part_that_lacks_a_member_is_refused_by_name():
    class Halfway(Likelihood):
        slack = WithConjugate.slack

    class Bare(NamedTuple):
        binary: bool = False

    for options, cause in [
        ({"loss": Halfway()}, "has no `feasible`"),
        ({"loss": Bare()}, "has no `smoothness`"),
        ({"loss": Likelihood}, "instance of a NamedTuple"),
        ({"penalty": Bare()}, "has no `kinks`"),
        ({"penalty": NonNegative(), "l1": 1.0}, "not both"),
    ]:
        with pytest.raises(ValueError, match=cause):
            rs.Linear([[1.0]], [1.0], **options)


class NonNegative(NamedTuple):
    kinks: tuple = (0.0,)

    def value(self, w):
        return np.where(w < 0, np.inf, 0.0)

    def slopes(self, w):
        return np.where(w > 0, 0.0, -np.inf), np.where(w < 0, -np.inf, 0.0)

    def prox(self, w, step):
        return np.maximum(w, 0.0)


@pytest.mark.parametrize("options", [{}, {"w0": -np.ones(6)}, {"method": "svrg", "tol": 1e-9}])
def test_a_constraint_as_a_penalty(rng, options):
    X, y = naive.data(rng, "squared")
    problem = rs.Linear(X, y, l2=0.1, penalty=NonNegative(), intercept=False)
    truth = optimize.nnls(np.vstack([X, 2 * np.eye(6)]), np.append(y, np.zeros(6)))[0]
    fit = rs.solve(problem, **options)
    assert fit.status == "converged"
    assert -1e-15 <= fit.value - problem.value(truth) <= fit.gap
    assert_array_equal(fit.w == 0, truth == 0)


def test_compiled_functions_follow_their_data():
    centres = np.ones(4)
    frozen = numba.njit(lambda w, i: w - centres[i])
    passed = numba.njit(lambda w, i, centres: w - centres[i])
    for level in 1, 7:
        centres[:] = level
        for problem in rs.Custom(4, 1, frozen), rs.Custom(4, 1, passed, args=(centres,)):
            assert_allclose(rs.solve(problem, schedule=0.1).w, level)


def walled(wall):
    """Two walls give the same gradients until the run gets there."""
    return {"problem": rs.Custom(4, 1, lambda w, i: w - 9 + 5 * np.maximum(w - wall, 0))}


def scaled_loss(factor):
    class Scaled(Likelihood):
        def value(self, z, y):
            return factor * Likelihood.value(self, z, y)

    return {"problem": rs.Linear([[1.0]], [1.0], Scaled()), "epochs": 0}


def late_order(first):
    return walled(3) | {"order": lambda epoch: np.roll(np.arange(4), first * (epoch > 20))}


def shifted_data(shift):
    return {"problem": rs.Custom(4, 1, lambda w, i, c: w - 1, args=(np.full(3, shift),))}


def clipped_near_the_start(limit):
    problem = rs.Custom(4, 1, lambda w, i: np.maximum(w, -5.0 * limit))
    return {"problem": problem, "w0": [-20.0]}


def one_odd_target(weight):
    class Weighted(Likelihood):
        def value(self, z, y):
            return np.where(y == 70, weight, 1) * Likelihood.value(self, z, y)

    return {"problem": rs.Linear(np.ones((200, 1)), np.arange(200), Weighted()), "epochs": 0}


@pytest.mark.parametrize(
    "call",
    [
        walled,
        scaled_loss,
        late_order,
        shifted_data,
        clipped_near_the_start,
        one_odd_target,
    ],
)
def test_a_checkpoint_never_answers_for_an_edit(tmp_path, call):
    def solve(setting):
        options = {"schedule": 0.02, "epochs": 100, "checkpoint": tmp_path / "run"}
        return rs.solve(**options | call(setting)).w

    assert_array_equal(solve(3), solve(3))
    with pytest.raises(ValueError, match="other settings or data"):
        solve(5)


def test_a_paths_checkpoint_never_answers_for_an_edited_loss(tmp_path):
    def path(margin):
        class Edited(Likelihood):
            def slope(self, z, y):
                return Likelihood.slope(self, z, y) + (z > margin)

        problem = rs.Linear([[0.0], [1.0]], [1.0, 3.0], Edited())
        return rs.path(problem, [1.0], l1_ratio=0, checkpoint=tmp_path / "run").w(0)

    assert_array_equal(path(3), path(3))
    with pytest.raises(ValueError, match="other settings or data"):
        path(0.5)


def test_a_damaged_checkpoint_is_refused_or_unharmed(tmp_path, rng):
    path, call = tmp_path / "run", walled(3) | {"schedule": 0.02, "epochs": 3}
    expected = rs.solve(**call, checkpoint=path).w
    whole, refusals = path.read_bytes(), 0
    for place in rng.choice(len(whole), 150, replace=False):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert_array_equal(rs.solve(**call, checkpoint=path).w, expected)
        except ValueError as error:
            assert str(path) in str(error)
            assert path.read_bytes() == damaged
            refusals += 1
    assert refusals > 50


def test_solve_changes_no_argument(rng):
    X, y = naive.data(rng, "squared")
    arguments = X, y, rng.random(40), rng.standard_normal(40), rng.random(6), rng.random(7)
    for array in arguments:
        array.flags.writeable = False
    _, _, weights, offset, factors, w0 = arguments
    problem = rs.Linear(X, y, l1=0.1, weights=weights, offset=offset, penalty_weights=factors)
    assert rs.solve(problem, w0=w0).status == "converged"


class Lopsided(NamedTuple):
    """`w` above zero, and `3 |w|` below."""

    kinks: tuple = (0.0,)

    def value(self, w):
        return np.maximum(w, -3 * w)

    def slopes(self, w):
        return np.where(w > 0, 1.0, -3.0), np.where(w < 0, -3.0, 1.0)

    def prox(self, w, step):
        return w - np.minimum(np.maximum(w, -3 * step), step)

    def conjugate(self, v):
        return np.zeros_like(v)


@pytest.mark.parametrize("d", [6, 70])
def test_a_path_multiplies_a_users_penalty(rng, d):
    X, y = naive.data(rng, "squared", 50, d)
    found = rs.path(rs.Linear(X, y, penalty=Lopsided()), 6, folds=2, tol=1e-9)
    assert (found.gaps <= 1e-9 * found.values).all()
    after = rs.path(rs.Linear(X, y, penalty=Lopsided()), [0.99 * found.alphas[0]])
    assert not found.w(0)[:-1].any() and after.w(0)[:-1].any()
    peer = linear_model.Lasso(found.alphas[2], positive=True, tol=1e-12, max_iter=10**5)
    parts = peer.fit(np.hstack([X, -X / 3]), y).coef_
    assert_allclose(found.w(2)[:-1], parts[:d] - parts[d:] / 3, atol=1e-4)


def test_cross_validation_keeps_a_users_constraint(rng):
    X, y = naive.data(rng, "squared")
    model = ShuffleRegressorCV(penalty=NonNegative(), alphas=5, tol=1e-10).fit(X, y)
    peer = linear_model.Ridge(len(y) * model.alpha_, positive=True, tol=1e-12).fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-4)
    assert model.coef_.min() == 0
    assert rs.path(rs.Linear(X, y, penalty=NonNegative()), [1, 0]).w(1)[:-1].min() == 0


@pytest.mark.parametrize("groups", [lambda w: w, lambda w: w.reshape(2, 5)])
def test_a_penalty_that_couples_coefficients_is_refused(groups):
    class GroupLasso(Lopsided):
        def value(self, w):
            return np.linalg.norm(groups(w), axis=1)

    with pytest.raises(ValueError, match="each coefficient alone"):
        rs.Linear(np.eye(10), np.ones(10), penalty=GroupLasso())


def test_a_rule_may_loop_over_its_own_fields():
    class Several(NamedTuple):
        first: float
        second: float

        def update(self, w, g, step):
            for share in self:
                w[0] -= share * step * g[0]

    class Shared(rs.methods.Method):
        def rule(self, run):
            return Several(0.25, 0.75)

    run = rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), method=Shared(), schedule=0.5, epochs=2)
    assert run.w[0] == pytest.approx(0.75)
