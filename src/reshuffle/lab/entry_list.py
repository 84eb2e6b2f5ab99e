"""The entries of a comparison: each order with each schedule and method, under its own label."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias, TypeVar

from reshuffle import _checks, methods, orders, schedules
from reshuffle.methods import Method
from reshuffle.schedules import Schedule

T = TypeVar("T")
#: One thing, a list of them, or a dictionary of them by label.
Several: TypeAlias = T | Iterable[T] | Mapping[str, T]
#: A schedule for each step, of which the best is searched for.
Family: TypeAlias = Callable[[float], float | Schedule]
ScheduleLike: TypeAlias = str | float | Schedule | Family

#: Each name's schedule, given the first step and the length of the run.
FAMILIES: dict[str, Callable[..., Schedule]] = {
    "constant": lambda step, epochs: schedules.Constant(step),
    "polynomial": lambda step, epochs: schedules.Polynomial(step),
    "exponential": lambda step, epochs: schedules.Exponential(step, 1e-3 ** (1 / epochs)),
    "cosine": schedules.Cosine,
}
_PROVEN: dict[str, Callable[[int], Schedule]] = {
    "ahn-sra": lambda epochs: schedules.AhnSra(),
    "nguyen-tran": schedules.NguyenTran,
}
SCHEDULE_NAMES = (*FAMILIES, *_PROVEN)


class Labels(NamedTuple):
    order: str
    schedule: str
    method: str


class Entry(NamedTuple):
    """`name` has only the labels that tell this entry from the others."""

    name: str
    labels: Labels
    order: orders.Order
    schedule: Schedule | Family | None
    method: str | Method


def labelled(kind: str, given: Several[Any]) -> dict[str, Any]:
    """The things given, by label."""
    if isinstance(given, Mapping):
        found = {str(label): thing for label, thing in given.items()}
    else:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        things: list[Any] = list(given) if several else [given]
        if kind == "orders" and things and all(isinstance(thing, Integral) for thing in things):
            things = [things]  # one permutation
        found, counts = {}, Counter(map(_name, things))
        for place, thing in enumerate(things, 1):
            label = _name(thing)
            if counts[label] > 1 and isinstance(thing, orders.Order | Method):
                label = repr(thing)
            found[f"{label} #{place}" if label in found else label] = thing
    if not found:
        raise ValueError(f"{kind} is empty: there is nothing to compare")
    return found


def _name(thing: object) -> str:
    if isinstance(thing, str):
        return thing
    if isinstance(thing, Real):
        return f"step {float(thing):g}"
    if isinstance(thing, Schedule):
        return _without_defaults(thing)
    if isinstance(thing, orders.Order | Method):
        return thing.name
    return str(getattr(thing, "__name__", "function")).strip("<>") if callable(thing) else "given"


def _without_defaults(schedule: object) -> str:
    text = repr(schedule)
    for field in fields(schedule) if is_dataclass(schedule) else ():
        text = re.sub(rf"\b{field.name}={re.escape(repr(field.default))}(, |(?=\)))", "", text)
    return text.replace(", )", ")")


def source(things: Mapping[str, object]) -> str:
    """Python that stands for these things, given the names of their classes and functions."""
    texts = [getattr(thing, "__qualname__", None) or repr(thing) for thing in things.values()]
    if list(things) == list(map(_name, things.values())):
        return f"[{', '.join(texts)}]"
    return f"{{{', '.join(map('{!r}: {}'.format, things, texts))}}}"


def entries(
    given_orders: Mapping[str, orders.OrderLike],
    given_schedules: Mapping[str, ScheduleLike],
    given_methods: Mapping[str, str | Method],
    epochs: int,
) -> list[Entry]:
    """Every combination; but a method that sets its own steps meets each order only once."""
    visits = {label: orders.resolve(order) for label, order in given_orders.items()}
    steps = {label: _schedule(schedule, epochs) for label, schedule in given_schedules.items()}
    found = {}
    for method_label, given in given_methods.items():
        method = _method(given)
        own_steps = isinstance(method, str) or method.autonomous
        for schedule_label, schedule in [("its own", None)] if own_steps else steps.items():
            for order_label, order in visits.items():
                found[Labels(order_label, schedule_label, method_label)] = order, schedule, method
    varies = [len(given) > 1 for given in (given_orders, given_schedules, given_methods)]
    shown = [place for place in range(3) if varies[place]] or [0]
    return [
        Entry(", ".join(labels[place] for place in shown), labels, *parts)
        for labels, parts in found.items()
    ]


def _method(given: str | Method) -> str | Method:
    """Only "auto" stays a name: what it stands for is up to `solve`."""
    if isinstance(given, Method):
        return given
    name = _checks.one_of("method", given, ["auto", *methods.NAMED])
    return name if name == "auto" else methods.NAMED[name]()


def _schedule(given: ScheduleLike, epochs: int) -> Schedule | Family:
    if isinstance(given, str):
        if _checks.one_of("schedule", given, SCHEDULE_NAMES) in _PROVEN:
            return _PROVEN[given](epochs)
        return partial(FAMILIES[given], epochs=epochs)
    if isinstance(given, Schedule) or not callable(given):
        return schedules.resolve(given)
    return given
