"""This module copies dense rows into the form that makes a pass of several outputs fastest."""

from dataclasses import replace

import numpy as np

from reshuffle._engine.rows import Rows
from reshuffle._types import Floats
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective, Point

#: BLAS is several times slower along rows of up to this many entries than along their columns.
_SHORT_ROW = 24
#: The most entries that are copied: at half their size, and at their whole size or more.
_LARGEST_COPY = 2**27
_LARGEST_BY_COLUMNS = 2**22
#: With more outputs than this, the arithmetic of a pass outweighs the reading.
_FEW_OUTPUTS = 3


class RowCopies:
    """They are made on first use. Objectives that differ only in their weights may share them."""

    def __init__(self, objective: Objective) -> None:
        blocks = objective.blocks
        self._has_room = blocks.whole is not None and blocks.entries <= _LARGEST_COPY
        self._is_short = objective.features <= _SHORT_ROW and blocks.entries <= _LARGEST_BY_COLUMNS
        self._kept: dict[tuple[int, bool], Rows] = {}

    @staticmethod
    def favour_float32(objective: Objective) -> bool:
        """With few outputs a pass is bound by reading the rows, which a conversion only adds to."""
        is_stored = objective.sample.rows.values.dtype == np.float32
        return objective.outputs > (1 if is_stored else _FEW_OUTPUTS)

    def evaluate(self, objective: Objective, theta: Floats, rough: bool) -> Point:
        """Make a pass in float64, or in float32 at the nearest point that has that precision."""
        precision = np.float32 if rough else np.float64
        theta = theta.astype(precision).astype(float) if rough else theta
        by_columns = self._is_short and objective.outputs > 1
        if not (self._has_room and objective.blocks.dense and (rough or by_columns)):
            return objective.evaluate(theta, precision)

        def copy_of(block: RowBlock) -> RowBlock:
            if (rows := self._kept.get((block.start, rough))) is None:
                rows = block.converted(precision, "F" if by_columns else "C").centred_rows()
                self._kept[block.start, rough] = rows
            return replace(block, rows=rows, centres=None)

        return objective.evaluate(theta, precision, copy_of)
