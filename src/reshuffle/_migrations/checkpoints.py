"""This module translates what earlier releases saved in checkpoints and pickled estimators."""

import math
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, TypeAlias

Saved: TypeAlias = dict[str, Any]

_RENAMED = {
    "run.w": "w",
    "run.epoch": "epoch",
    "run.position": "position",
    "run.step": "step",
    "run.first_value": "first_value",
    "run.batch_size": "batch_size",
    "driver.finite_w": "finite_w",
    "driver.finite_epoch": "finite_epoch",
    "driver.seconds": "seconds",
    "driver.next_record": "next_record",
    "driver.first_step": "first_step",
    "history.best_w": "best_w",
    "history.last_w": "recorded_w",
    "history.best_value": "best_value",
}
#: What self-tuning kept in the one dictionary that it shared with the method.
_TUNING = {
    *("step", "trial_step", "values", "best_w", "best_value", "record", "record_epoch"),
    *("cooling_from", "end", "level", "judged_from", "last_plateau"),
    *("moves", "changes", "gradient", "steps"),
}


def with_one_digest(
    settings: Mapping[str, str], version: int, entries: list[str]
) -> Mapping[str, str]:
    """Return a released checkpoint's settings with today's digest of the problem, if it is theirs.

    `entries` are the digests of the entries of the problem's identity. Release 0.1 covered only
    the first of them, and release 0.2 kept a second digest for the rest.
    """

    def digest(part: list[str]) -> str:
        return sha256("".join(part).encode()).hexdigest()

    second = settings.get("loss, penalty or arguments")
    if version > 1 and second is None:
        return settings
    for cut in range(len(entries) + 1):
        if digest(entries[:cut]) != settings.get("data or problem"):
            continue
        rest = entries[cut:]
        # Release 0.1 knew no offsets, bounds or arguments, and each column's penalty factor was 1.
        is_plain = not rest or (len(rest) < 4 and rest[1:2] == [digest(["1"])])
        is_theirs = is_plain if second is None else second == digest(rest)
        return {**settings, "data or problem": digest(entries) if is_theirs else ""}
    return settings


def bookmark(pickled: Saved) -> Saved:
    """Return the fields of a pickled `Bookmark` of any release."""
    state = pickled["state"] if "version" in pickled else _state_from_version_1(pickled["state"])
    return {
        **pickled,
        "method": _method_with_policy(pickled["method"]),
        "state": state,
        "version": 2,
    }


def checkpoint_from_version_1(old: Saved) -> Saved:
    state = {name.removeprefix("state."): old[name] for name in old if name.startswith("state.")}
    value, gap, status, message = old["finding"] or (None, None, None, "")
    if "stage" in state:  # that release's auto could be wrong about a status: judge it again
        status = None
    return {
        **{new: old[name] for name, new in _RENAMED.items()},
        **{name: item for name, item in old.items() if name.startswith("column.")},
        **{f"state.{name}": item for name, item in _state_from_version_1(state).items()},
        "value": value,
        "gap": gap,
        "verdict": status and [status, message],
        "reachable": math.inf,
    }


def _method_with_policy(old: str) -> str:
    """Return today's repr of a self-tuned method whose policy was a subclass, as up to 0.2.0."""
    found = re.fullmatch(r"(Tuned|Cooled)\(method=(.*), (cools=.*)\)", old)
    if found is None:
        return old
    kind, method, options = found.groups()
    policy = "BoldDriver" if kind == "Tuned" else "Cooling"
    return f"Tuned(method={method}, policy={policy}({options.replace(' step=', ' first_step=')}))"


def _state_from_version_1(old: Saved) -> Saved:
    if "stage" in old and "route" in old:  # all else of auto's state follows from the iterate
        duals = {"method.duals": old["duals"]} if "duals" in old else {}
        return {"tuning.route": old["route"], **duals}
    new = {}
    for name, item in old.items():
        if name == "grab.current":
            new["visit"] = item
        elif name.startswith("grab."):
            new[name.replace("grab.", "order.")] = item
        elif name in _TUNING and "trial_step" in old:
            new[f"tuning.{name}"] = item
        elif name != "plateau":
            new[f"method.{name}"] = item
    return new
