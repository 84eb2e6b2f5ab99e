"""What a column holds if its cells are taken to be of one form, gathered batch by batch."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.data.read import units
from reshuffle.data.read.cells import Cells, as_numbers
from reshuffle.data.read.spellings import NUMBERS, Form, listed

WORDS = 20
"""So many spellings that a form cannot read are remembered."""
_EXTREMES = 8
_SENTINEL_DIGITS = re.compile(r"9+[6-9]|8{3,}|7{3,}|3276[78]|65535|214748364[78]")


class Moments(NamedTuple):
    """A checkpoint holds a digest of the encoded rows, so these sums must keep their order."""

    size: float = 0
    mean: float = 0.0
    squares: float = 0.0

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.size)

    def including(self, values: Floats, repeats: Array | None) -> "Moments":
        """Chan, Golub and LeVeque's update, which a large mean does not spoil."""
        if not len(values):
            return self
        added = len(values) if repeats is None else float(repeats.sum())
        with np.errstate(all="ignore"):  # overflow is reported when the scale is needed
            mean = _total(values, repeats) / added
            squares = added * (_total(np.square(values - mean), repeats) / added)
        shift = mean - self.mean
        share = added / (self.size + added)
        squares = self.squares + (squares + shift * self.size * share * shift)
        return Moments(self.size + added, self.mean + shift * share, squares)

    def times(self, factor: float) -> "Moments":
        return Moments(self.size, self.mean * factor, self.squares * factor**2)


class Histogram(NamedTuple):
    """Distinct values in increasing order, and how often each occurs."""

    values: Floats = np.empty(0)
    counts: Floats = np.empty(0)

    def including(self, values: Floats, repeats: Array | None = None) -> "Histogram":
        if repeats is None:
            values, repeats = np.unique(values, return_counts=True)
        distinct, places = np.unique(np.append(self.values, values), return_inverse=True)
        return Histogram(distinct, np.bincount(places, np.append(self.counts, repeats)))

    def only(self, chosen: Array | slice) -> "Histogram":
        return Histogram(self.values[chosen], self.counts[chosen])

    def without(self, values: Sequence[float]) -> "Histogram":
        return self.only(~np.isin(self.values, values)) if values else self


