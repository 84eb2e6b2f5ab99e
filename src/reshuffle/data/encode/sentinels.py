"""Sentinel values are numbers such as -200 or 9999 that stand for a gap."""

import math
import re

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.data.encode.statistics import Histogram, RunningMoments
from reshuffle.data.read.cells import as_numbers

_SENTINEL_DIGITS = re.compile(r"9+[6-9]|8{3,}|7{3,}|3276[78]|65535|214748364[78]")


def find_sentinels(extremes: Histogram, inner: RunningMoments) -> list[float]:
    """Return those of a column's least and greatest values that lie apart from all the others."""
    values, counts = extremes
    varied = inner.size > 0
    repeated = (counts > 2) & (values == np.rint(values))
    usual = np.array([is_usual_sentinel(value) for value in values.tolist()], dtype=bool)
    nines = usual & (counts > 2)
    usual &= (counts > 1) | (values > 900) | (values < 0)
    usual |= repeated & ((values <= -9) | (values >= 1e20))
    round_negative = (values < 0) & (values % 100 == 0)
    suspect = usual | round_negative | (repeated & varied)
    suspect[3:-3] = False
    if not suspect.any():
        return []
    usual &= suspect
    # The more a value looks like a mark, the less far from the others it has to be.
    apart = _beyond(values, values[~suspect], widths=10)
    apart |= usual & _beyond(values, values[~usual], widths=2)
    apart |= round_negative & _beyond(values, values[~(usual | round_negative)], widths=2)
    apart |= nines & varied & _beyond(values, values[~usual], widths=0.5)
    if varied and values[0] < 0 <= values[1]:  # the only negative value
        apart[0] |= usual[0] or (repeated[0] and values[1] - values[0] > inner.deviation)
    return [*values[suspect & apart].tolist()]


def is_usual_sentinel(value: float) -> bool:
    size = abs(value)
    return size > 90 and bool(_SENTINEL_DIGITS.fullmatch(_shown(size).replace(".", "")))


def unless_stated(marks: list[float], not_missing: list[str]) -> list[float]:
    stated = as_numbers(not_missing)
    return [mark for mark in marks if not any(math.isclose(mark, x, rel_tol=1e-6) for x in stated)]


def sentinel_note(name: str, marks: list[float]) -> str:
    shown = ", ".join(map(_shown, marks))
    return f"{name!r}: took {shown} as missing, being far from the rest; --not-missing keeps it"


def _beyond(values: Floats, ordinary: Floats, widths: float) -> Array:
    """Say which lie beyond the `ordinary` values by more than so many times their range."""
    if not 2 <= len(ordinary) < len(values):
        return np.zeros(len(values), dtype=bool)
    distance = np.maximum(ordinary[0] - values, values - ordinary[-1])
    return np.asarray(distance > widths * (ordinary[-1] - ordinary[0]))


def _shown(value: float) -> str:
    """Spell a value without the stray digits that a float32 gives to 99.99."""
    return f"{value:.12g}" if value % 1 == 0 else f"{value:g}"
