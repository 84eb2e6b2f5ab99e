"""A suffix scales a number, as in 1.2K, or 500 g in a column of kilograms."""

import math
import unicodedata
from collections.abc import Mapping
from typing import Any

MAGNITUDES = {
    "": 1.0,
    **dict.fromkeys(["k", "K", "thousand"], 1e3),
    **dict.fromkeys(["m", "M", "mn", "Mn", "Mio", "million", "Million"], 1e6),
    **dict.fromkeys(["b", "B", "bn", "Bn", "Mrd", "billion", "Billion"], 1e9),
    **dict.fromkeys(["T", "tn"], 1e12),
}
#: Without a currency or another magnitude beside them, these may be metres, flats or tonnes.
UNCLEAR = {"m", "b", "B", "T"}
#: The unit of numbers among which 12% is 0.12.
FRACTION = "fraction"
_MEASURES: list[dict[str, Any]] = [
    {"μg": 1e-6, "mg": 1e-3, "g": 1.0, "kg": 1e3, "t": 1e6, "oz": 28.349523125}
    | dict.fromkeys(["lb", "lbs"], 453.59237),
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"ml": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1},
    {"ns": 1e-9, "μs": 1e-6, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1, "min": 60, "mins": 60}
    | dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600)
    | dict.fromkeys(["d", "day", "days"], 86400)
    | dict.fromkeys(["week", "weeks"], 7 * 86400),
    {"month": 1, "months": 1, "year": 12, "years": 12, "yr": 12, "yrs": 12},
    {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 2**10, "mib": 2**20, "gib": 2**30},
    {"%": 1, FRACTION: 100},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
]


def currency(unit: str) -> str:
    return "".join(sign for sign in unit if unicodedata.category(sign) == "Sc")


def suffix(unit: str) -> str:
    return unit.replace(currency(unit), "")


def is_known(unit: str) -> bool:
    """Say whether this is a currency or a measure, and not just letters after a number."""
    return bool(currency(unit)) or any(unit.lower() in measure for measure in _MEASURES)


def common(counts: Mapping[str, float]) -> str:
    """Return the unit in which to read a column whose cells carry these units so often."""
    suffixes = set(map(suffix, counts))
    commonest = max(sorted(counts), key=lambda unit: (is_known(unit), counts[unit]), default="")
    money = max(map(currency, counts), key=lambda sign: (bool(sign), sign in commonest))
    magnitudes = len(suffixes) > 1 and suffixes <= MAGNITUDES.keys()
    return money if magnitudes and (money or suffixes - UNCLEAR - {""}) else commonest


def factor(found: str, unit: str) -> float:
    """Return what turns a number that carries `found` into one in `unit`, or NaN."""
    same = (found[:1], found.lower()) == (unit[:1], unit.lower())
    if same or not found or (found == "%" and not unit):
        return 1.0
    if len({currency(found), currency(unit)} - {""}) > 1:
        return math.nan
    source, wanted = map(suffix, (found, unit))
    if source in MAGNITUDES and wanted in MAGNITUDES:
        return MAGNITUDES[source] / MAGNITUDES[wanted]
    for sizes in _MEASURES:
        if source.lower() in sizes and wanted.lower() in sizes:
            return float(sizes[source.lower()] / sizes[wanted.lower()])
    return math.nan
