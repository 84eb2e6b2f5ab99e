"""The general loop takes any terms, any update rule and any observer.

It runs compiled for built-in problems, and as plain Python where the terms are Python.
"""

from typing import Any, NamedTuple, Protocol

from numba.extending import overload

from reshuffle._checks import is_built_in
from reshuffle._coordinates import all_at_once, inner_with_difference
from reshuffle._coordinates import coordinates as coordinates
from reshuffle._engine.jit import OPTIONS, generic, helper, kernel
from reshuffle._engine.vectors import rounded
from reshuffle._types import Floats, Indices


class Terms(Protocol):
    """Terms are the components f_i of some rows. They hold scratch space, for one thread."""

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        """Overwrite `out` with the mean gradient of the components `indices[start:stop]`."""

    def shrink(self, w: Floats, step: float) -> None:
        """Apply the proximal step of the L1 term, if there is one."""


class Rule(Protocol):
    """A rule says how a gradient moves the iterate.

    A rule may declare `coordinatewise = True`: it applies one formula to each coordinate alone,
    with no sum across them and no random draw. It is then run on many coordinates at once.
    """

    def update(self, w: Floats, g: Floats, step: float) -> None: ...


class Observer(Protocol):
    """An observer sees each component's gradient `g` at its point `w`, before the update."""

    def observe(self, i: int, w: Floats, g: Floats) -> None: ...


@generic
def mean_gradient(
    terms: Terms, indices: Indices, start: int, stop: int, w: Floats, out: Floats
) -> None:
    terms.mean_gradient(indices, start, stop, w, out)


@generic
def shrink(terms: Terms, w: Floats, step: float) -> None:
    terms.shrink(w, step)


@generic
def update(rule: Rule, w: Floats, g: Floats, step: float) -> None:
    rule.update(w, g, step)


@generic
def observe(observer: Observer, i: int, w: Floats, g: Floats) -> None:
    observer.observe(i, w, g)


# Inlined by Numba, or LLVM cannot tell that no index is negative, and will not vectorise.
overload(coordinates, strict=False, inline="always")(lambda w: lambda w: range(len(w)))


def _compiled_inner(a: Floats, b: Floats, c: Floats) -> float:
    inner: float = c.dtype.type(0)
    for j in range(len(c)):
        inner += a[j] * (b[j] - c[j])
    return inner


overload(inner_with_difference, strict=False, jit_options=OPTIONS)(lambda a, b, c: _compiled_inner)


class Descent(NamedTuple):
    """This is the papers' rule, `w -= step * g`."""

    def update(self, w: Floats, g: Floats, step: float) -> None:
        size = rounded(w, step)
        for j in coordinates(w):
            w[j] -= size * g[j]


def declares_coordinatewise(part: object) -> bool:
    """Say whether a rule or an observer is declared so. All the built-in ones are."""
    return getattr(part, "coordinatewise", is_built_in(part)) is True


class OneAtATime(NamedTuple):
    """In plain Python, it shows a rule or an observer single coordinates, as compiled code does."""

    part: Any

    def update(self, *arguments: Any) -> None:
        with all_at_once(False):
            self.part.update(*arguments)

    def observe(self, *arguments: Any) -> None:
        with all_at_once(False):
            self.part.observe(*arguments)


class Observed(NamedTuple):
    """These terms show each component's gradient to an observer."""

    terms: Terms
    observer: Observer
    one: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        if stop - start == 1:
            _show(self, indices, start, w, out)
            return
        out[:] = 0
        one, share = self.one, 1 / (stop - start)
        for position in range(start, stop):
            _show(self, indices, position, w, one)
            for j in coordinates(w):
                out[j] += share * one[j]

    def shrink(self, w: Floats, step: float) -> None:
        shrink(self.terms, w, step)


@helper
def _show(observed: Observed, indices: Indices, position: int, w: Floats, g: Floats) -> None:
    mean_gradient(observed.terms, indices, position, position + 1, w, g)
    observe(observed.observer, indices[position], w, g)


@helper
def take_step(
    terms: Terms,
    rule: Rule,
    w: Floats,
    g: Floats,
    visit: Indices,
    turn: int,
    batch: int,
    step: float,
) -> None:
    """A short last batch counts for its share of a full one, so that every row weighs the same."""
    start = turn * batch
    stop = min(start + batch, len(visit))
    mean_gradient(terms, visit, start, stop, w, g)
    share = (stop - start) / batch
    if share < 1:
        for j in coordinates(w):
            g[j] *= share
    update(rule, w, g, step)
    shrink(terms, w, share * step)


@kernel
def advance(
    terms: Terms, rule: Rule, w: Floats, g: Floats, indices: Indices, steps: Floats, batch: int
) -> None:
    """Run the updates of a chunk: `indices` is (epochs, samples), `steps` (epochs, updates)."""
    for epoch in range(len(indices)):
        visit = indices[epoch]
        for turn in range(steps.shape[1]):
            take_step(terms, rule, w, g, visit, turn, batch, steps[epoch, turn])


@kernel
def batch_gradient(terms: Terms, indices: Indices, w: Floats, out: Floats) -> None:
    mean_gradient(terms, indices, 0, len(indices), w, out)
