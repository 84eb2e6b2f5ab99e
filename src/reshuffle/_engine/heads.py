"""A head is what a linear model does with all the margins of a row, be they one or several."""

from typing import Any, NamedTuple, Protocol

from reshuffle._engine.jit import generic
from reshuffle._types import Floats


class Head(Protocol):
    """This is the compiled side of a loss. The functions below say what each method does."""

    def outputs(self) -> int: ...

    def evaluate(self, z: Floats, y: float) -> Any: ...

    def differentiate(self, z: Floats, y: float) -> None: ...

    def improve(self, z: Floats, y: float, duals: Floats, i: int, q: float) -> None: ...


@generic
def value(loss: Any, z: Any, y: Any) -> Any:
    return loss.value(z, y)


@generic
def slope(loss: Any, z: Any, y: Any) -> Any:
    return loss.slope(z, y)


@generic
def ascend(loss: Any, z: float, y: float, u: float, q: float) -> Any:
    return loss.ascend(z, y, u, q)


class Scalar(NamedTuple):
    """This is the head of a loss of one margin."""

    loss: Any

    def outputs(self) -> int:
        return 1

    def evaluate(self, z: Floats, y: float) -> Any:
        z[0] = value(self.loss, z[0], y)  # which may be an array of no dimensions
        return z[0]

    def differentiate(self, z: Floats, y: float) -> None:
        z[0] = slope(self.loss, z[0], y)

    def improve(self, z: Floats, y: float, duals: Floats, i: int, q: float) -> None:
        z[0] = ascend(self.loss, z[0], y, duals[i, 0], q)


@generic
def outputs(head: Head) -> int:
    return head.outputs()


@generic
def evaluate(head: Head, z: Floats, y: float) -> Any:
    """Return the loss at a row's margins, which may be overwritten."""
    return head.evaluate(z, y)


@generic
def differentiate(head: Head, z: Floats, y: float) -> None:
    """Replace a row's margins by the loss's slopes."""
    head.differentiate(z, y)


@generic
def improve(head: Head, z: Floats, y: float, duals: Floats, i: int, q: float) -> None:
    """Replace a row's margins by its best dual variables, the other rows' being fixed."""
    head.improve(z, y, duals, i, q)
