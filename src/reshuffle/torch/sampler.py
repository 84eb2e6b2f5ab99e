"""Samplers whose ranks all follow one global order."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sized

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import DistributedSampler

from reshuffle import orders
from reshuffle._types import Indices
from reshuffle.torch import arguments
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.progress import Cursor
from reshuffle.torch.ranks import Place
from reshuffle.torch.weights import EqualCounts, WeightedCounts

#: Pieces start small, so that the first index comes at once and the ranks compare epochs early.
_FIRST_PIECE = 2**4
_LARGEST_PIECE = 2**15


class OrderedSampler(Epochs[int], DistributedSampler[int]):  # type: ignore[override]
    """From position p of the global order, rank r of R reads p + r, p + r + R, and so on.

    It is a `DistributedSampler` only so that Lightning does not split it among the ranks again.
    """

    @abstractmethod
    def _order(self, epoch: int) -> Callable[[range], Indices]:
        """A function that gives the indices at some positions of the epoch."""

    def _pieces(self, start: Cursor, place: Place) -> Iterator[list[int]]:
        read = self._order(start.epoch)
        rest = self._share(start.position, place)
        size = _FIRST_PIECE
        while positions := rest[:size]:
            if positions[-1] < self._length:
                yield read(positions).tolist()
            else:
                padding = positions[-1] % self._length
                yield read(positions[:-1]).tolist() + read(range(padding, padding + 1)).tolist()
            rest = rest[size:]
            size = min(4 * size, _LARGEST_PIECE)


class ShuffleSampler(OrderedSampler):
    """A replacement for `RandomSampler`, `DistributedSampler` and `WeightedRandomSampler`.

    Every pass is a new epoch. All ranks follow one global order, which does not depend on their
    number, so a saved state resumes exactly on any number of ranks.

    Parameters
    ----------
    data : Sized or int
        A data set, or its length.
    order : order
        Any order that needs no gradients; see `reshuffle.orders`.
    seed : int
        Must be the same on all ranks.
    num_replicas, rank : int, optional
        By default those of `torch.distributed`, or 1 and 0 where that is not running.
    uneven : {"pad", "drop", "exact"}
        What to do with the samples that the ranks cannot share evenly. `"pad"` fills up with the
        epoch's first samples and `"drop"` leaves them out, so that all ranks take equally many
        steps. `"exact"` gives each sample once, for evaluation. With more ranks than samples,
        `"pad"` gives every rank one, `"drop"` none, and `"exact"` one to the first n ranks.
    weights : array, optional
        Sample i is due `num_samples * weights[i] / sum(weights)` times in an epoch. It comes that
        often, rounded up or down at random, and exactly that often on average.
    num_samples : int, optional
        The length of an epoch, over all ranks. By default it is the length of the data. `order`
        then arranges that many entries: the samples in stored order, each repeated by its count.

    Examples
    --------
    >>> sampler = ShuffleSampler(6)
    >>> indices = iter(sampler)
    >>> head = [next(indices), next(indices)]
    >>> resumed = ShuffleSampler(6)
    >>> resumed.load_state_dict(sampler.state_dict())
    >>> sorted(head + list(resumed))
    [0, 1, 2, 3, 4, 5]
    >>> sorted(ShuffleSampler(3, weights=[1, 0, 2], num_samples=6))
    [0, 0, 2, 2, 2, 2]
    """

    def __init__(
        self,
        data: Sized | int,
        order: orders.OrderLike = "reshuffle",
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        uneven: str = "pad",
        *,
        weights: ArrayLike | None = None,
        num_samples: int | None = None,
    ) -> None:
        self.n = arguments.length("data", data)
        self.order = orders.resolve(order)
        if self.order.needs_gradients:
            raise ValueError(
                f"the order {self.order.name!r} needs gradients, which a sampler never sees: "
                "use it with reshuffle.solve and a ModuleProblem"
            )
        settings = {"size": self.n, "order": zlib.crc32(repr(self.order).encode())}
        self.num_samples = self.n
        self._counts: EqualCounts | WeightedCounts | None = None
        if weights is not None or num_samples is not None:
            self.num_samples = arguments.sample_count(num_samples, self.n)
        if self.num_samples != self.n:
            settings["num_samples"] = self.num_samples
            if isinstance(self.order, orders.Reshuffle):
                self._counts = EqualCounts(self.n)
            elif weights is None:
                self._counts = WeightedCounts(np.ones(self.n), self.num_samples)
        if weights is not None:
            weights = arguments.proportions("weights", weights, self.n)
            settings["weights"] = arguments.checksum(weights)
            self._counts = WeightedCounts(weights, self.num_samples)
        super().__init__(self.num_samples, settings, seed, num_replicas, rank, uneven)
        if self.order.repeats:  # a permutation of the wrong length is refused now
            orders.checked(self.order, self.num_samples, self.seed, 0)
            self._repeats = self._counts is None

    def _order(self, epoch: int) -> Callable[[range], Indices]:
        visit = orders.checked(self.order, self.num_samples, self.seed, epoch)
        fill = self._counts.filling(self.seed, epoch) if self._counts else None

        def read(positions: range) -> Indices:
            slots = visit[positions.start : positions.stop : positions.step]
            return fill(slots) if fill else slots

        return read
