"""This module checks the options that say which model to train, and how."""

from dataclasses import dataclass

import numpy as np

from reshuffle import _checks, losses, methods, orders
from reshuffle.data.dataset import TrainingSet
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.infer import Roles
from reshuffle.methods import Method
from reshuffle.orders import Order
from reshuffle.problems import MLP, Linear
from reshuffle.schedules import Schedule
from reshuffle.schedules import parse as parse_schedule
from reshuffle.solver.path.call import check_l1_ratio

MODELS = ("linear", "mlp")
MAX_PARAMETERS = 100_000_000
#: What "auto" stands for where no penalty is chosen.
USUAL_ALPHA = 1e-4
_HIDDEN = (300, 100)


@dataclass(frozen=True)
class Recipe:
    """A recipe says how to train. It is checked when made, before any data are read."""

    model: str = "linear"
    loss: str | None = None
    alpha: float | str = "auto"
    """A number, also as text; or "auto", which `fit` replaces by the one that it chooses."""
    method: str | Method = "auto"
    order: str | Order = "reshuffle"
    schedule: float | Schedule | None = None
    """Text, as the command takes it, is parsed."""
    epochs: int | None = None
    seed: int = 0
    l1_ratio: float = 0.0

    def __post_init__(self) -> None:
        _checks.one_of("model", self.model, MODELS)
        _checks.fields(self, alpha=_alpha, l1_ratio=check_l1_ratio)
        if self.model == "mlp" and self.l1_ratio:
            raise ValueError("a network takes no L1 term: leave out --l1-ratio")
        _checks.whole("seed", self.seed, least=0)
        _checks.optional(_checks.whole)("epochs", self.epochs)
        if self.loss is not None:
            losses.resolve(self.loss)
            object.__setattr__(self, "loss", losses.name_of(self.loss))
        known = {"method": ["auto", *methods.NAMED], "order": orders.NAMED}
        for option, names in known.items():
            if isinstance(name := getattr(self, option), str):
                _checks.one_of(option, name, names)
        if isinstance(self.schedule, str):
            object.__setattr__(self, "schedule", parse_schedule(self.schedule, self.epochs or 100))

    @property
    def chooses_alpha(self) -> bool:
        """A given step may suit one penalty and diverge under another, so it gets the usual."""
        return self.alpha == "auto" and self.model == "linear" and self.schedule is None

    @property
    def averages_networks(self) -> bool:
        """Networks stop on held-out rows, unless the recipe says how long to train one."""
        return self.model == "mlp" and not (self.epochs or getattr(self.schedule, "length", None))

    @property
    def strength(self) -> float:
        """Averaged networks need no penalty, as their weights decay."""
        if not isinstance(self.alpha, str):
            return self.alpha
        return 0.0 if self.averages_networks else USUAL_ALPHA

    @property
    def has_log_link(self) -> bool:
        return self.loss is not None and losses.resolve(self.loss).has_link

    def can_fit(self, data: TrainingSet) -> bool:
        """A part of the rows may have one class alone, or only zero counts, which nothing fits."""
        if data.classes:
            return bool(np.count_nonzero(data.class_sizes) > 1)
        return bool(data.class_sizes[1] if self.has_log_link else data.class_sizes.any())

    def roles(self, asked: Roles) -> Roles:
        """Add the task that the loss implies, and the loss if it needs targets in their units."""
        if self.loss is None:
            return asked
        implied = "classification" if losses.classifies(self.loss) else "regression"
        if asked.task not in (None, implied):
            raise ValueError(f"the loss {self.loss!r} is for {implied}, not {asked.task}")
        return asked._replace(task=implied, loss=self.loss if self.has_log_link else None)

    def loss_for(self, encoder: Encoder) -> str:
        loss = self.loss or encoder.loss
        several = self.model == "mlp" or len(encoder.classes) > 2
        return "multinomial" if loss == "logistic" and several else loss

    def problem(self, data: TrainingSet, intercept: bool = True) -> Linear | MLP:
        encoder = data.encoder
        outputs = _HIDDEN[0] if self.model == "mlp" else len(data.classes)
        check_parameters(encoder.width * outputs)
        l1 = self.strength * self.l1_ratio
        l2 = self.strength * (1 - self.l1_ratio)
        shared = {**data.arguments(), "loss": self.loss_for(encoder), "l2": l2}
        if self.model == "mlp":
            return MLP(hidden=_HIDDEN, **shared)
        return Linear(intercept=intercept, l1=l1, **shared)


def check_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"the model would have {count:,} parameters, over the limit of {MAX_PARAMETERS:,}"
        )


def _alpha(name: str, value: object) -> float | str:
    if not isinstance(value, str):
        return _checks.non_negative(name, value)
    try:
        return value if value == "auto" else _checks.non_negative(name, float(value))
    except ValueError:
        raise ValueError(
            f"{name} must be auto or a finite number, zero or more, not {value!r}"
        ) from None
