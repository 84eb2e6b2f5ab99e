"""How `alpha="auto"` chooses the penalty, on rows that the reported score does not use."""

import math
from dataclasses import replace
from pathlib import Path as FilePath
from typing import cast

import numpy as np

from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.data.encode.timeline import HOLD_ONE_IN
from reshuffle.model.recipe import USUAL_ALPHA, Recipe
from reshuffle.problems import Linear
from reshuffle.solver.auto.linear import Auto
from reshuffle.solver.checkpoint import SearchCheckpoint
from reshuffle.solver.path import Path
from reshuffle.solver.path.driver import PathDriver
from reshuffle.solver.path.folds import Fold, Selection, Strata, make_folds
from reshuffle.solver.path.search import search

_FOLDS = 5
#: The held-out loss of such a fit is right to far less than its noise.
_TOL = 1e-3
#: Fewer rows say nothing about the penalty.
_FEWEST_ROWS = 10
#: Folds are fitted until they have held out this many rows; or this many, if fits are costly.
_ENOUGH_HELD_OUT = 1000
_LEAST_HELD_OUT = 400
#: A fit is costly if a pass takes this many multiplications.
_COSTLY = 500_000
#: With this many rows for each parameter, and this many in all, a sample will do: any weak
#: penalty then comes within a fraction of a percent of the best.
_SAMPLED_EACH = 200
_LEAST_SAMPLE = 20_000


def choose(
    rows: TrainingSet, recipe: Recipe, checkpoint: FilePath | None, progress: bool, plot: bool
) -> Path | None:
    """The held-out losses along a path, or None if there are too few rows to hold any out."""
    seen, _ = rows.hold_out(recipe.seed, by_weight=True)
    if not recipe.can_fit(seen):
        return None
    unpenalised = replace(recipe, alpha=0.0)
    problem = cast(Linear, unpenalised.problem(seen))
    method = recipe.method if isinstance(recipe.method, Auto) else Auto()
    wanted = max(_SAMPLED_EACH * problem.dim, _LEAST_SAMPLE)
    if seen.n > 2 * wanted and (excerpt := seen.excerpt()).n > wanted / 2:
        chosen = np.random.default_rng(recipe.seed).permutation(excerpt.n)[:wanted]
        sample = excerpt.take(np.sort(chosen))
        if recipe.can_fit(sample):
            seen = sample
            method = Auto()
            problem = cast(Linear, unpenalised.problem(seen))
    strata = Strata.of(problem)
    usable = int(np.count_nonzero(strata.codes))
    if usable < _FEWEST_ROWS:
        return None
    folds = make_folds(problem, _FOLDS, recipe.seed)
    enough = _LEAST_HELD_OUT if problem.n * problem.work > _COSTLY else _ENOUGH_HELD_OUT
    folds = (_in_time(seen, strata) or folds)[: math.ceil(_FOLDS * enough / usable)]
    driver = PathDriver(problem, folds, recipe.l1_ratio, _TOL, recipe.seed, method, progress)
    if checkpoint:
        driver.resume(checkpoint, "auto", SearchCheckpoint)
    found = search(driver, with_points=plot)
    # The model has more rows than a fold. The best L2 term falls as 1 / n, and L1 as its root.
    share = (1 - 1 / _FOLDS) * min(seen.n / rows.n, 1 - 1 / HOLD_ONE_IN)
    return replace(found, alphas=found.alphas * share ** (1 - recipe.l1_ratio / 2))


def alpha_of(found: Path | None) -> float:
    """Rounded, so that the printed number gives the same model again."""
    return USUAL_ALPHA if found is None else float(f"{found.alphas[found.best]:.2g}")


def _in_time(rows: TrainingSet, strata: Strata) -> list[Fold]:
    """If dates order the rows, folds that predict a tenth from those before, latest first."""
    if not isinstance(rows, Dataset) or rows.dates is None:
        return []
    usable = np.isfinite(rows.dates) & (True if rows.weights is None else rows.weights > 0)
    if not usable.any():
        return []
    edges = np.quantile(rows.dates[usable], np.linspace(0.5, 0.9, _FOLDS))
    periods = np.searchsorted(edges, rows.dates, side="left")
    folds = []
    for period in range(_FOLDS, 0, -1):
        train = usable & (periods < period)
        test = usable & (periods == period)
        if train.any() and test.any() and not strata.lacking(train):
            folds.append(Fold(Selection(train), Selection(test)))
    return folds
