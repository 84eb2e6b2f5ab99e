"""These checks turn the arguments of `Linear` into the parts of its objective."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reshuffle import _checks, penalties
from reshuffle._types import Array, Floats, MatrixLike
from reshuffle.losses import CompleteLoss
from reshuffle.penalties import Penalty, Regulariser
from reshuffle.problems import inputs
from reshuffle.problems.blocks import NO_OFFSETS, UNWEIGHTED, RowBlock
from reshuffle.problems.storage import Blocks, InMemory, Stored

#: The most rows and columns that a dense square matrix may have.
LARGEST_SQUARE = 3000
#: A matrix of this size is allowed under any budget. It takes a few megabytes, and without it a
#: loss with a kink takes thousands of passes.
_SMALL_SQUARE = 300
#: Bytes for an entry of such a matrix, with all the copies that are alive at once.
_SQUARE_BYTES = 80


class NamedLoss(NamedTuple):
    """This is a loss, with the name or object that the user gave for it."""

    name: object
    loss: CompleteLoss

    def for_classes(self, classes: Array | None) -> CompleteLoss:
        """Return the loss for as many classes as these."""
        if classes is None:
            return self.loss
        if not self.loss.binary:
            return CompleteLoss(self.loss.for_classes(len(classes)))
        if len(classes) > 2:
            raise ValueError(
                f"the loss {self.name!r} takes two classes, but y has {len(classes)}: "
                "use loss='multinomial'"
            )
        return self.loss


def rows(
    X: MatrixLike,
    y: ArrayLike | None,
    named: NamedLoss,
    weights: ArrayLike | None,
    offset: ArrayLike | None,
    classes: ArrayLike | None,
) -> tuple[Blocks, CompleteLoss, Array | None]:
    """Return the checked rows in memory, the loss that suits them, and their labels if any."""
    X = inputs.matrix(X)
    y = inputs.one_per_row(y, X.shape[0])
    if classes is not None and not named.loss.takes_labels:
        raise ValueError(f"classes do not apply to the loss {named.name!r}, which is for numbers")
    labels = inputs.find_classes(y, classes) if named.loss.takes_labels else None
    loss = named.for_classes(labels)
    outputs = loss.margins_per_row
    shares = UNWEIGHTED if weights is None else inputs.multipliers(weights, len(y))
    shifts = offsets(offset, len(y), outputs)
    return InMemory(X, encoded(y, labels, loss), shares, outputs, shifts), loss, labels


def stored_rows(
    store: Stored, named: NamedLoss, intercept: bool, given: dict[str, ArrayLike | None]
) -> tuple[Blocks, CompleteLoss, Array | None]:
    """Return the same for a store, which brings its own of all that is `given`."""
    if named.loss.has_link:
        store = store.in_own_units()
    labels = store.class_codes(named.loss.takes_labels, **given)
    loss = named.for_classes(labels)
    dim = (store.features + intercept) * loss.margins_per_row
    return store.for_model(dim, loss.margins_per_row, loss.binary), loss, labels


def encoded(y: Array, labels: Array | None, loss: CompleteLoss) -> Floats:
    """Return the targets as the loss takes them: numbers, signs, or places among the labels."""
    if labels is None:
        return _checks.floats("y", y, np.float64)
    if loss.binary:
        return np.where(y == labels[1], 1.0, -1.0)
    return np.searchsorted(labels, y).astype(np.float64)


def regulariser(l2: float, l1: float, penalty: Penalty | None) -> Regulariser:
    l2 = _checks.non_negative("l2", l2)
    l1 = _checks.non_negative("l1", l1)
    if penalty is None:
        return Regulariser(l2, penalties.L1(l1))
    if l1:
        raise ValueError("penalty takes the place of the L1 term: give l1 or penalty, not both")
    return Regulariser(l2, penalties.checked(penalty))


def largest_square(blocks: Blocks) -> int:
    affordable = (blocks.memory / _SQUARE_BYTES) ** 0.5
    return int(min(max(affordable, _SMALL_SQUARE), LARGEST_SQUARE))


def offsets(offset: ArrayLike | None, n: int, outputs: int) -> Floats:
    if offset is None:
        return NO_OFFSETS
    if outputs > 1:
        raise ValueError(
            "offset does not apply to the multinomial loss, where adding one number to every "
            "class's margin changes nothing"
        )
    return _checks.vector("offset", offset, n)


def check_targets(name: object, loss: CompleteLoss, blocks: Blocks) -> None:
    if loss.allows is None:
        return

    def survey(block: RowBlock) -> tuple[list[tuple[int, float]], float]:
        refused = np.flatnonzero(~loss.allows(block.y))[:1]
        first = [(block.start + int(row), float(block.y[row])) for row in refused]
        return first, block.total(block.targets)

    refused, total = blocks.reduce(survey)
    for row, target in refused:
        place = "" if blocks.whole is None else f" at index {row}"
        raise ValueError(
            f"y has the value {target:g}{place}, but the targets of the loss {name!r} "
            f"must be {loss.allowed_targets}"
        )
    if np.isinf(loss.best_constant(total / blocks.n)):
        raise ValueError(
            f"y is {total / blocks.n:g} in every row that counts, which no model fits under the "
            f"loss {name!r}: its margins would have to be infinite"
        )
