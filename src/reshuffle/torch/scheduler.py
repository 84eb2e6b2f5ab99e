"""Schedules as learning-rate schedulers."""

import gc
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from reshuffle import _checks, schedules

#: Version 2 adds what other schedulers, or the user, have done to the rates.
_KEYS = {
    1: {"version", "last_epoch", "steps_per_epoch", "base_lrs"},
    2: {"version", "last_epoch", "steps_per_epoch", "base_lrs", "scales", "lrs"},
}


class ShuffleLR(LRScheduler):
    """Any schedule as a scheduler. Call its `step` after every step of the optimizer.

    The first parameter group gets the schedule's step, and the others keep their ratios to it.
    Whatever else changes a rate, such as another scheduler in a `ChainedScheduler`, stays in force
    as a factor. A group that is added later follows the schedule from its own rate.

    Parameters
    ----------
    optimizer : torch.optim.Optimizer
    schedule : float or Schedule
        There is no problem to take constants from, so `AhnSra` and `NguyenTran` need theirs given.
    steps_per_epoch : int
        Updates in a whole epoch, usually `len(loader)`. A state saved with another number, as on
        another number of ranks, resumes at the same fraction of the same epoch.
    per_update : bool, optional
        Read the schedule at fractions of an epoch, so that `Cosine`, `Polynomial` and `Exponential`
        move with every update. By default only a `Cosine` of one epoch does, which would otherwise
        never move.

    Examples
    --------
    >>> import torch
    >>> optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters())
    >>> scheduler = ShuffleLR(optimizer, schedules.Polynomial(0.5), steps_per_epoch=2)
    >>> for _ in range(2):
    ...     optimizer.step()
    ...     scheduler.step()
    >>> scheduler.get_last_lr()
    [0.25]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedule: float | schedules.Schedule,
        steps_per_epoch: int,
        *,
        per_update: bool | None = None,
    ) -> None:
        self.schedule = schedules.resolve(schedule).bind(None)
        self.steps_per_epoch = _checks.whole("steps_per_epoch", steps_per_epoch)
        if per_update is None:
            per_update = isinstance(self.schedule, schedules.Cosine) and self.schedule.epochs == 1
        self.per_update = _checks.flag("per_update", per_update)
        if self.per_update and isinstance(self.schedule, schedules.AhnSra | schedules.NguyenTran):
            raise ValueError(f"per_update would void the proof of {type(self.schedule).__name__}")
        #: Each group's rate divided by the schedule's step.
        self._scales: list[float] = []
        #: A state from another length of epoch, from its loading until the next step.
        self._loaded: dict[str, Any] | None = None
        _undo_earlier_schedules(optimizer)
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        """Each group's rate for the coming update."""
        if self.last_epoch <= 0:
            self._scales = self._first_scales()
        else:
            self._scales = self._current_scales(self._previous_step())
        self._loaded = None
        return list(self._scheduled())

    def _get_closed_form_lr(self) -> list[float | Tensor]:
        """PyTorch calls this for a jump, as when a `SequentialLR` hands over."""
        self._scales = self._ratios()
        self._loaded = None
        return list(self._scheduled())

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers only. The schedule is left out: give it again when resuming."""
        ratios = self._ratios()
        state = {
            "version": 1,
            "last_epoch": self.last_epoch,
            "steps_per_epoch": self.steps_per_epoch,
            "base_lrs": [float(rate) for rate in self.base_lrs],
        }
        rates = self._rates()
        unchanged = self.last_epoch >= 0 and self._scales == ratios and rates == self._scheduled()
        if self._loaded:  # the rates still belong to its update, not to the nearest one here
            state["last_epoch"] = self._loaded["last_epoch"]
            state["steps_per_epoch"] = self._loaded["steps_per_epoch"]
            unchanged = "lrs" not in self._loaded
        if unchanged:
            return state
        scales = self._scales + ratios[len(self._scales) :]
        return state | {"version": 2, "scales": scales, "lrs": rates}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a saved state, and set the optimizer's rates to match."""
        version = state_dict.get("version", 0) if isinstance(state_dict, Mapping) else 0
        if version not in _KEYS or set(state_dict) != _KEYS[version]:
            raise ValueError("not the state of a ShuffleLR, in version 1 or 2")
        done = state_dict["last_epoch"]
        saved_steps = _checks.whole("the state's steps_per_epoch", state_dict["steps_per_epoch"])
        saved = list(state_dict["base_lrs"])
        groups = self.optimizer.param_groups
        if len(saved) != len(groups):
            raise ValueError(f"the state has {len(saved)} parameter groups, not {len(groups)}")
        self.base_lrs = saved
        self._scales = list(state_dict.get("scales") or self._ratios())
        waiting = done < 0  # for its turn in a `SequentialLR`
        self.last_epoch = done if waiting else done * self.steps_per_epoch // saved_steps
        self._loaded = None if saved_steps == self.steps_per_epoch else dict(state_dict)
        self._last_lr = list(self._scheduled())
        if "lrs" in state_dict or not waiting:
            _set_rates(self.optimizer, state_dict.get("lrs", self._last_lr))

    def _step(self, updates: int, n: int) -> float:
        """The schedule's step after so many updates, with n of them to an epoch."""
        updates = max(updates, 0)
        epoch, update = divmod(updates, n)
        if self.per_update:
            time = np.full((1, 1), updates / n)
            size = np.asarray(self.schedule.size(time, np.full_like(time, update), n))
        else:
            size = self.schedule.grid(range(epoch, epoch + 1), range(update, update + 1), n)
        return _checks.non_negative(f"the step of {self.schedule!r} in epoch {epoch}", size.item())

    def _previous_step(self) -> float:
        """The schedule's step behind the optimizer's rates, or 0 if that is unknown."""
        if self._loaded is None:
            return self._step(self.last_epoch - 1, self.steps_per_epoch)
        if "lrs" not in self._loaded:  # the optimizer's state may have undone the rates set anew
            return 0.0
        return self._step(self._loaded["last_epoch"], self._loaded["steps_per_epoch"])

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _scheduled(self) -> list[float]:
        step = self._step(self.last_epoch, self.steps_per_epoch)
        return [step * scale for scale in self._scales]

    def _ratios(self) -> list[float]:
        """Each group's rate at the start, or when it was added, divided by the first group's."""
        rates = self._rates()
        for rate in rates[len(self.base_lrs) :]:
            self.base_lrs.append(rate * float(self.base_lrs[0]) / rates[0] if rates[0] else rate)
        bases = [float(rate) for rate in self.base_lrs]
        if bases[0] == 0 and any(bases):
            raise ValueError("the first group's lr is 0, so the other groups have no ratio to it")
        return [base / bases[0] if bases[0] else 1.0 for base in bases]

    def _first_scales(self) -> list[float]:
        ratios = self._ratios()
        first = float(self.base_lrs[0])
        return [rate / first for rate in self._rates()] if first else ratios

    def _current_scales(self, previous_step: float) -> list[float]:
        """The scales, with whatever has changed the rates since the previous update."""
        scales = self._scales + self._ratios()[len(self._scales) :]
        if previous_step > 0:
            for group, rate in enumerate(self._rates()):
                if group >= len(self._last_lr) or rate != float(self._last_lr[group]):
                    scales[group] = rate / previous_step
        return scales


def _set_rates(optimizer: Optimizer, rates: Iterable[float | Tensor]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def _undo_earlier_schedules(optimizer: Optimizer) -> None:
    """Go back to the initial rates, times the factors of schedulers that have yet to step.

    Those were made for the same chain. An optimizer does not know its schedulers, hence the search.
    """
    groups = getattr(optimizer, "param_groups", [])
    initial = [float(group.get("initial_lr", group["lr"])) for group in groups]
    if initial == [float(group["lr"]) for group in groups]:
        return
    _set_rates(optimizer, initial)
    for other in gc.get_objects():
        if LRScheduler in type(other).__mro__ and not isinstance(other, ShuffleLR):
            attributes = vars(other)
            if attributes.get("optimizer") is optimizer and attributes.get("_step_count") == 1:
                with warnings.catch_warnings(action="ignore"):  # of `get_lr` outside a step
                    _set_rates(optimizer, other.get_lr())
