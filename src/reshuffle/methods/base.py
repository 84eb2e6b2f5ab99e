"""This module defines a method, the run that it works on, and the papers' method."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from reshuffle import _checks
from reshuffle._engine import loop, samples
from reshuffle._types import EPSILON, Floats, Indices
from reshuffle.methods.state import Saved, prefixed, to_saved, under
from reshuffle.orders import Order
from reshuffle.problems import Problem
from reshuffle.problems.base import ChunkLoop

_SWEPT_WEIGHTS = 2**25


class Estimate(NamedTuple):
    """An estimate is a judgement of `F - F*` that is no proof."""

    error: float
    #: What it rests on, as the message for a run that converges by it.
    basis: str
    #: An error that is small enough whatever `tol` allows, such as the noise of rounding.
    negligible: float = 0.0


class Finding(NamedTuple):
    """A finding is what is known about the iterate. The driver draws the status from it."""

    value: float | None
    gap: float | None = None
    estimate: Estimate | None = None
    #: If the method can get no further: why, and what the user might do about it.
    obstacle: str = ""


@dataclass
class Run:
    """A run holds everything that changes during one call of `solve`.

    Attributes
    ----------
    problem : Problem
    w : array
        The point that steps are taken from. Change it in place.
    state : dict or dataclass
        All that the method carries from one call to the next: arrays, numbers and text. A
        checkpoint saves it. It starts as an empty dictionary; see `Method.state_type`.
    epoch, position : int
        The number of epochs finished, and of samples visited in this one.
    batch_size : int

    Examples
    --------
    >>> import reshuffle as rs
    >>> run = Run(rs.Quadratic([[[1.0]]], [[1.0]]), w=np.zeros(1))
    >>> SGD().advance(run, indices=np.array([0]), steps=np.array([0.5]))
    >>> run.w
    array([0.5])
    """

    problem: Problem
    w: Floats
    batch_size: int = 1
    epochs: int = 1
    tol: float | None = None
    epoch: int = 0
    position: int = 0
    #: The step, where no schedule gives it.
    step: float = float("nan")
    #: F at the start.
    first_value: float = 0.0
    #: The size of F on this problem, where it is known apart from a start that may be far off.
    usual_value: float = float("inf")
    state: Any = field(default_factory=dict)
    #: The state of a method that steers another, by choosing its steps or when it runs.
    tuning: Any = None
    observer: loop.Observer | None = None
    #: Under an adaptive order, this epoch's indices. `observer` is the rest of that order's state.
    visit: Indices | None = None
    #: Set by a method that has evaluated the iterate anyway, to spare the driver the work.
    finding: Finding | None = None

    def sweep(
        self,
        rule: loop.Rule,
        indices: Indices,
        steps: Floats,
        wrap: Callable[[loop.Terms], loop.Terms] | None = None,
    ) -> None:
        """Apply `rule` to each batch's gradient; in compiled code if the problem is compiled."""
        indices, steps = np.atleast_2d(indices, steps)
        batch = self.batch_size
        general = wrap is not None or _takes_batch(rule.update)
        advance = None if general else self.problem.fused_loop(rule, self.observer, self.w, batch)
        if advance is None:
            advance, indices = self._general_loop(rule, indices, wrap)
        # A chunk is sized for plain steps. These touch all of `w`, and must not hold up Ctrl-C.
        turns = max(_SWEPT_WEIGHTS // len(self.w), 1) if len(steps) == 1 else steps.shape[1]
        for turn in range(0, steps.shape[1], turns):
            stop = turn + turns
            advance(indices[:, turn * batch : stop * batch], steps[:, turn:stop])

    def _general_loop(
        self, rule: loop.Rule, indices: Indices, wrap: Callable[[loop.Terms], loop.Terms] | None
    ) -> tuple[ChunkLoop, Indices]:
        """Return a loop over whole gradients, and the indices by which it knows these terms."""
        terms, local = self.problem.terms(indices)
        source = samples.Originals(terms, self.problem.values(terms), len(self.w))
        takes_batch, rule = _takes_batch(rule.update), self._as_written(rule)
        if takes_batch:
            place = np.zeros(2, np.int64)
            rule = samples.RuleWithBatch(
                rule, source, indices.copy(), local, self.batch_size, place
            )
        terms = wrap(terms) if wrap else terms
        if (observer := self.observer) is not None:
            if local is not indices:
                raise ValueError("an observer needs the rows in memory, not in a store")
            takes_batch, observer = _takes_batch(observer.observe), self._as_written(observer)
            if takes_batch:
                observer = samples.ObserverWithBatch(observer, source, np.zeros(1, np.int64))
            terms = loop.Observed(terms, observer, np.empty_like(self.w))
        gradient = np.empty_like(self.w)

        def advance(indices: Indices, steps: Floats) -> None:
            self.problem.run_kernel(
                loop.advance, terms, rule, self.w, gradient, indices, steps, self.batch_size
            )

        return advance, local

    def _as_written(self, part: Any) -> Any:
        """A rule or an observer is one algorithm, whether or not the problem is compiled."""
        safe = self.problem.compiled or loop.declares_coordinatewise(part)
        return part if safe else loop.OneAtATime(part)

    def allowed_gap(self, value: float) -> float:
        """Return the largest gap that meets `tol`, or is at the level of rounding."""
        rounding = 8 * (EPSILON if self.w.itemsize == 8 else 2.0**-23)
        relative = max(self.tol or 0.0, 64 * EPSILON)
        size = min(abs(self.first_value), self.usual_value)
        return max(relative * abs(value), rounding**2 * size)


def _takes_batch(method: Callable[..., None]) -> bool:
    """Say whether a rule's `update`, or an observer's `observe`, has a fourth parameter."""
    return _parameter_count(getattr(method, "__func__", method)) == 4 + inspect.ismethod(method)


@lru_cache(maxsize=64)
def _parameter_count(function: Callable[..., None]) -> int:
    return len(inspect.signature(function).parameters)


class Method:
    """This is the base of all methods. Each hook has a default, and together they are plain SGD.

    A method object holds only options, so one object serves many runs at once; what changes goes
    in `run.state`. Most methods need only `start` and `rule`.

    Attributes
    ----------
    name : str
        The label in results; by default the class's name in lower case.
    proximal : bool
        Whether a proximal step after each update solves problems with an L1 term.
    gradients_per_sample : int
        The gradients that an epoch evaluates for each sample, by which `compare` charges it.
    state_type : type
        `dict`, or the dataclass that `start` puts in `run.state`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> class Halved(Method):
    ...     def advance(self, run, indices, steps):
    ...         for i, step in zip(indices, steps):
    ...             run.w -= step / 2 * run.problem.gradient(run.w, i)
    >>> rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), method=Halved(), schedule=1.0, epochs=2).w
    array([0.75])
    """

    name = "method"
    proximal = False
    #: Whether clipping `w` after each update solves problems with bounds.
    projected = False
    state_type: type = dict
    #: Whether it converges at a constant step, so that a self-tuned step need not decay.
    reduces_variance = False
    #: Whether it needs neither a schedule, nor the driver to watch the gap.
    autonomous = False
    #: Whether its state is of use to a later call, which may be on other rows.
    carries_state = True
    #: The gradients that an epoch evaluates, for each sample.
    gradients_per_sample = 1
    #: Whether it is just its hooks, `rule` and `corrected`, and these take a `run.w` with a column
    #: for each of several runs. A subclass must say so anew.
    has_lanes = False

    def __init_subclass__(cls) -> None:
        cls.has_lanes = vars(cls).get("has_lanes", False)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __repr__(self) -> str:
        return _checks.describe(self)

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        """Raise a ValueError, with the reason, if the method cannot work with these."""
        if problem.composite and not (self.proximal or (self.projected and problem.only_bounded)):
            raise ValueError(
                f"{self.name} has no proximal step, which an L1 term or other penalty needs: "
                "use sgd, smg, nasg, svrg, saga, sdca or auto"
            )

    def start(self, run: Run) -> None:
        """Fill `run.state`. Called again if a self-tuned run goes back to an earlier iterate."""

    def begin_epoch(self, run: Run) -> None:
        """It is called before an epoch's first chunk."""

    def rule(self, run: Run) -> loop.Rule | None:
        """Return a NamedTuple whose `update(w, g, step)` moves `w`, or None for plain steps.

        `update(w, g, step, batch)` also gets the `Batch` of samples that `g` is the gradient of.
        """
        return None

    def corrected(self, run: Run, terms: loop.Terms) -> loop.Terms:
        """Return the terms that the steps follow, for a method that reduces their variance."""
        return terms

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        """Take the updates of a chunk of an epoch: one step for each batch of `indices`."""
        rule = self.rule(run)
        if rule is None and run.observer is None:
            indices, steps = np.atleast_2d(indices, steps)
            run.problem.descend(run.w, indices, steps, run.batch_size)
        else:
            run.sweep(loop.Descent() if rule is None else rule, indices, steps)

    def end_epoch(self, run: Run) -> None:
        """It is called after an epoch's last chunk, when `run.epoch` already counts it."""

    def iterate(self, run: Run) -> Floats:
        """Return the point to report."""
        return run.w

    def place(self, problem: Problem, seed: int) -> Problem:
        """Return the same problem, with its rows where this method works on them."""
        return problem

    def save_state(self, run: Run) -> Saved:
        return prefixed("method", to_saved(run.state))

    def load_state(self, run: Run, saved: Saved) -> None:
        """It is called in place of `start`, with what `save_state` gave."""
        run.state = self.state_type(**under("method", saved))

    def carry_over(self, run: Run) -> None:
        """It is called after `load_state` if the state comes from a run on other rows."""

    def assess(self, run: Run) -> Finding:
        return Finding(*run.problem.assess(self.iterate(run), spare_no_cost=run.tol is not None))

    def visits_rows(self, run: Run) -> bool:
        return True

    def route(self, run: Run) -> str:
        return self.name

    def identity(self) -> object:
        return self.name, vars(self)


@dataclass(frozen=True)
class SGD(Method):
    """This is the papers' algorithm: `w -= step * g_i(w)`, then a proximal step for any L1 term.

    Parameters
    ----------
    observer : NamedTuple, optional
        Its `observe(i, w, g)` sees each component's gradient before it is used. It is compiled
        with the loop, unless the problem is plain Python. A fourth parameter gets the `Batch`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), method=SGD(), schedule=0.5, epochs=2).w
    array([0.75])
    """

    observer: loop.Observer | None = None
    proximal = True
    has_lanes = True

    def check(self, problem: Problem, order: Order, batch_size: int) -> None:
        if self.observer is not None and order.needs_gradients:
            raise ValueError(f"a run has one observer, and the order {order.name} is one already")

    def advance(self, run: Run, indices: Indices, steps: Floats) -> None:
        if self.observer is not None:
            run.observer = self.observer
        super().advance(run, indices, steps)
