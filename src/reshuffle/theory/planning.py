"""This module finds the schedule and the epochs that each theorem needs for an accuracy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks
from reshuffle.orders import Order
from reshuffle.problems import Problem
from reshuffle.schedules import AhnSra, NguyenTran, Schedule
from reshuffle.theory.ahn_sra import AhnSraBounds
from reshuffle.theory.ball import envelope, radius
from reshuffle.theory.guarantees import BEST, EXPECTED, is_uniform, permutes, reshuffles
from reshuffle.theory.problem_constants import Facts

#: The unrolled bound takes time and memory for each epoch, so it is followed only so far.
_HORIZONS = (10**2, 10**4, 10**6)
#: Falling steps are tried with these factors. Larger ones forget the start sooner, but add noise.
_ALPHAS = (3, 6, 12, 24, 48)


@dataclass(frozen=True)
class Plan:
    """A plan is what one theorem needs for the accuracy, or the `reason` why it does not apply.

    Attributes
    ----------
    schedule : Schedule
    epochs, gradients : int
        The length of the run, and the number of components' gradients in it.
    bound : float
        What the theorem then promises, which is at most the target.
    covers : str
        The quantity that is bounded.
    guaranteed : bool
        False if any constant was only observed.
    options : dict
        All that `solve` needs to carry the plan out: `solve(problem, **plan.options)`.
    reason : str or None

    Examples
    --------
    >>> Plan(reason="F is not quadratic").epochs is None
    True
    """

    schedule: Schedule | None = None
    epochs: int | None = None
    gradients: int | None = None
    bound: float | None = None
    covers: str | None = None
    guaranteed: bool = False
    options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    reason: str | None = None


def plan(problem: Problem, target: float, *, w0: ArrayLike | None = None) -> dict[str, Plan]:
    """Return the schedule and epochs that each theorem needs for `F - F* <= target`.

    Ahn and Sra's distance bounds are multiplied by `L / 2`, and hold in expectation under random
    reshuffling. That of Mishchenko et al. also holds under "once" and "flipflop". Nguyen and Tran's
    holds in any order, for the best start of an epoch. All are worst cases: real runs need far
    fewer epochs.

    Parameters
    ----------
    problem : Problem
    target : float
        The absolute accuracy.
    w0 : array, optional
        The start; by default `problem.initial(0)`.

    Returns
    -------
    dict
        A `Plan` under the name of each result.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]], [[1.0]]], [[0.0], [0.0]])
    >>> chosen = plan(problem, 0.1, w0=[1.0])["Nguyen-Tran Corollary 1"]
    >>> chosen.epochs, chosen.gradients, chosen.guaranteed
    (2268, 4536, True)
    >>> rs.solve(problem, **chosen.options).value < 0.1
    True
    """
    target = _checks.positive("target", target)
    return plans_for(Facts(problem, w0).complete(), target)


def plans_for(facts: Facts, target: float) -> dict[str, Plan]:
    ahn_sra = _AhnSraPlanner(facts, target)
    makers: dict[str, Callable[[], Plan]] = {
        "Mishchenko Theorem 1": lambda: _mishchenko(facts, target),
        "Ahn-Sra unrolled": ahn_sra.unrolled,
        "Ahn-Sra Corollary 1": lambda: ahn_sra.search(AhnSraBounds.corollary_1, 3, "per-iteration"),
        "Ahn-Sra Theorem 1": lambda: ahn_sra.search(AhnSraBounds.theorem_1, 3, "two-phase"),
        "Ahn-Sra Theorem 2": ahn_sra.theorem_2,
        "Ahn-Sra constant step": lambda: ahn_sra.search(AhnSraBounds.constant_step, 3, "constant"),
        "Nguyen-Tran Corollary 1": lambda: _nguyen_tran(facts, target),
    }
    plans = {}
    for name, make in makers.items():
        try:
            plans[name] = make()
        except ValueError as error:
            plans[name] = Plan(reason=str(error))
    return plans


def holds_in(theorem: str, order: Order) -> bool:
    """Say whether the theorem with this name covers the order."""
    tests = {"Mishchenko": is_uniform, "Ahn-Sra": reshuffles, "Nguyen-Tran": permutes}
    return tests[theorem.split()[0]](order)


def _ready(
    facts: Facts, schedule: Schedule, epochs: int, bound: float, covers: str, guaranteed: bool
) -> Plan:
    options = {"schedule": schedule, "epochs": epochs, "order": "reshuffle", "w0": facts.w0}
    return Plan(schedule, epochs, epochs * facts.problem.n, bound, covers, guaranteed, options)


def _fewest_epochs(gap: Callable[[int], float], target: float, least: int = 1) -> int:
    """Find when a falling bound reaches the target, by doubling and then halving."""
    enough = least
    short = least - 1
    while not gap(enough) <= target:
        short = enough
        enough = 2 * enough
        if enough > 1e60:
            raise ValueError(f"even 1e60 epochs give only {gap(enough):.3g}")
    while enough - short > 1:
        middle = (short + enough) // 2
        short, enough = (short, middle) if gap(middle) <= target else (middle, enough)
    return enough


def _mishchenko(facts: Facts, target: float) -> Plan:
    bounds = facts.mishchenko()
    epochs, alpha = min(
        (_fewest_epochs(partial(bounds.after_falling, alpha=alpha), target), alpha)
        for alpha in _ALPHAS
    )
    bound = bounds.after_falling(epochs, alpha)
    return _ready(facts, bounds.falling(alpha), epochs, bound, EXPECTED, True)


def _nguyen_tran(facts: Facts, target: float) -> Plan:
    bounds, r0, guaranteed = facts.nguyen_tran()
    epochs = bounds.corollary_1(target, r0)
    schedule = NguyenTran(epochs, bounds.L, bounds.M, bounds.N)
    return _ready(facts, schedule, epochs, bounds.theorem_2(epochs, r0).bound, BEST, guaranteed)


@dataclass(frozen=True)
class _AhnSraPlanner:
    facts: Facts
    target: float

    def unrolled(self) -> Plan:
        schedule = AhnSra().bind(self.facts.ahn_sra())
        bounds_for = self._reach(schedule)
        for horizon in _HORIZONS:
            bounds = bounds_for(horizon)
            gaps = bounds.L / 2 * bounds.unrolled(schedule, horizon, self.facts.quadratic)
            if gaps.min() <= self.target:
                epochs = int(np.argmax(gaps <= self.target)) + 1
                sized = replace(schedule, epochs=epochs)
                bound = float(gaps[epochs - 1])
                return _ready(self.facts, sized, epochs, bound, EXPECTED, True)
        raise ValueError(
            f"it is unrolled for at most {horizon:,} epochs, which give {gaps.min():.3g}: "
            "see the closed forms"
        )

    def theorem_2(self) -> Plan:
        self.facts.ahn_sra()  # whose refusal is the more basic one
        if not self.facts.quadratic:
            raise ValueError("F is not quadratic")
        return self.search(AhnSraBounds.theorem_2, 5, "two-phase")

    def search(
        self, theorem: Callable[[AhnSraBounds, int, float], float], alpha: float, variant: str
    ) -> Plan:
        """Plan the fewest epochs for a closed form."""
        rest = self.facts.ahn_sra()
        constant = variant == "constant"
        bounds_for = self._reach(AhnSra(alpha, rest.mu, rest.L, variant))

        def gap(epochs: int) -> float:
            return rest.L / 2 * theorem(bounds_for(epochs), epochs, alpha)

        enough = _fewest_epochs(gap, self.target, rest.fewest_epochs(alpha) if constant else 1)
        schedule = AhnSra(alpha, rest.mu, rest.L, variant, enough)
        return _ready(self.facts, schedule, enough, gap(enough), EXPECTED, True)

    def _reach(self, schedule: AhnSra) -> Callable[[int], AhnSraBounds]:
        """Return a function that gives in O(1) the bounds with a G that holds so many epochs."""
        rest = self.facts.ahn_sra()
        ball = self.facts.ball()
        n = rest.n
        m = 2 * schedule.alpha / rest.mu
        k0 = schedule.alpha * rest.kappa
        constant = schedule.variant == "constant"
        r = rest.r0 if constant else radius(schedule, n=n, epochs=1, **ball)

        def bounds_for(epochs: int) -> AhnSraBounds:
            total = m * math.log(n * epochs if constant else (k0 + n * epochs) / (k0 + n))
            step = total / (n * epochs) if constant else m / (k0 + n + 1)
            return self.facts.ahn_sra(envelope(r, step, total, rest.L, ball["lo"], ball["G_star"]))

        return bounds_for
