"""A seeded search over awkward linear problems, for a false gap or a false status.

A verdict needs no optimum, only a point that is better than the certificate allows. SciPy's BFGS
looks for one, on whitened columns and with naive losses in extended precision.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pytest
from scipy import optimize, sparse

import reshuffle as rs
from reshuffle.solver import quietly
from tests import naive

ROUNDING = np.finfo(float).eps


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    loss: str
    options: dict
    is_sparse: bool
    start_size: float


def draw(seed, losses=tuple(naive.LOSSES)):
    rng = np.random.default_rng(seed)
    loss = losses[seed % len(losses)]
    n, d = rng.choice([4, 15, 60, 300]), rng.choice([1, 3, 8])
    X = rng.standard_t(rng.choice([2, 30]), (n, d)) * (rng.random((n, d)) < rng.choice([0.3, 1]))
    offset = rng.normal(0, rng.choice([0.5, 3]), n) * (rng.random() < 0.4) * (loss != "multinomial")
    y = _targets(rng, loss, X @ rng.standard_normal(d) / d**0.5 + offset)
    _spoil_columns(rng, X)
    weights = rng.random(n) ** 4 * (rng.random(n) < 0.8) + (np.arange(n) == 0)
    strengths = rng.choice([1e-7, 1e-4, 1e-2, 10], 2) * (rng.random(2) < [0.6, 0.4])
    options = {
        "l2": strengths[0],
        "l1": strengths[1],
        "intercept": bool(rng.random() < 0.8),
        "weights": weights if rng.random() < 0.4 else None,
        "offset": offset if offset.any() else None,
        "penalty_weights": rng.choice([0, 0.1, 1, 5], d) if rng.random() < 0.4 else None,
    }
    return Case(X, y, str(loss), options, rng.random() < 0.3, rng.choice([0, 0, 0, 1, 100]))


def _targets(rng, loss, signal):
    noisy = signal + rng.standard_normal(len(signal))
    ranks = noisy.argsort().argsort() / len(noisy)
    unit = rng.choice([1, 1, 1, 1e-9, 1e9])
    if loss in naive.LOG_LINK:
        return unit * naive.draw_amounts(rng, loss, np.exp(signal.clip(-8, 12)))
    if loss == "multinomial":
        return (3 * ranks).astype(int)
    return np.where(ranks < 0.3, 1.0, -1.0) if loss in naive.BINARY else unit**0.5 * noisy


def _spoil_columns(rng, X):
    d = X.shape[1]
    if rng.random() < 0.2:
        X[:, rng.integers(d)] = X[:, rng.integers(d)]
    if rng.random() < 0.2:
        X[:, rng.integers(d)] = rng.choice([0, 7.3])
    if rng.random() < 0.2 and d > 2:
        X[:, :3] = np.eye(3)[rng.integers(3, size=len(X))]
    if rng.random() < 0.4:
        X *= 10 ** rng.uniform(-4, 4, d)
    if rng.random() < 0.2:
        X[:, rng.integers(d)] += 1e3


class Truth:
    def __init__(self, case):
        self.model = model = naive.Model(case.X, case.y, case.loss, **case.options)
        counted = model.shares > 0
        self.shares, self.y = model.shares[counted] / model.n, case.y[counted].astype(np.longdouble)
        design = np.hstack([case.X, np.ones((model.n, int(model.intercept)))])
        self.design, self.offset = design[counted], model.offset[counted, None]
        self.factors = self.as_matrix(model.factors)

    def as_matrix(self, w):
        outputs, penalised = self.model.outputs, self.model.penalised
        return np.vstack([w[penalised].reshape(outputs, -1).T, w[~penalised].reshape(-1, outputs)])

    def _per_row(self, part, z):
        return part(z.astype(float), self.y) if z.shape[1] > 1 else part(z[:, 0], self.y)

    def _margins(self, W):
        return self.design @ W.astype(np.longdouble) + self.offset

    def value(self, W):
        model = self.model
        penalty = np.sum(self.factors * (model.l2 / 2 * W**2 + model.l1 * abs(W)))
        return self.shares @ self._per_row(model.loss, self._margins(W)) + penalty

    def _slopes(self, z):
        return self._per_row(self.model.slope, z).reshape(z.shape)

    def noise(self, W):
        """How far F moves if each margin is off by the rounding of its own terms."""
        z, error = self._margins(W), 8 * ROUNDING * (abs(self.design) @ abs(W) + abs(self.offset))
        slopes = np.maximum(abs(self._slopes(z + error)), abs(self._slopes(z - error)))
        # The naive losses also cancel, in extended precision, by about their curvature.
        cancelled = 1e-18 * abs(self._slopes(z + 1) - self._slopes(z)) * (1 + abs(z))
        return self.shares @ (slopes * error + cancelled).sum(axis=1) + 1e-13 * self.value(W)

    def improve(self, W):
        """F, rounded up, at the best point that BFGS finds from `W`."""
        model, size = self.model, float(self.value(W)) or 1.0
        scale = np.sqrt(self.shares @ self.design**2 + model.l2) + 1e-30
        rows = np.sqrt(self.shares)[:, None] * self.design / scale
        _, singular, directions = np.linalg.svd(np.vstack([rows, 1e-4 * np.eye(len(W))]))
        basis = directions.T / singular / scale[:, None]

        def value_and_gradient(step):
            moved = W + basis @ step.reshape(W.shape)
            gradient = self.design.T @ (self.shares[:, None] * self._slopes(self._margins(moved)))
            gradient += self.factors * (model.l2 * moved + model.l1 * np.sign(moved))
            return float(self.value(moved) / size), (basis.T @ gradient / size).astype(
                float
            ).ravel()

        options = {"gtol": 0, "maxiter": 40}
        found = optimize.minimize(value_and_gradient, np.zeros(W.size), jac=True, options=options)
        best = W + basis @ found.x.reshape(W.shape)
        return np.fmin(self.value(best) + self.noise(best), self.value(W))


def faults(case):
    X = sparse.csr_array(case.X) if case.is_sparse else case.X
    problem = rs.Linear(X, case.y, case.loss, epsilon=naive.EPSILON, **case.options)
    shake = np.random.default_rng(0).standard_normal(problem.dim)
    with quietly():
        fit = rs.solve(problem, w0=case.start_size * shake)
    nearby = fit.w * (1 + 1e-3 * shake)
    nearby_gap = problem.gap(nearby)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        truth = Truth(case)
        here, there = truth.as_matrix(fit.w), truth.as_matrix(nearby)
        value, noise, least = truth.value(here), truth.noise(here), truth.improve(here)
        error, nearby_error = value - least - noise, truth.value(there) - least - truth.noise(there)
    found = {
        "false value": not abs(fit.value - value) <= noise,
        "false gap": fit.gap is not None and not error <= fit.gap,
        "false gap nearby": nearby_gap is not None and not nearby_error <= nearby_gap,
        "falsely converged": fit.status == "converged" and not error <= 1e-6 * value + 1e-29,
        "diverged": fit.status == "diverged",
        "unfinished": fit.status != "converged" and "separable" not in fit.message,
    }
    return [name for name, present in found.items() if present]


@pytest.mark.parametrize(
    "seeds", [[*range(260), 296, 647, 3584], pytest.param(range(260, 4000), marks=pytest.mark.slow)]
)
def test_no_gap_or_status_is_false(seeds):
    found = {seed: faults(draw(seed)) for seed in seeds}
    wrong = {seed: names for seed, names in found.items() if set(names) - {"unfinished"}}
    assert not wrong
    assert sum(map(bool, found.values())) <= len(seeds) / 100


def test_the_search_notices_a_gap_that_is_too_small(monkeypatch):
    monkeypatch.setattr("reshuffle.problems.linear.certificate.duality_gap", lambda *_: 0.0)
    assert any("false gap nearby" in faults(draw(seed)) for seed in range(13))
