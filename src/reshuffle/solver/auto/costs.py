"""What the parts of a fit cost, in passes over the data."""

import math

import numpy as np

from reshuffle._engine.rows import Sparse
from reshuffle.problems.linear.objective import Objective
from reshuffle.solver.auto import constants


def hessian(objective: Objective) -> float:
    """To write it out and factorise it. Infinite if it is too large to hold."""
    if not objective.fits_square:
        return math.inf
    blocks = objective.blocks
    outputs = objective.outputs
    width = blocks.entries / blocks.n + 1
    size = objective.shape[0] * outputs
    pairs = max(outputs * (outputs - 1) / 2, 1)
    if isinstance(rows := objective.sample.rows, Sparse):
        each = float(np.mean(np.diff(rows.starts).astype(float) ** 2)) / 2
    else:
        each = width**2 / constants.BLAS_SPEED
    work = blocks.n * pairs * (width + each) + size**3 / constants.BLAS_SPEED
    return float(work / (blocks.n * outputs * (width + constants.ROW_OVERHEAD)))


def row_products(objective: Objective) -> float:
    """A first exact step through the products of the rows with each other."""
    n = objective.blocks.n
    entries = objective.blocks.entries
    work = (n**3 + n * entries) / constants.BLAS_SPEED
    return work / (entries + objective.features) + constants.ROW_OVERHEAD


def epochs_per_newton_step(objective: Objective, value: float) -> int:
    """The epochs that fit in the time in which Newton's method makes a step's usual gain."""
    step = min(hessian(objective), constants.ITERATIVE_STEP)
    epoch = constants.EPOCH
    if objective.loss.is_kinked(value):
        step = (step + 2) * constants.STEPS_AT_A_KINK * (1 if objective.fits_square else 2)
    short_rows = objective.blocks.dense and objective.features < constants.SHORT_ROW
    if objective.outputs > 1 and short_rows:
        epoch *= constants.SOFTMAX_EPOCH
    return math.ceil(step / epoch)
