"""This module holds `audit`, and the report that it returns."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle import _checks
from reshuffle.orders.audit import findings
from reshuffle.orders.audit.census import Census
from reshuffle.orders.audit.loaders import Loader
from reshuffle.orders.audit.mixing import Mixing
from reshuffle.orders.audit.reading import Delivery, EpochReader, Extract

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED_WINDOWS = (64, 1024)
#: So many samples of the second epoch are looked for in the first.
_SOUGHT = 8


class Audit:
    """An audit says what the loaders delivered. Print it for a report.

    Attributes
    ----------
    samples : int
        How many came in the first epoch, over all ranks.
    repeated : int
        How many of those had come before in that epoch. Copies that the data is known to hold do
        not count.
    same_order : bool
        Whether two epochs had the same order, on any rank.
    findings : list of str
        A sentence for each fault, with its likely cause and cure. A sound loader has none.

    Examples
    --------
    >>> import numpy as np
    >>> report = audit(np.arange(1000).reshape(-1, 10))
    >>> report.samples, report.repeated, report.same_order, round(report.mixing(10))
    (1000, 0, True, 10)
    """

    def __init__(self, censuses: list[Census], mixing: Mixing, keyed: bool) -> None:
        first = censuses[0]
        repeating = _repeating(censuses)
        told = any(loader.with_epochs for loader in first.loaders)
        self.samples = first.samples
        self.repeated = first.repeated
        self.same_order = bool(repeating)
        self._mixing = mixing
        of_counts: dict[str, str] = {}
        for epoch, census in enumerate(censuses):
            for kind, sentence in findings.of_counts(census, epoch).items():
                of_counts.setdefault(kind, sentence)
        of_order = findings.of_order(repeating, told)
        of_mixing = findings.of_mixing(mixing, first, self.same_order)
        self.findings = [text for text in (*of_counts.values(), of_order, of_mixing) if text]
        self._notes = list(_notes(censuses, told, keyed))

    def mixing(self, window: int) -> float:
        """Return the variance of the mean of `window` consecutive samples, over a reshuffle's.

        So 1 is as good as a true reshuffle, and sorted data has about `window`. Windows lie within
        a rank, in the first epoch. The measure ranks loaders, and does not forecast a loss.
        """
        if not self._mixing.variance:
            raise ValueError("the values are the same for every sample, so they have no mixing")
        if _checks.whole("window", window) > self._mixing.longest:
            raise ValueError(
                f"a window of {window:,} is too long for the samples that came: "
                f"use at most {self._mixing.longest:,}"
            )
        return self._mixing(int(window))

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the mixing against the window, and save that in the format that `path` names."""
        from reshuffle import _figures

        windows = [2**power for power in range(max(self._mixing.longest // 2, 1).bit_length())]
        figure, (axes,) = _figures.figure()
        axes.loglog(windows, [self.mixing(size) for size in windows], "o-", label="this loader")
        axes.axhline(1, color="0.4", linestyle=":", label="a true reshuffle")
        axes.set(xlabel="window (consecutive samples)", ylabel="mixing (lower is better)")
        axes.update_datalim([(1, 0.5), (1, 10)])
        axes.autoscale_view()
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        return _figures.save(figure, path)

    def __repr__(self) -> str:
        lines = [f"{self.samples:,} samples came in the first epoch, {self.repeated:,} repeated."]
        windows = [size for size in _PRINTED_WINDOWS if 4 * size <= self._mixing.longest]
        if windows and self._mixing.variance:
            shown = " and ".join(f"{self.mixing(size):,.1f} at {size:,}" for size in windows)
            lines.append(f"Mixing is {shown} samples; a true reshuffle has 1.")
        lines += [f"- {finding}" for finding in self.findings] or ["No fault was found."]
        return "\n".join(lines + self._notes)


def audit(
    *loaders: Iterable[Any],
    values: Extract | None = None,
    key: Extract | None = None,
    epochs: int = 2,
    limit: int = 1_000_000,
) -> Audit:
    """Read a few epochs from data loaders, and report what is wrong with their shuffle.

    The audit finds samples that come twice or never, epochs that repeat their order, ranks with
    unequal counts, and poor mixing. It needs no model, and no PyTorch.

    Parameters
    ----------
    *loaders : iterable
        One for each rank. Each time it is iterated, a loader yields batches: arrays, tensors or
        lists of text, or tuples and dictionaries of them. If it, its sampler or its data set has
        `set_epoch`, that is called. The samplers of `reshuffle.torch` are left where they were.
    values : callable, optional
        `values(batch)` gives a row of numbers for each sample, whose mixing is measured. By
        default they are drawn from all that the batch holds.
    key : callable, optional
        `key(batch)` names each sample. By default its content does, which random augmentation
        defeats.
    epochs : int
        How many to read. An iterator, which can be read only once, needs `epochs=1`.
    limit : int
        The most samples that are read from each loader in each epoch.

    Examples
    --------
    >>> import numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
    >>> class Batches:
    ...     def __iter__(self):
    ...         return iter(np.split(np.random.default_rng(0).permutation(rows), 20))
    >>> audit(Batches()).findings[0][:32]
    'The epochs repeat the same order'
    """
    epochs = _checks.whole("epochs", epochs)
    limit = _checks.whole("limit", limit)
    _check(loaders, epochs, values=values, key=key)
    ranks = [Loader(loader) for loader in loaders]
    keyed = key is not None
    with ExitStack() as stack:
        for loader in ranks:
            stack.enter_context(loader.borrowed())
        # Large samples are skimmed at first, and read whole only if some then seem to repeat.
        for whole in (False, True)[epochs == 1 :]:
            reader = EpochReader(values, key, limit, whole)
            deliveries = reader.read(ranks, epochs)
            if not any(len(delivery.names) for delivery in deliveries[0]):
                raise ValueError("the loader is empty: it gave no samples")
            censuses = [Census(ranks, deliveries, epoch, keyed) for epoch in range(epochs)]
            skimmed = any(field.skimmed for field in reader.naming.fields)
            in_doubt = any(own.nameless or own.repeated > own.padding for own in censuses)
            if not (skimmed and censuses[-1].samples and in_doubt):
                break
    mixing = Mixing(reader.values.table(), censuses[0].counts)
    if not mixing.variance and not keyed and values is None and censuses[0].samples > 1:
        raise ValueError(
            "the batches hold nothing to measure, as every sample is the same: if they differ in "
            "some other way, pass `values` and `key`"
        )
    return Audit(censuses, mixing, keyed)


def _check(loaders: tuple[Any, ...], epochs: int, **functions: Any) -> None:
    if not loaders:
        raise ValueError("audit needs a loader, or one for each rank")
    for loader in loaders:
        iterable = isinstance(loader, Iterable) or hasattr(loader, "__getitem__")
        if not iterable or isinstance(loader, str | bytes | dict):
            raise ValueError(f"a loader must yield batches when iterated, unlike {loader!r:.60}")
        if isinstance(loader, Iterator) and epochs > 1:
            raise ValueError(
                f"a {type(loader).__name__} is a one-shot iterator, which can be read only once: "
                "pass the loader that made it, or epochs=1"
            )
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise ValueError(f"{name} must be a function of a batch, not {function!r:.60}")


def _repeating(censuses: list[Census]) -> list[Delivery]:
    """Return the deliveries that a rank gave again in a later epoch."""
    return [
        earlier
        for epochs in zip(*(census.deliveries for census in censuses), strict=True)
        for earlier, later in combinations(epochs, 2)
        if len(earlier.names) and np.array_equal(earlier.names, later.names)
    ]


def _notes(censuses: list[Census], told: bool, keyed: bool) -> Iterator[str]:
    """Yield what a reader of the report should know, although it is no fault."""
    first = censuses[0]
    if told:
        yield "The audit called set_epoch before each epoch. Your training loop must do the same."
    if first.cut:
        yield "A loader had not ended at `limit`, so the rest of its epoch was not checked."
    if first.nameless:
        yield "The batches hold too little to tell samples apart. Pass `key` to check for repeats."
    elif first.copies:
        yield f"The data itself holds {first.copies:,} copies, which do not count as repeats."
    if len(censuses) > 1 and censuses[1].samples and not (keyed or first.cut):
        sought = np.concatenate([own.names[:_SOUGHT] for own in censuses[1].deliveries])
        if not any(np.isin(own.names, sought).any() for own in first.deliveries):
            yield (
                "The samples change between epochs, as under random augmentation. Pass `key` to "
                "check for repeats and for a repeated order."
            )
