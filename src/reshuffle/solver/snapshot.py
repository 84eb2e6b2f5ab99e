"""A run between two chunks, as the flat dictionary that a checkpoint saves."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from reshuffle.methods.base import Finding

if TYPE_CHECKING:
    from reshuffle.solver.driver import Driver

_ATTRIBUTES = {
    "run": ("w", "epoch", "position", "step", "first_value", "batch_size"),
    "driver": ("finite_w", "finite_epoch", "seconds", "next_record", "first_step"),
    "history": ("best_w", "last_w", "best_value"),
}


def take(driver: "Driver") -> dict[str, Any]:
    columns = enumerate(driver.history.arrays().values())
    return {
        "finding": driver.run.finding,
        **{key: getattr(owner, name) for key, owner, name in _attributes(driver)},
        **{f"state.{name}": item for name, item in driver.run.state.items()},
        **{f"column.{k}": got.tolist() if got.dtype == object else got for k, got in columns},
    }


def restore(driver: "Driver", saved: dict[str, Any]) -> None:
    run, columns = driver.run, driver.history.columns
    run.finding = saved["finding"] and Finding(*saved["finding"])
    for key, owner, name in _attributes(driver):
        setattr(owner, name, saved[key])
    carried = (key for key in saved if key.startswith("state."))
    run.state = {key.removeprefix("state."): saved[key] for key in carried}
    for place, name in enumerate(columns):
        columns[name] = list(saved[f"column.{place}"])


def _attributes(driver: "Driver") -> Iterator[tuple[str, object, str]]:
    """The key, the owner and the name of each attribute that is saved as it is."""
    owners = {"run": driver.run, "driver": driver, "history": driver.history}
    for prefix, names in _ATTRIBUTES.items():
        for name in names:
            yield f"{prefix}.{name}", owners[prefix], name
