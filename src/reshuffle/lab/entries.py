"""An entry of a comparison is one order with one schedule and one method, and its runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from itertools import islice, product
from numbers import Integral, Real
from typing import Any, Final, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from reshuffle import _checks, methods, orders, schedules
from reshuffle._types import Array, Floats
from reshuffle.methods import Method
from reshuffle.schedules import Schedule
from reshuffle.schedules.text import parse_open
from reshuffle.solver.sweep import Trace
from reshuffle.theory.guarantees import Guarantee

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


@dataclass
class Entry:
    """`name` tells this entry from all others. In a sweep, those of one curve share a `series`."""

    name: str
    series: str
    labels: Labels
    order: orders.Order
    steps: Steps
    method: str | Method
    epochs: int
    batch_size: int
    #: The first step, if a sweep sets it or a search has found it.
    step: float | None

    schedule: Schedule | None = None
    #: Why it could not be prepared, in which case all its seeds fail.
    failure: str = ""
    traces: list[Trace] = field(default_factory=list)
    #: At the `recorded` epochs, with a row for each seed. It is not set if there was `trouble`.
    errors: Floats = field(init=False)
    bound: Guarantee | None = None
    #: The estimate of the mean error after each epoch.
    forecast: Floats | None = None

    @property
    def gradients_per_sample(self) -> int:
        return getattr(self.method, "gradients_per_sample", 1)

    @property
    def is_plain_sgd(self) -> bool:
        return type(self.method) is methods.SGD

    @property
    def trouble(self) -> tuple[str, str] | None:
        """This is the status and its cause, unless every seed ended well."""
        for status in ("failed", "diverged"):
            if hit := [trace for trace in self.traces if trace.status == status]:
                seeds = ", ".join(str(trace.seed) for trace in hit)
                which = "" if len(hit) == len(self.traces) else f" (only under seed {seeds})"
                return status, hit[0].message + which
        return None

    @cached_property
    def recorded(self) -> Array:
        """These are the epochs after the start that any seed recorded."""
        epochs = np.unique(np.concatenate([trace.history["epoch"] for trace in self.traces]))
        return epochs[1:] if len(epochs) > 1 else epochs

    def column(self, name: str) -> Floats:
        """Return a row for each seed. A run that converged early stays at its last value."""
        rows = [
            trace.history[name][np.searchsorted(trace.history["epoch"], self.recorded, "right") - 1]
            for trace in self.traces
        ]
        return np.array(rows, dtype=float)


def by_pass(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Group the entries that differ only in their steps. One that has failed stands alone."""
    groups = defaultdict(list)
    for entry in entries:
        apart = entry.failure and entry.name
        key = entry.labels.order, entry.labels.method, entry.epochs, entry.batch_size, apart
        groups[key].append(entry)
    return list(groups.values())


def labelled(kind: str, given: Several[Any]) -> dict[str, Any]:
    """Return the things given, by label."""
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
    for item in fields(schedule) if is_dataclass(schedule) else ():
        text = re.sub(rf"\b{item.name}={re.escape(repr(item.default))}(, |(?=\)))", "", text)
    return text.replace(", )", ")")


def source(things: Mapping[str, object]) -> str:
    """Return Python that stands for these things, by the names of their classes and functions."""
    texts = [getattr(thing, "__qualname__", None) or repr(thing) for thing in things.values()]
    if list(things) == list(map(_name, things.values())):
        return f"[{', '.join(texts)}]"
    items = (f"{label!r}: {text}" for label, text in zip(things, texts, strict=True))
    return "{" + ", ".join(items) + "}"


@dataclass(frozen=True)
class Grid:
    """A grid holds what was asked for, by label. With no `steps`, they are searched for."""

    orders: Mapping[str, orders.OrderLike]
    schedules: Mapping[str, ScheduleLike]
    methods: Mapping[str, str | Method]
    steps: list[float]
    epochs: list[int]
    batch_sizes: list[int]

    @property
    def axis(self) -> str | None:
        """This is the field of `Entry` that a sweep runs over, if there is one."""
        varies = {
            "step": len(self.steps) > 1 or self._lists_steps,
            "epochs": len(self.epochs) > 1,
            "batch_size": len(self.batch_sizes) > 1,
        }
        return next((axis for axis, swept in varies.items() if swept), None)

    @property
    def is_timed(self) -> bool:
        """Each run of a timed grid has a pass of its own, so that the seconds compare."""
        if self.axis:
            return False
        adapts = any(orders.resolve(order).needs_gradients for order in self.orders.values())
        return adapts or len(self.methods) > 1 or len(self.schedules) < _FEWEST_SWEPT

    @property
    def _lists_steps(self) -> bool:
        numbers = {schedule for schedule in self.schedules.values() if isinstance(schedule, Real)}
        return len(numbers) == len(self.schedules) >= _FEWEST_SWEPT

    def entries(self) -> list[Entry]:
        """Return every combination. A method that sets its own steps meets each order once."""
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
                names = self._names(labels, step, epochs, batch_size)
                entry = Entry(*names, labels, order, schedule, method, epochs, batch_size, step)
                found.append(entry)
        return found

    def _settings(self, epochs: int) -> Iterator[tuple[str, Steps, float | None]]:
        """Yield each schedule with its label, and with each step that is set for it."""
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

    def _names(
        self, labels: Labels, step: float | None, epochs: int, batch: int
    ) -> tuple[str, str]:
        """The name has only what tells the entry from others, and the series all but the axis."""
        order, schedule, method = labels
        texts = {
            "order": len(self.orders) > 1 and order,
            "step" if self._lists_steps else "schedule": len(self.schedules) > 1 and schedule,
            "method": len(self.methods) > 1 and method,
            "epochs": len(self.epochs) > 1 and f"{epochs} epochs",
            "batch_size": len(self.batch_sizes) > 1 and f"batches of {batch}",
        }
        if len(self.steps) > 1 and step:
            texts["step"] = f"step {step:g}"
        shown = {axis: text for axis, text in texts.items() if text}
        series = ", ".join(text for axis, text in shown.items() if axis != self.axis)
        return ", ".join(shown.values()) or order, series or order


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
