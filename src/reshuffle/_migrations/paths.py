"""This module translates what release 0.2 saved of paths, and of searches for a penalty.

That release dealt other folds, which cannot be dealt again. Fits to folds therefore start afresh.
"""

import numpy as np

from reshuffle._migrations.checkpoints import Saved


def upgraded(saved: Saved, folds: int) -> Saved:
    """Return as much of a saved path as a call with so many folds can go on from."""
    if "folds" in saved:  # which that release did not count
        return saved
    if folds or "0.record" not in saved:
        return {}
    record = saved["0.record"]
    return saved | {"0.record": {"messages": [""] * len(record["values"]), **record}}


def is_released_search(search: Saved) -> bool:
    return "alphas" in search


def finished_search(header: Saved) -> Saved | None:
    """Return that release's search from a checkpoint's header, if its fit has begun."""
    search: Saved = header.get("search", {}).get("values", {})
    return search if is_released_search(search) and "settings" in header else None


def chosen_alpha(search: Saved, n: int, dim: int, excerpt: int, l1_ratio: float) -> float:
    """Return the penalty that release 0.2 chose from a search on `n` rows and `dim` parameters.

    It searched on a sample if that was enough, and `excerpt` rows could be held in memory.
    """
    wanted = max(200 * dim, 20_000)
    used = min(wanted, excerpt) if n > 2 * wanted and excerpt > wanted / 2 else n
    folds = [item["losses"] for name, item in search.items() if name.endswith(".record")]
    mean = np.mean(folds, axis=0)
    tie = min(2e-3, dim / used) * min(abs(mean.min()), mean[0] - mean.min())
    best = search["alphas"][np.argmax(mean <= mean.min() + tie)]
    return float(f"{best * (0.8 * min(used / n, 0.8)) ** (1 - l1_ratio / 2):.2g}")
