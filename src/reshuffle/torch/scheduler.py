"""This module turns schedules into learning-rate schedulers."""

import math
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from reshuffle import _checks, schedules

#: Version 2 added what others have done to the rates, and version 3 the step behind them.
_KEYS = {1: {"version", "last_epoch", "steps_per_epoch", "base_lrs"}}
_KEYS[2] = _KEYS[1] | {"scales", "lrs"}
_KEYS[3] = _KEYS[2] | {"step"}
#: The rates that the latest ShuffleLR of an optimizer would have started it at, if it were alone.
_FIRST_RATES: WeakKeyDictionary[Optimizer, list[float]] = WeakKeyDictionary()


class ShuffleLR(LRScheduler):
    """This scheduler follows any schedule. Call its `step` after every step of the optimizer.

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
        #: The schedule's step behind the optimizer's rates.
        self._size = 0.0
        #: Whether a warm-up that was made before this may have gone unseen.
        self._blind = _undo_earlier_schedules(optimizer)
        #: Whether the optimizer has stepped since this did, as when a `SequentialLR` has moved on.
        self._idle = False
        super().__init__(optimizer)
        _unwrapped(optimizer).register_step_post_hook(lambda *_: setattr(self, "_idle", True))
        _FIRST_RATES[optimizer] = [self._size * ratio for ratio in self._ratios()]

    def get_lr(self) -> list[float | Tensor]:
        """Return each group's rate for the coming update."""
        scales = self._current_scales()
        if self._blind and scales[0] > 1 + 1e-6:
            raise RuntimeError(
                "the rate has been raised above the schedule, as by a warm-up that started from an "
                "earlier phase's rate: make the ShuffleLR before its warm-up. To raise the rate "
                "yourself, set each group's lr back to its initial_lr before making the ShuffleLR"
            )
        return self._move_on(scales)

    def _get_closed_form_lr(self) -> list[float | Tensor]:
        """PyTorch calls this for a jump, as when a `SequentialLR` hands over."""
        self._blind = False
        return self._move_on(self._ratios())

    def _move_on(self, scales: list[float]) -> list[float | Tensor]:
        self._scales, self._idle = scales, False
        self._size = self._step(self.last_epoch, self.steps_per_epoch)
        return [self._size * scale for scale in scales]

    def state_dict(self) -> dict[str, Any]:
        """Return plain numbers. The schedule is left out: give it again when resuming."""
        scales = self._scales + self._ratios()[len(self._scales) :]
        return {
            "version": 3,
            "last_epoch": self.last_epoch,
            "steps_per_epoch": self.steps_per_epoch,
            "base_lrs": [float(rate) for rate in self.base_lrs],
            "scales": scales,
            "lrs": self._rates(),
            "step": self._size,
            "idle": self._idle,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a saved state, and set the optimizer's rates to those of this schedule."""
        version = state_dict.get("version", 0) if isinstance(state_dict, Mapping) else 0
        if version not in _KEYS or not _KEYS[version] <= set(state_dict):
            raise ValueError("not the state of a ShuffleLR, in version 1, 2 or 3")
        state = {key: state_dict[key] for key in _KEYS[version]}
        done = state["last_epoch"]
        saved_steps = _checks.whole("the state's steps_per_epoch", state["steps_per_epoch"])
        groups = len(self.optimizer.param_groups)
        if len(state["base_lrs"]) != groups:
            raise ValueError(
                f"the state has {len(state['base_lrs'])} parameter groups, not {groups}"
            )
        self.base_lrs = list(state["base_lrs"])
        self._blind = False
        waiting = done < 0  # for its turn in a `SequentialLR`
        self.last_epoch = done if waiting else done * self.steps_per_epoch // saved_steps
        self._last_lr = self._move_on(list(state.get("scales") or self._ratios()))
        if waiting and "lrs" not in state:
            return
        size = state.get("step", self._step(done, saved_steps))
        saved = [size * scale for scale in self._scales]
        rates = state.get("lrs", saved)
        self._idle = version < 3 or state_dict.get("idle", True)  # older states cannot tell
        if not waiting and (not self._idle or math.isclose(rates[0], saved[0], rel_tol=1e-6)):
            self._idle = False
            rates = [rate * (self._size / size) for rate in rates] if size else self._last_lr
        else:  # another scheduler has had the last word, and this one may never step again
            self._size, self._last_lr = size, list(saved)
        _set_rates(self.optimizer, rates)
        inner = _unwrapped(self.optimizer)
        # If the optimizer's state is loaded next, it brings back the old schedule's rates.
        hook = inner.register_load_state_dict_post_hook(lambda _: _set_rates(inner, rates))
        inner.register_step_pre_hook(lambda *_: hook.remove())

    def _step(self, updates: int, n: int) -> float:
        """Return the schedule's step after so many updates, with n of them to an epoch."""
        updates = max(updates, 0)
        epoch, update = divmod(updates, n)
        if self.per_update:
            time = np.full((1, 1), updates / n)
            size = np.asarray(self.schedule.size(time, np.full_like(time, update), n))
        else:
            size = self.schedule.grid(range(epoch, epoch + 1), range(update, update + 1), n)
        return _checks.non_negative(f"the step of {self.schedule!r} in epoch {epoch}", size.item())

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _ratios(self) -> list[float]:
        """Return each group's rate at the start, or when it was added, over the first group's."""
        rates = self._rates()
        for rate in rates[len(self.base_lrs) :]:
            self.base_lrs.append(rate * float(self.base_lrs[0]) / rates[0] if rates[0] else rate)
        bases = [float(rate) for rate in self.base_lrs]
        if bases[0] == 0 and any(bases):
            raise ValueError("the first group's lr is 0, so the other groups have no ratio to it")
        return [base / bases[0] if bases[0] else 1.0 for base in bases]

    def _current_scales(self) -> list[float]:
        """Return the scales, with whatever has changed the rates since the previous update."""
        ratios, first = self._ratios(), float(self.base_lrs[0])
        if self.last_epoch <= 0:
            return [rate / first for rate in self._rates()] if first else ratios
        scales = self._scales + ratios[len(self._scales) :]
        if self._size > 0:
            for group, rate in enumerate(self._rates()):
                if group >= len(self._last_lr) or rate != float(self._last_lr[group]):
                    scales[group] = rate / self._size
        return scales


def _unwrapped(optimizer: Optimizer) -> Optimizer:
    """Return the optimizer itself, which a trainer may have wrapped."""
    return getattr(optimizer, "optimizer", optimizer)


def _set_rates(optimizer: Optimizer, rates: Iterable[float | Tensor]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def _undo_earlier_schedules(optimizer: Optimizer) -> bool:
    """Go back to the initial rates, times the factors of schedulers just made for the same chain.

    Once the optimizer has been used, those cannot be told from what earlier schedules left behind.
    Returns whether that is so.
    """
    groups = getattr(optimizer, "param_groups", [])
    if not groups or "initial_lr" not in groups[0]:
        return False
    initial = [float(group.get("initial_lr", group["lr"])) for group in groups]
    rates = [float(group["lr"]) for group in groups]
    scheduled = hasattr(optimizer.step, "_wrapped_by_lr_sched")
    used = bool(optimizer.state) or hasattr(optimizer, "_opt_called")
    unscaled = _FIRST_RATES.get(optimizer, initial)
    if scheduled and not used and all(unscaled) and len(unscaled) == len(rates):
        _set_rates(optimizer, np.multiply(initial, np.divide(rates, unscaled)).tolist())
        return False
    _set_rates(optimizer, initial)
    return scheduled and rates != initial
