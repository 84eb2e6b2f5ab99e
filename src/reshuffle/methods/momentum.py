"""These methods keep a memory of earlier gradients or iterates."""

from dataclasses import dataclass

import numpy as np

from reshuffle import _checks
from reshuffle._engine import rules
from reshuffle._engine.vectors import aligned_zeros
from reshuffle._types import Floats
from reshuffle.methods.base import Method, Run


def _fraction(name: str, value: object) -> float:
    if (number := _checks.non_negative(name, value)) >= 1:
        raise ValueError(f"{name} must be less than 1, not {value!r}")
    return number


def _zeros_like(w: Floats) -> Floats:
    """Make zeros that start on a cache line. In a sweep, `w` has a column for each run."""
    return aligned_zeros(w.size, w.dtype).reshape(w.shape)


@dataclass
class MomentumState:
    velocity: Floats


@dataclass(frozen=True)
class Momentum(Method):
    """This is Polyak's heavy ball, in PyTorch's form: `v = beta v + g`, then `w -= step * v`.

    Parameters
    ----------
    beta : float
        From 0 up to, but not including, 1.

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]]], [[1.0]])
    >>> rs.solve(problem, method=Momentum(0.5), schedule=0.5, epochs=2).w
    array([1.])
    """

    beta: float = 0.9
    state_type = MomentumState
    projected = True
    has_lanes = True

    def __post_init__(self) -> None:
        _checks.fields(self, beta=_fraction)

    def start(self, run: Run) -> None:
        run.state = MomentumState(_zeros_like(run.w))

    def rule(self, run: Run) -> rules.HeavyBall:
        state: MomentumState = run.state
        return rules.HeavyBall(self.beta, state.velocity)


@dataclass
class SMGState:
    momentum: Floats
    #: The sum of this epoch's gradients so far.
    total: Floats


@dataclass(frozen=True)
class SMG(Method):
    """The shuffling momentum gradient method does `w -= step * (beta m + (1 - beta) g)`.

    `m` is the mean gradient met in the last epoch, and zero in the first epoch.

    Parameters
    ----------
    beta : float
        From 0 up to, but not including, 1.

    Examples
    --------
    >>> import reshuffle as rs
    >>> rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), method=SMG(), schedule=1.0, epochs=2).w
    array([1.25])

    References
    ----------
    Tran, Nguyen and Tran-Dinh, "SMG: A Shuffling Gradient-Based Method with Momentum", ICML 2021.
    """

    beta: float = 0.5
    state_type = SMGState
    has_lanes = True
    proximal = True

    def __post_init__(self) -> None:
        _checks.fields(self, beta=_fraction)

    def start(self, run: Run) -> None:
        run.state = SMGState(momentum=np.zeros_like(run.w), total=np.zeros_like(run.w))

    def rule(self, run: Run) -> rules.FrozenMomentum:
        state: SMGState = run.state
        return rules.FrozenMomentum(self.beta, state.momentum, state.total)

    def end_epoch(self, run: Run) -> None:
        state: SMGState = run.state
        batches = run.problem.n / run.batch_size
        run.state = SMGState(momentum=state.total / batches, total=np.zeros_like(run.w))


@dataclass
class NASGState:
    x: Floats
    t: int


@dataclass(frozen=True)
class NASG(Method):
    """This method puts Nesterov's extrapolation between plain epochs.

    Epoch t runs from `y` to `x_t`, and sets `y = x_t + (t - 1) / (t + 2) * (x_t - x_{t-1})`. The
    iterate reported is `x_t`.

    Examples
    --------
    >>> import reshuffle as rs
    >>> rs.solve(rs.Quadratic([[[1.0]]], [[1.0]]), method=NASG(), schedule=0.5, epochs=3).w
    array([0.90625])

    References
    ----------
    Tran, Scheinberg and Nguyen, "Nesterov Accelerated Shuffling Gradient Method for Convex
    Optimization", arXiv:2202.03525.
    """

    proximal = True
    state_type = NASGState
    has_lanes = True

    def start(self, run: Run) -> None:
        run.state = NASGState(x=run.w.copy(), t=0)

    def end_epoch(self, run: Run) -> None:
        last: NASGState = run.state
        run.state = now = NASGState(x=run.w.copy(), t=last.t + 1)
        run.w += (now.t - 1) / (now.t + 2) * (now.x - last.x)

    def iterate(self, run: Run) -> Floats:
        state: NASGState = run.state
        return run.w if run.position else state.x


@dataclass
class AdamState:
    #: Each beta to the number of updates so far.
    powers: Floats
    mean: Floats
    square: Floats


@dataclass(frozen=True)
class Adam(Method):
    """Adam does `w -= step * m / (sqrt(v) + epsilon)`, as in PyTorch.

    `m` and `v` are running means of `g` and `g^2`, corrected for their start at zero.

    Parameters
    ----------
    beta1, beta2 : float
        How much of `m` and of `v` each update keeps.
    epsilon : float

    Examples
    --------
    >>> import reshuffle as rs
    >>> problem = rs.Quadratic([[[1.0]]], [[100.0]])
    >>> rs.solve(problem, method=Adam(), schedule=0.5, epochs=1).w.round(6)
    array([0.5])

    References
    ----------
    Kingma and Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    state_type = AdamState
    projected = True
    has_lanes = True

    def __post_init__(self) -> None:
        _checks.fields(self, beta1=_fraction, beta2=_fraction, epsilon=_checks.positive)

    def start(self, run: Run) -> None:
        run.state = AdamState(np.ones(2), mean=_zeros_like(run.w), square=_zeros_like(run.w))

    def rule(self, run: Run) -> rules.AdaptiveMoments:
        state: AdamState = run.state
        return rules.AdaptiveMoments(
            self.beta1, self.beta2, self.epsilon, state.powers, state.mean, state.square
        )
