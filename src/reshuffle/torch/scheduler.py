"""Schedules as learning-rate schedulers."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from reshuffle import _checks, schedules

_VERSION = 1


class ShuffleLR(LRScheduler):
    """Any schedule as a scheduler. Call its `step` after every step of the optimizer.

    The first parameter group gets the schedule's step, and the others keep their ratios to it.

    Parameters
    ----------
    optimizer : torch.optim.Optimizer
    schedule : float or Schedule
        There is no problem to take constants from, so `AhnSra` and `NguyenTran` need theirs given.
    steps_per_epoch : int
        Updates in a whole epoch, usually `len(loader)`. A state saved with another number, as on
        another number of ranks, resumes at the same fraction of the same epoch.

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
        self, optimizer: Optimizer, schedule: float | schedules.Schedule, steps_per_epoch: int
    ) -> None:
        self.schedule = schedules.resolve(schedule).bind(None)
        self.steps_per_epoch = _checks.whole("steps_per_epoch", steps_per_epoch)
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        """Each group's rate for the coming update."""
        n = self.steps_per_epoch
        epoch, update = divmod(self.last_epoch, n)  # PyTorch's "epochs" are calls of `step`
        size = self.schedule.grid(range(epoch, epoch + 1), range(update, update + 1), n).item()
        step = _checks.non_negative(f"the step of {self.schedule!r} in epoch {epoch}", size)
        rates = [float(rate) for rate in self.base_lrs]
        if rates[0] == 0 and any(rates):
            raise ValueError("the first group's lr is 0, so the other groups have no ratio to it")
        return [step * (rate / rates[0]) if rates[0] else step for rate in rates]

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers only. The schedule is left out: give it again when resuming."""
        return {
            "version": _VERSION,
            "last_epoch": self.last_epoch,
            "steps_per_epoch": self.steps_per_epoch,
            "base_lrs": [float(rate) for rate in self.base_lrs],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a saved state, and set the optimizer's rates to match."""
        if state_dict.get("version") != _VERSION or state_dict.keys() != self.state_dict().keys():
            raise ValueError(f"not the state of a ShuffleLR, in version {_VERSION}")
        saved, groups = list(state_dict["base_lrs"]), self.optimizer.param_groups
        if len(saved) != len(groups):
            raise ValueError(f"the state has {len(saved)} parameter groups, not {len(groups)}")
        self.base_lrs = saved
        done = state_dict["last_epoch"] * self.steps_per_epoch
        self.last_epoch = done // state_dict["steps_per_epoch"]
        self._last_lr = self.get_lr()
        for group, rate in zip(groups, self._last_lr, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
