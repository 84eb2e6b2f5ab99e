"""A quadratic model with a kinked penalty, written out and minimised by an active-set method."""

from typing import NamedTuple

import numpy as np

from reshuffle._engine import lasso
from reshuffle._types import EPSILON, Array, Floats
from reshuffle.penalties import Regulariser
from reshuffle.problems.linear.hessian import solver
from reshuffle.solver.newton.descent import box_of

#: This many sweeps cost about as much as solving on one face. An exact minimum gets fewer.
_SWEEPS_BEFORE_A_FACE = 100
_SWEEPS_IF_EXACT = 8
#: The model gets a round for each entry, and so many more.
_SPARE_ROUNDS = 50
#: Dropping entries one at a time may factorise it hundreds of times. This much work may go there.
_SLOW_ROUND_WORK = 10**9
#: The relative move over which a change of the penalty's slope shows that it is curved.
_NUDGE = 1e-9


class Face(NamedTuple):
    """The points that share a point's pieces of the penalty, which is taken as straight on each."""

    #: The entries that are not at a kink, the penalty's slope there, and the kinks around them.
    free: Array
    slope: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, penalty: Regulariser, x: Floats) -> "Face":
        low, high = penalty.piece(x)
        free = low < high
        return cls(free, np.where(free, penalty.slopes(x)[0], 0.0), low, high)


def minimise(
    matrix: Floats,
    gradient: Floats,
    penalty: Regulariser,
    theta: Floats,
    guess: Floats | None = None,
    enough: float = 0.0,
) -> tuple[Floats, bool]:
    """Coordinate descent proposes a face; on that face, the model is a linear system.

    The step is carried, not `theta + step`: the certificate needs all of its digits. Short of the
    exact minimum, violations under `enough` will do.
    """
    step = np.zeros_like(theta) if guess is None else guess - theta
    slope = gradient + matrix @ step
    sweeps = _SWEEPS_BEFORE_A_FACE if enough else _SWEEPS_IF_EXACT
    parts = penalty.term, penalty.factors, box_of(penalty)
    slow_rounds = 2 + _SLOW_ROUND_WORK // len(step) ** 3
    for _ in range(_SPARE_ROUNDS + len(step)):
        if lasso.sweep_matrix(matrix, slope, *parts, theta, step, sweeps, enough):
            return step, True
        if not _drop_together(matrix, slope, penalty, theta, step):
            slow_rounds -= 1
            if slow_rounds < 0:
                break
            _drop_in_turn(matrix, gradient, penalty, theta, step)
        slope = gradient + matrix @ step
        x = penalty.moved(theta, step)
        rounding = 16 * EPSILON * (np.abs(gradient) + np.abs(matrix) @ np.abs(step))
        # On a straight piece the system was just solved. Only on a curved one can that fall short.
        curved = penalty.slopes(x)[0] != penalty.slopes(x * (1 + _NUDGE))[0]
        held = ~Face.of(penalty, x).free | curved
        if (penalty.violation(x, slope) <= rounding)[held].all():
            return step, True
    return step, False


def _solve(matrix: Floats, free: Array, pull: Floats) -> Floats:
    """Return the move of the free entries that balances `pull` on them."""
    move = np.zeros_like(pull)
    if free.any():
        move[free] = solver(matrix[np.ix_(free, free)])(pull[free, None]).ravel()
    return move


def _drop_together(
    matrix: Floats, slope: Floats, penalty: Regulariser, theta: Floats, step: Floats
) -> bool:
    """Stop at its kink each entry that would pass one, until none does. True if that gains."""
    x = penalty.moved(theta, step)
    free, penalty_slope, low, high = Face.of(penalty, x)
    pull = -(slope + penalty_slope)
    move = np.zeros_like(x)
    while True:
        move += _solve(matrix, free, pull - matrix @ move)
        reached = np.clip(x + move, low, high)
        crossed = free & ((reached == low) | (reached == high))
        if not crossed.any():
            break
        move[crossed] = (reached - x)[crossed]
        free[crossed] = False
    if not move @ (-slope - matrix @ move / 2) - penalty.change(x, move) >= 0:
        return False
    step[:] = np.where(free, step + move, reached - theta)
    return True


def _drop_in_turn(
    matrix: Floats, gradient: Floats, penalty: Regulariser, theta: Floats, step: Floats
) -> None:
    """Stop them one at a time, which always gains where the penalty's pieces are straight."""
    for _ in range(len(step)):
        x = penalty.moved(theta, step)
        face = Face.of(penalty, x)
        slope = gradient + matrix @ step
        move = _solve(matrix, face.free, -(slope + face.slope))
        kink = np.where(move > 0, face.high, face.low)
        reach = np.divide(kink - x, move, out=np.full_like(x, np.inf), where=move != 0)
        share = min(reach.min(), 1.0)
        if not share * slope @ move + penalty.change(x, share * move) <= 0:
            return
        step += share * move
        step[reach == share] = (kink - theta)[reach == share]
        if reach.min() > 1:
            return
