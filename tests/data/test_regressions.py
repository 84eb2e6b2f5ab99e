import numpy as np
import pandas as pd
import pytest

from reshuffle.data.regressions import load


@pytest.mark.parametrize(
    ("file", "name", "shape"),
    [
        ("life_expectancy.csv", "life-expectancy", (1649, 19)),
        ("cal_housing.data.gz", "california", (16514, 8)),
        ("housing.csv.gz", "california", (16514, 8)),
    ],
)
def test_the_shapes_are_those_of_table_2(data_folder, file, name, shape):
    data = load(str(data_folder / file))
    assert (data.name, data.X.shape, data.y.shape) == (name, shape, shape[:1])
    assert (data.y.mean(), data.y.std()) == pytest.approx((0, 1), abs=1e-5)


def test_the_downloaded_form_of_california_equals_the_files(data_folder, monkeypatch):
    table = pd.read_csv(data_folder / "cal_housing.data.gz", header=None).to_numpy()
    X = table[:, [7, 2, 3, 4, 5, 5, 1, 0]]
    X[:, [2, 3, 5]] /= table[:, [6]]
    monkeypatch.setattr(
        "sklearn.datasets.fetch_california_housing", lambda return_X_y: (X, table[:, 8] / 1e5)
    )
    downloaded, read = load("california"), load(str(data_folder / "cal_housing.data.gz"))
    np.testing.assert_allclose(downloaded.X, read.X, atol=1e-6)
    np.testing.assert_allclose(downloaded.y, read.y, atol=1e-6)
    assert abs(read.X).max() == 5
