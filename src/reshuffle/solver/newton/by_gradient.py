"""Proximal gradient steps of Barzilai and Borwein's length (Wright, Nowak and Figueiredo, 2009).

The Hessian of many rows of independent columns is nearly diagonal. A multiple of its diagonal then
makes a good model, and a step costs one pass at the speed of BLAS.
"""

import numpy as np

from reshuffle._types import Floats
from reshuffle.penalties import Regulariser
from reshuffle.problems.linear.objective import Objective
from reshuffle.problems.moments import Moments
from reshuffle.solver.newton.passes import ByPasses, SummedIterate


class ByGradient(ByPasses):
    """It takes one output and an elastic net. A caller that sees good progress may go on."""

    most_steps = 10

    def __init__(self, objective: Objective, moments: Moments, start: Floats) -> None:
        super().__init__(objective, moments, start)
        self.diagonal = np.append(self.deviations**2 + 1e-300, 1.0)[: len(start), None]
        #: The multiple of `diagonal` that stands in for the Hessian of the centred columns.
        self.multiple = objective.mean(objective.curvatures(self.margins())) or 1.0

    def propose(
        self, penalty: Regulariser, extrapolation: float | None, tolerance: float
    ) -> Floats:
        features = self.objective.features
        theta = self.current.theta
        curvature = self.multiple * self.diagonal
        gradient = self.current.gradient.reshape(theta.shape).copy()
        gradient[:features] += penalty.ridge * theta[:features]
        curvature[:features] += penalty.ridge
        moved: Floats = theta - gradient / curvature
        moved[:features] = penalty.prox(moved[:features], 1 / curvature[:features])
        moved[features:] -= self.means @ (moved - theta)[:features]
        return moved

    def accept(self, iterate: SummedIterate, penalty: Regulariser) -> None:
        features = self.objective.features
        move = iterate.theta - self.current.theta
        move[features:] += self.means @ move[:features]
        change = (iterate.gradient - self.current.gradient).reshape(move.shape) * (move != 0)
        if (curvature := float(np.vdot(move, change))) > 0:
            self.multiple = float(np.vdot(change, change / self.diagonal)) / curvature
        self.current = iterate
