"""This module reads schedules from text, for the commands, `fit` and `compare`.

A schedule is a number, `name`, `name:1,key=2` or `Name(1, key=2)`. One that needs the length of the
run, and is not given one, takes `epochs`.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from reshuffle import _checks
from reshuffle.schedules.base import Schedule
from reshuffle.schedules.classic import Constant, Cosine, Exponential, Polynomial, Trapezoid
from reshuffle.schedules.interpolated import Interpolated
from reshuffle.schedules.proven import AhnSra, NguyenTran

_KINDS: dict[str, type[Schedule]] = {
    "constant": Constant,
    "polynomial": Polynomial,
    "exponential": Exponential,
    "cosine": Cosine,
    "trapezoid": Trapezoid,
    "interpolated": Interpolated,
    "ahn-sra": AhnSra,
    "nguyen-tran": NguyenTran,
}
#: Unless its rate is given, an exponential schedule falls to this share of its step over the run.
_EXPONENTIAL_END = 1e-3


def parse(text: str, epochs: int | None = None) -> float | Schedule:
    """Return the step or the schedule that a text stands for."""
    found = parse_open(text, epochs)
    if callable(found):
        takes = ", ".join(inspect.signature(type(found(1.0))).parameters)
        raise ValueError(f"schedule {text!r} is missing its step; it takes {takes}")
    return found


def parse_open(text: str, epochs: int | None) -> float | Schedule | Callable[[float], Schedule]:
    """Return the same as `parse`, but a text that leaves the step open gives a function of it."""
    with suppress(ValueError):
        return float(text)
    name, *arguments = re.split(r"[:(,]", text.replace(" ", "").removesuffix(")"))
    hyphenated = re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()
    kind = _checks.lookup("schedule", hyphenated, _KINDS)
    if kind is Interpolated:  # its knots are pairs, however they are bracketed
        words = re.findall(r"[-+.\w]+", " ".join(arguments))
        numbers: list[Any] = [_value(word) for word in words if word != "knots"]
        return Interpolated(list(zip_longest(numbers[::2], numbers[1::2])))
    pairs = [argument.rpartition("=") for argument in arguments if argument]
    signature = inspect.signature(kind)
    try:
        given = signature.bind_partial(
            *(_value(value) for key, _, value in pairs if not key),
            **{key: _value(value) for key, _, value in pairs if key},
        ).arguments
        if epochs and "epochs" in signature.parameters:
            given.setdefault("epochs", epochs)
        if epochs and kind is Exponential:
            given.setdefault("rate", _EXPONENTIAL_END ** (1 / epochs))
        is_open = "step" in signature.parameters and "step" not in given
        schedule = kind(**given, **({"step": 1.0} if is_open else {}))
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise ValueError(f"schedule {text!r}: {error}; {name} takes {takes}") from None
    return (lambda step: kind(**given | {"step": step})) if is_open else schedule


def _value(text: str) -> int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip("'\"")
