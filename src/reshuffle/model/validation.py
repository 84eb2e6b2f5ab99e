"""Held-out rows: an honest score for a model, and how long to train a network."""

from dataclasses import replace
from typing import Any

import numpy as np

from reshuffle.data.dataset import TrainingSet
from reshuffle.model.recipe import Recipe
from reshuffle.model.scores import Score, score
from reshuffle.model.training import train
from reshuffle.solver import Result

_PILOT_ROWS = 20_000
_PILOT_STEPS = 2_500_000


def held_out(
    data: TrainingSet, recipe: Recipe, full: Result, **options: Any
) -> tuple[int, list[Score]]:
    """Train again without a fifth of the rows: their number, and the scores on them."""
    # A run that is certain to reach the one optimum may start anywhere, and nothing leaks.
    # Nor need its rows be copied: it is enough that the others weigh nothing.
    certain = full.status == "converged" and full.gap is not None
    certain = certain and recipe.alpha > 0 and not recipe.epochs
    seen, unseen = data.hold_out(recipe.seed, by_weight=certain)
    sample = seen.excerpt()
    if unseen.n < 2 or not (sample.n if sample.weights is None else sample.weights.any()):
        return 0, []
    model, _ = train(seen, recipe, w0=full.w if certain else None, **options)
    return unseen.n, score(model, recipe.loss_for(data.encoder), sample, unseen)


def with_epochs(data: TrainingSet, recipe: Recipe) -> Recipe:
    """For a network, which would go on to memorise its rows, the epochs that generalise best.

    Pilot runs of doubling length are scored on rows that `held_out` does not score on.
    """
    if recipe.model != "mlp" or recipe.epochs or getattr(recipe.schedule, "length", None):
        return recipe
    usable = data.hold_out(recipe.seed)[0].excerpt()
    pilot = usable.take(np.random.default_rng(recipe.seed).permutation(usable.n)[:_PILOT_ROWS])
    seen, unseen = replace(pilot, dates=None).hold_out(recipe.seed)
    if unseen.n < 10:
        return replace(recipe, epochs=100)
    errors: dict[int, float] = {}
    best = epochs = 2
    while epochs <= min(4 * best, 1024, _PILOT_STEPS // seen.n):
        model, _ = train(seen, replace(recipe, epochs=epochs))
        errors[epochs] = score(model, recipe.loss_for(data.encoder), seen, unseen)[-1].model
        best = min(errors, key=errors.__getitem__)
        epochs *= 2
    return replace(recipe, epochs=best)
