"""These terms are the hard instances for random reshuffling: parabolas with a kink at zero."""

from typing import NamedTuple

from reshuffle._types import Floats, Indices


class KinkedTerms(NamedTuple):
    """`f_i = sum_j a x_j^2 / 2 + tilt[i, j] x_j`, where a is `right[i, j]` or `left[i, j]`."""

    left: Floats
    right: Floats
    tilt: Floats

    def mean_gradient(
        self, indices: Indices, start: int, stop: int, w: Floats, out: Floats
    ) -> None:
        share = 1 / (stop - start)
        for position in range(start, stop):
            i = indices[position]
            for j in range(len(w)):
                bend = self.left[i, j] * min(w[j], 0.0) + self.right[i, j] * max(w[j], 0.0)
                out[j] = (out[j] if position > start else 0.0) + share * (bend + self.tilt[i, j])

    def shrink(self, w: Floats, step: float) -> None:
        pass
