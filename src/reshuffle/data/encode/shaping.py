"""A second look at a sample of the rows finds the wild cells, bins, codes and cycles of numbers.

The bins are the piecewise-linear code of Gorishniy, Rubachev and Babenko (2022).
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reshuffle import _tails
from reshuffle._split import SHARE
from reshuffle._types import Array, Floats
from reshuffle.data.encode import cycles
from reshuffle.data.encode.columns import Category, Column, Number
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.reading import RunningMoments
from reshuffle.data.encode.timeline import PARTS_OF_A_YEAR
from reshuffle.data.read.dates import DAY, unix_ticks
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.spellings import DURATIONS, NUMBERS, listed, name_words
from reshuffle.orders.hashing import mixed

MAX_BINS = 256
_SAMPLE_ROWS = 2_000, 20_000
_SAMPLE_CELLS = 2**19
#: Of many classes, the commonest stand for the target.
_CLASSES = 8
#: A code is a value of at least so many distinct rows, and a column has at least so many codes.
_CODE_ROWS = 3
_FEWEST_CODES = 8
#: Codes depart from their neighbours by so many times what chance gives, and by this share of the
#: target's variance.
_BEYOND_CHANCE = 3
_JAGGED = 0.15
_CALENDAR_PART = re.compile(rf"\b({'|'.join(PARTS_OF_A_YEAR.values())}|hour|hr|w(eek)?day|dow)\b")
#: For the rows of a batch that have a target: whether each is among those that a score trains on.
Seen = Callable[[Encoder, RowBatch], Array]


class _Drawn(NamedTuple):
    """A sample holds some rows, their targets, and how many rows of the table each stands for."""

    #: By place: the values of a column of numbers, or the codes of one of categories.
    values: dict[int, Floats]
    targets: Floats
    weights: Floats
    #: Which rows are known not to be held out.
    seen: Array
    #: Which rows are the first of their copies.
    distinct: Array


def shaped(
    encoder: Encoder,
    again: Callable[[], Iterable[RowBatch]],
    rows: int,
    bins: int,
    notes: list[str],
    seen: Seen | None,
) -> Encoder:
    """Return the encoder with its numbers scaled robustly, cut into `bins`, and given their cycles.

    `again` gives the table's batches, which hold so many `rows` with a target. Only the targets of
    the `seen` rows are consulted, or else all: the encoder then says whether that mattered.
    """
    numbers = {column.place: column for column in encoder.numbers.values()}
    suspects = [c for c in numbers.values() if _tails.may_have_wild_cells(_farthest(c), rows)]
    if suspects and rows <= _SAMPLE_ROWS[0]:  # all would be drawn, and a look costs far less
        table = np.hstack([[c.values(c.cells(batch)) for c in suspects] for batch in again()])
        ends = (_tails.possible_ends(values[~np.isnan(values)]) for values in table)
        suspects = [c for c, found in zip(suspects, ends, strict=True) if len(found) > 1]
    timed = [column for column in numbers.values() if _may_have_cycles(column)]
    timed += filter(_is_calendar_part, numbers.values())
    if not (suspects or timed or (bins and numbers)):
        return encoder
    plain = [column for column in encoder.columns if isinstance(column, Number | Category)]
    wanted = plain if timed else numbers.values() if bins else suspects
    sample = _draw(encoder, again(), rows, list(wanted), suspects, seen)
    if not len(sample.targets):
        return encoder

    def learnt_from(known: Array, notes: list[str]) -> dict[int, Number]:
        found = numbers | {c.place: _tamed(c, sample, known, notes) for c in suspects}
        if timed and known.any():
            residuals = _residuals([found.get(c.place, c) for c in plain], sample, known)
            for place in (column.place for column in timed):
                values = sample.values[place][known]
                found[place] = _with_cycles(found[place], values, residuals, bool(encoder.timeline))
        for place in numbers if bins else ():
            found[place] = _with_codes(found[place], sample, known, bins)
        return found

    blind = learnt_from(sample.seen, [])
    chosen = blind if seen else learnt_from(np.ones_like(sample.seen), notes)
    columns = {p: _with_bins(c, sample, bins) for p, c in chosen.items()} if bins else chosen
    return replace(
        encoder, columns=[columns.get(c.place, c) for c in encoder.columns], peeked=chosen != blind
    )


def _farthest(column: Number) -> float:
    return max(abs(end - column.mean) for end in column.span or [column.mean]) / column.scale


def _may_have_cycles(column: Number) -> bool:
    """A duration of under a day may be a time of day."""
    low, high = column.span or (0, 0)
    if column.form.name in DURATIONS:
        return 0 <= low < high <= DAY
    is_time = column.dated or unix_ticks(low, high)
    return bool(is_time and cycles.within(np.ptp(column.days(np.array([low, high])))))


def _is_calendar_part(column: Number) -> bool:
    """Say whether the column counts hours, weekdays, weeks or months within their cycle."""
    low, high = column.span or (0, 0)
    is_ordinal = column.whole and column.form.name in NUMBERS and 0 <= low < high - 1 < 53
    return is_ordinal and bool(_CALENDAR_PART.search(name_words(column.name)))


def _draw(
    encoder: Encoder,
    batches: Iterable[RowBatch],
    rows: int,
    columns: list[Number] | list[Number | Category],
    suspects: list[Number],
    seen: Seen | None,
) -> _Drawn:
    """Draw the distinct rows of least hash, and all that hold a far value, with their copies.

    What the rows hold decides, and neither their order nor the size of the batches.
    """
    size = np.clip(_SAMPLE_CELLS // len(columns), *_SAMPLE_ROWS)
    # By Chebyshev's inequality, at most `size` cells lie so many standard deviations out.
    far = math.sqrt(len(suspects) * max(rows / size, 1))
    time = None if seen or (encoder.groups and encoder.groups.named) else encoder.timeline
    drawn = np.empty((len(columns) + 5, 0))
    counts: Array = np.empty(0)
    share = 1.0
    for batch in batches:
        y = encoder.target.targets(encoder.target.cells(batch))
        batch = batch.only(~np.isnan(y))
        y = y[~np.isnan(y)]
        if not len(y):
            continue
        by_place = {c.place: np.asarray(c.values(c.cells(batch)), float) for c in columns}
        certain = np.zeros(len(y), dtype=bool)
        for column in suspects:
            certain |= np.abs(by_place[column.place] - column.mean) > far * column.scale
        known = seen(encoder, batch) if seen else np.zeros(len(y), dtype=bool)
        times = time.times(batch) if time else np.zeros(len(y))
        lots = (mixed(encoder.keys(batch, y) + known) >> 11) / 2.0**53
        chosen = np.flatnonzero((lots <= share) | certain)
        table = [lots, certain, known, times, y, *by_place.values()]
        drawn = np.hstack([drawn, [column[chosen] for column in table]])
        _, firsts, copies = np.unique(drawn[0], return_index=True, return_inverse=True)
        counts = np.bincount(copies, np.append(counts, np.ones(len(chosen))))
        if len(ordinary := firsts[drawn[1, firsts] == 0]) > size:
            share = drawn[0, ordinary[size - 1]]
        kept = (drawn[0, firsts] <= share) | (drawn[1, firsts] > 0)
        drawn, counts = drawn[:, firsts[kept]], counts[kept]
    repeats = np.ceil(counts * size / max(counts.sum(), size)).astype(np.intp)
    lots, certain, known, times, y, *values = drawn.repeat(repeats, axis=1)
    weights = (counts / repeats).repeat(repeats) / np.where(certain, 1, share)
    if time and not np.isnan(times).all():
        known = times < np.nanquantile(times, 1 - SHARE)
    commonest = np.argsort(-np.bincount(y.astype(int)))[:_CLASSES] if encoder.classes else None
    targets = y[:, None] if commonest is None else np.equal.outer(y, commonest).astype(float)
    by_place = {c.place: v for c, v in zip(columns, values, strict=True)}
    return _Drawn(by_place, targets, weights, known > 0, np.diff(lots, prepend=-1) > 0)


def _tamed(column: Number, sample: _Drawn, known: Array, notes: list[str]) -> Number:
    """Return the column scaled without its wild cells, if it has any."""
    filled = ~np.isnan(sample.values[column.place])
    if not (column.span and filled.any()):
        return column
    values = sample.values[column.place][filled]
    weights = sample.weights[filled]
    low, high = _tails.usual_ends(values, sample.targets[filled], weights * known[filled])
    below = values[values < low]
    above = values[values > high]
    if not (len(below) or len(above)):
        return column
    moments = RunningMoments().including(values.clip(low, high), weights)
    if not moments.deviation:
        return column
    span = [low if len(below) else column.span[0], high if len(above) else column.span[1]]
    nearest = float(below.max(initial=-np.inf)), float(above.min(initial=np.inf))
    least, most = Number.limits_around(span)
    limits = [max(least, (nearest[0] + low) / 2), min(most, (nearest[1] + high) / 2)]
    tamed = replace(column, mean=moments.mean, scale=moments.deviation, span=span, limits=limits)
    wild = [column.shown(value) for value in np.unique(np.append(below, above))]
    notes.append(
        f"{column.name!r}: took {listed(wild)} as the nearest usual value, being far from the "
        f"rest ({tamed.span_text})"
    )
    return tamed


def _residuals(columns: list[Column], sample: _Drawn, known: Array) -> Floats:
    """Return what a linear model of the plain features leaves of the `known` targets."""
    from scipy.sparse.linalg import lsqr

    targets = sample.targets[known]
    rows = len(targets)
    numbers = [np.ones(rows)]
    levels = []
    for column in columns:
        values = sample.values[column.place][known]
        if isinstance(column, Number):
            numbers.append(np.where(np.isnan(values), 0, column.standardised(values)))
        elif 10 * column.width < rows:  # more levels would explain the noise, and any cycle too
            levels.append(sparse.eye_array(column.width + 1, format="csr")[values.astype(int)])
    X = sparse.hstack([sparse.csr_array(np.transpose(numbers)), *levels], "csr")
    targets = (targets - targets.mean(axis=0)) / (targets.std() or 1)
    return np.column_stack([y - X @ lsqr(X, y, damp=1, atol=1e-3)[0] for y in targets.T])


def _with_cycles(column: Number, values: Floats, residuals: Floats, ahead: bool) -> Number:
    """Give the column the cycles that the residuals follow, and take those out of the residuals."""
    filled = ~np.isnan(values)
    if not filled.any():
        return column
    if _is_calendar_part(column):
        codes, residuals[filled] = cycles.of_part(values[filled], residuals[filled])
        return replace(column, codes=codes)
    days = column.days(column.tamed(values))
    dated = column.form.name not in DURATIONS
    found, residuals[filled] = cycles.followed(days[filled], residuals[filled], dated, ahead)
    return replace(column, cycles=found)


def _with_codes(column: Number, sample: _Drawn, known: Array, bins: int) -> Number:
    """Make the common values codes, if their targets jump about in a way that bins cannot follow.

    Each value's mean target is compared with the line through its two neighbours', as in the
    estimate of noise by Gasser, Sroka and Jennen-Steinmetz (1986). A curve or a step adds little.
    """
    values = sample.values[column.place]
    rows = known & sample.distinct & (values == column.tamed(values))
    distinct, counts = np.unique(values[rows], return_counts=True)
    codes, sizes = distinct[counts >= _CODE_ROWS], counts[counts >= _CODE_ROWS]
    is_coded = _FEWEST_CODES <= len(codes) <= MAX_BINS and 2 * sizes.sum() > counts.sum()
    if column.dated or len(distinct) <= bins or not is_coded:
        return column
    rows &= np.isin(values, codes)
    places, targets = np.searchsorted(codes, values[rows]), sample.targets[rows]
    means = np.column_stack([np.bincount(places, y) / sizes for y in targets.T])
    noise = np.square(targets - means[places]).sum() / (len(places) - len(codes))
    left = (codes[2:] - codes[1:-1]) / (codes[2:] - codes[:-2])
    jumps = means[1:-1] - left[:, None] * means[:-2] - (1 - left[:, None]) * means[2:]
    chance = 1 / sizes[1:-1] + left**2 / sizes[:-2] + (1 - left) ** 2 / sizes[2:]
    squares = np.square(jumps).sum(axis=1) / chance
    excess = (squares.mean() - noise) / np.mean((1 + left**2 + (1 - left) ** 2) / chance)
    is_jagged = excess > _JAGGED * targets.var(axis=0).sum()
    if not (is_jagged and squares.mean() > _BEYOND_CHANCE * noise):
        return column
    return replace(column, codes=codes.tolist())


def _with_bins(column: Number, sample: _Drawn, bins: int) -> Number:
    """Give the column edges at its quantiles. One bin is no use.

    A value counts for at most one bin's share, or a column of mostly zeros would get hardly any.
    """
    values = column.tamed(sample.values[column.place])
    filled = ~np.isnan(values)
    if not filled.any():
        return column
    distinct, codes = np.unique(values[filled], return_inverse=True)
    weights = np.bincount(codes, sample.weights[filled])
    below = np.cumsum(np.minimum(weights, weights.sum() / bins))
    places = np.searchsorted(below, np.linspace(0, below[-1], bins + 1)[1:-1])
    edges = np.unique([*distinct[places], *(column.span or ())])
    return replace(column, edges=edges.tolist()) if len(edges) > 2 else column
