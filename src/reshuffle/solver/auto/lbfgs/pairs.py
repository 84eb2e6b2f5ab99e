"""The inverse Hessian of L-BFGS, in the compact form of Byrd, Nocedal and Schnabel (1994).

With moves S, the changes Y of the gradient that they caused, and a first matrix `gamma M`,

    H g = gamma M g + S' p - gamma (Y M)' a,    a = R^-1 S g,    p = R^-T (W a - gamma Y M g),

where R is the upper triangle of S Y', and W = diag(R) + gamma Y M Y'. Unlike the two loops of
Nocedal (1980), this takes the same few calls of NumPy however many pairs there are.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from reshuffle._types import Floats, Indices


@dataclass
class Pairs:
    """The latest moves, with what they did to the gradient. A new pair replaces the oldest."""

    #: For each pair, the move and M times the change of the gradient.
    vectors: Floats
    #: R and Y M Y', oldest first.
    products: Floats
    count: int = 0

    @classmethod
    def empty(cls, size: int, most: int) -> "Pairs":
        return cls(np.zeros((most, 2, size)), np.zeros((2, most, most)))

    def clear(self) -> None:
        self.count = 0

    def add(self, move: Floats, change: Floats, preconditioned_change: Floats) -> None:
        """A pair that shows no curvature would make H indefinite, and is passed over."""
        if not (np.vdot(move, change) > 0 and np.vdot(preconditioned_change, change) > 0):
            return
        most = len(self.vectors)
        self.vectors[self.count % most, 0] = move.ravel()
        self.vectors[self.count % most, 1] = preconditioned_change.ravel()
        self.count += 1
        if self.count > most:
            self.products[:, :-1, :-1] = self.products[:, 1:, 1:]
        kept = min(self.count, most)
        self.products[:, :kept, kept - 1] = self._times(change)
        self.products[1, kept - 1] = self.products[1, :, kept - 1]

    def inverse_times(self, gradient: Floats, preconditioned: Floats) -> Floats:
        """Return H g, given g and M g."""
        if not (kept := min(self.count, len(self.vectors))):
            return preconditioned
        triangle, squares = self.products[:, :kept, :kept]
        gamma = triangle[-1, -1] / squares[-1, -1]
        along_moves, along_changes = self._times(gradient)
        a = lapack.dtrtrs(triangle, along_moves)[0]
        right = triangle.diagonal() * a + gamma * (squares @ a - along_changes)
        shares = np.empty((kept, 2))
        places = self._places()
        shares[places, 0] = lapack.dtrtrs(triangle, right, trans=1)[0]
        shares[places, 1] = -gamma * a
        product = shares.ravel() @ self.vectors[:kept].reshape(2 * kept, -1)
        direction: Floats = gamma * preconditioned + product.reshape(gradient.shape)
        return direction

    def _places(self) -> slice | Indices:
        """Return where the pairs lie in `vectors`, oldest first."""
        most = len(self.vectors)
        return (
            slice(None) if self.count <= most else np.arange(self.count, self.count + most) % most
        )

    def _times(self, vector: Floats) -> Floats:
        """Return S and Y M times a vector, oldest first."""
        products = self.vectors[: self.count].reshape(-1, vector.size) @ vector.ravel()
        return products.reshape(-1, 2)[self._places()].T
