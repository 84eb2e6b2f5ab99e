import gzip
import itertools
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from scipy import sparse, stats

import reshuffle as rs
from reshuffle.data.encode.encoder import Encoded
from reshuffle.data.store import scatter
from reshuffle.data.store.files import RowFiles
from tests.data.sorted_files import assert_optimal, in_memory, table, write_libsvm


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """For each kind of file, a store of many buffers, and the same file in memory."""
    folder = tmp_path_factory.mktemp("sorted")
    table(6000).to_parquet(folder / "dense")
    write_libsvm(folder / "sparse", 6000, 200)
    roles = {"dense": {"weights": "weight"}, "sparse": {}}
    return {
        kind: (rs.data.open(folder / kind, memory="1MB", **r), rs.data.read(folder / kind, **r))
        for kind, r in roles.items()
    }


@pytest.fixture(params=["dense", "sparse"])
def store(request, opened):
    return opened[request.param][0]


def contents(store):
    """The rows in their stored order: features, targets and weights."""
    parts = store.reduce(lambda block: [deepcopy((block.matrix(), block.y, block.weights))])
    X, y, weights = zip(*parts, strict=True)
    X = np.vstack(X) if store.dense else sparse.vstack(X, "csr")
    return X, np.concatenate(y), np.concatenate(weights) if len(weights[0]) else None


def by_rows(X, y):
    rows = np.column_stack([X.toarray() if sparse.issparse(X) else X, y])
    return rows[np.lexsort(rows.round(6).T)]


@pytest.mark.parametrize("form", ["csv", "gzip", "folder", "categories", "frame"])
def test_a_store_holds_each_row_of_any_source_once(tmp_path, form):
    frame, path = table(1500, columns=3), tmp_path / "data"
    frame.loc[::7, "x0"] = frame.loc[::11, "y"] = None
    frame.insert(0, "town", [f"t{i % (90 if form == 'categories' else 3)}" for i in range(1500)])
    text = frame.to_csv(index=False).encode()
    if form == "folder":
        path.mkdir()
        for label, part in frame.groupby("y"):
            part.to_csv(path / f"{label}.csv", index=False)
    else:
        path.write_bytes(gzip.compress(text) if form == "gzip" else text)
    source = frame if form == "frame" else path
    store, data = rs.data.open(source, memory="1MB"), rs.data.read(source)
    assert store.dense == (form != "categories")
    assert (store.n, store.classes, store.notes) == (len(data.y), data.classes, data.notes)
    np.testing.assert_allclose(by_rows(*contents(store)[:2]), by_rows(data.X, data.y), atol=1e-12)


def test_every_stretch_of_a_sorted_file_gets_its_share_of_each_class(store):
    y = contents(store)[1]
    assert np.abs(y.reshape(20, -1).mean(axis=1) - y.mean()).max() < 0.12


def test_the_shuffle_on_disk_is_uniform_through_several_levels(tmp_path, rng):
    home, seen = RowFiles(tmp_path, 1, dense=True, vectors=["y"]), Counter()
    rows = Encoded(np.zeros((3, 1)), {"y": np.arange(3.0)})
    out = home.beneath("out")
    for _ in range(300):
        scatter._shuffle([rows], 2, home, out, 32, rng)  # only two rows fit at a time
    seen.update(map(tuple, out.read(range(out.n)).vectors["y"].reshape(-1, 3)))
    assert seen.keys() == set(itertools.permutations(range(3)))
    assert stats.chisquare(list(seen.values())).pvalue > 0.01


@pytest.mark.parametrize(
    ("kind", "loss", "l2", "l1"),
    [
        ("dense", "logistic", 1e-4, 0),
        ("sparse", "squared", 1e-4, 1e-4),
        *(
            pytest.param(kind, *settings, marks=pytest.mark.slow)
            for kind in ("dense", "sparse")
            # Sparse, the first has more non-zeros than a square of this budget has rows.
            for settings in [("logistic", 0, 1e-4), ("hinge", 1e-2, 0), ("multinomial", 1e-3, 0)]
        ),
    ],
)
def test_a_store_reaches_the_optimum_in_memory(opened, kind, loss, l2, l1):
    store, data = opened[kind]
    settings = {"loss": loss, "l2": l2, "l1": l1}
    assert_optimal(rs.solve(rs.Linear(store, **settings)), in_memory(data, **settings))


def test_a_small_hessian_is_written_out_under_the_least_budget(tmp_path):
    path, settings = write_libsvm(tmp_path / "wide", 400, 200), {"loss": "hinge", "l2": 1e-4}
    fit = rs.solve(rs.Linear(rs.data.open(path, memory="1MB"), **settings))
    assert fit.method == "newton"
    assert_optimal(fit, in_memory(rs.data.read(path), **settings))


@pytest.mark.slow
def test_l1_on_a_store_finds_more_non_zeros_than_a_hessian_may_have_rows(tmp_path):
    path, settings = write_libsvm(tmp_path / "wide", 3000, 900), {"l2": 1e-4, "l1": 1e-5}
    fit = rs.solve(rs.Linear(rs.data.open(path, memory="1MB"), **settings))
    assert np.count_nonzero(fit.w) > 800
    assert_optimal(fit, in_memory(rs.data.read(path), **settings))


