"""These are the package's warnings. Bad input raises a plain `ValueError` that names the cause."""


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


class DataWarning(UserWarning):
    """A model met cells that it could not use, such as a category that training never showed.

    Examples
    --------
    >>> import warnings
    >>> import reshuffle as rs
    >>> model = rs.fit({"town": ["Ely", "York"], "price": [1.5, 2.5]})
    >>> with warnings.catch_warnings(action="ignore", category=DataWarning):
    ...     model.predict({"town": "Leeds"}).round(1)
    array([2.])
    """
