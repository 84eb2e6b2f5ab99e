"""The part of the proximal Newton solver that finds each point's sums by a pass over the rows."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from reshuffle._types import Floats
from reshuffle.penalties import Regulariser
from reshuffle.problems.blocks import RowBlock
from reshuffle.problems.linear.objective import Objective, PerRow
from reshuffle.problems.moments import Moments
from reshuffle.solver.newton.proximal import Gradient, Iterate, ProximalNewton, extrapolated


@dataclass
class SummedIterate(Iterate):
    #: The flat gradient of the loss, as if the columns were centred.
    gradient: Floats
    #: None if the sums were not read from the rows, but found from the Hessian.
    margins: PerRow | None = None
    slopes: PerRow | None = None
    #: The size of the numbers, in units of a margin, whose rounding is in such sums.
    magnitude: float = 0.0


class ByPasses(ProximalNewton[SummedIterate]):
    """It works on any number of outputs, wherever the rows are held. Subclasses add the steps."""

    def __init__(self, objective: Objective, moments: Moments, start: Floats) -> None:
        super().__init__(objective, moments)
        self._entry_deviations = np.repeat(self.deviations, objective.outputs)
        self.current = self.previous = self.read(start)

    def evaluate(self, theta: Floats) -> SummedIterate:
        return self.read(theta)

    def read(self, theta: Floats) -> SummedIterate:
        objective, loss = self.objective, self.objective.loss
        margins = objective.margins(theta)
        both = objective.blocks.remember(
            lambda block: loss.value_and_slope(margins(block), block.targets)
        )

        def slopes(block: RowBlock) -> Floats:
            return both(block)[1]

        def task(block: RowBlock) -> tuple[Floats, Floats]:
            values, u = both(block)
            parts = values, np.abs(u), u * u
            return np.array([block.total(part) for part in parts]), block.gather(u)

        means, gradient = (total / objective.blocks.n for total in objective.reduce(task))
        mean_loss, absolute, squared = means.tolist()
        net = float(np.abs(gradient[-1]).max()) * objective.intercept
        gradient[:-1] -= self.means[:, None] * gradient[-1]
        gradient = gradient[: len(theta)].ravel()
        coefficients = self.coefficients(theta[: objective.features].ravel(), self.factors)
        return SummedIterate(
            theta, coefficients, mean_loss, net, absolute, squared, gradient, margins, slopes
        )

    def ahead(self, multiple: float, penalty: Regulariser) -> Floats:
        """Return the point that lies `multiple` times the last move further on."""
        now, before = self.current.theta, self.previous.theta
        features = self.objective.features
        theta: Floats = now + multiple * (now - before)
        theta[:features] = extrapolated(now[:features], before[:features], multiple, penalty)
        return theta

    def margins(self) -> PerRow:
        return self.current.margins or super().margins()

    def slopes(self, margins: PerRow) -> PerRow:
        return self.current.slopes or super().slopes(margins)

    def gradient(self) -> Gradient:
        current, count = self.current, len(self.factors)
        errors = current.dual_shift * self._entry_deviations
        return Gradient(
            current.theta.ravel()[:count], current.gradient[:count], errors, self.factors
        )

    def slack(self, scale: float) -> float:
        loss = self.objective.loss
        margins, slopes = self.margins(), cast(PerRow, self.current.slopes)
        return self.objective.mean(
            lambda block: loss.slack(margins(block), block.targets, scale * slopes(block))
        )
