"""These kernels make a step of conjugate gradients in two sweeps, as vectors may be long."""

from reshuffle._engine.jit import kernel
from reshuffle._types import Floats


@kernel
def lower(residual: Floats, bent: Floats, scale: Floats, size: float) -> tuple[float, float]:
    """Subtract `size * bent`; return the squared norms of the rest, with `scale` and without."""
    scaled = plain = 0.0
    for j in range(len(residual)):
        residual[j] = left = residual[j] - size * bent[j]
        scaled, plain = scaled + scale[j] * left * left, plain + left * left
    return scaled, plain


@kernel
def turn(
    step: Floats, direction: Floats, residual: Floats, scale: Floats, size: float, kept: float
) -> None:
    """Add `size * direction` to the step, then find the next direction."""
    for j in range(len(step)):
        step[j] += size * direction[j]
        direction[j] = kept * direction[j] + scale[j] * residual[j]
