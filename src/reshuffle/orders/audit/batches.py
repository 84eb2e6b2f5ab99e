"""This module takes a batch of any layout apart into columns, with an entry for each sample."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import is_dataclass
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from reshuffle._types import Array

Column: TypeAlias = Array | list[Any]
Keys: TypeAlias = tuple[Any, ...]

#: With no other clue, a list of up to so many like arrays holds fields, and a longer one samples.
_MOST_LIKE_FIELDS = 4
_SEQUENCES = (list, tuple)
_NESTS = (list, tuple, dict)


class Layout:
    """A layout knows where a loader's batches keep their fields. It learns that from the first.

    A batch is a nest of tuples, lists and mappings with columns at its ends, or a list of samples,
    or a single sample. `batch_size` is what the loader declares, if it does.
    """

    def __init__(self, batch: Any, batch_size: int | None = None) -> None:
        self._listed = isinstance(batch, list) and _holds_samples(batch, batch_size)
        root = batch[0] if self._listed else batch
        ends = {keys: _at(root, keys) for keys in _ends(root, batch_size, outermost=True)}
        self._fields = [keys for keys, end in ends.items() if _is_measurable(end)]
        if not self._fields:
            raise ValueError(
                f"the batches hold nothing to measure, such as numbers, arrays or text: the first "
                f"is {batch!r:.80}. Pass `values` and `key`, which take them out of a batch. "
                "If that is a rank's loader, pass each as an argument of its own"
            )
        measured = {keys: ends[keys] for keys in self._fields}
        self._single = not self._listed and _is_one_sample(measured, batch_size)
        if not (self._listed or self._single):
            self._fields = [keys for keys in self._fields if not _is_scalar(ends[keys])]
        shapes = {keys: end.shape for keys, end in ends.items() if getattr(end, "ndim", 0) > 1}
        #: These fields have time on their first axis, as `pad_sequence` makes them.
        self._turned = {keys for keys, axes in shapes.items() if axes[0] != axes[1] == batch_size}

    def columns(self, batch: Any) -> list[Column]:
        try:
            if self._listed or self._single:
                samples = batch if self._listed else [batch]
                return [[_at(sample, keys) for sample in samples] for keys in self._fields]
            return [_column(_at(batch, keys), keys in self._turned) for keys in self._fields]
        except (LookupError, TypeError) as error:
            raise ValueError(f"a batch is not laid out like the first: {error!r}") from error


def is_empty(batch: Any) -> bool:
    return batch is None or (isinstance(batch, _NESTS) and not batch)


def as_array(values: Any) -> Array:
    """Return a tensor from any device, a sparse matrix or any other array as a NumPy array."""
    if hasattr(values, "detach"):
        try:
            return values.numpy()  # type: ignore[no-any-return]
        except (TypeError, RuntimeError):  # it is on a GPU, tracks gradients, or is bfloat16
            dense = values.detach().cpu().to_dense()
            return np.asarray(dense.float() if dense.is_floating_point() else dense)
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def _column(end: Any, turned: bool) -> Column:
    if isinstance(end, _SEQUENCES):
        return list(end)
    array = as_array(end).swapaxes(0, 1) if turned else as_array(end)
    return array if array.dtype.kind in "biuf" else array.tolist()


def _at(nest: Any, keys: Keys) -> Any:
    for key in keys:
        nest = nest[key] if hasattr(nest, "__getitem__") else getattr(nest, key)
    return nest


def _ends(nest: Any, batch_size: int | None, outermost: bool = False) -> Iterator[Keys]:
    """Yield the keys that lead to each field."""
    keys: Any
    if isinstance(nest, Mapping):
        keys = nest.keys()
    elif is_dataclass(nest):
        keys = nest.__dataclass_fields__
    elif hasattr(nest, "columns"):
        keys = getattr(nest, "column_names", nest.columns)
    elif isinstance(nest, _SEQUENCES) and (
        (outermost and isinstance(nest, tuple)) or not _holds_samples(nest, batch_size)
    ):
        keys = range(len(nest))
    else:
        yield ()
        return
    for key in keys:
        yield from ((key, *rest) for rest in _ends(_at(nest, (key,)), batch_size))


def _holds_samples(items: list[Any] | tuple[Any, ...], batch_size: int | None) -> bool:
    """Tell a list of samples from a list of fields, such as PyTorch's `[inputs, labels]`."""
    if all(_is_scalar(item) or not isinstance(item, Sized) for item in items):
        return True
    kinds = {(type(item), getattr(item, "dtype", ""), getattr(item, "ndim", 0)) for item in items}
    if len(kinds) > 1:
        return False
    lengths = set(map(_length, items))
    if len(lengths) > 1:
        return True
    are_arrays = hasattr(items[0], "shape")
    if batch_size:
        return len(items) == batch_size and not (are_arrays and lengths == {batch_size})
    return not are_arrays or len(items) > _MOST_LIKE_FIELDS


def _is_one_sample(fields: dict[Keys, Any], batch_size: int | None) -> bool:
    """A scalar marks a single sample, unless the other fields are clearly those of a batch."""
    tokens = fields.get(("input_ids",))  # so Hugging Face names a sequence
    if tokens is not None and not batch_size and all(map(_is_scalar, tokens)):
        return True
    others = [field for field in fields.values() if not _is_scalar(field)]
    lengths = set(map(_length, others))
    dimensions = {field.ndim for field in others if hasattr(field, "ndim")}
    is_batch = lengths == {batch_size} or (len(lengths) == 1 and len(dimensions) > 1)
    return len(others) < len(fields) and not is_batch


def _length(field: Any) -> int:
    return int(field.shape[0]) if hasattr(field, "shape") else len(field)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes | Number) or getattr(value, "ndim", None) == 0


def _is_measurable(end: Any) -> bool:
    """An array with no columns says nothing, nor does an object that prints only its address."""
    if isinstance(end, _SEQUENCES) or getattr(end, "dtype", None) == np.object_:
        return any(map(_is_measurable, end))
    if 0 in getattr(end, "shape", ())[1:]:
        return False
    return end is not None and any("__repr__" in vars(kind) for kind in type(end).__mro__[:-1])
