"""This loop, behind `diagnose`, compares each gradient with the same component's at w*."""

import numpy as np

from reshuffle._engine.jit import kernel
from reshuffle._engine.loop import Descent, Terms, coordinates, mean_gradient, update
from reshuffle._types import Floats, Indices

#: The columns of the log: `|g|^2`, `|d|^2`, `<d, e>`, `|e|^2` and `|w - start|^2`,
#: where `d = g - g*` and `e = w - w*`.
COLUMNS = 5


@kernel
def descend(
    terms: Terms,
    points: Floats,
    scratch: Floats,
    indices: Indices,
    steps: Floats,
    log: Floats,
) -> None:
    """Take plain steps on `points[0]`, each with a row of `log`. Then come w* and the start."""
    w = points[0]
    star = points[1]
    start = points[2]
    g = scratch[0]
    d = scratch[1]
    e = scratch[2]
    for turn in range(len(indices)):
        for k in range(2):  # one call, since each call is inlined and compiled anew
            mean_gradient(terms, indices, turn, turn + 1, points[k], scratch[k])
        for j in coordinates(w):
            d[j] = g[j] - d[j]
            e[j] = w[j] - star[j]
        log[turn, 0] = np.dot(g, g)
        log[turn, 1] = np.dot(d, d)
        log[turn, 2] = np.dot(d, e)
        log[turn, 3] = np.dot(e, e)
        for j in coordinates(w):
            e[j] = w[j] - start[j]
        log[turn, 4] = np.dot(e, e)
        update(Descent(), w, g, steps[turn])
