"""This module converts between a network on raw data and the same one on standardised data."""

import numpy as np

from reshuffle._engine.networks.layers import Conversion
from reshuffle._forward import Layers
from reshuffle._types import Floats
from reshuffle.problems.moments import Moments


class Scaling(Conversion):
    """A standard input is `(x - shift) * factor`, and a raw output is `level + spread * out`."""

    @classmethod
    def of(cls, columns: Moments, targets: Moments | None) -> "Scaling":
        """Constant columns are taken out. Without `targets`, the outputs stay as they are."""
        for name, moments in ("X", columns), ("y", targets):
            if moments and not np.isfinite(moments.variance).all():
                raise ValueError(f"{name} has numbers too large to square: divide them by 1e150")
        inputs = columns.shift, 1 / columns.spread
        if targets is None:
            return cls(*inputs, np.zeros(1), np.ones(1), 1.0)
        unit = float(targets.variance.mean()) or 1.0
        return cls(*inputs, targets.mean, np.sqrt(targets.variance), unit)

    def keeping_objective(self, columns: Moments, dense: bool, l2: float) -> "Scaling":
        """Return the nearest units in which the raw problem can be posed, with no copy of rows."""
        shift, factor, level, spread, unit = self
        # Weights of constant columns must survive the way there and back.
        sizes = np.where(columns.mean == 0, 1.0, np.abs(columns.mean))
        factor = np.where(columns.constant, 1 / sizes, factor)
        if not dense:  # only stored entries are converted
            shift = np.where(columns.density == 1, shift, 0.0)
        if l2:  # a row of weights has one strength, and it must not outweigh the loss
            spread = np.full_like(spread, np.mean(spread**2) ** 0.5)
            factor = np.minimum(factor, (unit / l2) ** 0.5)
        return Scaling(shift, factor, level, spread, unit)

    def standard_targets(self, y: Floats) -> Floats:
        """Return a column for each output. A constant one becomes zero."""
        return _divided(y.reshape(len(y), -1) - self.level, self.spread)

    def to_raw(self, layers: Layers) -> None:
        """Change the layers, in place, to do to raw data what they did to standardised data."""
        W, b = layers[0]
        W *= self.factor[:, None]
        b -= self.shift @ W
        W, b = layers[-1]
        W *= self.spread
        b[:] = self.level + self.spread * b

    def to_standard(self, layers: Layers) -> None:
        """Undo `to_raw`."""
        W, b = layers[-1]
        W[:] = _divided(W, self.spread)
        b[:] = _divided(b - self.level, self.spread)
        W, b = layers[0]
        b += self.shift @ W
        W[:] = _divided(W, self.factor[:, None])


def _divided(values: Floats, by: Floats) -> Floats:
    return values / np.where(by > 0, by, np.inf)
