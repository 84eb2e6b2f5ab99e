"""The entries of a comparison: each order with each schedule and method, under its own label."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import islice, product
from numbers import Integral, Real
from typing import Any, Final, Literal, NamedTuple, TypeAlias, TypeVar

from reshuffle import _checks, methods, orders, schedules
from reshuffle.methods import Method
from reshuffle.schedules import Schedule
from reshuffle.schedules.text import parse_open

T = TypeVar("T")
#: One thing, a list of them, or a dictionary of them by label.
Several: TypeAlias = T | Iterable[T] | Mapping[str, T]
#: A schedule for each step, of which the best is searched for.
Family: TypeAlias = Callable[[float], float | Schedule]
ScheduleLike: TypeAlias = str | float | Schedule | Family

DESIGNED: Final = "designed"
#: Where an entry's steps come from.
Steps: TypeAlias = Schedule | Family | Literal["designed"] | None
#: So many plain numbers among the schedules are a sweep over the step. Fewer show as curves.
_FEWEST_SWEPT = 3


class Labels(NamedTuple):
    order: str
    schedule: str
    method: str


class Entry(NamedTuple):
    """`name` tells this entry from all others. In a sweep, those of one curve share a `series`."""

    name: str
    series: str
    labels: Labels
    order: orders.Order
    schedule: Steps
    method: str | Method
    #: The first step, if a sweep sets it.
    step: float | None
    epochs: int
    batch_size: int

    @property
    def gradients_per_sample(self) -> int:
        return getattr(self.method, "gradients_per_sample", 1)


def labelled(kind: str, given: Several[Any]) -> dict[str, Any]:
    """The things given, by label."""
    if isinstance(given, Mapping):
        found = {str(label): thing for label, thing in given.items()}
    else:
        things: list[Any] = _items(kind, given)
        found = {}
        counts = Counter(map(_name, things))
        for place, thing in enumerate(things, 1):
            label = _name(thing)
            if counts[label] > 1 and isinstance(thing, orders.Order | Method):
                label = repr(thing)
            found[f"{label} #{place}" if label in found else label] = thing
    if not found:
        raise ValueError(f"{kind} is empty: there is nothing to compare")
    return found


def _items(kind: str, given: Any) -> list[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    is_stored = isinstance(given, Sequence) or hasattr(given, "__array__")
    items = iter(given)
    first = list(islice(items, 1))
    if kind != "orders" or not first or not isinstance(first[0], Integral):
        return [*first, *items]
    if not is_stored:
        raise ValueError(
            f"orders is a {type(given).__name__} that yields indices, and may yield others in each "
            "epoch. Give an order's name, or a function from the epoch to its indices"
        )
    return [given]  # one permutation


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
    items = (f"{label!r}: {text}" for label, text in zip(things, texts, strict=True))
    return "{" + ", ".join(items) + "}"


@dataclass(frozen=True)
class Grid:
    """What was asked for, by label. With no `steps`, those of families are searched for."""

    orders: Mapping[str, orders.OrderLike]
    schedules: Mapping[str, ScheduleLike]
    methods: Mapping[str, str | Method]
    steps: list[float]
    epochs: list[int]
    batch_sizes: list[int]

    @property
    def axis(self) -> str | None:
        """The field of `Entry` that a sweep runs over, if this is one."""
        varies = {
            "step": len(self.steps) > 1 or self._lists_steps,
            "epochs": len(self.epochs) > 1,
            "batch_size": len(self.batch_sizes) > 1,
        }
        return next((axis for axis, swept in varies.items() if swept), None)

    @property
    def is_timed(self) -> bool:
        """Whether each run must have a pass of its own, so that the entries' seconds compare."""
        if self.axis:
            return False
        adapts = any(orders.resolve(order).needs_gradients for order in self.orders.values())
        return adapts or len(self.methods) > 1 or len(self.schedules) < _FEWEST_SWEPT

    @property
    def _lists_steps(self) -> bool:
        numbers = {schedule for schedule in self.schedules.values() if isinstance(schedule, Real)}
        return len(numbers) == len(self.schedules) >= _FEWEST_SWEPT

    def entries(self) -> list[Entry]:
        """Every combination; but a method that sets its own steps meets each order only once."""
        visits = {label: orders.resolve(order) for label, order in self.orders.items()}
        found = []
        for batch_size, epochs, method_label in product(
            self.batch_sizes, self.epochs, self.methods
        ):
            method = _method(self.methods[method_label])
            settings = list(self._settings(epochs))
            if isinstance(method, str) or method.autonomous:
                settings = [("its own", None, None)]
            for (label, schedule, step), (order_label, order) in product(settings, visits.items()):
                labels = Labels(order_label, label, method_label)
                entry = Entry("", "", labels, order, schedule, method, step, epochs, batch_size)
                found.append(self._named(entry))
        return found

    def _settings(self, epochs: int) -> Iterator[tuple[str, Steps, float | None]]:
        """Each schedule with its label, and with each step that is set for it."""
        for label, given in self.schedules.items():
            schedule = _schedule(given, epochs)
            if not self.steps:
                step = schedule.step if isinstance(schedule, schedules.Constant) else None
                yield label, schedule, step if self._lists_steps else None
            elif callable(schedule):
                yield from ((label, schedule, step) for step in self.steps)
            else:
                raise ValueError(
                    f"the schedule {label!r} has steps of its own, so steps cannot be set for it: "
                    "give a name such as constant or cosine, or a function of the step"
                )

    def _named(self, entry: Entry) -> Entry:
        """The name has only what tells the entry from others, and the series all but the axis."""
        order, schedule, method = entry.labels
        texts = {
            "order": len(self.orders) > 1 and order,
            "step" if self._lists_steps else "schedule": len(self.schedules) > 1 and schedule,
            "method": len(self.methods) > 1 and method,
            "epochs": len(self.epochs) > 1 and f"{entry.epochs} epochs",
            "batch_size": len(self.batch_sizes) > 1 and f"batches of {entry.batch_size}",
        }
        if len(self.steps) > 1 and entry.step:
            texts["step"] = f"step {entry.step:g}"
        shown = {field: text for field, text in texts.items() if text}
        series = ", ".join(text for field, text in shown.items() if field != self.axis)
        return entry._replace(name=", ".join(shown.values()) or order, series=series or order)


def _method(given: str | Method) -> str | Method:
    """Only "auto" stays a name: what it stands for is up to `solve`."""
    if isinstance(given, Method):
        return given
    name = _checks.one_of("method", given, ["auto", *methods.NAMED])
    return name if name == "auto" else methods.NAMED[name]()


def _schedule(given: ScheduleLike, epochs: int) -> Steps:
    if isinstance(given, str):
        if given == DESIGNED:
            return DESIGNED
        given = parse_open(given, epochs)
    if isinstance(given, Schedule) or not callable(given):
        return schedules.resolve(given)
    return given
