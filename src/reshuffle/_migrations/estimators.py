"""This module translates the attributes of estimators that earlier releases pickled."""

from typing import Any


def attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """Add what a linear estimator lacked up to release 0.2, and a network in release 0.1."""
    if "l1_ratio" in pickled:
        return {"bounds": None, "penalty_weights": None, **pickled}
    return {"_span": None, **pickled} if "coefs_" in pickled else pickled
