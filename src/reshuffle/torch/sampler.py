"""This module holds `ShuffleSampler`, whose ranks all follow one global order."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

from numpy.typing import ArrayLike
from torch.utils.data import DistributedSampler

from reshuffle import orders
from reshuffle._types import Indices
from reshuffle.torch import arguments
from reshuffle.torch.epochs import Epochs
from reshuffle.torch.passes import END, Cursor, Reading
from reshuffle.torch.ranks import Place
from reshuffle.torch.weights import Filling, filling_of

#: Pieces start small, so that the first index comes at once and the ranks compare epochs early.
_FIRST_PIECE = 2**4


class OrderedSampler(Epochs[int], DistributedSampler[int]):  # type: ignore[override]
    """From position p of the global order, rank r of R reads p + r, p + r + R, and so on.

    It is a `DistributedSampler` only so that Lightning does not split it among the ranks again.
    """

    _largest_piece = 2**15

    @abstractmethod
    def _order(self, start: Cursor) -> Callable[[range], Indices]:
        """Return a function that gives the indices at some positions of the epoch."""

    def _pieces(self, start: Cursor, place: Place) -> Iterator[list[int]]:
        read = self._order(start)
        total = self._total(start)
        rest = self._share(start, place)
        size = _FIRST_PIECE
        while positions := rest[:size]:
            if positions[-1] < total:
                yield read(positions).tolist()
            else:
                padding = positions[-1] % total
                yield read(positions[:-1]).tolist() + read(range(padding, padding + 1)).tolist()
            rest = rest[size:]
            size = min(4 * size, self._largest_piece)


class _Draw(NamedTuple):
    """A draw says how often an epoch takes each sample. With no filling, it takes each once."""

    num_samples: int
    filling: Filling | None
    settings: dict[str, int]

    def summary(self) -> dict[str, int]:
        """Return the settings in two numbers, so that a state never needs further keys."""
        return {"size": self.settings["size"], "order": zlib.crc32(repr(self.settings).encode())}


class ShuffleSampler(OrderedSampler):
    """This replaces `RandomSampler`, `DistributedSampler` and `WeightedRandomSampler`.

    Every pass is a new epoch. All ranks follow one global order, which does not depend on their
    number, so a saved state resumes exactly on any number of ranks. New `weights`, a new
    `num_samples` or a data set that has grown take effect at the next epoch.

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
        self._data = data
        self._num_samples = num_samples
        self.weights = weights
        self.order = orders.resolve(order)
        if self.order.needs_gradients:
            raise ValueError(
                f"the order {self.order.name!r} needs gradients, which a sampler never sees: "
                "use it with reshuffle.solve and a ModuleProblem"
            )
        self._order_checksum = zlib.crc32(repr(self.order).encode())
        self._latest: _Draw | None = None
        self._first = first = self._draw(self.n)
        super().__init__(first.num_samples, first.settings, seed, num_replicas, rank, uneven)
        if self.order.repeats:  # a permutation of the wrong length is refused now
            orders.checked(self.order, first.num_samples, self.seed, 0)
            self._repeats = first.filling is None
        if first.filling or isinstance(self.order, orders.Replacement):
            self.by_design = ("repeats",)

    @property
    def n(self) -> int:
        """This is the length of the data."""
        return arguments.length("data", self._data)

    @property
    def num_samples(self) -> int:
        """This is the length of an epoch, over all ranks."""
        return self.n if self._num_samples is None else self._num_samples

    @num_samples.setter
    def num_samples(self, num_samples: int | None) -> None:
        arguments.sample_count(num_samples, 1)
        self._num_samples = num_samples

    def _draw(self, n: int) -> _Draw:
        """Return the draw from the first n samples, under the present weights and `num_samples`."""
        settings = {"size": n, "order": self._order_checksum}
        num_samples, weights = n, None
        if self.weights is not None or self._num_samples is not None:
            num_samples = arguments.sample_count(self._num_samples, n)
        if num_samples != n:
            settings["num_samples"] = num_samples
        if self.weights is not None:
            weights = arguments.proportions("weights", self.weights, n)
            settings["weights"] = arguments.checksum(weights)
        if not (self._latest and self._latest.settings == settings):
            filling = filling_of(n, num_samples, weights, self.order)
            self._latest = _Draw(num_samples, filling, settings)
        return self._latest

    def _laid_out(self, start: Cursor, reading: Reading) -> Cursor:
        """The layout is the epoch's draw. A state of version 2 has brought only its summary."""
        if not (start.is_inside_epoch() and start.layout):
            return start._replace(layout=self._draw(self.n))
        if isinstance(start.layout, _Draw):
            return start
        size = self.n if self.weights is not None else min(start.layout["size"], self.n)
        for draw in (self._first, self._draw(size)):
            if draw.summary() == start.layout:
                return start._replace(layout=draw)
        raise ValueError(
            "the state is from the middle of an epoch with other weights, num_samples, data or "
            "order: give the sampler those that it had when that epoch began"
        )

    def _total(self, cursor: Cursor) -> int:
        return int(cursor.layout.num_samples if cursor.layout else self.num_samples)

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        """Version 2 is for a sampler that has been changed since it was made."""
        state, draw = super()._write(cursor), cursor.layout or self._first
        unchanged = draw is self._first and self.n == draw.settings["size"]
        if unchanged and (cursor.is_inside_epoch() or self._draw(self.n) is draw):
            return state
        summary = draw.summary() if isinstance(draw, _Draw) else draw
        return state | summary | {"version": 2, "position": cursor.position}

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        if not (isinstance(state, Mapping) and state.get("version") == 2 and "order" in state):
            return super()._read(state)._replace(layout=self._first)
        # The weights may be given after the state, so they are compared only when the pass begins.
        cursor = self._cursor(state, {**state, "seed": self.seed}, END)
        return cursor._replace(layout={key: state[key] for key in ("size", "order")})

    def _order(self, start: Cursor) -> Callable[[range], Indices]:
        draw: _Draw = start.layout
        visit = orders.checked(self.order, draw.num_samples, self.seed, start.epoch)
        fill = draw.filling(self.seed, start.epoch) if draw.filling else None

        def read(positions: range) -> Indices:
            slots = visit[positions.start : positions.stop : positions.step]
            return fill(slots) if fill else slots

        return read
