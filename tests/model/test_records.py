"""One record skips the reader, and must predict as a row of a table does."""

import random
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import reshuffle as rs
from reshuffle.data.encode import terms
from reshuffle.data.read.cells import Cells
from reshuffle.model.model import Model

GAPS = [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, "", " N/A"]
CELLS = {
    "size": [3, 2.5, "4.25", np.int8(7), np.float32(0.1), *GAPS],
    "day": [
        *("2024-02-01", "2024-02-01T09:30Z", date(2024, 2, 1), datetime(2024, 2, 1, 9, 30)),
        *(pd.Timestamp("2024-02-01 09:00", tz="Asia/Tokyo"), np.datetime64("2024-02-01T09:30:00")),
        *(pd.Period("2024-02-01", "W"), *GAPS),
    ],
    "wait": [timedelta(hours=3), pd.Timedelta(90, "s"), *GAPS],
    "open": [True, np.False_, "TRUE", *GAPS],
    "user": [7, "007", 7.0, np.int64(12), " U\u00e9  5", "u\u00e9 5", "new", *GAPS],
    "note": ["Good, good caf\u00e9!", "it\u2019s $5 \u597d\u5403", "unheard of", "...", 5, *GAPS],
    "years": [1, 0.5, "2", np.float32(3)],
}


@pytest.fixture(scope="module")
def encoder():
    n = 10_100
    table = {
        "size": np.resize([1.5, 2, 9, np.nan], n),
        "day": np.datetime64("2024-01-01") + (np.arange(n) % 90).astype("m8[D]"),
        "wait": pd.to_timedelta(np.arange(n), "s"),
        "open": np.resize([True, False], n),
        "user": ["u\u00e9 5", None, *map(str, range(n - 2))],
        "note": np.resize(["good caf\u00e9!", "it's $5", "\u597d\u5403 good good"], n),
        "years": np.resize([1, 0.5], n),
        "claims": np.resize([0, 1, 3], n),
    }
    roles = {"categorical": "user", "text": "note", "exposure": "years", "loss": "poisson"}
    return rs.data.read(table, missing="unknown", **roles).encoder


def predicted(model, data, **hints):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        return model.predict(data, **hints)[0], [str(note.message) for note in notes]


@pytest.mark.parametrize("hidden", [[], [3]])
def test_usual_records_skip_the_reader_and_agree_with_it(encoder, hidden, rng):
    shapes = zip([encoder.width, *hidden], [*hidden, 1], strict=True)
    layers = [(rng.normal(size=shape) / 3, np.ones(shape[1])) for shape in shapes]
    model = Model(encoder, layers, link="log")
    for k in range(max(map(len, CELLS.values()))):
        record = {name: cells[k % len(cells)] for name, cells in CELLS.items()}
        assert encoder.transform_record(record)
        value, notes = predicted(model, record, header=None)  # a hint calls for the reader
        assert predicted(model, record) == (pytest.approx(value, rel=1e-9), notes)


def test_marks_of_gaps_and_bad_exposures_are_left_to_the_reader(encoder):
    record = {name: cells[0] for name, cells in CELLS.items()}
    for changed in {"user": "Unknown"}, {"open": "unknown"}, {"years": 0}, {"years": None}:
        assert encoder.transform_record(record | changed) is None


def test_one_cell_has_the_terms_that_it_has_in_a_column():
    draw = random.Random(0)
    usual = "aB 007.,'_-!$\t\n\v\x1f\x85\xa0\u0301\u0130\u03a3\u0e01\u0e34\u2764\ufe0f\u304c\u597d"
    alphabet = [*usual * 30, *map(chr, draw.sample(range(0x4000), 600)), "\U0001f600"]
    cells = ["".join(draw.choices(alphabet, k=draw.randrange(12))) for _ in range(2000)]
    column = Cells(pa.array(cells))
    (words,) = terms.words_and_pairs(column)
    found = np.array(words.distinct.to_pylist(), object)[words.places]
    for row, cell in enumerate(cells):
        assert terms.words_and_pairs_of(cell) == found[words.cells == row].tolist()
    (levels,) = terms.categories(column)
    assert list(map(terms.category_of, cells)) == levels.distinct.take(levels.places).to_pylist()
