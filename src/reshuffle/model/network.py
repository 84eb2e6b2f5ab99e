"""A network that is to predict new rows: the recipe of `networks`, on encoded rows."""

from pathlib import Path
from typing import Any, NamedTuple

from reshuffle import _threads
from reshuffle._forward import Layers
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.model.recipe import Recipe, check_parameters
from reshuffle.networks import NetworkRecipe
from reshuffle.networks.ensemble import MOST_NETWORKS, train_ensemble
from reshuffle.solver import Result

_HIDDEN = 64, 64


class _Undated(NamedTuple):
    """These rows are held out regardless of time, so that the latest are trained on too."""

    data: TrainingSet
    recipe: Recipe

    @property
    def n(self) -> int:
        return self.data.n

    def arguments(self) -> dict[str, Any]:
        return self.data.arguments()

    def hold_out(self, share: float, seed: int) -> tuple["_Undated", "_Undated"]:
        seen, unseen = self.data.hold_out(share, seed, by_time=False)
        judges = unseen.excerpt()
        if judges.n and not self.recipe.can_fit(judges):  # the rare class or count gave no row
            seen = self.data
            judges = seen.excerpt()
        return self._replace(data=seen), self._replace(data=judges)


def train(
    data: TrainingSet,
    recipe: Recipe,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> tuple[Layers, Result]:
    """Return the mean of several networks that stop on held-out rows."""
    check_parameters(data.features * _HIDDEN[0] * MOST_NETWORKS)
    networks = NetworkRecipe(
        hidden=_HIDDEN,
        loss=recipe.loss_for(data.encoder),
        l2=recipe.strength,
        dtype="auto",
        method=recipe.method,
        order=recipe.order,
        schedule=recipe.schedule,
        seed=recipe.seed,
        checkpoint=checkpoint,
        progress=progress,
    )
    # A store's budget has room for one reader, and only the main thread hears a signal to save.
    threads = _threads.allowed() if isinstance(data, Dataset) and checkpoint is None else 1
    return train_ensemble(networks, _Undated(data, recipe), threads)
