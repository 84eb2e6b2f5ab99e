"""A method's state is stored as a flat dictionary of arrays and JSON values."""

from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any, TypeAlias, TypeVar

Saved: TypeAlias = dict[str, Any]
T = TypeVar("T")


def derived() -> Any:
    """Make a field that is never stored, because its owner computes it again when it is None."""
    return field(default=None, repr=False, metadata={"derived": True})


def to_saved(state: Any) -> Saved:
    """Flatten a dictionary or a dataclass. The names of the fields are part of stored formats."""
    if isinstance(state, Mapping):
        return dict(state)
    return {item.name: getattr(state, item.name) for item in fields(state) if not item.metadata}


def twin(owner: T) -> T:
    """Return an object that has the owner's attributes of one moment, and shares their values."""
    other = object.__new__(type(owner))
    other.__dict__ = vars(owner).copy()
    return other


def prefixed(prefix: str, saved: Saved) -> Saved:
    return {f"{prefix}.{name}": item for name, item in saved.items()}


def under(prefix: str, saved: Saved) -> Saved:
    """Undo `prefixed`, for the entries that have the prefix."""
    start = f"{prefix}."
    return {key.removeprefix(start): item for key, item in saved.items() if key.startswith(start)}
