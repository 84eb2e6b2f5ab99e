"""A new order against the field, with a figure for a paper: `python new_order.py`."""

import numpy as np

import reshuffle as rs


class Rotate(rs.orders.Order):
    """One random cycle, entered at a new place in each epoch."""

    def indices(self, n, seed, epoch):
        cycle = np.random.default_rng(seed).permutation(n)
        return np.roll(cycle, np.random.default_rng([seed, epoch]).integers(n))


data = rs.data.read("diabetes")
problem = rs.Linear(data.X, data.y, l2=0.1, intercept=False)
found = rs.compare(problem, orders=["replacement", "once", "reshuffle", "grab", Rotate()])
print(found)
found.plot("rotate.pdf")
