"""This module turns a PyTorch module into a finite sum."""

import copy
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from reshuffle import _checks
from reshuffle._types import Array, Floats, Indices
from reshuffle.problems.base import Problem

#: Rows in one forward pass while F is evaluated.
_ROWS = 1024
#: Into how many parts rows are split to try the loss, and the relative error put down to rounding.
_TRIAL_PARTS = 64
_SLACK = 1e-3


class ModuleProblem(Problem):
    """This makes any `nn.Module` a problem: `f_i(w) = loss(module(X[i:i+1]), y[i:i+1])`.

    `w` holds the parameters that require gradients, flattened in the module's order, and starts
    at their present values whatever the seed. The work is done on a copy of the module, on its
    device and in evaluation mode: dropout and batch statistics would make F no fixed sum.
    Batch normalisation that has never been trained gets its statistics from X, once, at the start.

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
        self._module = copy.deepcopy(module).eval()
        self._loss = loss
        self._parameters = [p for p in self._module.parameters() if p.requires_grad]
        if not self._parameters:
            raise ValueError("the module has no parameters that require gradients")
        for layer in self._module.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these in training mode only
                layer.train().dropout = 0.0
        self._first = self._parameters[0]
        self.dtype = np.dtype(np.float64 if self._first.dtype == torch.float64 else np.float32)
        self._X = _samples("X", X)
        self._y = _samples("y", y)
        if len(self._X) != len(self._y):
            raise ValueError(f"X has {len(self._X)} rows, but y has {len(self._y)}")
        self._start = _flat(self._parameters).astype(self.dtype)
        self.n = len(self._X)
        self.dim = len(self._start)
        # The copy holds one w at a time, and comparisons share a problem between threads.
        self._lock = threading.Lock()
        try:
            self._estimate_batch_statistics()
            self._sums = self._loss_is_a_sum()
        except (AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise ValueError(f"loss(module(X), y) fails: {error}") from error

    def initial(self, seed: int = 0) -> Floats:
        """Return the parameters that the module had when the problem was made."""
        return self._start.copy()

    def unpack(self, w: ArrayLike) -> dict[str, Tensor]:
        """Return the module's state with the parameters `w`, to give to its `load_state_dict`."""
        with self._lock:
            self._load(self.checked_point(w))
            return copy.deepcopy(self._module.state_dict())

    def _load(self, w: Floats) -> None:
        flat = torch.from_numpy(w).to(self._first.device)
        pieces = flat.split([parameter.numel() for parameter in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data.copy_(piece.view_as(parameter))

    def _to_module(self, batch: Tensor) -> Tensor:
        """Move a batch to the module's device and, if it holds floats, to its precision."""
        dtype = self._first.dtype if batch.is_floating_point() else batch.dtype
        return batch.to(self._first.device, dtype)

    def _batch_loss(self, rows: Indices) -> Tensor:
        output = self._module(self._to_module(self._X[rows]))
        target = self._to_module(self._y[rows])
        shapes = sorted([target.shape, getattr(output, "shape", target.shape)], key=len)
        if shapes[1] == (*shapes[0], 1):
            target = target.reshape(output.shape)  # or the loss would broadcast every pair
        return self._loss(output, target).sum()

    def _mean_loss(self, rows: Indices) -> Tensor:
        return self._batch_loss(rows) / len(rows) if self._sums else self._batch_loss(rows)

    def _estimate_batch_statistics(self) -> None:
        """Fresh batch normalisation has mean 0 and variance 1 stored, which would do nothing."""
        fresh = {layer: layer.momentum for layer in self._module.modules() if _is_fresh(layer)}
        if not fresh:
            return
        for layer in fresh:
            layer.train().momentum = None  # an even mean over the batches
        batches = -(-self.n // _ROWS)
        with torch.no_grad():
            for first in range(batches):  # each spans all the rows, which may be sorted
                self._batch_loss(np.arange(first, self.n, batches))
        for layer, momentum in fresh.items():
            layer.eval().momentum = momentum

    def _trial_rows(self) -> Indices:
        """Return rows from all over the data, and one of every class, however rare."""
        rows = np.linspace(0, self.n - 1, 16).astype(np.int64)
        targets = _numpy(self._y).reshape(-1)
        if targets.dtype.kind == "f" and (targets != targets.round()).any():
            return rows
        firsts = np.unique(targets, return_index=True)[1] // (len(targets) // self.n)
        firsts = np.unique(firsts)
        return np.concatenate([rows, firsts[:: -(-len(firsts) // _ROWS)]])

    def _loss_and_gradient(self, rows: Indices) -> Floats:
        with torch.enable_grad():
            loss = self._batch_loss(rows)
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return _flat([loss, *gradients]).astype(np.float64)

    def _loss_is_a_sum(self) -> bool:
        """Try the loss on some rows, together and in parts.

        Gradients are compared too: they show class weights even where all losses are equal.
        """
        rows = self._trial_rows()
        together = self._loss_and_gradient(rows)
        if not np.isfinite(together[0]):
            raise ValueError("the loss is NaN or infinite at the module's parameters")
        finite = np.isfinite(together)
        as_mean = -together[finite]
        as_sum = -together[finite]
        size = 0.0
        for part in np.array_split(rows, min(len(rows), _TRIAL_PARTS)):
            alone = self._loss_and_gradient(part)[finite]
            as_mean += alone * (len(part) / len(rows))
            as_sum += alone
            size += float(np.linalg.norm(alone))
        slack = size * max(_SLACK, 4 * torch.finfo(self._first.dtype).eps)
        if np.linalg.norm(as_mean) <= slack / min(len(rows), _TRIAL_PARTS):
            return False
        if np.linalg.norm(as_sum) <= slack:
            return True
        raise ValueError(
            "the loss of a batch must be the mean or the sum of its samples' losses; "
            "with class weights or ignored targets, use reduction='sum'"
        )

    def unchecked_value(self, w: Floats) -> float:
        batches = np.split(np.arange(self.n), range(_ROWS, self.n, _ROWS))
        return sum(self._mean_value(rows, w) * len(rows) for rows in batches) / self.n

    def _mean_value(self, rows: Indices, w: Floats) -> float:
        with self._lock, torch.no_grad():
            self._load(w)
            return float(self._mean_loss(rows))

    def _autograd(self, w: Floats, rows: Indices) -> Floats:
        with self._lock, torch.enable_grad():
            self._load(w)
            loss = self._mean_loss(rows)
            return _flat(torch.autograd.grad(loss, self._parameters, materialize_grads=True))

    def terms(self, indices: Indices) -> tuple["_ModuleTerms", Indices]:
        return _ModuleTerms(self._autograd, self._mean_value), indices

    def identity(self) -> Iterable[object]:
        frozen = [p for p in self._module.parameters() if not p.requires_grad]
        loss = getattr(self._loss, "__qualname__", type(self._loss).__qualname__)
        yield from (repr(self._module), str(self._first.dtype), loss)
        yield self.unchecked_value(self._start)  # which tells apart the options of one loss
        yield from map(_numpy, [self._X, self._y, *frozen, *self._module.buffers()])


class _ModuleTerms(NamedTuple):
    autograd: Callable[[Floats, Indices], Floats]
    mean_value: Callable[[Indices, Floats], float]

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        out[:] = self.autograd(w, indices[start:stop])

    def shrink(self, w: Floats, step: float) -> None:
        """There is no L1 term."""


def _is_fresh(layer: nn.Module) -> TypeGuard[_BatchNorm]:
    """Say whether this is a batch normalisation that still has its initial statistics."""
    if not isinstance(layer, _BatchNorm) or layer.running_mean is None or layer.running_var is None:
        return False
    return not layer.running_mean.any() and bool((layer.running_var == 1).all())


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
