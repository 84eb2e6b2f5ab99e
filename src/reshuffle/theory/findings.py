"""A diagnosis in plain words."""

from typing import TYPE_CHECKING, NamedTuple

from reshuffle.problems import MLP, Linear, Problem
from reshuffle.theory.structure import has_kink, proven_pl, structure

if TYPE_CHECKING:
    from reshuffle.theory.diagnosis import Diagnosis

HOLDS = "holds"
OPEN = "not refuted"
REFUTED = "refuted"


class Judgement(NamedTuple):
    """An assumption, whether it "holds", is "not refuted" or is "refuted", and why."""

    assumption: str
    verdict: str
    detail: str


def judge(problem: Problem, seen: "Diagnosis", scale: float) -> list[Judgement]:
    """`scale` is the size of a gradient, against which one counts as zero."""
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


def _smoothness(problem: Problem, seen: "Diagnosis") -> tuple[str, str]:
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


def _average_pl(problem: Problem, seen: "Diagnosis") -> tuple[str, str]:
    ratios = f"The least ratio was {_shown(seen.mu_pl)}; that of F itself was {_shown(seen.pl)}."
    form = structure(problem)
    if proven := proven_pl(problem):
        return HOLDS, f"Theorem 1 proves it, with mu_pl = {proven:.3g}. {ratios}"
    if form is not None and (found := form.average_pl()):
        return HOLDS, f"mu_pl is at least {found[0]:.3g}. {ratios}"
    if seen.mu_pl == 0:
        return REFUTED, "Every gradient vanished at a point that is no minimum."
    return OPEN, ratios


def _interpolation(problem: Problem, seen: "Diagnosis", scale: float) -> tuple[str, str]:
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


def _star(problem: Problem, seen: "Diagnosis") -> tuple[str, str]:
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
