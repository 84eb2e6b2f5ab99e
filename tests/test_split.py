"""The one split: fair shares, copies on one side, and the same result in any order or pieces."""

import numpy as np
import pytest
from scipy import sparse

from reshuffle._split import Marks, Scan, Split, held_out
from reshuffle._split.copies import matrix_keys
from reshuffle._split.tally import Tally, in_order


def sides(X, y, held, pieces=1, seed=0, classes=False, times=None, groups=None):
    """For each fold, the masks of the rows that it trains on and holds out."""
    strata = y.astype(int) + 1 if classes else np.ones(len(y), int)
    marks = Marks(matrix_keys(X, y), strata, times, groups)
    cuts = np.array_split(np.arange(len(y)), pieces)
    scan = Scan(
        lambda visit: [visit(marks.take(rows)) for rows in cuts],
        lambda visit: [visit(X[rows]) for rows in cuts],
        X.shape[1],
    )
    split = Split(scan, held, seed)
    codes = np.concatenate(scan.marks(split.coder()))
    return [(train[codes], test[codes]) for train, test in split.sides]


def test_each_class_is_dealt_evenly_and_a_lone_row_never(rng):
    y = rng.permutation(np.repeat([0, 1, 2, 3], [53, 3, 1, 22]))
    X = rng.standard_normal((79, 2))
    folds = sides(X, y, 5, classes=True)
    table = np.array([np.bincount(y[test], minlength=4) for _, test in folds])
    assert table.sum(axis=0).tolist() == [53, 3, 0, 22]
    assert np.ptp(table, axis=0).max() == np.ptp(table.sum(axis=1)) == 1
    assert all((train == ~test).all() for train, test in folds)
    assert (folds[0][1] != sides(X, y, 5, classes=True, seed=1)[0][1]).any()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_share_of_each_class_spares_rare_and_weightless_rows(rng, share):
    counts = np.array([200, 31, 5, 4, 1])
    y = np.append(np.repeat(np.arange(5), counts), [0] * 9)
    weights = 1.0 * (np.arange(250) < 241)
    held = held_out(rng.standard_normal((250, 3)), y, weights, share, 0, classes=True)
    given_up = np.bincount(y[held], minlength=5)
    assert weights[held].all() and (given_up < counts).all()
    assert (abs(given_up - share * counts * (counts >= 5)) <= 1).all()


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array, np.float32])
def test_copies_go_where_their_original_goes(rng, form):
    X = 1.0 * (rng.random((200, 60)) < 0.4)
    y = 1 * (rng.random(200) < 0.2)
    rows = rng.permutation(np.repeat(np.arange(200), np.where(y, rng.integers(1, 9, 200), 1)))
    once = held_out(X, y, None, 0.2, 0, classes=True)
    assert (held_out(form(X[rows]), y[rows], None, 0.2, 0, classes=True) == once[rows]).all()


@pytest.mark.parametrize("kind", ["few values", "shops", "one common row", "two targets"])
def test_rows_that_repeat_by_chance_are_on_both_sides(rng, kind):
    if kind == "few values":
        cells = rng.integers(3, size=(2000, 3))
        X, y = np.eye(3)[cells].reshape(2000, -1), cells.sum(axis=1) % 2
    elif kind == "shops":
        X, y = rng.standard_normal((20, 5))[rng.integers(20, size=2000)], rng.integers(2, size=2000)
    else:
        X = rng.standard_normal((2000, 5)) * (np.arange(2000) >= 160)[:, None]
        y = X[:, 0] + (np.arange(2000) % 2 if kind == "two targets" else 0)
        X[200:400], y[200:400] = X[400:600], y[400:600]
    held = held_out(X, y, None, 0.2, 0, classes=False)
    assert abs(held.sum() - 400) < 20
    assert 0 < held[(X[0] == X).all(axis=1) & (y == y[0])].mean() < 0.5


@pytest.mark.parametrize("values", [3, 10**9])
@pytest.mark.parametrize("n", [500, 30_000])
def test_order_pieces_and_listing_the_table_twice_change_nothing(rng, n, values):
    X = 1.0 * rng.integers(values, size=(n, 3))
    y = rng.integers(2, size=n)
    rows = rng.permutation(np.tile(np.arange(n), 2))
    plain = sides(X, y, 3, classes=True)
    for (_, test), (_, other) in zip(
        plain, sides(X[rows], y[rows], 3, 7, classes=True), strict=True
    ):
        assert abs(test.mean() - 1 / 3) < 0.02
        expected = np.sort(np.tile(matrix_keys(X, y)[test], 2))
        assert (np.sort(matrix_keys(X, y)[rows][other]) == expected).all()


@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.parametrize("with_groups", [False, True])
def test_folds_run_forward_and_keep_groups_apart(rng, with_times, with_groups):
    times, groups = rng.standard_normal(20_000), 1.0 * rng.integers(50, size=20_000)
    times[0] = groups[0] = np.nan
    given = {"times": times if with_times else None, "groups": groups if with_groups else None}
    folds = sides(rng.random((20_000, 1)), rng.random(20_000), 5, 3, **given)
    assert len(folds) == 5
    for train, test in folds:
        share = (0.1 if with_times else 0.2) * (0.2 if with_times and with_groups else 1)
        assert test.mean() == pytest.approx(share, rel=0.2)
        assert (train[0] or test[0]) != (with_times or with_groups)
        assert (times[train].max() < times[test].min()) == with_times
        assert set(groups[train]).isdisjoint(groups[test]) == with_groups


def test_a_tally_is_the_same_in_any_pieces(rng):
    numbers = rng.standard_normal(5000) * 10.0 ** rng.integers(-9, 9, 5000)
    assert (in_order(numbers).argsort() == numbers.argsort()).all()
    whole, pieced = Tally(100), Tally(100)
    whole.add(in_order(numbers))
    for piece in np.array_split(np.sort(numbers), 40):
        pieced.add(in_order(piece))
    assert 50 <= len(whole.words) <= 100 and whole.counts.sum() == 5000
    assert (whole.words == pieced.words).all() and (whole.counts == pieced.counts).all()
