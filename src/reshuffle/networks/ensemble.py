"""This module averages several networks, each with its own start, order and held-out rows.

This is a deep ensemble (Lakshminarayanan, Pritzel and Blundell, 2017). It averages the outputs, so
it is itself one wider network, and is saved and applied as such.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, mode
from typing import cast

import numpy as np
from scipy import linalg

from reshuffle import _threads
from reshuffle._forward import Layers
from reshuffle.networks.recipe import NetworkRecipe, Rows
from reshuffle.problems import MLP
from reshuffle.solver import Result

#: Small tables gain most from many networks, and have the time for them. The number is that of
#: the most up to so many multiplications in a pass, and falls with their square root from there.
MOST_NETWORKS = 5
_FEWEST_NETWORKS = 2
_CHEAP_PASS = 4 * 10**7
#: On a long table an epoch is a large part of the run, so the patience is that of so many rows.
_PATIENT_ROWS = 50_000
_PATIENCE = 2, 6


def train_ensemble(recipe: NetworkRecipe, rows: Rows, threads: int) -> tuple[Layers, Result]:
    """Return the layers of the mean in the units of the rows, and a result that stands for all.

    The number of `threads` changes nothing but the time.
    """
    whole = recipe.network(rows)
    scaling = whole.standardised[0]
    scaling = scaling._replace(factor=scaling.factor * ~whole.column_moments.constant)
    patience = int(np.clip(_PATIENT_ROWS // rows.n, *_PATIENCE))
    # The noise of small batches, and luck in a few held-out rows, average out.
    recipe = replace(recipe, scaling=scaling, patience=patience, updates=48, fewest_held_out=2)
    seeds = np.random.SeedSequence(recipe.seed).generate_state(_size_for(whole)).tolist()

    def train(number: int) -> tuple[Layers, Result]:
        member = replace(recipe, seed=seeds[number])
        if number:  # only the first is shown, and the others save beside it
            checkpoint = recipe.checkpoint and Path(f"{recipe.checkpoint}.{number + 1}")
            member = replace(member, progress=False, traces=False, checkpoint=checkpoint)
        result = member.train(rows).result
        layers = whole.layer_views(result.w.astype(np.float64))
        scaling.to_raw(layers)
        return layers, result

    numbers = range(len(seeds))
    trained = _threads.on_threads(train, numbers, threads) if threads > 1 else map(train, numbers)
    members, results = zip(*trained, strict=True)
    return mean_network(members), _summary(results, scaling.unit)


def _size_for(network: MLP) -> int:
    affordable = MOST_NETWORKS * math.sqrt(_CHEAP_PASS / (network.n * network.work))
    return min(max(round(affordable), _FEWEST_NETWORKS), MOST_NETWORKS)


def mean_network(members: Sequence[Layers]) -> Layers:
    """Set networks side by side: they share the inputs, and their last layers add up."""
    weights = [[W for W, _ in layers] for layers in zip(*members, strict=True)]
    biases = [[b for _, b in layers] for layers in zip(*members, strict=True)]
    joined = [np.hstack(weights[0]), *(linalg.block_diag(*blocks) for blocks in weights[1:-1])]
    hidden = zip(joined, map(np.concatenate, biases[:-1]), strict=True)
    return [*hidden, (np.vstack(weights[-1]) / len(members), np.mean(biases[-1], axis=0))]


def _summary(results: Sequence[Result], unit: float) -> Result:
    """The commonest status speaks for all, unless a network diverged."""
    statuses = [result.status for result in results]
    typical = results[statuses.index("diverged" if "diverged" in statuses else mode(statuses))]
    if typical.status == "diverged":
        return typical
    return replace(
        typical,
        history=results[0].history,
        value=unit * fmean(cast(float, result.value) for result in results),
        epochs=max(result.epochs for result in results),
        message=f"{typical.message} The model is the mean of {len(results)} such networks.",
    )