class Reading:
    """The `extremes` are also kept apart from the inner values, as some may mark gaps.

    `unread` counts the cells that are neither missing nor of the form, and `words` has their first
    spellings. `carried` counts the cells of each unit. The form's unit is chosen from those,
    unless it is `fixed`.
    """

    def __init__(self, form: Form, fixed: bool = False) -> None:
        self.form = form
        self.count = self.unread = 0
        self.whole = True
        self.words: dict[str, None] = {}
        self.carried: Counter[str] = Counter()
        self.extremes = Histogram()
        self._all = self._inner = Moments()
        self._sizes: dict[str, float] = defaultdict(float)
        self._fixed = fixed

    @property
    def low(self) -> float:
        return float(self.extremes.values[0])

    @property
    def high(self) -> float:
        return float(self.extremes.values[-1])

    def moments(self, without: Sequence[float] = ()) -> Moments:
        return self._inner.including(*self.extremes.without(without)) if without else self._all

    def span(self, without: list[float]) -> list[float]:
        kept = self.extremes.without(without).values
        return [float(kept[0]), float(kept[-1])]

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
        """Numbers such as -200 or 9999 that lie apart from all others, as marks for gaps do."""
        if self.count < 20 or self.form.name not in NUMBERS:
            return []
        values, counts = self.extremes
        varied = self._inner.size > 0
        repeated = (counts > 2) & (values == np.rint(values))
        usual = np.array([is_usual_sentinel(value) for value in values], dtype=bool)
        nines = usual & (counts > 2)
        usual &= (counts > 1) | (values > 900) | (values < 0)
        usual |= (values < 0) & (values % 100 == 0)
        usual |= repeated & ((values <= -9) | (values >= 1e20))
        suspect = usual | (repeated & varied)
        suspect[3:-3] = False
        usual &= suspect
        # The more a value looks like a mark, the less far from the others it has to be.
        apart = _beyond(values, values[~suspect], widths=10)
        apart |= usual & _beyond(values, values[~usual], widths=2)
        apart |= nines & varied & _beyond(values, values[~usual], widths=0.5)
        if varied and values[0] < 0 <= values[1]:  # the only negative value
            apart[0] |= usual[0] or values[1] - values[0] > self._inner.deviation
        return [*values[suspect & apart].tolist()]

    def has_lettered_codes(self) -> bool:
        """Whether capitals after numbers make codes, as in 12, 12A and 12B, and are not units."""
        capitals = [found for found in self.carried if found.isupper() and found.isalpha()]
        odd = [found for found in capitals if math.isnan(units.factor(found, self.form.unit))]
        others = [found for found in self.carried if found and found not in capitals]
        short = all(len(found) <= 2 for found in capitals)
        return short and self._are_common(odd) and not self._are_common(others)

    def doubt_about_units(self) -> str | None:
        """Why the units that only some cells carry leave their scale open."""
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
            with np.errstate(over="ignore"):
                self._sizes[unit] += _total(sizes[chosen], weights)
            if count := int(np.count_nonzero(chosen) if weights is None else weights.sum()):
                self.carried[unit] += count
        if self._fixed or not (self.form.unit or any(self.carried)):
            return
        old, new = self.form.unit, units.common(self.carried)
        # Cells with no suffix show that K, which all had so far, is not the column's unit.
        rescaled = units.suffix(old) in units.MAGNITUDES and not units.suffix(new)
        if not old or rescaled:
            factor = units.factor(old, new) if old and self.count else 1.0
            self._all = self._all.times(factor)
            self._inner = self._inner.times(factor)
            self.extremes = self.extremes._replace(values=self.extremes.values * factor)
            self.form = self.form._replace(unit=new)

    def _add_values(self, values: Floats, repeats: Array | None) -> None:
        self.count += len(values) if repeats is None else int(repeats.sum())
        self._all = self._all.including(values, repeats)
        self.whole = self.whole and bool((values == np.rint(values)).all())
        if repeats is None and len(self.extremes.values) == 2 * _EXTREMES:
            low, high = self.extremes.values[_EXTREMES - 1 : _EXTREMES + 1]
            inside = (values > low) & (values < high)
            self._inner = self._inner.including(values[inside], None)
            values = values[~inside]
        found = self.extremes.including(values, repeats)
        middle = np.zeros(len(found.values), dtype=bool)
        middle[_EXTREMES:-_EXTREMES] = True
        self._inner = self._inner.including(*found.only(middle))
        self.extremes = found.only(~middle)


def _beyond(values: Floats, ordinary: Floats, widths: float) -> Array:
    """Which lie outside the range of the `ordinary` ones by more than so many times its width."""
    if len(ordinary) < 2:
        return np.zeros(len(values), dtype=bool)
    distance = np.maximum(ordinary[0] - values, values - ordinary[-1])
    return np.asarray(distance > widths * (ordinary[-1] - ordinary[0]))


def _total(values: Floats, repeats: Array | None) -> float:
    return float((values if repeats is None else values * repeats).sum())


def is_usual_sentinel(value: float) -> bool:
    digits = _shown(abs(value)).replace(".", "")
    return abs(value) > 90 and bool(_SENTINEL_DIGITS.fullmatch(digits))


def _shown(value: float) -> str:
    """Without the stray digits that a float32 gives to 99.99."""
    return f"{value:.12g}" if value % 1 == 0 else f"{value:g}"


def unless_stated(marks: list[float], not_missing: list[str]) -> list[float]:
    stated = as_numbers(not_missing)
    return [mark for mark in marks if not any(math.isclose(mark, x, rel_tol=1e-6) for x in stated)]


def sentinel_note(name: str, marks: list[float]) -> str:
    shown = ", ".join(map(_shown, marks))
    return f"{name!r}: took {shown} as missing, being far from the rest; --not-missing keeps it"
