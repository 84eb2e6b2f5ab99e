"""This module words each fault of a loader as one sentence, with its likely cause and its cure."""

import math

import numpy as np

from reshuffle.orders.audit.census import Census
from reshuffle.orders.audit.mixing import Mixing
from reshuffle.orders.audit.reading import Delivery

#: An order that can be arranged in fewer ways than this may come again by chance.
_FEWEST_ARRANGEMENTS = 1e4
#: Chance explains a correlation of up to so many standard deviations.
_DEVIATIONS = 3.5


def of_counts(census: Census, epoch: int) -> dict[str, str]:
    """Return the faults in how often samples came, by their kinds."""
    found = {"ranks": _unequal_ranks(census)}
    if not census.samples:
        found["empty"] = (
            "No samples came, most likely because the loader wraps an iterator that the first "
            "epoch used up: make that iterator anew in `__iter__`."
        )
    elif not any(loader.intends("repeats") for loader in census.loaders):
        if census.repeated > census.padding:
            found["within"] = _repeats_within(census)
            found["across"] = _repeats_across(census)
        found["missing"] = _missing(census)
    elif len({own.names.tobytes() for own in census.deliveries}) < len(census.loaders):
        found["across"] = _repeats_across(census)  # no sampler means two ranks to read the same
    when = f"In epoch {epoch}, counted from 0: " if epoch else ""
    return {kind: when + sentence for kind, sentence in found.items() if sentence}


def _repeats_within(census: Census) -> str | None:
    if census.within <= census.padding < census.across or not census.within:
        return None
    fault = f"{census.within:,} of the {census.samples:,} samples were repeated within a rank"
    first, times = census.loaders[0], census.usual_count
    if census.cut and times > (first.count("num_workers") or 1):
        return (
            f"{fault}, most likely because the loader is endless and has gone round its data "
            "again: set `limit` to the length of one pass."
        )
    if times > 1 and (first.is_stream or first.dataset is None):
        return (
            f"{fault}, and most came {times} times, most likely because a stream is not split "
            "among its workers, so that each reads all of it: give each worker its own shards, "
            "by `torch.utils.data.get_worker_info()` or with a `ShardStream`."
        )
    if census.missing > census.dropped or math.isclose(
        census.within / census.samples, 1 / math.e, rel_tol=0.1
    ):
        return (
            f"{fault}, most likely because they are drawn with replacement: draw a permutation, "
            "as `shuffle=True` and `ShuffleSampler` do."
        )
    return (
        f"{fault}, most likely because shards or workers overlap: read each part once or, if the "
        "data itself holds copies, pass a `key` that tells them apart."
    )


def _repeats_across(census: Census) -> str | None:
    if census.across <= census.padding < census.within or not census.across:
        return None
    return (
        f"{census.across:,} of the {census.samples:,} samples were repeated across ranks, most "
        "likely because the data is not split among the ranks, or each shuffles by its own seed "
        "before the split: give all ranks one seed, and each its own `rank` in the sampler."
    )


def _missing(census: Census) -> str | None:
    if census.missing <= census.dropped:
        return None
    fault = f"{census.missing:,} of the {census.total:,} samples never came"
    ranks = census.loaders[0].count("num_replicas") or 0
    if ranks > len(census.loaders):
        return (
            f"{fault}, because the sampler shares them among {ranks} ranks and the audit has "
            f"{len(census.loaders)}: pass a loader for each rank, or correct `num_replicas`."
        )
    if census.repeated > census.padding:
        return f"{fault}, most likely because repeats took their places: cure those first."
    return (
        f"{fault}, most likely because the sampler, a filter or the split into shards leaves some "
        "out: make them cover the data or, if a part is meant, make it a data set of its own."
    )


def _unequal_ranks(census: Census) -> str | None:
    batches = [len(delivery.batch_sizes) for delivery in census.deliveries]
    if min(batches) == max(batches) or all(delivery.cut for delivery in census.deliveries):
        return None
    return (
        f"The ranks have unequal counts, from {min(batches):,} to {max(batches):,} batches "
        f"({min(census.counts):,} to {max(census.counts):,} samples), which makes synchronous "
        "training hang, most likely because their shards differ in size or number: split by "
        "samples, as `ShuffleSampler` and `ShardStream` do."
    )


def of_order(repeating: list[Delivery], told: bool) -> str | None:
    """Return the fault, given the deliveries that came again in a later epoch."""
    if all(_log_arrangements(own) < math.log(_FEWEST_ARRANGEMENTS) for own in repeating):
        return None
    cause = "shuffling is off, or its seed does not depend on the epoch"
    if told:
        cause = "shuffling is off, or `set_epoch` does not reach the code that shuffles"
    return (
        f"The epochs repeat the same order, most likely because {cause}: shuffle anew in each "
        "epoch, as `shuffle=True` and `ShuffleSampler` do."
    )


def _log_arrangements(delivery: Delivery) -> float:
    counts = np.unique(delivery.names, return_counts=True)[1]
    return math.lgamma(counts.sum() + 1) - sum(map(math.lgamma, counts[counts > 1] + 1))


def of_mixing(mixing: Mixing, census: Census, same_order: bool) -> str | None:
    """Return the fault at the worst scale, if the mixing is poor at any."""
    # Samples that come several times in a row raise the measure by that factor, and are reported.
    times = census.usual_count if census.within and not census.cut else 1
    scales = [scale for scale in mixing.poor_scales() if scale.mixing > times * scale.allowed]
    if not scales:
        return None
    only_batches = _are_batches_shuffled(mixing, census)
    if only_batches and any(loader.intends("grouping") for loader in census.loaders):
        return None
    window = max(scales, key=lambda scale: scale.mixing / scale.allowed).window
    worst = mixing(window)
    if mixing.between_ranks(window) > 0.8 * (worst - 1):
        cause = "each rank holds its own part of sorted data: shuffle before the split into ranks"
    elif only_batches:
        cause = (
            "like samples share a batch and only whole batches are shuffled: shuffle before "
            "batching, unless you group by length on purpose"
        )
    elif same_order:
        cause = (
            "sorted data is read in its stored order, or through a buffer too small for it: "
            "shuffle all of it"
        )
    else:
        cause = (
            "a shuffle buffer is too small for a sorted source: enlarge the buffer, read from more "
            "shards at once, or shuffle the stored data once"
        )
    first, last = scales[0].window, scales[-1].window
    span = f"{first:,}" if first == last else f"{first:,} to {last:,}"
    return (
        f"Mixing is poor in windows of {span} samples, and the mean of {window:,} varies "
        f"{worst:,.1f} times as much as under a true reshuffle, most likely because {cause}."
    )


def _are_batches_shuffled(mixing: Mixing, census: Census) -> bool:
    """Say whether whole batches come in random order, whatever they hold."""
    sizes = [delivery.batch_sizes for delivery in census.deliveries]
    if census.batch_size == 1 or max(map(len, sizes)) < 3:
        return False
    batches = mixing.of_batches(sizes)
    # The mixing of pairs is 1 plus the correlation of neighbours.
    by_chance = min(_DEVIATIONS / math.sqrt(sum(map(len, sizes))), 0.5)
    return bool(batches.variance) and batches(2) < 1 + by_chance and not batches.poor_scales()
