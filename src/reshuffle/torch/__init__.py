"""This package gives PyTorch resumable samplers and streams, a scheduler, and a problem.

Examples
--------
>>> from torch.utils.data import DataLoader
>>> from reshuffle.torch import ShuffleSampler
>>> data = range(10)
>>> [len(batch) for batch in DataLoader(data, batch_size=4, sampler=ShuffleSampler(data))]
[4, 4, 2]
"""

from importlib import import_module
from typing import TYPE_CHECKING

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "reshuffle.torch needs PyTorch: pip install 'reshuffle[torch]'", name=error.name
    ) from error

from reshuffle.torch.lengths import LengthSampler
from reshuffle.torch.loader import ResumableLoader
from reshuffle.torch.mixture import MixtureSampler
from reshuffle.torch.sampler import ShuffleSampler
from reshuffle.torch.scheduler import ShuffleLR
from reshuffle.torch.stream import ShardStream

__all__ = [
    "LengthSampler",
    "MixtureSampler",
    "ModuleProblem",
    "ResumableLoader",
    "ShardStream",
    "ShuffleLR",
    "ShuffleSampler",
]

if TYPE_CHECKING:
    from reshuffle.torch.problem import ModuleProblem
else:
    # Loaded on first use: problems import Numba, which a training script should not pay for.
    def __getattr__(name: str) -> object:
        if name == "ModuleProblem":
            return import_module(f"{__name__}.problem").ModuleProblem
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
