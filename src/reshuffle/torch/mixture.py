"""Several data sets, mixed in fixed proportions."""

from collections.abc import Callable, Iterable, Iterator, Sized

import numpy as np
from numpy.typing import ArrayLike

from reshuffle._types import Indices
from reshuffle.orders import Permutation, Reshuffle
from reshuffle.orders.base import as_array
from reshuffle.orders.permutation import SMALL
from reshuffle.torch import arguments
from reshuffle.torch.blend import Blend
from reshuffle.torch.passes import Cursor
from reshuffle.torch.sampler import OrderedSampler

#: The most positions, over all ranks, for which small sources are shuffled at one time.
_SPAN = 2**19


class MixtureSampler(OrderedSampler):
    """Draws on several sources in fixed shares, and uses each up before it repeats any of it.

    The indices are those of the sources laid end to end, as in a `ConcatDataset`. Every prefix of
    the global order holds each source's share to within 3 samples. A source carries on from one
    epoch to the next, and is reshuffled whenever it is used up. Memory grows only with the number
    of sources. Passes, ranks and states work as in `ShuffleSampler`.

    Parameters
    ----------
    sizes : list of int or of data sets
        The length of each source.
    shares : array
        How much of the mixture each source makes up. They need not add up to 1.
    num_samples : int, optional
        The length of an epoch, over all ranks. By default it is the sum of the sizes.
    seed, num_replicas, rank, uneven
        As in `ShuffleSampler`.

    Examples
    --------
    >>> sampler = MixtureSampler([1000, 2], shares=[0.6, 0.4], num_samples=10)
    >>> sorted(index for index in sampler if index >= 1000)
    [1000, 1000, 1001, 1001]
    """

    def __init__(
        self,
        sizes: Iterable[Sized | int] | ArrayLike,
        shares: ArrayLike,
        num_samples: int | None = None,
        *,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        uneven: str = "pad",
    ) -> None:
        self._sizes = arguments.lengths(sizes)
        self._offsets = self._sizes.cumsum() - self._sizes
        shares = arguments.proportions("shares", shares, len(self._sizes))
        if len(empty := np.flatnonzero((self._sizes == 0) & (shares > 0))):
            raise ValueError(f"source {empty[0]} is empty, but has a share: set that to 0")
        self.num_samples = arguments.sample_count(num_samples, int(self._sizes.sum()))
        settings = {
            "sources": arguments.checksum(self._sizes),
            "shares": arguments.checksum(shares),
            "num_samples": self.num_samples,
        }
        super().__init__(self.num_samples, settings, seed, num_replicas, rank, uneven)
        self._blend = Blend(shares, arguments.key(self.seed, "blend"))

    def _order(self, start: Cursor) -> Callable[[range], Indices]:
        epoch = start.epoch
        earlier = epoch * self.num_samples
        if earlier + self.num_samples > 10 * arguments.MOST_SAMPLES:
            raise ValueError(
                f"epoch {epoch} ends past the {10 * arguments.MOST_SAMPLES:.0e} samples that a "
                "mixture can count"
            )

        def read(positions: range) -> Indices:
            indices = as_array(positions) + earlier
            together = _SPAN // positions.step + 1
            for first in range(0, len(indices), together):
                part = indices[first : first + together]
                part[:] = self._indices(part)
            return indices

        return read

    def _indices(self, positions: Indices) -> Indices:
        sources, draws = self._blend.at(positions)
        for source, places in _groups(sources):
            draws[places] = self._rows(source, draws[places])
        draws += self._offsets[sources]
        return draws

    def _rows(self, source: int, draws: Indices) -> Indices:
        """The rows of a source that its draws with these ascending numbers give."""
        size = int(self._sizes[source])
        rounds = draws // size
        rows: Indices = draws % size
        if size <= SMALL:  # it may be used up many times in these draws
            seed = arguments.key(self.seed, "source", source)
            shuffles = Reshuffle().stack(size, seed, range(int(rounds[0]), int(rounds[-1]) + 1))
            rows[:] = shuffles[rounds - rounds[0], rows]
            return rows
        for number, places in _groups(rounds):
            shuffle = Permutation(size, arguments.key(self.seed, "source", source, number))
            rows[places] = shuffle[rows[places]]
        return rows


def _groups(labels: Indices) -> Iterator[tuple[int, Indices]]:
    """Each label that occurs, with its places in ascending order."""
    order = labels.argsort(kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield int(labels[places[0]]), places
