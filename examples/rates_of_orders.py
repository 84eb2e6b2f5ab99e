"""How fast each order's error falls with the budget: `python rates_of_orders.py [FILE]`.

The problem is logistic regression on the file, or else a random strongly convex quadratic sum.
A constant step is tuned afresh for each order and budget, as in the papers' rates.
"""

import sys

import numpy as np

import reshuffle as rs

ORDERS = ["incremental", "replacement", "once", "reshuffle", "flipflop", "grab"]

if len(sys.argv) > 1:
    data = rs.data.read(sys.argv[1])
    problem, budgets = rs.Linear(data.X, data.y, "logistic", 1e-4, intercept=False), [10, 40, 160]
else:
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(200, 10, 10))
    problem, budgets = (
        rs.Quadratic(roots @ roots.mT / 10, rng.normal(size=(200, 10))),
        [40, 160, 640],
    )

found = rs.compare(problem, ORDERS, epochs=budgets, forecast=False)
print(found)
found.plot("rates.pdf")
