"""This module holds what a diagnosis found, and puts it into plain words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from reshuffle._types import Floats
from reshuffle.problems import MLP, Linear, Problem
from reshuffle.theory.structure import has_kink, proven_pl, structure

HOLDS = "holds"
OPEN = "not refuted"
REFUTED = "refuted"


class Judgement(NamedTuple):
    """A judgement says whether an assumption "holds", is "not refuted" or is "refuted", and why."""

    assumption: str
    verdict: str
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """A diagnosis holds what a run showed. Printing it gives the findings in plain words.

    Every number errs on the unsafe side: a run can refute an assumption, but never prove it.

    Attributes
    ----------
    findings : list of Judgement
        For each `assumption`, a `verdict` ("holds", "not refuted" or "refuted") and its `detail`.
    mu_pl, pl : float or None
        The least average-PL ratio, and the least PL ratio of F itself.
    M, N : float or None
        Constants of Assumption 5 that fit the run. N is 0 unless M was given or no M will do alone.
    step : float
        The step of the epoch that decided N, which grows as the step shrinks.
    negative : float
        The share of the updates that refute Assumption 5 with N = 0.
    L, G : float or None
        The largest secant ratio between an iterate and w*, and the largest gradient norm.
    r0, s2 : float
        The distance from the start to w*, and the mean squared gradient there.
    excess : float or None
        `F(w*) - mean f_i*`, which is zero under interpolation.
    stand_in : bool
        Whether the run's best iterate stood in for w*.
    history : dict
        For each watched epoch: `epoch`, `step`, `value`, `average_pl`, `pl`, `M`, `N`, `negative`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Linear([[1.0], [2.0]], [1.0, 2.0], intercept=False)
    >>> seen = rs.theory.diagnose(problem, schedule=0.1)
    >>> [finding.verdict for finding in seen.findings], round(seen.M, 6)
    (['holds', 'holds', 'holds', 'holds', 'holds'], 4.0)
    """

    mu_pl: float | None
    pl: float | None
    M: float | None
    N: float | None
    step: float
    negative: float
    L: float | None
    G: float
    r0: float
    s2: float
    excess: float | None
    stand_in: bool
    history: dict[str, Floats] = field(repr=False)
    findings: list[Judgement] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {verdict}. {detail}" for name, verdict, detail in self.findings)


def judge(problem: Problem, seen: Diagnosis, scale: float) -> list[Judgement]:
    """Judge each assumption. A gradient counts as zero if it is far smaller than `scale`."""
    return [
        Judgement("Assumption 1 (each component has a minimum)", *_minima(problem)),
        Judgement("Assumption 2 (smoothness)", *_smoothness(problem, seen)),
        Judgement("Assumption 3 (average PL)", *_average_pl(problem, seen)),
        Judgement(
            "Assumption 4 with s2 = 0 (interpolation)", *_interpolation(problem, seen, scale)
        ),
        Judgement("Assumption 5 with N = 0 (star-smooth-convexity)", *_star(problem, seen)),
    ]


def _minima(problem: Problem) -> tuple[str, str]:
    form = structure(problem)
    if form is not None and not form.attains_minima():
        return REFUTED, "Some component keeps falling as w grows."
    if isinstance(problem, MLP) and problem.loss == "multinomial":
        return REFUTED, "Cross-entropy keeps falling as an output bias grows."
    if form is not None or isinstance(problem, MLP):
        return HOLDS, "This follows from the form of the loss."
    return OPEN, "A run cannot test it."


def _smoothness(problem: Problem, seen: Diagnosis) -> tuple[str, str]:
    secant = f"The largest secant ratio was {_shown(seen.L)}"
    if problem.L is not None:
        return HOLDS, f"L is {problem.L:.3g}. {secant}."
    if isinstance(problem, Linear):
        cause = "The loss has a kink" if has_kink(problem) else "The loss's curvature has no bound"
        return REFUTED, f"{cause}. {secant}."
    if isinstance(problem, MLP) and problem.hidden:
        cause = "ReLU has a kink" if problem.activation == "relu" else "The Hessian is unbounded"
        return REFUTED, f"{cause}, so no L holds everywhere. {secant}."
    return OPEN, f"{secant}, so L is at least that."


def _average_pl(problem: Problem, seen: Diagnosis) -> tuple[str, str]:
    ratios = f"The least ratio was {_shown(seen.mu_pl)}; that of F itself was {_shown(seen.pl)}."
    form = structure(problem)
    if proven := proven_pl(problem):
        return HOLDS, f"Theorem 1 proves it, with mu_pl = {proven:.3g}. {ratios}"
    if form is not None and (found := form.average_pl()):
        return HOLDS, f"mu_pl is at least {found[0]:.3g}. {ratios}"
    if seen.mu_pl == 0:
        return REFUTED, "Every gradient vanished at a point that is no minimum."
    return OPEN, ratios


def _interpolation(problem: Problem, seen: Diagnosis, scale: float) -> tuple[str, str]:
    where = "At the run's best iterate" if seen.stand_in else "At w*"
    detail = f"{where}, the variance s2 is {seen.s2:.3g}"
    if seen.excess is not None:
        detail += f", and F is {seen.excess:.3g} above the mean of the components' minima"
    form = structure(problem)
    exact = not seen.stand_in and form is not None and form.direct
    if seen.s2**0.5 <= (1e-7 if exact else 1e-3) * scale:
        return HOLDS if exact else OPEN, f"{detail}: next to nothing."
    if seen.stand_in:
        return OPEN, f"{detail}. The run did not interpolate, but a longer one might."
    return REFUTED, f"{detail}. The bounds have an error floor."


def _star(problem: Problem, seen: Diagnosis) -> tuple[str, str]:
    fit = f"M = {_shown(seen.M)} and N = {_shown(seen.N)}"
    if seen.N != 0:
        fit += f" at the step {seen.step:.3g}"
    if problem.convex and problem.L:
        return HOLDS, f"Lemma 1 proves it, with M = {problem.L:.3g}. The run needed {fit}."
    about = " about the run's best iterate" if seen.stand_in else ""
    if seen.negative:
        share = f"{100 * seen.negative:.3g}% of the watched updates"
        return REFUTED, (
            f"No M will do{about}: the inner product was not positive in {share}. "
            f"The general form fits with {fit}; a smaller step may need a far larger N."
        )
    return OPEN, f"The run fits{about}, with {fit}."


def _shown(number: float | None) -> str:
    return "unknown" if number is None else f"{number:.3g}"
