"""This package estimates SGD's error, from the second moments of its distance to the optimum.

`moments`, `flow` and `overshoot` study the problem once. `epoch` and `noise` say what one epoch
does to the distance, `probes` measures the same for orders with no formula, and `table` keeps it
for all steps. `recursion` chains the epochs, `model` joins all these for one order, and `search`
designs its steps. Where `doubt` finds that the model cannot be trusted, `answers` turns to the real
runs of `simulation`.
"""

from reshuffle.theory.forecast.forecast import Forecast

__all__ = ["Forecast"]
