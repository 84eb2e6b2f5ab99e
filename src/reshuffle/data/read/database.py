"""The embedded DuckDB database, which never fetches or loads an extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import duckdb


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    with _database().cursor() as connection:
        try:
            yield connection
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # in place of what a signal handler raised
                raise KeyboardInterrupt from None
            raise


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
