"""This package fits a linear model on a cluster, with Dask: `pip install "reshuffle[dask]"`."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "reshuffle.distributed needs Dask: pip install 'reshuffle[dask]'", name=error.name
    ) from error

from reshuffle.distributed.connection import connect
from reshuffle.distributed.method import Cluster

__all__ = ["Cluster", "connect"]
