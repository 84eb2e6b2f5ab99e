"""A PyTorch module as a finite sum."""

import copy
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from reshuffle import _checks
from reshuffle._types import Array, Floats, Indices
from reshuffle.problems.base import Problem

#: Rows in one forward pass while F is evaluated.
_ROWS = 1024


class ModuleProblem(Problem):
    """Any `nn.Module` as a problem: `f_i(w) = loss(module(X[i:i+1]), y[i:i+1])`.

    `w` holds the parameters that require gradients, flattened in the module's order, and starts
    at their present values whatever the seed. The work is done on a copy of the module, on its
    device and in evaluation mode: dropout and batch statistics would make F no fixed sum.

    Parameters
    ----------
    module : torch.nn.Module
        It is never changed; see `unpack`.
    loss : callable
        `loss(output, target)` of a batch: the mean or the sum of its samples' losses.
    X, y : tensor or array
        Inputs and targets, a sample to a row. They stay where they are, and each batch is moved.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = ModuleProblem(nn.Linear(1, 1), nn.MSELoss(), [[0.0], [1.0]], [1.0, 3.0])
    >>> rs.solve(problem, schedule=0.2, epochs=100).w.round(3)
    array([2., 1.], dtype=float32)
    """

    compiled = False

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        X: Tensor | ArrayLike,
        y: Tensor | ArrayLike,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise ValueError(f"module must be a torch.nn.Module, not {type(module).__name__}")
        self._module, self._loss = copy.deepcopy(module).eval(), loss
        self._parameters = [p for p in self._module.parameters() if p.requires_grad]
        if not self._parameters:
            raise ValueError("the module has no parameters that require gradients")
        for layer in self._module.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these in training mode only
                layer.train().dropout = 0.0
        self._first = self._parameters[0]
        self.dtype = np.dtype(np.float64 if self._first.dtype == torch.float64 else np.float32)
        self._X, self._y = _samples("X", X), _samples("y", y)
        if len(self._X) != len(self._y):
            raise ValueError(f"X has {len(self._X)} rows, but y has {len(self._y)}")
        self._start = _flat(self._parameters).astype(self.dtype)
        self.n, self.dim = len(self._X), len(self._start)
        # The copy holds one w at a time, and comparisons share a problem between threads.
        self._lock = threading.Lock()
        self._sums = self._loss_is_a_sum()

    def initial(self, seed: int = 0) -> Floats:
        """The parameters that the module had when the problem was made."""
        return self._start.copy()

    def unpack(self, w: ArrayLike) -> dict[str, Tensor]:
        """The module's state with the parameters `w`, to give to its `load_state_dict`."""
        with self._lock:
            self._load(self.checked_point(w))
            return copy.deepcopy(self._module.state_dict())

    def _load(self, w: Floats) -> None:
        flat = torch.from_numpy(w).to(self._first.device)
        pieces = flat.split([parameter.numel() for parameter in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data.copy_(piece.view_as(parameter))

    def _batch_loss(self, rows: Indices) -> Tensor:
        first = self._first
        x, target = (
            batch.to(first.device, first.dtype if batch.is_floating_point() else batch.dtype)
            for batch in (self._X[rows], self._y[rows])
        )
        output = self._module(x)
        shapes = sorted([target.shape, getattr(output, "shape", target.shape)], key=len)
        if shapes[1] == (*shapes[0], 1):
            target = target.reshape(output.shape)  # or the loss would broadcast every pair
        return self._loss(output, target).sum()

    def _mean_loss(self, rows: Indices) -> Tensor:
        return self._batch_loss(rows) / len(rows) if self._sums else self._batch_loss(rows)

    def _loss_is_a_sum(self) -> bool:
        """Try the loss on a few rows, together and one by one."""
        rows = np.linspace(0, self.n - 1, 16).astype(np.int64)
        try:
            with torch.no_grad():
                together = float(self._batch_loss(rows))
                alone = np.array([float(self._batch_loss(row)) for row in rows[:, None]])
        except (AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise ValueError(f"loss(module(X), y) fails: {error}") from error
        if not np.isfinite(alone).all():
            raise ValueError("the loss is NaN or infinite at the module's parameters")
        slack = 0.01 * np.abs(alone).mean() + 1e-12
        if abs(together - alone.mean()) <= slack:
            return False
        if abs(together / len(rows) - alone.mean()) <= slack:
            return True
        raise ValueError(
            "the loss of a batch must be the mean or the sum of its samples' losses; "
            "with class weights, use reduction='sum'"
        )

    def unchecked_value(self, w: Floats) -> float:
        batches = np.split(np.arange(self.n), range(_ROWS, self.n, _ROWS))
        with self._lock, torch.no_grad():
            self._load(w)
            return sum(float(self._mean_loss(rows)) * len(rows) for rows in batches) / self.n

    def _mean_value(self, rows: Indices, w: Floats) -> float:
        with self._lock, torch.no_grad():
            self._load(w)
            return float(self._mean_loss(rows))

    def _autograd(self, w: Floats, rows: Indices) -> Floats:
        with self._lock, torch.enable_grad():
            self._load(w)
            loss = self._mean_loss(rows)
            return _flat(torch.autograd.grad(loss, self._parameters, materialize_grads=True))

    def terms(self, indices: Indices) -> tuple["_Terms", Indices]:
        return _Terms(self._autograd, self._mean_value), indices

    def identity(self) -> Iterable[object]:
        frozen = [p for p in self._module.parameters() if not p.requires_grad]
        loss = getattr(self._loss, "__qualname__", type(self._loss).__qualname__)
        yield from (repr(self._module), str(self._first.dtype), loss)
        yield self.unchecked_value(self._start)  # which tells apart the options of one loss
        yield from map(_numpy, [self._X, self._y, *frozen, *self._module.buffers()])


class _Terms(NamedTuple):
    autograd: Callable[[Floats, Indices], Floats]
    mean_value: Callable[[Indices, Floats], float]

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        out[:] = self.autograd(w, indices[start:stop])

    def shrink(self, w: Floats, step: float) -> None:
        """There is no L1 term."""


def _samples(name: str, values: Tensor | ArrayLike) -> Tensor:
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        array = array if array.dtype.kind in "biu" else _checks.floats(name, array)
        values = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if values.ndim == 0 or len(values) == 0:
        raise ValueError(f"{name} has no rows")
    if not values.isfinite().all():
        raise ValueError(f"{name} contains NaN or infinity")
    return values.detach()


def _numpy(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _flat(tensors: Iterable[Tensor]) -> Floats:
    return _numpy(torch.cat([tensor.to_dense().reshape(-1) for tensor in tensors]))
