"""This module finds the constants that the bounds need, and how far each can be trusted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, schedules
from reshuffle._types import Floats
from reshuffle.problems import Problem
from reshuffle.theory.ahn_sra import AhnSraBounds
from reshuffle.theory.ball import radius
from reshuffle.theory.diagnosis import diagnose
from reshuffle.theory.mishchenko import MishchenkoBounds
from reshuffle.theory.nguyen_tran import NguyenTranBounds, star_smoothness
from reshuffle.theory.optimum import SharedSolution
from reshuffle.theory.structure import Structure, proven_pl, structure

NAMES = ("L", "mu", "mu_pl", "M", "N", "G", "r0", "s2")


@dataclass(frozen=True)
class Constants:
    """These are the constants of a problem. Each is a number, or None if there is none to be had.

    Attributes
    ----------
    L : float
        The largest smoothness constant of a component.
    mu : float
        The strong convexity of F.
    mu_pl : float
        The average-PL constant.
    M, N : float
        The constants of Nguyen and Tran's Assumption 5.
    G : float
        A bound on the components' gradients, wherever the run can reach.
    r0 : float
        The distance from the start to w*.
    s2, G_star : float
        The mean squared norm, and the largest norm, of the components' gradients at w*.
    status : dict
        For each number: "exact"; "safe", if it errs only so as to keep the bounds true; or
        "observed", if it was seen on a run, which guarantees nothing.
    missing : dict
        For each None, the reason.

    Examples
    --------
    >>> Constants(L=1.0, status={"L": "observed"}).guaranteed(["L"])
    False
    """

    L: float | None = None
    mu: float | None = None
    mu_pl: float | None = None
    M: float | None = None
    N: float | None = None
    G: float | None = None
    r0: float | None = None
    s2: float | None = None
    G_star: float | None = None
    status: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    def guaranteed(self, names: Iterable[str]) -> bool:
        """Say whether a bound of these constants is a guarantee: none is observed or missing."""
        return all(self.status.get(name) in ("exact", "safe") for name in names)

    def require(self, names: Iterable[str]) -> dict[str, Any]:
        """Return these constants by name, to pass to a bound. A missing one is an error."""
        values = {name: getattr(self, name) for name in names}
        for name, value in values.items():
            if value is None:
                raise ValueError(f"there is no {name}: {self.missing.get(name, 'none was given')}")
        return values


def constants(
    problem: Problem,
    *,
    schedule: float | schedules.Schedule | None = None,
    epochs: int | None = None,
    w0: ArrayLike | None = None,
) -> Constants:
    """Return the constants that the bounds need, for this problem.

    Those of `Linear` and `Quadratic` are computed, with no dense d x d matrix for wide data. Those
    of other problems are observed on a run of `diagnose`.

    Least squares gets safe values in place of exact ones for `mu_pl`, `r0` and `s2` above 1000
    dimensions, and for `mu` above 3000. With no `mu` and no direct solve, the distance to w* cannot
    be bounded, so `r0` and `s2` count as observed.

    Parameters
    ----------
    problem : Problem
    schedule, epochs : optional
        The run that G holds for: by default 100 epochs of `AhnSra()`. Or the run to observe.
    w0 : array, optional
        The start; by default `problem.initial(0)`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> ridge = rs.Linear([[1, 0], [0, 2], [1, 1]], [1, 2, 0], l2=0.5, intercept=False)
    >>> found = constants(ridge)
    >>> found.L, round(found.mu_pl, 6), found.status["mu_pl"], found.status["G"]
    (4.5, 1.191982, 'exact', 'safe')
    """
    steps = None if schedule is None else schedules.resolve(schedule)
    epochs = _checks.optional(_checks.whole)("epochs", epochs)
    return Facts(problem, w0).complete(steps, epochs).constants


class Facts:
    """This gathers the constants of a problem and a start. Only G depends on the schedule too."""

    def __init__(
        self, problem: Problem, w0: ArrayLike | None, solution: SharedSolution | None = None
    ) -> None:
        self.problem = problem
        self.form = structure(problem)
        self.w0: Floats = problem.initial(0) if w0 is None else problem.checked_point(w0, "w0")
        self.quadratic = self.form is not None and self.form.quadratic
        self.solution = solution or SharedSolution(problem)
        self._values: dict[str, Any] = {}
        self._status: dict[str, str] = {}
        self._missing: dict[str, str] = {}
        self._star_norm = math.inf
        if problem.composite:
            self._lack("no paper covers an L1 term, bounds or a penalty of your own", *NAMES)
        elif self.form is not None:
            self._compute(self.form)
        elif value := proven_pl(problem):
            self._set("safe", mu_pl=value)

    @property
    def constants(self) -> Constants:
        missing = {name: why for name, why in self._missing.items() if name not in self._values}
        return Constants(**self._values, status=dict(self._status), missing=missing)

    def complete(
        self, schedule: schedules.Schedule | None = None, epochs: int | None = None
    ) -> "Facts":
        """Add what depends on a run: G, or all that can only be observed."""
        if self.form is None:
            self._observe(schedule, epochs)
        else:
            self._bound_gradients(schedule, epochs)
        return self

    def nguyen_tran(self) -> tuple[NguyenTranBounds, float, bool]:
        """Return their bounds, r0, and whether these are guarantees."""
        found = self.constants
        values = found.require(["L", "mu_pl", "M", "N", "s2", "r0"])
        guaranteed = found.guaranteed(values)
        r0 = values.pop("r0")
        return NguyenTranBounds(n=self.problem.n, **values), r0, guaranteed

    def ahn_sra(self, R: float = 0.0) -> AhnSraBounds:
        """Return their bounds, which are guarantees for a run within the distance R of w*."""
        self.ball()
        values = self.constants.require(["L", "mu", "r0"])
        return AhnSraBounds(n=self.problem.n, G=self._gradient_bound(R), **values)

    def mishchenko(self) -> MishchenkoBounds:
        """Return their bounds, which are guarantees."""
        mu = self.ball()["lo"]
        if self.form is None or not mu:
            raise ValueError(_WEAK)
        values = self.constants.require(["L", "s2", "r0"])
        return MishchenkoBounds(n=self.problem.n, mu=mu, smoothness=self.form.smoothness, **values)

    def ball(self) -> dict[str, float]:
        """Return the arguments of `radius` that do not depend on the run."""
        if self.form is None or not self.problem.convex:
            raise ValueError("the components are not known to be convex")
        return {**self.constants.require(["L", "r0", "G_star"]), "lo": self.form.lo}

    def _gradient_bound(self, R: float) -> float:
        """Return G, within the distance R of w*."""
        assert self.form is not None
        within_ball: float = self._values["G_star"] + self._values["L"] * R
        return min(within_ball, self.form.gradient_limit(self._star_norm + R))

    def _bound_gradients(self, schedule: schedules.Schedule | None, epochs: int | None) -> None:
        assert self.form is not None
        try:
            ball = self.ball()
            if schedule is None and self.problem.mu is None:
                raise ValueError("it depends on the steps, so pass a schedule")
            schedule = schedule or schedules.AhnSra()
            epochs = epochs or schedule.length or 100
            R = radius(schedule.bind(self.problem, epochs), n=self.problem.n, epochs=epochs, **ball)
        except ValueError as error:
            self._lack(str(error), "G")
            if math.isfinite(everywhere := self.form.gradient_limit(math.inf)):
                self._set("safe", G=everywhere)
        else:
            status = "safe" if self.constants.guaranteed(["r0"]) else "observed"
            self._set(status, G=self._gradient_bound(R))

    def _observe(self, schedule: schedules.Schedule | None, epochs: int | None) -> None:
        self._lack("F is not known to be strongly convex", "mu")
        if schedule is None and self.problem.unchecked_value(self.w0) is None:
            self._lack("a problem without values is observed only if given a schedule", *NAMES)
            return
        seen = diagnose(self.problem, schedule=schedule, epochs=epochs, w0=self.w0)
        self._lack("the run did not show it", *NAMES)
        for name in ("L", "mu_pl", "M", "N", "G", "r0", "s2"):
            if name not in self._values and getattr(seen, name) is not None:
                self._set("observed", **{name: getattr(seen, name)})

    def _compute(self, form: Structure) -> None:
        problem = self.problem
        tight = "exact" if form.quadratic else "safe"
        L = problem.L
        mu = problem.mu
        if L:
            self._set("exact" if form.uniform else "safe", L=L)
        if L and problem.convex:
            M, N = star_smoothness(L)
            self._set(tight if form.uniform else "safe", M=M, N=N)
        self._lack(_CONCAVE if L else _KINK, "L", "M", "N")
        if mu:
            self._set("exact" if form.exact_mu else "safe", mu=mu)
        self._lack(_FLAT, "mu")
        if pl := form.average_pl():
            mu_pl, status = pl
            self._set(status, mu_pl=mu_pl)
        unknown = _UNEVEN if form.quadratic and not form.uniform else _FLAT
        self._lack(unknown if form.attains_minima() else _NO_MINIMUM, "mu_pl")
        try:
            self._measure_at_minimiser(form, self.solution().w)
        except ValueError as error:
            self._lack(str(error), "r0", "s2", "G_star")

    def _measure_at_minimiser(self, form: Structure, star: Floats) -> None:
        problem = self.problem
        norm = np.linalg.norm
        L = problem.L
        mu = problem.mu
        r0 = float(norm(self.w0 - star))
        s2, largest = form.squared_gradients(star)
        slope = float(norm(problem.unchecked_gradient(star)))
        error = slope / mu if mu and L else 0.0  # the true w* is at most this far from `star`
        if L and mu:
            status = "exact" if form.quadratic and error <= 1e-9 * (r0 + norm(star)) else "safe"
        else:
            status = "exact" if form.direct else "observed"
        allowance = error if status == "safe" else 0.0
        self._star_norm = float(norm(star)) + allowance
        shift = allowance * (L or 0.0)
        self._set(status, r0=r0 + allowance, s2=(math.sqrt(s2) + shift) ** 2)
        self._set(status, G_star=math.sqrt(largest) + shift)

    def _set(self, status: str, **values: float) -> None:
        self._values |= values
        self._status |= dict.fromkeys(values, status)

    def _lack(self, reason: str, *names: str) -> None:
        """Record why these constants are None, should they stay so."""
        self._missing = dict.fromkeys(names, reason) | self._missing


_KINK = "the loss has a kink, a curvature without bound, or none at all"
_CONCAVE = "the components are not all convex; `diagnose` observes it"
_FLAT = "some direction may be flat; l2 > 0 on every column, with intercept=False, leaves none"
_WEAK = "not every component is strongly convex; l2 > 0, with intercept=False, makes them so"
_UNEVEN = "under penalty_weights it is known only if all are positive, with intercept=False"
_NO_MINIMUM = "a component has no minimum; l2 > 0 on every column, with intercept=False, gives one"
