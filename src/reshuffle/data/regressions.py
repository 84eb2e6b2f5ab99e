"""This module prepares the three data sets of Nguyen and Tran's Table 2 for their networks."""

from typing import NamedTuple

import numpy as np

from reshuffle._types import Array, Floats
from reshuffle.data.dataset import columns
from reshuffle.data.read.spellings import name_key

_CALIFORNIA_ROWS = 16514


class Regression(NamedTuple):
    """The inputs and labels are standardised. `name` is diabetes, life-expectancy or california."""

    name: str
    X: Floats
    y: Floats


def load(data: str) -> Regression:
    """Load `diabetes`; `california`, which scikit-learn downloads; or a file, by its columns."""
    if data == "california":
        from sklearn.datasets import fetch_california_housing

        return _california(*fetch_california_housing(return_X_y=True))
    numbers = {name_key(name): c for name, c in columns(data).items() if c.dtype.kind == "f"}
    table = _complete(data, list(numbers.values()))
    if data == "diabetes":
        return Regression(data, _standard(table[:, :-1]), _standard(table[:, -1]))
    if "life expectancy" in numbers and len(numbers) > 1:
        target = list(numbers).index("life expectancy")
        X = np.delete(table, target, axis=1)
        return Regression("life-expectancy", _standard(X), _standard(table[:, target]))
    if len(numbers) == 9 and (abs(table[:, :2] - [-119.5, 37]) < 6).all() and table[:, 6].all():
        # StatLib's totals, in scikit-learn's form: rooms, bedrooms and people for each household.
        longitude, latitude, age, rooms, bedrooms, people, homes, income, value = table.T
        means = rooms / homes, bedrooms / homes, people, people / homes
        return _california(np.column_stack([income, age, *means, latitude, longitude]), value)
    raise ValueError(
        f"{data} is none of the paper's data sets: it has no column 'Life expectancy', "
        "nor the nine numbers of California housing, from longitude to median house value"
    )


def _complete(data: str, numbers: list[Array]) -> Floats:
    table = np.column_stack(numbers) if numbers else np.empty((0, 0))
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < 2:
        raise ValueError(f"{data} has fewer than two complete rows of numbers")
    return table


def _california(X: Floats, y: Floats) -> Regression:
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_CALIFORNIA_ROWS])
    # A few rows lie 100 deviations out, and make every step above 1e-4 diverge.
    return Regression("california", _standard(X[rows]).clip(-5, 5), _standard(y[rows]))


def _standard(values: Floats) -> Floats:
    spread = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(spread > 0, spread, 1), np.float32)
