"""This module chooses the penalty for `alpha="auto"`, on rows that the reported score omits."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from reshuffle._migrations import paths
from reshuffle._split import SHARE
from reshuffle._types import Floats
from reshuffle.data.dataset import TrainingSet
from reshuffle.model.recipe import Recipe
from reshuffle.model.training import SmallRidge
from reshuffle.model.validation import Examination
from reshuffle.problems import Linear
from reshuffle.problems.moments import Moments
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.checkpoint import SearchCheckpoint, header_of
from reshuffle.solver.path.alphas import ridge_range
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.fits import losses_of
from reshuffle.solver.path.folds import Fold, Strata, dealt_folds
from reshuffle.solver.path.search import Choice, round_grid, search

_FOLDS = 5
#: The held-out loss of such a fit is right to far less than its noise.
_TOL = 1e-3
#: Fewer rows say nothing about the penalty.
_FEWEST_ROWS = 10
#: With this many rows for each parameter, and this many in all, a sample will do: any weak
#: penalty then comes within a fraction of a percent of the best.
_SAMPLED_EACH = 200
_LEAST_SAMPLE = 20_000
#: If fewer rows than this share lie outside the commonest class, a sample must be larger.
_BALANCED = 0.1


def choose(
    examination: Examination,
    recipe: Recipe,
    checkpoint: Path | None = None,
    progress: bool = False,
    plot: Path | None = None,
) -> Choice | None:
    """Return the held-out losses along a path, or None if too few rows can be held out."""
    seen = examination.seen
    if seen.n < _FEWEST_ROWS or not recipe.can_fit(seen):
        return None
    wanted = _rows_needed(seen)
    rows = seen.thinned(wanted / seen.n, recipe.seed) if seen.n > 2 * wanted else seen
    dealt = dealt_folds(rows.scan(), _FOLDS, recipe.seed)
    if not (folds := [f for f in dealt if f.train.counts().any() and f.test.counts().any()]):
        return None
    if not (checkpoint or plot) and (ridge := SmallRidge.of(rows, recipe)):
        span = ridge_range(Moments.of(ridge.table[:, :-1], ridge.weights))
        losses_at = ridge.losses(np.array([[f.train.counts(), f.test.counts()] for f in folds]))
    else:
        problem = cast(Linear, replace(recipe, alpha=0.0).problem(rows))
        if not (folds := _usable(folds, Strata.of(problem))):
            return None
        method = recipe.method if isinstance(recipe.method, Auto) and rows is seen else Auto()
        driver = PathDriver(problem, folds, recipe.l1_ratio, _TOL, recipe.seed, method, progress)
        if checkpoint:
            driver.resume(checkpoint, "auto", SearchCheckpoint)
        span = driver.range()
        fits = driver.start(on_all_rows=False, keep=bool(plot))

        def losses_at(alphas: Floats, count: int) -> Floats:
            if behind := [fit for fit in fits[:count] if len(fit.record.losses) < len(alphas)]:
                driver.run(alphas, behind)
            return losses_of(fits[:count], len(alphas))

    grid = round_grid(span, recipe.l1_ratio, rows.features >= rows.n and not rows.classes)
    held_out = [int(fold.test.counts().sum()) for fold in folds]
    events = _rare_events(rows) or np.inf
    noise = _parameters(rows) / rows.n
    found = search(grid, losses_at, held_out, bool(rows.classes), events, noise)
    # The model has more rows than a fold. The best L2 term falls as 1 / n, and L1 as its root.
    share = (1 - 1 / _FOLDS) * (1 - SHARE)
    if not (examination.time or examination.groups):  # of which a sample has as many as the whole
        share *= rows.n / seen.n
    found = found._replace(alphas=found.alphas * share ** (1 - recipe.l1_ratio / 2))
    if plot:
        replace(driver.result(found.alphas, fits[: len(found.losses)]), best=found.best).plot(plot)
    return found


def chosen_earlier(rows: TrainingSet, recipe: Recipe, checkpoint: Path | None) -> float | None:
    """Return the penalty of a fit that release 0.2 has left in the checkpoint."""
    if not (checkpoint and (saved := paths.finished_search(header_of(checkpoint)))):
        return None
    sizes = rows.n, _parameters(rows), rows.excerpt().n
    return paths.chosen_alpha(saved, *sizes, recipe.l1_ratio)


def _parameters(rows: TrainingSet) -> int:
    return (rows.features + 1) * (len(rows.classes) if len(rows.classes) > 2 else 1)


def _rows_needed(rows: TrainingSet) -> float:
    wanted = max(_SAMPLED_EACH * _parameters(rows), _LEAST_SAMPLE)
    return wanted * _BALANCED * rows.n / events if (events := _rare_events(rows)) else wanted


def _rare_events(rows: TrainingSet) -> int:
    """Count the rows outside the commonest class, or with a count above zero, if they are rare."""
    others = int(rows.class_sizes.sum() - rows.class_sizes.max())
    return others if others < _BALANCED * rows.n else 0


def _usable(folds: list[Fold], strata: Strata) -> list[Fold]:
    """Keep the folds that train on every class or, if none does, on at least two."""
    lacking = np.array([len(strata.lacking(fold.train.counts())) for fold in folds])
    allowed = 0 if (lacking == 0).any() else max(len(strata.essential) - 2, 0)
    return [fold for fold, count in zip(folds, lacking, strict=True) if count <= allowed]
