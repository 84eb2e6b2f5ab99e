"""A run shows its caller a `State` after each epoch, and a `Result` at the end."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from reshuffle._types import Array, Floats
from reshuffle.solver.bookmark import Bookmark

Status: TypeAlias = Literal["converged", "max_epochs", "diverged", "stopped"]


@dataclass(frozen=True, eq=False)
class Result:
    """This is the outcome of `solve`.

    Attributes
    ----------
    w : array
        The last iterate; after divergence, the last finite one.
    value : float or None
        F at `w`.
    best_w : array
        The recorded iterate of least value; under Nguyen and Tran's schedule, the best of all
        epochs. Their guarantee covers it, not `w`.
    gap : float or None
        A proven upper bound on `F(w) - F*`, where the problem has one.
    status : {"converged", "max_epochs", "diverged", "stopped"}
        "converged" means that the gap met `tol`, or, where no such gap can be had, the estimate
        that `message` names. "stopped" is by a callback, or because no progress is possible.
    message : str
        Why the run ended, and what to try next.
    epochs : int
        The number of epochs behind `w`.
    method : str
        What ran; under "auto", its stages joined by "+".
    history : dict of arrays
        For each recorded `epoch`: the `value`, the epoch's first `step`, the `seconds` of training
        so far (not of recording), the `gap` if the run has a `tol`, and any metrics. A step or a
        gap that does not exist there is NaN.

    Examples
    --------
    >>> import reshuffle as rs
    >>> run = rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), schedule=0.5, epochs=2)
    >>> run.status, run.history["value"].tolist()
    ('max_epochs', [0.0, -0.375, -0.46875])
    """

    w: Floats = field(repr=False)
    value: float | None
    best_w: Floats = field(repr=False)
    gap: float | None
    status: Status
    message: str
    epochs: int
    method: str
    history: dict[str, Array] = field(repr=False)
    #: Where the run ended, if it was started from a bookmark.
    bookmark: Bookmark | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class State:
    """A callback sees the number of epochs finished, and its own copy of the iterate."""

    epoch: int
    w: Floats
