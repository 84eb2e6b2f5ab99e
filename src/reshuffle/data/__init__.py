"""People's own files as arrays: one reader and one encoding, for every command.

A `Source` yields bounded batches of rows, as often as asked. `infer` gathers types and statistics
in one pass and returns an `Encoder`, which turns any batch into a matrix. `read` joins the batches.
"""

from reshuffle.data._read import Dataset, columns, read

__all__ = ["Dataset", "columns", "read"]
