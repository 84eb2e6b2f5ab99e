"""Warnings of this package. Bad input raises a plain `ValueError` that names the cause."""


class ConvergenceWarning(UserWarning):
    """A run that chose its own steps ended short of `tol`, or found that no optimum exists.

    Examples
    --------
    >>> import warnings
    >>> import reshuffle as rs
    >>> separable = rs.Linear([[0.0], [1.0]], [0, 1], loss="logistic")
    >>> with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
    ...     rs.solve(separable).status
    'stopped'
    """


class DivergenceWarning(RuntimeWarning):
    """A run blew up; its result holds the last finite iterate.

    Examples
    --------
    >>> import warnings
    >>> import reshuffle as rs
    >>> with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
    ...     rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), schedule=1e6).status
    'diverged'
    """
