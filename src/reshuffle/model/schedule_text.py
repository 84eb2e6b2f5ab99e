"""A schedule as it is typed on a command line."""

import inspect
import re
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from reshuffle import _checks, schedules
from reshuffle.schedules import Schedule


def parse_schedule(text: str, epochs: int | None = None) -> float | Schedule:
    """A number, `name`, `name:1,key=2` or `Name(1, key=2)`.

    A schedule that needs the length of the run, and is not given one, takes `epochs`.
    """
    with suppress(ValueError):
        return float(text)
    kinds: dict[str, type[Schedule]] = {
        _hyphenated(name): getattr(schedules, name)
        for name in schedules.__all__
        if name != "Schedule"
    }
    name, *arguments = re.split(r"[:(,]", text.replace(" ", "").removesuffix(")"))
    kind = _checks.lookup("schedule", _hyphenated(name), kinds)
    if kind is schedules.Interpolated:  # its knots are pairs, however they are bracketed
        words = re.findall(r"[-+.\w]+", " ".join(arguments))
        numbers: list[Any] = [_value(word) for word in words if word != "knots"]
        return kind(list(zip_longest(numbers[::2], numbers[1::2])))
    pairs = [argument.rpartition("=") for argument in arguments if argument]
    signature = inspect.signature(kind)
    try:
        given = signature.bind_partial(
            *(_value(value) for key, _, value in pairs if not key),
            **{key: _value(value) for key, _, value in pairs if key},
        ).arguments
        if epochs is not None and "epochs" in signature.parameters:
            given.setdefault("epochs", epochs)
        signature.bind(**given)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise ValueError(f"schedule {text!r}: {error}; {name} takes {takes}") from None
    return kind(**given)


def _hyphenated(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()


def _value(text: str) -> int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip("'\"")
