"""A reading gathers, batch by batch, what a column holds if its cells are of one form."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._split.tally import merged
from reshuffle._types import Array, Floats
from reshuffle.data.encode.sentinels import find_sentinels
from reshuffle.data.read import units
from reshuffle.data.read.cells import Cells
from reshuffle.data.read.spellings import NUMBERS, Form, listed

WORDS = 20
"""So many spellings that a form cannot read are remembered."""
_EXTREMES = 8


class RunningMoments(NamedTuple):
    """A checkpoint holds a digest of the encoded rows, so these sums must keep their order."""

    size: float = 0
    mean: float = 0.0
    squares: float = 0.0

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.size)

    def including(self, values: Floats, repeats: Array | None) -> "RunningMoments":
        """Add values by Chan, Golub and LeVeque's update, which a large mean does not spoil."""
        if not len(values):
            return self
        added = len(values) if repeats is None else float(repeats.sum())
        mean = _total(values, repeats) / added
        squares = added * (_total(np.square(values - mean), repeats) / added)
        shift = mean - self.mean
        share = added / (self.size + added)
        squares = self.squares + (squares + shift * self.size * share * shift)
        return RunningMoments(self.size + added, self.mean + shift * share, squares)

    def times(self, factor: float) -> "RunningMoments":
        return RunningMoments(self.size, self.mean * factor, self.squares * factor**2)


class FormReading:
    """The `extremes`, in rising order with their counts, are also kept apart from the inner values.

    Some of them may mark gaps. `unread` counts the cells that are neither missing nor of the form,
    and `words` has their first spellings. `carried` counts the cells of each unit. The form's unit
    is chosen from those, unless it is `fixed`.
    """

    def __init__(self, form: Form, fixed: bool = False) -> None:
        self.form = form
        self.count = self.unread = 0
        self.whole = True
        self.words: dict[str, None] = {}
        self.carried: Counter[str] = Counter()
        self.extremes: dict[float, float] = {}
        self._all = self._inner = RunningMoments()
        self._sizes: dict[str, float] = defaultdict(float)
        self._fixed = fixed

    @property
    def low(self) -> float:
        return min(self.extremes)

    @property
    def high(self) -> float:
        return max(self.extremes)

    def moments(self, without: Sequence[float] = ()) -> RunningMoments:
        if not without:
            return self._all
        kept = [pair for pair in self.extremes.items() if pair[0] not in without]
        return self._inner.including(*np.transpose(kept))

    def span(self, without: list[float]) -> list[float]:
        kept = self.extremes.keys() - without
        return [min(kept), max(kept)]

    @np.errstate(all="ignore")  # overflow is reported when the scale is needed
    def add(self, cells: Cells, repeats: Array | None) -> Floats:
        """Take in cells that each occur once, or `repeats` times, and return their values."""
        self._add_units(cells, repeats)
        values = cells.read(self.form)
        absent = np.isnan(values)
        if not absent.any():
            self._add_values(values, repeats)
            return values
        unread = absent & ~cells.missing
        self.unread += int(unread.sum() if repeats is None else repeats[unread].sum())
        if len(self.words) <= WORDS and unread.any():
            self.words |= dict.fromkeys(cells[unread].distinct[0][: WORDS + 1].to_pylist())
        self._add_values(values[~absent], None if repeats is None else repeats[~absent])
        return values

    def sentinels(self) -> list[float]:
        if self.count < 20 or self.form.name not in NUMBERS:
            return []
        return find_sentinels(self.extremes, self._inner.deviation if self._inner.size else None)

    def has_lettered_codes(self) -> bool:
        """Say whether capitals after numbers make codes, as in 12, 12A and 12B, and not units."""
        capitals = [found for found in self.carried if found.isupper() and found.isalpha()]
        odd = [found for found in capitals if math.isnan(units.factor(found, self.form.unit))]
        others = [found for found in self.carried if found and found not in capitals]
        short = all(len(found) <= 2 for found in capitals)
        return short and self._are_common(odd) and not self._are_common(others)

    def doubt_about_units(self) -> str | None:
        """Say why the units that only some cells carry leave their scale open."""
        unit = self.form.unit
        factors = {found: units.factor(found, unit) for found in self.carried if found}
        unconverted = [found for found, factor in factors.items() if math.isnan(factor)]
        odd = [u for u in unconverted if max(len(u), len(unit)) > 1 or units.is_known(u)]
        if self._are_common(odd):
            # Many suffixes, as in 1st to 4th, or few numbers, as in 9am, make names, not amounts.
            like_units = len(factors) <= 3 and self._inner.size > 0
            measured = not unit or units.is_known(unit) or like_units
            return f"mixes the units {listed([unit, *odd])}" if measured else None
        fewest = min(self.carried[""], self.carried[unit])
        if not (units.suffix(unit) and fewest):
            return None
        bare, marked = (self._sizes[found] / self.carried[found] for found in ("", unit))
        usual = 10 if fewest > 2 else 1000
        alike = marked / usual < bare < marked * usual
        if alike and not any(factor < 1 or factor > 1 for factor in factors.values()):
            return None
        return f"has the unit {unit!r} in only some cells, and the others may be on another scale"

    def _are_common(self, found: list[str]) -> bool:
        return sum(self.carried[unit] for unit in found) > 2 + self.carried.total() / 100

    def _add_units(self, cells: Cells, repeats: Array | None) -> None:
        values, found, places = cells.amounts(self.form.name)
        sizes = np.abs(values)
        for place, unit in enumerate(found[:WORDS]):
            chosen = sizes > 0 if places is None else (sizes > 0) & (places == place)
            weights = None if repeats is None else repeats[chosen]
            self._sizes[unit] += _total(sizes[chosen], weights)
            if count := int(np.count_nonzero(chosen) if weights is None else weights.sum()):
                self.carried[unit] += count
        if self._fixed or not (self.form.unit or any(self.carried)):
            return
        old = self.form.unit
        new = units.common(self.carried)
        # Cells with no suffix show that K, which all had so far, is not the column's unit.
        rescaled = units.suffix(old) in units.MAGNITUDES and not units.suffix(new)
        if not old or rescaled:
            factor = units.factor(old, new) if old and self.count else 1.0
            self._all = self._all.times(factor)
            self._inner = self._inner.times(factor)
            self.extremes = {value * factor: count for value, count in self.extremes.items()}
            self.form = self.form._replace(unit=new)

    def _add_values(self, values: Floats, repeats: Array | None) -> None:
        self.count += len(values) if repeats is None else int(repeats.sum())
        self._all = self._all.including(values, repeats)
        self.whole = self.whole and bool((values == np.rint(values)).all())
        if repeats is None and len(self.extremes) == 2 * _EXTREMES:
            low, high = list(self.extremes)[_EXTREMES - 1 : _EXTREMES + 1]
            inside = (values > low) & (values < high)
            self._inner = self._inner.including(values[inside], None)
            values = values[~inside]
        known = np.array([[*self.extremes], [*self.extremes.values()]])
        distinct, counts = merged(known[0], known[1], values, repeats)
        middle = slice(_EXTREMES, -_EXTREMES)
        self._inner = self._inner.including(distinct[middle], counts[middle])
        self.extremes = {}
        for end in slice(_EXTREMES), slice(-_EXTREMES, None):
            self.extremes.update(zip(distinct[end].tolist(), counts[end].tolist(), strict=True))


def _total(values: Floats, repeats: Array | None) -> float:
    return float(np.add.reduce(values if repeats is None else values * repeats))
