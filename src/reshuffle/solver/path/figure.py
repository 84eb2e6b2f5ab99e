"""This module draws a path."""

import os
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from reshuffle import _figures
from reshuffle._types import Floats

#: Only so many coefficients are drawn: those that grow largest.
_MOST_CURVES = 60


def draw(
    alphas: Floats,
    coefficients: Callable[[int], Floats],
    losses: Floats | None,
    best: int | None,
    file: str | os.PathLike[str] | None,
) -> Figure:
    canvas, panels = _figures.figure(1 if losses is None else 2)
    largest = np.zeros_like(coefficients(0))
    for k in range(len(alphas)):
        np.maximum(largest, np.abs(coefficients(k)), out=largest)
    shown = np.argsort(-largest)[:_MOST_CURVES]
    panels[-1].plot(alphas, [coefficients(k)[shown] for k in range(len(alphas))], linewidth=1.1)
    some = len(shown) < np.count_nonzero(largest)
    panels[-1].set_ylabel(f"the {len(shown)} largest coefficients" if some else "coefficients")
    if losses is not None:
        if len(losses) > 1:
            panels[0].plot(alphas, losses.T, color="0.75", linewidth=0.8)[0].set_label("each fold")
        panels[0].plot(alphas, losses.mean(axis=0), color="#0072B2", label="mean")
        panels[0].set_ylabel("held-out loss")
    for axes in panels:
        if best is not None:
            label = f"best: {alphas[best]:.3g}"
            axes.axvline(alphas[best], color="black", linestyle=":", label=label)
        axes.set(xlabel="alpha", xscale="log" if alphas[-1] > 0 else "linear")
        axes.invert_xaxis()
        axes.grid(color="0.9", linewidth=0.6)
        axes.spines[["top", "right"]].set_visible(False)
    if losses is not None:
        panels[0].legend(fontsize="small")
    return _figures.save(canvas, file)
