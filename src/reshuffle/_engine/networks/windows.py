"""This module runs an update rule, written for one coordinate, on a vector of them at once.

In place of each of its arrays the rule gets a `window`: one vector's worth of it. The only index
that a window takes is the one that `coordinates` gives for it. Only a rule that declares itself
`coordinatewise` is run so. Any other is given whole gradients.
"""

# mypy: disable-error-code="untyped-decorator"
import operator
from collections.abc import Callable, Hashable
from itertools import combinations
from typing import Any

import numpy as np
from numba import typeof, types
from numba.core import cgutils
from numba.core.errors import NumbaError
from numba.extending import models, overload_attribute, register_model

from reshuffle._engine import vector_math  # noqa: F401
from reshuffle._engine.jit import helper, kernel
from reshuffle._engine.loop import Rule, declares_coordinatewise, update
from reshuffle._engine.vectors import (
    Function,
    Operand,
    Vector,
    VectorType,
    instruction,
    lanes,
    load_wide,
    masked,
    wide,
)
from reshuffle._types import Array, Floats

_LENGTH = types.Dummy("length of a window")
_EVERY_LANE = types.Dummy("every lane")
_ONE_ITEM = types.UniTuple(_EVERY_LANE, 1)


class _WindowType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.vector = VectorType.wide(dtype)
        super().__init__(f"window({self.vector})")


@register_model(_WindowType)
class _WindowModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _WindowType) -> None:
        members = [("start", types.CPointer(kind.dtype)), ("count", types.intp)]
        super().__init__(manager, kind, members)


@overload_attribute(_WindowType, "dtype", strict=False)
def _dtype(window: Any) -> Any:
    dtype = np.dtype(str(window.dtype))
    return lambda window: dtype


def _windows_for(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        members = [_windows_for(member) for member in kind]
        return types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
    is_array = isinstance(kind, types.Array) and (kind.ndim, kind.layout) == (1, "C")
    return _WindowType(kind.dtype) if is_array and kind.dtype in types.real_domain else kind


@instruction(lambda value, at, count: _windows_for(value))
def window(builder: Any, value: Operand, at: Operand, count: Operand) -> Any:
    """View up to a wide vector of an array, or of each in a tuple: `count` numbers from `at` on."""
    kind = _windows_for(value.kind)
    if isinstance(kind, _WindowType):
        return cgutils.make_anonymous_struct(builder, [value.address(at), count.cast(types.intp)])
    if isinstance(kind, types.BaseTuple):
        members = [window(builder, member, at, count) for member in value.items()]
        return value.context.make_tuple(builder, kind, members)
    return value.value


@instruction(lambda vector: _WindowType(vector.dtype))
def _window_on(builder: Any, vector: Operand) -> Any:
    """Return a window on a wide vector, which stays in its register."""
    slot = cgutils.alloca_once_value(builder, vector.value)
    start = builder.bitcast(slot, vector.value.type.element.as_pointer())
    return cgutils.make_anonymous_struct(builder, [start, cgutils.intp_t(vector.kind.lanes)])


def _on_windows(function: Function, form: list[Any], returns: Function) -> Function:
    """Define a function of Python's for operands of this form, the first of which is a window."""

    def typer(w: Any, j: Any = _EVERY_LANE, value: Any = None) -> Any:
        is_ours = isinstance(w, _WindowType) and j == _EVERY_LANE
        fits = value is None or value in types.number_domain or (is_ours and value == w.vector)
        return returns(w) if is_ours and fits else None

    return instruction(typer, standing_for=function, forms=[[_WindowType, *form]])


# Compiled, `coordinates(w)` is `range(len(w))`. For a window, that has one item.
@_on_windows(len, [], lambda w: _LENGTH)
def _len(builder: Any, w: Operand) -> Any:
    return w.context.get_dummy_value()


@instruction(lambda n: _ONE_ITEM if n == _LENGTH else None, standing_for=range, forms=[[_LENGTH]])
def _range(builder: Any, n: Operand) -> Any:
    return n.context.make_tuple(builder, _ONE_ITEM, [n.value])


@_on_windows(operator.getitem, [_EVERY_LANE], lambda w: w.vector)
def _getitem(builder: Any, w: Operand, j: Operand) -> Any:
    start, count = cgutils.unpack_tuple(builder, w.value, 2)
    return masked(builder, "load", start, count, w.context.get_value_type(w.kind.vector)(None))


@_on_windows(operator.setitem, [_EVERY_LANE, types.Any], lambda w: types.none)
def _setitem(builder: Any, w: Operand, j: Operand, value: Operand) -> None:
    start, count = cgutils.unpack_tuple(builder, w.value, 2)
    masked(builder, "store", start, count, value.cast(w.kind.vector))


@helper
def update_vector(rule: Rule, w: Floats, at: int, count: int, g: Vector, step: float) -> None:
    """Update `count` coordinates from `at` on, which are at most the lanes of their gradient."""
    update(window(rule, at, count), window(w, at, count), _window_on(g), step)


@helper
def update_stretch(rule: Rule, w: Floats, start: int, g: Floats, size: int, step: float) -> None:
    """Update `size` coordinates from `start` on, whose gradient is the beginning of `g`."""
    vector = lanes(wide(w))
    j = 0
    while j < size:  # a part of a vector comes first, so that no whole one straddles cache lines
        count = min(vector - (start + j) % vector, size - j)
        update_vector(rule, w, start + j, count, load_wide(g, j, count), step)
        j += count
        while j + vector <= size:
            update_vector(rule, w, start + j, vector, load_wide(g, j), step)
            j += vector


def map_arrays(function: Callable[[Array], Any], part: Any) -> Any:
    """Return a part with a function applied to each flat array in it."""
    if isinstance(part, tuple):
        return tuple.__new__(type(part), (map_arrays(function, member) for member in part))
    return function(part) if isinstance(part, np.ndarray) and part.ndim == 1 else part


_compiles: dict[Hashable, bool] = {}


def is_coordinatewise(rule: Rule, w: Floats) -> bool:
    """Say whether a user's rule may be applied through windows, and to copies of its arrays."""
    arrays = [w]
    map_arrays(arrays.append, rule)
    if not declares_coordinatewise(rule) or any(array.shape != w.shape for array in arrays):
        return False
    if any(np.may_share_memory(*pair) for pair in combinations(arrays, 2)):
        return False
    key = type(rule), typeof((rule, w))
    if key not in _compiles:
        try:
            _update_through_windows(rule, w[:0], w[:0], 0.0)
            _compiles[key] = True
        except NumbaError:  # it calls a function that vectors lack
            _compiles[key] = False
    return _compiles[key]


@kernel
def _update_through_windows(rule: Rule, w: Floats, g: Floats, step: float) -> None:
    update_stretch(rule, w, 0, g, len(w), step)
