"""The observer behind `diagnose`: it compares each gradient with the same component's at w*."""

from typing import NamedTuple

import numpy as np

from reshuffle._engine.loop import Terms, coordinates, mean_gradient
from reshuffle._types import Floats, Indices

#: The columns of the log: `|g|^2`, `|d|^2`, `<d, e>`, `|e|^2` and `|w - start|^2`,
#: where `d = g - g*` and `e = w - w*`.
COLUMNS = 5


class Star(NamedTuple):
    """Writes one row of `log` for each gradient, and keeps no gradient."""

    terms: Terms
    star: Floats
    start: Floats
    log: Floats
    row: Indices  # one number: the next row of the log
    one: Indices  # scratch, as are the rest
    d: Floats
    e: Floats

    def observe(self, i: int, w: Floats, g: Floats) -> None:
        d, e, entry = self.d, self.e, self.log[self.row[0]]
        self.row[0] += 1
        self.one[0] = i
        mean_gradient(self.terms, self.one, 0, 1, self.star, d)
        entry[0] = np.dot(g, g)
        for j in coordinates(w):
            d[j] = g[j] - d[j]
            e[j] = w[j] - self.star[j]
        entry[1], entry[2], entry[3] = np.dot(d, d), np.dot(d, e), np.dot(e, e)
        for j in coordinates(w):
            e[j] = w[j] - self.start[j]
        entry[4] = np.dot(e, e)
