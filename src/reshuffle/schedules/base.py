"""This module says what a schedule is."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Floats


class Schedule(ABC):
    """A schedule gives the size of every update. A subclass needs only `size`.

    Examples
    --------
    >>> class Warmup(Schedule):
    ...     def size(self, epoch, update, n):
    ...         return 0.1 * np.minimum(1, epoch + (update + 1) / n)
    >>> Warmup().steps(epoch=0, n=4)
    array([0.025, 0.05 , 0.075, 0.1  ])
    """

    #: Whether its guarantee is on the best iterate, so that a run must evaluate F in every epoch.
    covers_best = False

    def __repr__(self) -> str:
        return _checks.describe(self)

    @abstractmethod
    def size(self, epoch: Floats, update: Floats, n: int) -> ArrayLike:
        """Return the step of `update` (0, ..., n - 1) in `epoch` (0, 1, ...) of n updates.

        `epoch` is a column and `update` a row of floats, so write a NumPy expression: `np.where`
        in place of `if`. The result is broadcast, and need not use both.
        """

    @property
    def length(self) -> int | None:
        """The schedule is made for so many epochs: its `epochs`, if it has any."""
        return getattr(self, "epochs", None)

    def bind(self, constants: object, epochs: int | None = None) -> "Schedule":
        """Return this schedule, with what was left out filled in.

        Parameters
        ----------
        constants : object
            A problem, or anything else with attributes such as `L` and `mu`.
        epochs : int, optional
            The length of the run.
        """
        return self

    def steps(self, epoch: int, n: int) -> Floats:
        """Return the n steps of an epoch of n updates."""
        epoch = _checks.whole("epoch", epoch, 0)
        n = _checks.whole("n", n)
        return self.grid(range(epoch, epoch + 1), range(n), n).reshape(n)

    def grid(self, epochs: range, updates: range, n: int) -> Floats:
        """Return the steps of some `updates` (columns) in some `epochs` (rows) of n updates."""
        steps = self.compact_grid(epochs, updates, n)
        return steps if steps.shape[1] == len(updates) else steps.repeat(len(updates), axis=1)

    def compact_grid(self, epochs: range, updates: range, n: int) -> Floats:
        """Return the `grid`, but with one column if the step is the same throughout each epoch."""
        epoch = np.arange(epochs.start, epochs.stop, epochs.step, dtype=float)
        update = np.arange(updates.start, updates.stop, updates.step, dtype=float)
        sizes = np.asarray(self.size(epoch[:, None], update[None, :], n))
        steps = np.empty((len(epochs), 1 if sizes.shape[-1:] in ((), (1,)) else len(updates)))
        try:
            np.copyto(steps, sizes)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self!r} must give one real step for each update: {error}") from None
        return steps
