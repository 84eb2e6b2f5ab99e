"""This module takes a network's steps in standard units, though its data are raw."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._types import Floats, Indices
from reshuffle.methods.base import Method, Run
from reshuffle.methods.momentum import Adam
from reshuffle.methods.state import Saved
from reshuffle.problems import MLP


def is_adam(method: Method) -> bool:
    return isinstance(method.method if isinstance(method, Standardised) else method, Adam)


def moved_to_the_data(network: MLP, w: Floats) -> Floats:
    """Read an untrained `w` as a start on standardised data that ignores constant columns."""
    w = w.copy()
    first_weights, _ = network.layer_views(w)[0]
    first_weights[network.column_moments.constant] = 0
    return _to_raw(network, w)


@dataclass(frozen=True)
class Standardised(Method):
    """It runs a method as on standardised data. F and `run.w` stay those of the raw data.

    `run.state` is the method's own run, and `run.w` follows its iterate after each epoch.
    """

    method: Method

    def start(self, run: Run) -> None:
        run.state = _inner_run(run)
        self.method.start(run.state)

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        run.state.observer = run.observer
        run.state.tuning = run.tuning
        self.method.advance(run.state, indices, steps)

    def end_epoch(self, run: Run) -> None:
        self.method.end_epoch(run.state)
        run.w[:] = _to_raw(cast(MLP, run.problem), self.method.iterate(run.state))

    def save_state(self, run: Run) -> Saved:
        return {"standard_w": run.state.w} | self.method.save_state(run.state)

    def load_state(self, run: Run, saved: Saved) -> None:
        run.state = inner = _inner_run(run)
        inner.w = saved.get("standard_w", inner.w)  # version 1 stored only `run.w`
        self.method.load_state(inner, saved)

    def carry_over(self, run: Run) -> None:
        run.state.w = _inner_run(run).w

    def route(self, run: Run) -> str:
        return self.method.name

    def identity(self) -> object:
        return self.method.identity()


def _inner_run(run: Run) -> Run:
    network = cast(MLP, run.problem)
    scaling, standard = network.standardised
    w = run.w.astype(np.float64)
    scaling.to_standard(network.layer_views(w))
    return Run(standard, w.astype(network.dtype), run.batch_size)


def _to_raw(network: MLP, w: Floats) -> Floats:
    scaling, _ = network.standardised
    w = w.astype(np.float64)
    scaling.to_raw(network.layer_views(w))
    return w.astype(network.dtype)
