"""Sentinel values are numbers such as -200 or 9999 that stand for a gap."""

import re

_SENTINEL_DIGITS = re.compile(r"9+[6-9]|8{3,}|7{3,}|3276[78]|65535|214748364[78]")


def find_sentinels(extremes: dict[float, float], deviation: float | None) -> list[float]:
    """Return those of a column's least and greatest values that lie apart from all the others.

    `extremes` counts these values, in rising order. `deviation` is that of any values between them.
    """
    values = list(extremes)
    ends = {*values[:3], *values[-3:]}
    repeated = {value for value in ends if extremes[value] > 2 and value.is_integer()}
    nines = set(filter(is_usual_sentinel, ends))
    usual = {value for value in nines if extremes[value] > 1 or not 0 <= value <= 900}
    usual |= {value for value in repeated if not -9 < value < 1e20}
    hundreds = {value for value in values if value < 0 and value % 100 == 0}
    suspects = usual | (hundreds & ends) | (set() if deviation is None else repeated)

    def beyond(odd: set[float], widths: float) -> set[float]:
        """Return the values beyond those that are not `odd` by so many times their range."""
        if not odd or len(rest := [value for value in values if value not in odd]) < 2:
            return set()
        reach = widths * (rest[-1] - rest[0])
        return {value for value in odd if max(rest[0] - value, value - rest[-1]) > reach}

    # The more a value looks like a mark, the less far from the others it has to be.
    apart = beyond(suspects, 10) | beyond(usual, 2) | (hundreds & beyond(usual | hundreds, 2))
    if deviation is not None:
        apart |= {value for value in nines & beyond(usual, 0.5) if extremes[value] > 2}
        least, second = values[:2]
        is_far = least in usual or (least in repeated and second - least > deviation)
        if least < 0 <= second and is_far:
            apart.add(least)
    return sorted(suspects & apart)


def is_usual_sentinel(value: float) -> bool:
    size = abs(value)
    return size > 90 and bool(_SENTINEL_DIGITS.fullmatch(_shown(size).replace(".", "")))


def sentinel_note(name: str, marks: list[float]) -> str:
    shown = ", ".join(map(_shown, marks))
    return f"{name!r}: took {shown} as missing, being far from the rest; --not-missing keeps it"


def _shown(value: float) -> str:
    """Spell a value without the stray digits that a float32 gives to 99.99."""
    return f"{value:.12g}" if value % 1 == 0 else f"{value:g}"
