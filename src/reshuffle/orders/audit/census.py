"""This module counts one epoch's samples: which came twice, and how many never came."""

import math
from functools import cached_property

import numpy as np

from reshuffle._types import Indices
from reshuffle.orders.audit.loaders import Loader, length
from reshuffle.orders.audit.reading import Delivery
from reshuffle.orders.hashing import Words

#: Content that stands for more samples than this on average, as bare labels do, names none.
_MOST_ALIKE = 64
#: Two draws from one random sampler differ by less than so many standard deviations.
_DEVIATIONS = 4


class Census:
    """A census blames the loaders for a repeat unless it can tell that the data holds a copy.

    `deliveries` are those of all epochs. If the names are `keyed`, equal names are one sample.
    """

    def __init__(
        self, loaders: list[Loader], deliveries: list[list[Delivery]], epoch: int, keyed: bool
    ) -> None:
        self.loaders = loaders
        self.deliveries = deliveries[epoch]
        self.counts = [len(delivery.names) for delivery in self.deliveries]
        self.samples = sum(self.counts)
        self.cut = any(delivery.cut for delivery in self.deliveries)
        self.batch_size = max(int(own.batch_sizes.max(initial=1)) for own in self.deliveries)
        #: A sample may come again within its rank, or else after another rank has had it.
        self.within, self.across = _repeats([delivery.names for delivery in self.deliveries])
        alike = self.repeated
        self._split = self._is_split_beforehand()
        #: Whether the content is too plain to tell samples apart.
        self.nameless = False
        if not keyed and self.repeated >= len(loaders):
            self._discount_copies(deliveries, epoch)
        #: The number of samples that are like an earlier one through no fault of the loaders.
        self.copies = alike - self.repeated

    @property
    def repeated(self) -> int:
        return self.within + self.across

    @cached_property
    def total(self) -> int | None:
        """This is the number of samples in the data, if that is declared."""
        sizes = [length(loader.dataset) or 0 for loader in self.loaders]
        if not all(sizes):
            return None
        if self._split:
            return sum(sizes)
        return sizes[0] if len(set(sizes)) == 1 else None

    @property
    def missing(self) -> int:
        if self.total is None or self.cut:
            return 0
        return max(self.total - self.samples + self.repeated, 0)

    @property
    def padding(self) -> int:
        """At most so many repeats can be put down to making ranks, or batches, equally long."""
        ranks = len(self.loaders)
        extra = self.samples - (self.total or self.samples)
        filled_up = ranks > 1 and not self.samples % (step := ranks * self.batch_size)
        return max(ranks - 1, extra if filled_up and extra < step else 0)

    @property
    def dropped(self) -> int:
        """At most so many samples may be left out to make batches, and ranks, equally long."""
        return sum(map(self._last_batches, self.loaders)) - 1

    @property
    def usual_count(self) -> int:
        """The median sample came so often, within the first rank that has any."""
        names = next(delivery.names for delivery in self.deliveries if len(delivery.names))
        return int(np.median(_frequencies(names)))

    def _last_batches(self, loader: Loader) -> int:
        if not loader.count("drop_last"):
            return 1
        return self.batch_size * ((loader.is_stream and loader.count("num_workers")) or 1)

    def _is_split_beforehand(self) -> bool:
        """Say whether each rank reads all of a data set of its own, not part of a common one."""
        if len({id(loader.dataset) for loader in self.loaders}) < len(self.loaders):
            return False
        sizes = [length(loader.dataset) or 0 for loader in self.loaders]
        reads_all = all(own > 0.75 * size for own, size in zip(self.counts, sizes, strict=True))
        return reads_all and self.across < self.samples / 4

    def _discount_copies(self, deliveries: list[list[Delivery]], epoch: int) -> None:
        drawn = [
            loader.indices(epoch, count)
            for loader, count in zip(self.loaders, self.counts, strict=True)
        ]
        places = [own for own in drawn if own is not None]
        if list(map(len, places)) == self.counts:
            within, across = _repeats(places)
        elif not self.cut and self.samples > _MOST_ALIKE * (self.samples - self.repeated):
            self.nameless = True
            within = across = 0
        elif self._streams_give_their_lengths(deliveries):
            within = 0
            is_shared_out = self.loaders[0].count("num_replicas") == len(self.loaders)
            across = 0 if self._split and is_shared_out else self.across
        else:
            return
        # Copies fall within ranks and across them alike, whereas data sets that overlap do not.
        expected = (len(self.loaders) - 1) * (self.within - within)
        if self._split and across and expected:
            across = 0 if self.across <= 2 * expected + self.padding else self.across
        self.within = _fewer(self.within, within)
        self.across = _fewer(self.across, across)

    def _streams_give_their_lengths(self, deliveries: list[list[Delivery]]) -> bool:
        """A stream that gives as many samples as it declares, always the same, holds its copies."""
        declared = [length(loader.dataset) if loader.is_stream else 0 for loader in self.loaders]
        if declared != self.counts or len(deliveries) < 2:
            return False
        first, second = (np.concatenate([own.names for own in epoch]) for epoch in deliveries[:2])
        distinct = len(_frequencies(first))
        return len(_frequencies(np.append(first, second))) < distinct + len(self.loaders)


def _fewer(by_content: int, by_place: int) -> int:
    """The content tells what really came. A sampler's second draw counts if it has clearly less."""
    return by_place if by_place + _DEVIATIONS * math.sqrt(by_place) < by_content else by_content


def _frequencies(names: Words) -> Indices:
    """Return how often each different name occurs."""
    return np.unique(names, return_counts=True)[1]


def _repeats(ranks: list[Words]) -> tuple[int, int]:
    """Return the number of repeats within ranks, and of the further ones across them."""
    distinct = sum(len(_frequencies(names)) for names in ranks)
    overall = len(_frequencies(np.concatenate(ranks))) if len(ranks) > 1 else distinct
    return sum(map(len, ranks)) - distinct, distinct - overall
