"""This module trains one network, on rows in memory or on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from reshuffle import methods, schedules
from reshuffle._split import held_out
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.losses import Loss
from reshuffle.methods import Method
from reshuffle.networks.averaging import AveragedAdam
from reshuffle.networks.early_stopping import EarlyStopping
from reshuffle.orders import OrderLike
from reshuffle.problems import MLP
from reshuffle.problems.scaling import Scaling
from reshuffle.solver import Result
from reshuffle.solver.auto.mlp import batch_size_for
from reshuffle.solver.bookmark import Bookmark
from reshuffle.solver.call import solve_within
from reshuffle.solver.step_policies import NETWORK_TOL, Cooling
from reshuffle.solver.tuning import Tuned

#: The least gain of the held-out loss that counts.
_HELD_OUT_TOL = 3e-3
#: A small table gives up more than the usual share: so many rows, but at most this share.
_WANTED_ROWS = 16
_LARGEST_SHARE = 0.2
#: Under early stopping a batch is whole vectors of so many rows.
_LANES = 16
#: Up to so many rows and columns, stopping early may miss the shape of a curve altogether.
_FEW_ROWS = 500
_FEW_COLUMNS = 5
#: A held-out loss is clearly lower than another if it is below this share of it.
_CLEARLY_LOWER = 0.5
#: If a rare class can spare no row, the weights get a Gaussian prior of this precision.
_CLASS_PRIOR = 4.0
#: For counts, the L2 term is this over the square of the number of events, within these limits.
_COUNT_PRIOR = 2.0
_FEWEST_EVENTS = 4
_ENOUGH_EVENTS = 200


class Rows(Protocol):
    """This is all that the recipe asks of its data."""

    @property
    def n(self) -> int: ...

    def arguments(self) -> dict[str, Any]:
        """Return the keywords that give these rows to `MLP`."""

    def hold_out(self, share: float, seed: int) -> Sequence["Rows"]:
        """Return the rows to train on, and about this share of all rows to stop on."""


class Arrays(NamedTuple):
    """These are rows in memory. If there are `classes`, `y` counts them from 0."""

    X: MatrixLike
    y: Array
    weights: Floats | None
    classes: Array | None

    @property
    def n(self) -> int:
        return len(self.y)

    def arguments(self) -> dict[str, Any]:
        return self._asdict()

    def hold_out(self, share: float, seed: int) -> list["Arrays"]:
        X, y, weights, classes = self
        held = held_out(X, y, weights, share, seed, classes is not None)
        sides = np.flatnonzero(~held), np.flatnonzero(held)
        return [
            Arrays(X[rows], y[rows], None if weights is None else weights[rows], classes)
            for rows in sides
        ]


class Trained(NamedTuple):
    network: MLP
    result: Result
    #: The rows that were held out, if the run stopped on any.
    unseen: Rows | None = None


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe:
    """A recipe holds a network's shape and the options of its training, which the caller checks."""

    hidden: Sequence[int]
    activation: str = "relu"
    loss: str | Loss = "squared"
    l2: float = 0.0
    dtype: str = "float32"
    #: The units that the network is trained in, unless the rows are standardised already.
    scaling: Scaling | None = None
    #: "auto" is Adam, or SGD under a schedule.
    method: str | Method = "auto"
    order: OrderLike = "reshuffle"
    schedule: float | schedules.Schedule | None = None
    first_step: float | None = None
    batch_size: int | None = None
    #: Without a `batch_size`, an epoch of early stopping has at least about so many updates.
    updates: int = 16
    epochs: int = 200
    tol: float | Literal["auto"] | None = "auto"
    patience: int = 10
    #: "auto" stops early if at least `fewest_held_out` rows can be held out.
    stops_early: bool | Literal["auto"] = "auto"
    held_out_share: float = 0.1
    fewest_held_out: int = 6
    seed: int = 0
    checkpoint: Path | None = None
    progress: bool = False
    #: Whether the history of early stopping follows F, which costs a fifth of the time.
    traces: bool = True

    def network(self, rows: Rows, penalised: bool = True) -> MLP:
        """Return the problem of these rows, in the units of training."""
        network = MLP(
            hidden=self.hidden,
            activation=self.activation,
            loss=self.loss,
            l2=self.l2 if penalised else 0.0,
            dtype=self.dtype,
            **rows.arguments(),
        )
        return network if self.scaling is None else network.in_units(self.scaling)

    def train(self, rows: Rows, w0: Floats | None = None) -> Trained:
        """Stop early if that is asked for and possible, and otherwise minimise the loss."""
        seen, unseen = self._split(rows)
        network = self.network(seen)
        if unseen is None:
            return Trained(network, self._minimise(network, w0))
        held = self.network(unseen, penalised=False)
        sees_held = held.is_of_one_class or seen.n == rows.n
        if held.is_of_one_class:  # a rare class gave no row, and a constant would look perfect
            held = self.network(seen, penalised=False)
        if not self.l2 and (prior := self._prior(network, none_spared=seen.n == rows.n)):
            network = replace(self, l2=prior).network(seen)
        result = self._stop_early(network, held, sees_held, w0)
        if self._may_underfit(network):
            plain = self._minimise(network, w0).w
            if held.loss_and_score(plain)[0] < _CLEARLY_LOWER * held.loss_and_score(result.w)[0]:
                network = self.network(rows)
                return Trained(network, self._minimise(network, plain))
        return Trained(network, result, unseen)

    def _prior(self, network: MLP, none_spared: bool) -> float:
        """Return an L2 term for events too few for the held-out rows to notice memorising."""
        unit = self.scaling.unit if self.scaling else 1.0
        if network.events < _ENOUGH_EVENTS:
            return unit * _COUNT_PRIOR / max(network.events, _FEWEST_EVENTS) ** 2
        return unit * _CLASS_PRIOR / network.n if none_spared else 0.0

    def _split(self, rows: Rows) -> tuple[Rows, Rows | None]:
        if not self.stops_early:
            return rows, None
        share = self.held_out_share
        if self.stops_early == "auto":  # a network memorises a small table soonest
            share = max(share, min(_WANTED_ROWS / rows.n, _LARGEST_SHARE))
        seen, unseen = rows.hold_out(share, self.seed)
        if self.stops_early == "auto" and unseen.n < self.fewest_held_out:
            return rows, None
        if unseen.n < 2:
            raise ValueError(
                "early stopping needs two held-out rows, and takes none from a class of fewer than "
                "5: raise validation_fraction, or pass early_stopping=False"
            )
        return seen, unseen

    def _stop_early(self, network: MLP, held: MLP, sees_held: bool, w0: Floats | None) -> Result:
        method = self.chosen_method()
        scheduled = self.schedule is not None
        if type(method) is methods.Adam and not scheduled:
            method = AveragedAdam(**vars(method))
        policy = EarlyStopping(
            held=held,
            sees_held=sees_held,
            scheduled=scheduled,
            first_step=self.first_step,
            patience=self.patience,
            warm=w0 is not None,
            traces=self.traces,
        )
        tol = _HELD_OUT_TOL if self.tol == "auto" else self.tol
        batch_size = self.batch_size or batch_size_for(network, self.updates, _LANES)
        options = {"tol": tol, "batch_size": batch_size, "checkpoint": self.checkpoint}
        return self.run(network, Tuned(method, policy), self.start(network, w0), **options)

    def _may_underfit(self, network: MLP) -> bool:
        """A few short epochs cannot tell a winding curve from noise, so plain training is tried.

        In many columns, so few rows could not show such a curve anyway. A classifier that memorises
        gets a few held-out rows right by luck, so the comparison would mislead.
        """
        is_automatic = self.stops_early == "auto" and self.schedule is None
        is_small = network.n <= _FEW_ROWS and network.widths[0] <= _FEW_COLUMNS
        return is_automatic and is_small and network.classes is None

    def _minimise(self, network: MLP, w0: Floats | None) -> Result:
        tol = NETWORK_TOL if self.tol == "auto" else self.tol
        method = self.minimiser(network, cools=self.method != "sgd")
        return self.run(network, method, self.start(network, w0), tol=tol)

    def minimiser(self, network: MLP, cools: bool) -> Method:
        """Return the method that drives the training loss down."""
        if self.schedule is not None:
            return self.chosen_method()
        # Memorising noise gains a few rows' loss in each epoch; less with few columns to use.
        chance = min(network.widths[0] / 2, 5.0) if self.tol == "auto" else 0.0
        return Tuned(self.chosen_method(), Cooling(cools, self.first_step, self.patience, chance))

    def chosen_method(self) -> Method:
        if isinstance(self.method, Method):
            return self.method
        if self.method == "auto":
            return methods.Adam() if self.schedule is None else methods.SGD()
        return methods.NAMED[self.method]()

    def start(self, network: MLP, w0: Floats | None = None) -> Bookmark:
        return Bookmark(network.initial(self.seed) if w0 is None else w0)

    def run(self, network: MLP, method: Method, start: Bookmark, **options: Any) -> Result:
        """Call `solve`, with the recipe's settings unless the `options` have others."""
        options.setdefault("batch_size", self.batch_size or batch_size_for(network))
        return solve_within(
            self.epochs,
            network,
            self.schedule,
            method=method,
            order=self.order,
            w0=start,
            seed=self.seed,
            record=1,
            progress=self.progress,
            **options,
        )
