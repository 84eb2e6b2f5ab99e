"""Warnings of this package. Bad input raises a plain `ValueError` that names the cause."""


class DivergenceWarning(RuntimeWarning):
    """A run blew up; its result holds the last finite iterate.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", DivergenceWarning)
    """
