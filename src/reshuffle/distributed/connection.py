"""This module connects to a cluster that is started here, or that runs already."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import dask
from distributed import Client, LocalCluster

from reshuffle import _checks
from reshuffle.distributed.shards import UNSEEN

_CONNECT_SECONDS = 5
#: The HTTP servers cannot be switched off, and know nothing of the key, so they get no pages.
_CLOSED: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
#: Monitors that only a dashboard reads, and trimming that makes every large temporary fault.
_LEAN = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def connect(where: int | str) -> Iterator[Client]:
    """Yield a Dask client, for the length of a `with` statement.

    Parameters
    ----------
    where : int or str
        The address of a running scheduler; or a number of worker processes to start on this
        machine. These listen on loopback alone, have no dashboard, and take orders only from this
        client, which proves itself by a TLS key that is made for the occasion.

    Examples
    --------
    >>> with connect(2) as client:  # doctest: +SKIP
    ...     len(client.nthreads())
    2
    """
    if isinstance(where, str):
        try:
            client = Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(f"cannot reach a Dask scheduler at {where}: {error}") from None
        with client:
            yield client
        return
    with (
        dask.config.set(_LEAN | _CLOSED),
        LocalCluster(
            n_workers=_checks.whole("workers", where),
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,  # or any user of this machine could run code as this one
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # a worker that Dask pauses for its memory would never go on
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(_ignore_ctrl_c)
        yield client


def check_visible(client: Client, cache: Path | None) -> None:
    """Find out now, not after hours of reading, that workers would not see blocks put here."""
    if cache is not None:
        cache.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(prefix="_reshuffle-", dir=cache) as probe:
        path = Path(probe.name).resolve()
        for worker, readable in client.run(os.access, str(path), os.R_OK).items():
            if not readable:
                raise ValueError(f"the worker {worker} cannot see {path.parent}: {UNSEEN}")


def _ignore_ctrl_c() -> None:
    """A terminal signals the workers too, but they must finish the round for it to be saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