@pytest.mark.parametrize(
    ("order", "batch"),
    [
        ("reshuffle", 1),
        pytest.param("reshuffle", 7, marks=pytest.mark.slow),
        pytest.param("reshuffle", 5000, marks=pytest.mark.slow),
        ("once", 1),
        ("flipflop", 1),
        ("incremental", 1),
        ("replacement", 1),
        (rs.orders.Block(10, 100), 1),
    ],
)
def test_sgd_on_a_store_is_sgd_in_memory_along_the_same_indices(store, order, batch):
    X, y, weights = contents(store)
    problem, reference = rs.Linear(store, l2=0.01), rs.Linear(X, y, l2=0.01, weights=weights)
    visits = problem.arrange(rs.orders.resolve(order)).stack(store.n, 3, range(2))
    options = {"schedule": 0.01, "epochs": 2, "batch_size": batch, "seed": 3}
    expected = rs.solve(reference, order=visits.__getitem__, **options).w
    np.testing.assert_allclose(rs.solve(problem, order=order, **options).w, expected, atol=1e-12)
    if order != "replacement":
        assert (np.sort(visits) == np.arange(store.n)).all()
    assert (visits[0] == visits[1]).all() == (order in ("once", "incremental"))
    assert (visits[0] == visits[1, ::-1]).all() == (order == "flipflop")


@pytest.mark.parametrize("order", ["reshuffle", "once", "flipflop", "incremental"])
def test_an_epoch_reads_each_row_at_most_once_and_in_the_background(store, order, monkeypatch):
    load, loaded = RowFiles.load, []

    def counting(files, rows, *buffer):
        if threading.current_thread() is not threading.main_thread():
            loaded.append(len(rows))
        load(files, rows, *buffer)

    monkeypatch.setattr(RowFiles, "load", counting)
    rs.solve(rs.Linear(store), order=order, schedule=0.01, epochs=2)
    assert 1.3 * store.n < sum(loaded) <= 2 * store.n


@pytest.mark.slow
def test_a_network_on_a_store_is_the_network_in_memory(opened):
    store = opened["dense"][0]
    X, y, weights = contents(store)
    settings = {"hidden": (8,), "loss": "multinomial"}
    options = {"order": "incremental", "schedule": 0.01, "epochs": 1}
    network, reference = rs.MLP(store, **settings), rs.MLP(X, y, weights=weights, **settings)
    run, expected = rs.solve(network, **options), rs.solve(reference, **options)
    np.testing.assert_allclose(run.w, expected.w, atol=1e-5)
    assert run.value == pytest.approx(expected.value)
    assert rs.solve(network, epochs=3).value < 0.8 * network.value(network.initial())


def test_threads_may_share_a_problem(store):
    problem = rs.Linear(store)

    def fit(seed):
        return rs.solve(problem, schedule=0.01, epochs=2, seed=seed).w

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(fit, range(3))), list(map(fit, range(3))))


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"schedule": 0.01, "epochs": 4}, marks=pytest.mark.slow)]
)
def test_a_checkpoint_resumes_with_the_same_bits_on_a_rebuilt_store(tmp_path, options):
    table(3000).to_parquet(path := tmp_path / "data")

    def fit(**more):
        with rs.data.open(path, memory="1MB") as store:
            return rs.solve(rs.Linear(store, loss="logistic", l2=1e-4), **options, **more)

    seen = []
    assert fit(checkpoint=tmp_path / "saved", callback=lambda state: True).epochs == 1
    resumed = fit(checkpoint=tmp_path / "saved", callback=lambda state: seen.append(state.epoch))
    assert seen[0] == 2
    assert resumed.w.tobytes() == fit().w.tobytes()


@pytest.mark.slow
def test_the_arrays_of_reading_and_fitting_stay_within_the_budget(tmp_path, opened):
    table(40_000, columns=30).to_parquet(path := tmp_path / "data")  # 10MB as a matrix
    rs.solve(rs.Linear(opened["dense"][0], loss="logistic", l2=1e-4))  # compiles
    tracemalloc.start()
    try:
        fit = rs.solve(rs.Linear(rs.data.open(path, memory="2MB"), loss="logistic", l2=1e-4))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.status == "converged"
    assert peak < 4e6


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda store: rs.Linear(store, "logistic"), "leave out y"),
        (lambda store: rs.MLP(store, weights=[1]), "leave out weights"),
        (lambda store: rs.MLP(store, hidden=(300, 100)), "too small for a model of 33,501"),
        (lambda store: rs.solve(rs.Linear(store), method="saga"), "not in memory"),
        (lambda store: rs.solve(rs.Linear(store), order="grab", schedule=0.1), "not in memory"),
        (lambda _: rs.Linear(rs.data.open("diabetes"), loss="hinge"), "task='classification'"),
        (lambda _: rs.Linear(rs.data.open(table(99, classes=3))), "has 3 classes"),
    ],
)
def test_what_a_store_cannot_do_is_refused(opened, attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt(opened["dense"][0])
