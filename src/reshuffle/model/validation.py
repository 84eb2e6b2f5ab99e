"""Held-out rows: an honest score for a model."""

from typing import Any

from reshuffle.data.dataset import TrainingSet
from reshuffle.model.recipe import Recipe
from reshuffle.model.scores import Score, score
from reshuffle.model.training import train
from reshuffle.solver import Result


def held_out(
    data: TrainingSet, recipe: Recipe, full: Result, **options: Any
) -> tuple[int, list[Score]]:
    """Train again without a fifth of the rows: their number, and the scores on them."""
    # A run that is certain to reach the one optimum may start anywhere, and nothing leaks.
    # Nor need its rows be copied: it is enough that the others weigh nothing.
    certain = full.status == "converged" and full.gap is not None
    certain = certain and recipe.strength > 0 and not recipe.epochs
    seen, unseen = data.hold_out(recipe.seed, by_weight=certain)
    sample = seen.excerpt()
    if unseen.n < 2 or not (sample.n if sample.weights is None else sample.weights.any()):
        return 0, []
    if not recipe.can_fit(sample):
        return 0, []
    model, _ = train(seen, recipe, w0=full.w if certain else None, **options)
    return unseen.n, score(model, recipe.loss_for(data.encoder), sample, unseen)
