import numpy as np
import pytest


@pytest.fixture
def raw(rng):
    """Correlated columns of wildly different sizes and offsets, a third of them mostly zero."""
    G = rng.standard_normal((2000, 6)) + rng.standard_normal((2000, 1))
    G[:, 4:] *= rng.random((2000, 2)) < 0.2
    X = (G + np.array([0, 50, -1e3, 0, 0, 0])) * [1e-1, 1, 1e3, 1e6, 1e4, 1]
    signal = G @ [1.0, -2.0, 1.0, 0.5, 2.0, -1.0]
    return X, 1e5 * (7 + signal + 0.3 * rng.standard_normal(2000))


@pytest.fixture
def stream():
    def feed(model, X, y, size):
        labels = {"classes": np.unique(y)} if hasattr(model, "class_weight") else {}
        for start in range(0, len(y), size):
            model.partial_fit(X[start : start + size], y[start : start + size], **labels)
        return model

    return feed
