"""A network that is to predict new rows: the estimators' recipe, on encoded rows."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from reshuffle import methods
from reshuffle._types import Floats, MatrixLike
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.store.store import Store
from reshuffle.model.recipe import Recipe
from reshuffle.problems import MLP
from reshuffle.solver import Result, solve
from reshuffle.solver.auto.network import early_stopping, faint_columns, standardised
from reshuffle.solver.auto.network.averaging import AveragedAdam

_HELD_OUT_SHARE = 0.1
_MOST_EPOCHS = 200
#: For rows too few to hold any out.
_FIXED_EPOCHS = 100


def train(
    data: TrainingSet, recipe: Recipe, w0: Floats | None = None, **options: Any
) -> tuple[MLP, Result]:
    """Stop on held-out rows, unless the recipe says how long to train. `options` go to `solve`."""
    options |= {"order": recipe.order, "schedule": recipe.schedule, "seed": recipe.seed}
    epochs = recipe.epochs or getattr(recipe.schedule, "length", None)
    seen, unseen = (data, None) if epochs else _split(data, recipe.seed)
    network = cast(MLP, recipe.problem(seen))
    if unseen is None:
        options["epochs"] = epochs or _FIXED_EPOCHS
        return network, solve(network, method=recipe.method, w0=w0, **options)

    scheduled = recipe.schedule is not None
    is_automatic = recipe.method == "auto" and not scheduled
    method = recipe.method
    if is_automatic:
        method = standardised.Standardised(AveragedAdam())
        w0 = standardised.moved_to_the_data(network, network.initial(recipe.seed))
        options["batch_size"] = standardised.batch_size_for(network)
    if isinstance(method, str):
        method = methods.NAMED["sgd" if method == "auto" else method]()

    def network_on(X: MatrixLike) -> MLP:
        rows = replace(unseen, X=X).arguments()
        return MLP(hidden=network.hidden, loss=network.loss, dtype=network.dtype, **rows)

    held = network_on(unseen.X)
    method = early_stopping.EarlyStopping(method, held=held, scheduled=scheduled)
    tol = early_stopping.HELD_OUT_TOL
    options["epochs"] = _MOST_EPOCHS
    result = solve(network, method=method, w0=w0, tol=tol, **options)
    if is_automatic and early_stopping.may_underfit(network):
        options["checkpoint"] = None  # that file is the first run's
        plain = solve(network, **options)
        if early_stopping.is_clearly_better(plain.w, result.w, held):
            network = cast(MLP, recipe.problem(data))
            result = solve(network, w0=plain.w, **options)
    w = faint_columns.without_useless(result.w, network_on, unseen.X, *_raw_moments(data.encoder))
    return network, replace(result, w=w)


def _split(data: TrainingSet, seed: int) -> tuple[TrainingSet, Dataset | None]:
    """Rows to train on, and rows to stop on if there are enough. Dates play no part in it."""
    seen: TrainingSet
    share = early_stopping.share_to_hold_out(_HELD_OUT_SHARE, data.n)
    if isinstance(data, Store):
        seen, unseen = data.set_aside(share)
    else:
        rows = data.excerpt()
        labels = rows.y if data.classes else np.zeros(rows.n)
        held = early_stopping.held_out_rows(labels, rows.weights, share, seed)
        seen = rows.take(~held)
        unseen = rows.take(held)
    return (seen, unseen) if unseen.n >= early_stopping.ENOUGH_HELD_OUT else (data, None)


def _raw_moments(encoder: Encoder) -> tuple[Floats, Floats]:
    """The mean and spread that each feature had before it was standardised."""
    mean = np.zeros(encoder.width)
    spread = np.ones(encoder.width)
    for feature, column in encoder.numbers.items():
        mean[feature] = column.mean
        spread[feature] = column.scale
    return mean, spread
