"""This module minimises a written-out quadratic model with a kinked penalty.

Coordinate descent proposes a face: the points that share its pieces of the penalty. There the model
is a linear system, whose solution is followed by a projected search (Moré and Toraldo, 1991).
"""

import numpy as np

from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Floats
from reshuffle.penalties import Regulariser
from reshuffle.problems.linear.hessian import solver
from reshuffle.solver.newton.descent import box_of

#: This many sweeps cost about as much as solving on one face. An exact minimum gets fewer.
_SWEEPS_BEFORE_A_FACE = 100
_SWEEPS_IF_EXACT = 8
#: The model is solved on a face for each entry at most, and on so many more.
_SPARE_FACES = 100
#: The relative move over which a change of the penalty's slope shows that it is curved.
_NUDGE = 1e-9


def minimise(
    matrix: Floats,
    gradient: Floats,
    penalty: Regulariser,
    theta: Floats,
    guess: Floats | None = None,
    enough: float = 0.0,
) -> tuple[Floats, bool]:
    """Return the step, and whether it is exact or leaves no violation as large as `enough`.

    The step is carried, not `theta + step`: the certificate needs all of its digits.
    """
    step = np.zeros_like(theta) if guess is None else guess - theta
    slope = gradient + matrix @ step
    sweeps = _SWEEPS_BEFORE_A_FACE if enough else _SWEEPS_IF_EXACT
    parts = penalty.term, penalty.factors, box_of(penalty)
    met_kinks = False
    for _ in range(_SPARE_FACES + len(step)):
        if not met_kinks and lasso.sweep_matrix(matrix, slope, *parts, theta, step, sweeps, enough):
            return step, True
        met_kinks = _move_on_face(matrix, slope, penalty, theta, step)
        slope = gradient + matrix @ step
        rounding = 16 * EPSILON * (np.abs(gradient) + np.abs(matrix) @ np.abs(step))
        if not met_kinks and _is_optimal(penalty, penalty.moved(theta, step), slope, rounding):
            return step, True
    return step, False


def _move_on_face(
    matrix: Floats, slope: Floats, penalty: Regulariser, theta: Floats, step: Floats
) -> bool:
    """Move `step` towards the minimum of its face, and say whether entries stopped at kinks."""
    x = penalty.moved(theta, step)
    low, high = penalty.piece(x)
    move = np.zeros_like(x)
    if (free := low < high).any():
        pull = -(slope + penalty.slopes(x)[0])[free, None]
        move[free] = solver(matrix[np.ix_(free, free)])(pull).ravel()
    kink = np.where(move > 0, high, low)
    reach = np.divide(kink - x, move, out=np.full_like(x, np.inf), where=move != 0)
    # As far as the first kink the model falls. Beyond it, many entries may stop at once.
    shares = np.sort(np.append(reach[reach < 1], 1.0))
    count = len(shares)
    while count:
        share = shares[count - 1]
        trial = np.minimum(reach, share) * move
        bend = trial @ matrix @ trial / 2 if count > 1 else 0.0
        if trial @ slope + bend + penalty.change(x, trial) <= 0:
            step[:] = np.where(reach <= share, kink - theta, step + trial)
            return len(shares) > 1
        count //= 2
    return False


def _is_optimal(penalty: Regulariser, x: Floats, slope: Floats, rounding: Floats) -> bool:
    """On straight pieces the system was just solved, so only kinks and curved pieces can fail."""
    left, right = penalty.slopes(x)
    doubtful = (left < right) | (left != penalty.slopes(x * (1 + _NUDGE))[0])
    return bool((penalty.violation(x, slope) <= rounding)[doubtful].all())
