"""Fitting a linear model on several machines, with Dask: `pip install "reshuffle[dask]"`."""

try:
    import distributed as distributed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('a cluster needs Dask: pip install "reshuffle[dask]"') from error

from reshuffle.distributed._connect import connect
from reshuffle.distributed._method import Cluster

__all__ = ["Cluster", "connect"]
