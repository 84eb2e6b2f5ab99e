"""This module has what a path shows to its caller."""

import os
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.solver.result import Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Points:
    """It holds vectors of one length, and drops the zeros of those that are mostly zero."""

    def __init__(self) -> None:
        self.dim = 0
        #: Where a vector's values belong; empty if it has all of them.
        self._places: list[Array] = []
        self._values: list[Floats] = []

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, k: int) -> Floats:
        places, values = self._places[k], self._values[k]
        if len(values) == self.dim:
            return values.copy()
        w = np.zeros(self.dim)
        w[places] = values
        return w

    def append(self, w: Floats) -> None:
        self.dim = len(w)
        places = np.flatnonzero(w != 0)
        mostly_zero = 2 * len(places) < len(w)
        self._places.append(places if mostly_zero else places[:0].copy())
        self._values.append(w[places] if mostly_zero else w)

    def to_saved(self) -> dict[str, Any]:
        pairs = zip(self._places, self._values, strict=True)
        lengths = [(len(places), len(values)) for places, values in pairs]
        return {
            "dim": self.dim,
            "places": np.concatenate([np.empty(0, np.int64), *self._places]),
            "values": np.concatenate([np.empty(0), *self._values]),
            "starts": np.cumsum([(0, 0), *lengths], axis=0),
        }

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        points = cls()
        points.dim = saved["dim"]
        for start, stop in pairwise(saved["starts"]):
            points._places.append(saved["places"][start[0] : stop[0]])
            points._values.append(saved["values"][start[1] : stop[1]])
        return points


def best_of(losses: Floats) -> int:
    """Return the index of the penalty whose mean loss over the folds is least."""
    return int(np.nan_to_num(losses.mean(axis=0), nan=np.inf).argmin())


@dataclass(frozen=True, eq=False)
class Path:
    """This is the outcome of `path`, with a fit for each strength of the penalty.

    Attributes
    ----------
    alphas : array
        The strengths, in decreasing order.
    values : array
        F at each point, with its penalty.
    gaps : array
        For each point, a proven upper bound on `F(w) - F*`. NaN where there is none.
    statuses : tuple of str
        For each point, as `Result.status`.
    messages : tuple of str
        For each point, why it has no gap within `tol`, or what its gap leaves out. Most are empty.
    losses : array of shape (folds, alphas), or None
        The mean loss on each fold's held-out rows, of the fit to its other rows.
    best : int or None
        The index at which the mean of `losses` over the folds is least.

    Examples
    --------
    >>> import reshuffle as rs
    >>> found = rs.path(rs.Linear([[0.0], [1.0], [2.0], [3.0]], [0, 2, 4, 6]), [2.5, 1.25])
    >>> found.w(0), found.w(1), found.statuses
    (array([0., 3.]), array([1. , 1.5]), ('converged', 'converged'))
    """

    alphas: Floats = field(repr=False)
    values: Floats = field(repr=False)
    gaps: Floats = field(repr=False)
    statuses: tuple[Status, ...] = field(repr=False)
    losses: Floats | None = field(repr=False)
    best: int | None
    _points: Points = field(repr=False)
    #: How many entries at the end of `w` are intercepts.
    _intercepts: int = field(repr=False)
    messages: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for array in self.alphas, self.values, self.gaps, self.losses:
            if array is not None:
                array.flags.writeable = False

    def __repr__(self) -> str:
        best = "" if self.best is None else f", the best {self.alphas[self.best]:.3g}"
        span = f"from {self.alphas[0]:.3g} to {self.alphas[-1]:.3g}"
        return f"<Path of {len(self.alphas)} penalties {span}{best}>"

    def w(self, k: int) -> Floats:
        """Return the point at `alphas[k]`, laid out as `Result.w`."""
        if not isinstance(k, Integral):
            hint = ": `best` is None unless there are folds" if k is None else ""
            raise ValueError(f"k must be the index of a penalty, not {k!r}{hint}")
        if not -len(self.alphas) <= k < len(self.alphas):
            raise IndexError(f"index {k} is out of range for {len(self.alphas)} penalties")
        return self._points[k]

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the coefficients against the penalty, beside the held-out loss if there are folds.

        A `path` that ends in .png, .pdf or .svg saves the Matplotlib figure too.
        """
        from reshuffle.solver.path.figure import draw

        size = self._points.dim - self._intercepts
        return draw(self.alphas, lambda k: self._points[k][:size], self.losses, self.best, path)
