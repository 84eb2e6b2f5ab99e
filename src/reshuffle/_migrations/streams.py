"""This module translates what earlier releases saved of a stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reshuffle._types import Floats


def from_version_1(old: dict[str, Any], moments: np.dtype[Any]) -> dict[str, Any]:
    """The moments had no reach, and a wider ticket. Tickets need not outlast their batch."""
    new = dict(old)
    for name in "columns.table", "targets.table":
        kept = list(old[name].dtype.names[:-1])
        new[name] = np.zeros(len(old[name]), moments)
        new[name][kept] = old[name][kept]
    return new


def from_release_0_1(states: Sequence[dict[str, Any]]) -> tuple[float, float, Floats] | None:
    """That release kept a stream in the bookmark of each class. Other bookmarks give None.

    Returns the mean squared slope, the share of the weight that it covers, and minus the mean
    gradient of the losses.
    """
    if not all("method.pull" in state for state in states):
        return None
    squared_slope = sum(state["method.squared_slope"] for state in states)
    descent = np.hstack([state["method.pull"] for state in states])
    return squared_slope, states[0]["method.covered"], descent
