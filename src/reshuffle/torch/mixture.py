"""This module mixes several data sets, in proportions that may change by stages."""

from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle._types import Floats, Indices
from reshuffle.orders.base import as_array
from reshuffle.torch import arguments
from reshuffle.torch.blend import Blend
from reshuffle.torch.passes import END, Cursor, Reading
from reshuffle.torch.sampler import OrderedSampler
from reshuffle.torch.sources import SourceOrders


class MixtureSampler(OrderedSampler):
    """This draws on several sources in set shares, and uses each up before it repeats it.

    The indices are those of the sources laid end to end, as in a `ConcatDataset`. Within a stage,
    the global order holds each source's share to within 3 samples. A source carries on from one
    epoch to the next, and is reshuffled whenever it is used up. Memory grows only with the number
    of sources. Passes, ranks and states work as in `ShuffleSampler`.

    Parameters
    ----------
    sizes : list of int or of data sets
        The length of each source.
    shares : array, or dict of arrays
        How much of the mixture each source makes up. They need not add up to 1. A dict gives
        stages: each set of shares holds from that many samples into the run, over all ranks and
        epochs. A set may leave out the last sources. A state loads into a sampler with further
        stages still to come, and with further sources at the end.
    num_samples : int, optional
        The length of an epoch, over all ranks. By default it is the sum of the sizes.
    seed, num_replicas, rank, uneven
        As in `ShuffleSampler`.

    Examples
    --------
    >>> sampler = MixtureSampler([1000, 2], shares=[0.6, 0.4], num_samples=10)
    >>> sorted(index for index in sampler if index >= 1000)
    [1000, 1000, 1001, 1001]
    >>> staged = MixtureSampler([4, 2], shares={0: [1, 0], 4: [0, 1]})
    >>> [index >= 4 for index in staged]
    [False, False, False, False, True, True]
    """

    by_design = ("repeats",)
    _largest_piece = 2**13  # so that a blend's many temporaries stay in the CPU's cache

    def __init__(
        self,
        sizes: Iterable[Sized | int] | ArrayLike,
        shares: ArrayLike | Mapping[int, ArrayLike],
        num_samples: int | None = None,
        *,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
        uneven: str = "pad",
    ) -> None:
        self._sizes = arguments.lengths(sizes)
        given = sizes if isinstance(sizes, list | tuple) else ()
        self._data = {k: source for k, source in enumerate(given) if hasattr(source, "__len__")}
        self._stages = _stages(shares, self._sizes)
        self._own_length = num_samples is None
        length = arguments.sample_count(num_samples, int(self._sizes.sum()))
        super().__init__(length, self._settings_at(length, 0), seed, num_replicas, rank, uneven)
        self._orders = SourceOrders(self._sizes, self.seed)
        self._blend_stages()

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        """This is an epoch's length, over all ranks. It is fixed, as the stages count on it."""
        return self._length

    @property
    def shares(self) -> dict[int, list[float]]:
        """These are by stage. To change them, load the state into a sampler with a new stage."""
        sources = len(self._sizes)
        padded = {
            start: np.pad(own, (0, sources - len(own))) for start, own in self._stages.items()
        }
        return {start: (shares / shares.sum()).tolist() for start, shares in padded.items()}

    def _blend_stages(self) -> None:
        """Make each stage's blend, and count the draws on each source before it."""
        self._starts = np.array(list(self._stages))
        self._blends: list[tuple[Blend, Indices]] = []
        drawn = np.zeros(len(self._sizes), np.int64)
        for (start, shares), length in zip(
            self._stages.items(), [*np.diff(self._starts), 0], strict=True
        ):
            blend = Blend(shares, arguments.key(self.seed, "blend", *([start] if start else [])))
            self._blends.append((blend, drawn.copy()))
            drawn[: len(shares)] += blend.draws(length)

    def _settings_at(self, length: int, samples: int) -> dict[str, int]:
        """Return the settings of a state after so many samples, without the stages to come."""
        sources = arguments.checksum(self._sizes)
        shares = _checksum(self._stages, samples)
        return {"sources": sources, "shares": shares, "num_samples": length}

    def _write(self, cursor: Cursor) -> dict[str, Any]:
        samples = cursor.epoch * self._length + min(cursor.position, self._length)
        return super()._write(cursor) | self._settings_at(self._length, samples)

    def _read(self, state: Mapping[str, Any]) -> Cursor:
        if not isinstance(state, Mapping) or "shares" not in state:
            return super()._read(state)
        # The state has our first so many sources. If not, the comparison of settings says so.
        saved, counts = state.get("sources"), range(len(self._sizes), 0, -1)
        matches = (count for count in counts if arguments.checksum(self._sizes[:count]) == saved)
        sources = next(matches, len(self._sizes))
        grown = self._own_length and sources < len(self._sizes)
        length = _checks.whole("num_samples", state.get("num_samples")) if grown else self._length
        settings = self._settings | {"shares": state["shares"], "num_samples": length}
        settings["sources"] = arguments.checksum(self._sizes[:sources])
        cursor = self._cursor(state, settings, length)
        samples = cursor.epoch * length + min(cursor.position, length)
        # Sources without a share still number the first blend's nodes, and so must be as they were.
        first = np.trim_zeros(self._stages[0], "b")
        for width in range(len(first), sources + 1):
            stages = self._stages | {0: np.pad(first, (0, width - len(first)))}
            if _checksum(stages, samples) == state["shares"]:
                self._stages = stages
                self._blend_stages()
                return cursor if length == self._length else Cursor(*divmod(samples, self._length))
        raise ValueError(
            f"the state has drawn {samples} samples under another set of shares, and no stage can "
            f"rewrite the past: keep the old stages, and start a new one at {samples} or later"
        )

    def _laid_out(self, start: Cursor, reading: Reading) -> Cursor:
        for source, data in self._data.items():
            if (size := arguments.length("a source", data, 0)) != self._sizes[source]:
                raise ValueError(
                    f"source {source} now has {size} samples, not {self._sizes[source]}: to add "
                    "samples, load the state into a mixture that has them as a further source"
                )
        if (start.epoch + 1) * self._length > 10 * arguments.MOST_SAMPLES:
            raise ValueError(
                f"epoch {start.epoch} ends past the {10 * arguments.MOST_SAMPLES:.0e} samples that "
                "a mixture can count"
            )
        return start

    def _order(self, start: Cursor) -> Callable[[range], Indices]:
        return lambda positions: self._indices(as_array(positions) + start.epoch * self._length)

    def _indices(self, positions: Indices) -> Indices:
        """Return the samples at some ascending positions of the run."""
        sources, draws = np.empty((2, len(positions)), np.int64)
        edges = np.append(positions.searchsorted(self._starts), len(positions))
        for stage in np.flatnonzero(np.diff(edges)):
            blend, drawn = self._blends[stage]
            part = slice(edges[stage], edges[stage + 1])
            sources[part], draws[part] = blend.at(positions[part] - self._starts[stage])
            draws[part] += drawn[sources[part]]
        return self._orders.indices(sources, draws)


def _stages(shares: ArrayLike | Mapping[int, ArrayLike], sizes: Indices) -> dict[int, Floats]:
    """Return the shares by their starts. Those in a dict end at their last source with a share."""
    if not isinstance(shares, Mapping):
        stages = {0: arguments.proportions("shares", shares, len(sizes))}
    elif 0 not in shares:
        raise ValueError("the stages of shares must begin with one at 0 samples")
    else:
        stages = {}
        for start in sorted(_checks.whole("the start of a stage", start, 0) for start in shares):
            count = min(arguments.length(f"shares[{start}]", shares[start]), len(sizes))
            own = arguments.proportions(f"shares[{start}]", shares[start], count)
            stages[min(start, END)] = np.trim_zeros(own, "b")
    for own in stages.values():
        if len(empty := np.flatnonzero((sizes[: len(own)] == 0) & (own > 0))):
            raise ValueError(f"source {empty[0]} is empty, but has a share: set that to 0")
    return stages


def _checksum(stages: Mapping[int, Floats], samples: int) -> int:
    """Return a checksum of the stages that have begun after so many samples."""
    later = [np.append(start, own) for start, own in stages.items() if 0 < start < samples]
    return arguments.checksum(np.concatenate([stages[0], *later]))
