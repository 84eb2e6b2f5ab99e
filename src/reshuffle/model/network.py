"""A network that is to predict new rows: the estimators' recipe, on encoded rows."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from reshuffle import _forward, methods
from reshuffle._types import Floats, MatrixLike
from reshuffle.data.dataset import Dataset, TrainingSet
from reshuffle.data.encode.encoder import Encoder
from reshuffle.methods import standardised
from reshuffle.model.recipe import Recipe
from reshuffle.problems import MLP
from reshuffle.solver import Result, solve
from reshuffle.solver.auto.mlp import batch_size_for
from reshuffle.solver.auto.network import (
    early_stopping,
    faint_columns,
    stray_values,
)
from reshuffle.solver.auto.network.averaging import AveragedAdam
from reshuffle.solver.tuning import Tuned

_HELD_OUT_SHARE = 0.1
_MOST_EPOCHS = 200
#: For rows too few to hold any out.
_FIXED_EPOCHS = 100


def without_strays(data: Dataset) -> Dataset:
    """The rows with stray numbers clipped, and their columns standardised anew."""
    columns = list(data.encoder.columns)
    X = data.X.tocsc() if sparse.issparse(data.X) else data.X
    is_real = stray_values.has_far_target(None if data.classes else data.y, data.n)
    for feature, column in data.encoder.numbers.items():
        rows, entries = stray_values.stored_entries(X, feature)
        filled = entries != 0  # gaps hold the mean, whatever that is
        values = column.mean + column.scale * entries[filled]
        ends = stray_values.usual_ends(values, real=values[is_real[rows][filled]])
        if ends is None:
            continue
        if X is data.X:
            X = X.copy()
            _, entries = stray_values.stored_entries(X, feature)
        values = _forward.Span(*np.array(ends)[:, None]).clip(values)
        mended = replace(column, mean=float(values.mean()), scale=float(values.std()), span=[*ends])
        entries[filled] = (values - mended.mean) / mended.scale
        columns[columns.index(column)] = mended
    if columns == data.encoder.columns:
        return data
    encoder = replace(data.encoder, columns=columns)
    return replace(data, X=X.tocsr() if sparse.issparse(X) else X, encoder=encoder)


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
        options["batch_size"] = batch_size_for(network)
    if isinstance(method, str):
        method = methods.NAMED["sgd" if method == "auto" else method]()

    def network_on(X: MatrixLike) -> MLP:
        rows = replace(unseen, X=X).arguments()
        return MLP(hidden=network.hidden, loss=network.loss, dtype=network.dtype, **rows)

    held = network_on(unseen.X)
    method = Tuned(method, early_stopping.EarlyStopping(held=held, scheduled=scheduled))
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
    """Rows to train on, and rows to stop on if there are enough."""
    seen, held = data.hold_out(early_stopping.share_to_hold_out(_HELD_OUT_SHARE, data.n), seed)
    unseen = held.excerpt()
    return (seen, unseen) if unseen.n >= early_stopping.ENOUGH_HELD_OUT else (data, None)


def _raw_moments(encoder: Encoder) -> tuple[Floats, Floats]:
    """The mean and spread that each feature had before it was standardised."""
    mean = np.zeros(encoder.width)
    spread = np.ones(encoder.width)
    for feature, column in encoder.numbers.items():
        mean[feature] = column.mean
        spread[feature] = column.scale
    return mean, spread
