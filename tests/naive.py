"""Linear models and their methods, written the slow and obvious way, as the tests' truth."""

import numpy as np
from scipy.special import expit, softmax

EPSILON = 0.3


def _hinge(z, y):
    return np.maximum(0.0, 1 - y * z)


def _beyond(z, y):
    return np.maximum(0.0, abs(z - y) - EPSILON)


def _one_hot(z, y):
    return np.arange(z.shape[-1]) == np.asarray(y)[..., None]


#: For each loss, its value and its slope.
LOSSES = {
    "squared": (lambda z, y: (z - y) ** 2 / 2, lambda z, y: z - y),
    "huber": (
        lambda z, y: np.minimum(abs(z - y), EPSILON) ** 2 / 2 + EPSILON * _beyond(z, y),
        lambda z, y: np.clip(z - y, -EPSILON, EPSILON),
    ),
    "epsilon_insensitive": (_beyond, lambda z, y: np.sign(z - y) * (_beyond(z, y) > 0)),
    "squared_epsilon_insensitive": (
        lambda z, y: _beyond(z, y) ** 2,
        lambda z, y: 2 * np.sign(z - y) * _beyond(z, y),
    ),
    "logistic": (lambda z, y: np.logaddexp(0, -y * z), lambda z, y: -y * expit(-y * z)),
    "hinge": (_hinge, lambda z, y: -y * (y * z < 1)),
    "squared_hinge": (lambda z, y: _hinge(z, y) ** 2, lambda z, y: -2 * y * _hinge(z, y)),
    "modified_huber": (
        lambda z, y: np.where(y * z >= -1, _hinge(z, y) ** 2, -4 * y * z),
        lambda z, y: -2 * y * np.minimum(_hinge(z, y), 2),
    ),
    "multinomial": (
        lambda z, y: np.logaddexp.reduce(z - np.sum(z * _one_hot(z, y), -1, keepdims=True), -1),
        lambda z, y: softmax(z, axis=-1) - _one_hot(z, y),
    ),
    "poisson": (
        lambda z, y: np.exp(z) - y + y * (np.log(y + (y == 0)) - z),
        lambda z, y: np.exp(z) - y,
    ),
    "gamma": (lambda z, y: z - np.log(y) + y / np.exp(z) - 1, lambda z, y: 1 - y / np.exp(z)),
    "tweedie:1.5": (
        lambda z, y: 2 * (np.exp(z / 4) - np.sqrt(y) * np.exp(-z / 4 * (y > 0))) ** 2,
        lambda z, y: np.exp(z / 2) - y * np.exp(-z / 2 * (y > 0)),
    ),
    "quantile:0.8": (
        lambda z, y: np.maximum(0.8 * (y - z), 0.2 * (z - y)),
        lambda z, y: np.where(z > y, 0.2, np.where(z < y, -0.8, 0.0)),
    ),
}
LOG_LINK = ("poisson", "gamma", "tweedie:1.5")
BINARY = ("logistic", "hinge", "squared_hinge", "modified_huber")


def data(rng, loss, n=40, d=6, density=0.5):
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
    signal = X @ rng.standard_normal(d) + rng.standard_normal(n)
    if loss == "multinomial":
        return X, np.argsort(np.argsort(signal)) * 3 // n
    if loss in LOG_LINK:
        return X, draw_amounts(rng, loss, np.exp(signal / signal.std()))
    return X, np.where(signal > np.median(signal), 1, -1) if loss in BINARY else signal


def draw_amounts(rng, loss, mean):
    """Counts, positive amounts, or sums of a Poisson number of them."""
    if loss == "gamma":
        return rng.gamma(2.0, mean / 2)
    counts = rng.poisson(mean).astype(float)
    counts[0] += 1
    return counts if loss == "poisson" else rng.gamma(counts)


class Model:
    def __init__(
        self,
        X,
        y,
        loss,
        l2=0.0,
        l1=0.0,
        intercept=True,
        weights=None,
        offset=None,
        penalty_weights=None,
    ):
        self.X, self.y, self.l2, self.l1, self.intercept = X, y, l2, l1, intercept
        self.n, self.outputs = len(y), int(y.max()) + 1 if loss == "multinomial" else 1
        self.loss, self.slope = LOSSES[loss]
        self.shares = np.ones(self.n) if weights is None else weights / np.mean(weights)
        self.offset = np.zeros(self.n) if offset is None else offset
        factors = np.ones(X.shape[1]) if penalty_weights is None else penalty_weights
        self.factors = np.append(np.tile(factors, self.outputs), [0] * self.outputs * intercept)
        self.penalised = np.arange(len(self.factors)) < X[0].size * self.outputs

    def _margin(self, w, i):
        z = w[self.penalised].reshape(self.outputs, -1) @ self.X[i] + self.offset[i]
        z = z + w[~self.penalised] if self.intercept else z
        return z if self.outputs > 1 else z[0]

    def value(self, w):
        losses = [self.loss(self._margin(w, i), self.y[i]) for i in range(self.n)]
        return self.shares @ losses / self.n + self.factors @ (
            self.l2 / 2 * w**2 + self.l1 * abs(w)
        )

    def loss_gradient(self, w, i):
        slope = self.shares[i] * np.atleast_1d(self.slope(self._margin(w, i), self.y[i]))
        return np.append(np.outer(slope, self.X[i]), slope if self.intercept else [])

    def gradient(self, w, i):
        return self.loss_gradient(w, i) + self.l2 * w * self.factors

    def full_gradient(self, w):
        return np.mean([self.gradient(w, i) for i in range(self.n)], axis=0)

    def prox(self, w, step):
        return np.sign(w) * np.maximum(abs(w) - step * self.l1 * self.factors, 0)


def run(model, method, w, visits, schedule, batch=1):
    """Proximal SGD, SVRG or SAGA, with one list of indices in `visits` for each epoch."""
    table = np.zeros((model.n, len(w)))
    for epoch, visit in enumerate(visits):
        batches = [visit[start : start + batch] for start in range(0, len(visit), batch)]
        anchor, full = w, model.full_gradient(w)
        for members, step in zip(batches, schedule.steps(epoch, len(batches)), strict=True):
            g = np.mean([model.gradient(w, i) for i in members], axis=0)
            if method == "svrg":
                g += full - np.mean([model.gradient(anchor, i) for i in members], axis=0)
            if method == "saga":
                g += table.mean(axis=0) - table[members].mean(axis=0)
                table[members] = [model.loss_gradient(w, i) for i in members]
            step *= len(members) / batch
            w = model.prox(w - step * g, step)
    return w
