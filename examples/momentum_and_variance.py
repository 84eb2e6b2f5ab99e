"""Do momentum and variance reduction help under shuffling? `python momentum_and_variance.py`."""

import reshuffle as rs

data = rs.data.read("diabetes")
problem = rs.Linear(data.X, data.y, l2=1e-3, intercept=False)
methods = ["sgd", "momentum", "smg", "nasg", "adam", "svrg", "saga"]
found = rs.compare(problem, orders="reshuffle", schedules="constant", methods=methods)
print(found)
found.save("results/momentum-and-variance")
