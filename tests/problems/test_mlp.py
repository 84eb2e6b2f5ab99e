import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_diabetes

import reshuffle as rs
from reshuffle import MLP

ACTIVATIONS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "identity": lambda z: z,
}


class Twin:
    """The same network and loss, by PyTorch's autograd."""

    def __init__(self, problem, w, X, y, weights):
        self.problem = problem
        self.layers = [
            [torch.tensor(part, dtype=torch.float64, requires_grad=True) for part in layer]
            for layer in problem.unpack(w)
        ]
        self.parameters = [part for layer in self.layers for part in layer]
        self.X = torch.tensor(X.toarray() if sparse.issparse(X) else X, dtype=torch.float64)
        self.y, self.weights = torch.tensor(y), torch.tensor(weights / weights.mean())

    def outputs(self, rows):
        units = self.X[rows]
        for k, (W, b) in enumerate(self.layers):
            units = (ACTIVATIONS[self.problem.activation](units) if k else units) @ W + b
        return units

    def value(self, rows):
        if self.problem.loss == "squared":
            losses = (self.outputs(rows) - self.y[rows]).square().sum(axis=1) / 2
        else:
            losses = torch.nn.CrossEntropyLoss(reduction="none")(self.outputs(rows), self.y[rows])
        penalty = sum(W.square().sum() for W, _ in self.layers)
        return (self.weights[rows] * losses).mean() + self.problem.l2 / 2 * penalty

    def gradient(self, rows):
        return flat(torch.autograd.grad(self.value(rows), self.parameters))

    def descend(self, indices, steps, batch, optimizer=torch.optim.SGD):
        optimizer = optimizer(self.parameters)
        for order, sizes in zip(indices, steps, strict=True):
            for turn, step in enumerate(sizes):
                optimizer.param_groups[0]["lr"] = step
                optimizer.zero_grad()
                rows = order[turn * batch : (turn + 1) * batch]
                (self.value(rows) * len(rows) / batch).backward()
                optimizer.step()
        return flat(self.parameters)


def flat(tensors):
    return torch.cat([tensor.detach().ravel() for tensor in tensors]).numpy()


def pair(rng, widths, n=19, form="sparse", loss="squared", filled=0.7, **options):
    """A random problem, its starting point and its twin.

    Dense ones are in float32 and sparse ones in float64, since each combination is compiled anew.
    """
    X = rng.normal(size=(n, widths[0])) * (rng.random((n, widths[0])) < filled)
    dtype = "float64" if form == "sparse" else "float32"
    X = sparse.csr_array(X) if form == "sparse" else X.astype(np.float32)
    if loss == "squared":
        y = rng.normal(size=(n, widths[-1]))
    else:
        options["classes"] = np.arange(widths[-1] + 1)
        y = rng.choice(options["classes"], n)
    weights = rng.uniform(0, 2, n)
    problem = MLP(X, y, widths[1:-1], loss=loss, dtype=dtype, weights=weights, **options)
    w = problem.initial(1)
    return problem, w, Twin(problem, w, X, y, weights)


def course(rng, n, batch=1, epochs=2, step=0.03):
    indices = np.array([rng.permutation(n) for _ in range(epochs)])
    return indices, rng.uniform(step / 2, step, (epochs, -(-n // batch))), batch


networks = given(
    seed=st.integers(0, 2**32),
    widths=st.lists(st.sampled_from([1, 2, 3, 7, 8, 15, 16, 17, 33, 70]), min_size=2, max_size=5),
    options=st.fixed_dictionaries(
        {
            "activation": st.sampled_from(list(ACTIVATIONS)),
            "loss": st.sampled_from(["squared", "multinomial"]),
            "filled": st.sampled_from([0.05, 0.7]),
            "l2": st.sampled_from([0.0, 0.3]),
        }
    ),
)
slow = pytest.mark.slow
few = settings(max_examples=15)


def cases(batches, quick_if_sparse=()):
    """Each loop is compiled anew for sparse rows, so most of those cases are slow."""
    in_float32 = [("dense", 2e-5, batch) for batch in batches]
    in_float64 = [
        pytest.param("sparse", 1e-12, batch, marks=() if batch in quick_if_sparse else slow)
        for batch in batches
    ]
    return pytest.mark.parametrize(("form", "tolerance", "batch"), in_float32 + in_float64)


def follow(problem, method, w, indices, steps, batch):
    run = rs.methods.Run(problem, w, batch)
    method.start(run)
    method.advance(run, indices, steps)


@cases([1, 4, 17, 50])
@few
@networks
def test_iterates_equal_pytorch(form, tolerance, batch, seed, widths, options):
    rng = np.random.default_rng(seed)
    problem, w, twin = pair(rng, widths, n=max(19, 2 * batch + 1), form=form, **options)
    updates = course(rng, problem.n, batch, step=0.01)
    problem.descend(w, *updates)
    np.testing.assert_allclose(w, twin.descend(*updates), rtol=0, atol=tolerance)


@cases([1, 3, 35, 46], quick_if_sparse=[3, 35, 46])
@few
@networks
def test_adams_iterates_equal_pytorch(form, tolerance, batch, seed, widths, options):
    rng = np.random.default_rng(seed)
    problem, w, twin = pair(rng, widths, n=max(19, 2 * batch + 1), form=form, **options)
    updates = course(rng, problem.n, batch, step=0.003)
    follow(problem, rs.methods.Adam(epsilon=1e-4), w, *updates)
    expected = twin.descend(*updates, partial(torch.optim.Adam, eps=1e-4))
    np.testing.assert_allclose(w, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("batch", [199, 256, pytest.param(300, marks=slow)])
def test_deep_products_and_batches_of_several_slabs_equal_pytorch(rng, batch):
    problem, w, twin = pair(rng, [331, 176, 170, 2], n=601, form="dense", l2=0.01)
    updates = course(rng, problem.n, batch, epochs=1, step=0.1)
    problem.descend(w, *updates)
    np.testing.assert_allclose(w, twin.descend(*updates), rtol=0, atol=2e-5)


@pytest.mark.parametrize("batch", [5, 64, 131])
@pytest.mark.parametrize("width", [84, 128, 300])
def test_gradients_that_skip_zeros_equal_pytorch(rng, width, batch):
    settings = {"form": "dense", "loss": "multinomial", "filled": 0.15}
    problem, w, twin = pair(rng, [30, width, width, 84], n=2 * batch + 1, **settings)
    updates = course(rng, problem.n, batch, epochs=1, step=0.1)
    follow(problem, rs.methods.Adam(epsilon=0.01), w, *updates)
    expected = twin.descend(*updates, partial(torch.optim.Adam, eps=0.01))
    np.testing.assert_allclose(w, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("hidden", [(), (20, 1, 7)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_grab_balances_the_true_gradients_wherever_calls_end(rng, hidden, outputs):
    problem, w, _ = pair(rng, [5, *hidden, outputs], n=21, form="dense", activation="tanh")
    fused, plain = (rs.orders.GraB().start(problem.n, w) for _ in range(2))
    run, visit = rs.methods.Run(problem, w.copy(), observer=fused), rng.permutation(problem.n)
    for part in np.split(visit, [3, 4, 10]):
        rs.methods.SGD().advance(run, part, np.full(len(part), 0.05))
    for i in visit:
        plain.observe(i, w, g := problem.gradient(w, i))
        w -= 0.05 * g
    np.testing.assert_array_equal(fused.upcoming, plain.upcoming)
    np.testing.assert_allclose(fused.total, plain.total, atol=1e-4)
    np.testing.assert_allclose(run.w, w, atol=1e-5)


class AdaGradRule(NamedTuple):
    squares: np.ndarray
    coordinatewise = True

    def update(self, w, g, step):
        for j in rs.methods.coordinates(w):
            self.squares[j] += g[j] ** 2
            w[j] -= step * g[j] / np.sqrt(self.squares[j])
        if step > 1:
            raise ValueError("too long a step")


class Normalised(NamedTuple):
    def update(self, w, g, step):
        squares = 0.0
        for j in rs.methods.coordinates(w):
            squares += g[j] ** 2
        for j in rs.methods.coordinates(w):
            w[j] -= step * g[j] / np.sqrt(squares)


class Noisy(NamedTuple):
    def update(self, w, g, step):
        for j in rs.methods.coordinates(w):
            w[j] -= step * g[j] + np.random.standard_normal()  # noqa: NPY002


def flushes_denormals():
    return np.float64(1e-308) / 4 == 0


@pytest.mark.parametrize("batch", [pytest.param(1, marks=slow), 17])
def test_a_users_rule_is_fused_and_may_raise(rng, batch):
    problem, w, twin = pair(rng, [5, 21, 3], form="dense")
    rule, (indices, steps, _) = AdaGradRule(np.full_like(w, 0.1)), course(rng, problem.n, batch)
    advance = problem.fused_loop(rule, None, w, batch)
    advance(indices, steps)
    optimizer = partial(torch.optim.Adagrad, initial_accumulator_value=0.1)
    np.testing.assert_allclose(w, twin.descend(indices, steps, batch, optimizer), atol=2e-5)
    with pytest.raises(ValueError, match="too long"):
        advance(indices, steps + 1)
    assert not flushes_denormals()


def test_rules_that_need_the_whole_gradient_are_not_fused(rng):
    problem, w, _ = pair(rng, [5, 21, 3], form="dense")
    longer = np.ones(len(w) + 1, w.dtype)
    for rule in Normalised(), Noisy(), AdaGradRule(w), AdaGradRule(longer):
        assert problem.fused_loop(rule, None, w, 17) is None


@pytest.mark.parametrize("flushing", [False, True])
def test_the_callers_floating_point_flags_are_kept(rng, flushing):
    problem, w, _ = pair(rng, [5, 21, 3], form="dense")
    torch.set_flush_denormal(flushing)
    try:
        for batch in 1, 17:
            follow(problem, rs.methods.Adam(), w, *course(rng, problem.n, batch))
        problem.value(w), problem.gradient(w)
        assert flushes_denormals() == flushing
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("form", "tolerance"), [("dense", 1e-5), pytest.param("sparse", 1e-13, marks=slow)]
)
@few
@networks
def test_values_and_gradients_equal_pytorch(form, tolerance, seed, widths, options):
    problem, w, twin = pair(np.random.default_rng(seed), widths, n=300, form=form, **options)
    every = slice(None)
    assert problem.value(w) == pytest.approx(twin.value(every).item(), rel=10 * tolerance)
    np.testing.assert_allclose(problem.gradient(w), twin.gradient(every), atol=tolerance)
    np.testing.assert_allclose(problem.gradient(w, 5), twin.gradient([5]), atol=tolerance)


@slow
@pytest.mark.parametrize("decay", [0.5, 1.0, 1.5])
def test_a_penalty_may_take_most_or_all_of_the_weights_in_a_step(rng, decay):
    problem, w, twin = pair(rng, [3, 9, 2], n=40, l2=decay * 16)
    updates = np.arange(40)[None], np.full((1, 40), 1 / 16), 1
    problem.descend(w, *updates)
    np.testing.assert_allclose(w, twin.descend(*updates), atol=1e-13)


@pytest.mark.parametrize("batch", [1, 4, 17])
def test_bits_do_not_depend_on_how_many_epochs_share_a_call(rng, batch):
    problem, together, _ = pair(rng, [5, 40, 20, 2], form="dense", l2=0.01)
    apart = together.copy()
    indices, steps, _ = course(rng, problem.n, batch, epochs=3)
    problem.descend(together, indices, steps, batch)
    for epoch in range(3):
        problem.descend(apart, indices[[epoch]], steps[[epoch]], batch)
    np.testing.assert_array_equal(together, apart)


@pytest.mark.parametrize("batch", [1, 4, 17])
def test_threads_can_share_a_problem(rng, batch):
    problem, _, _ = pair(rng, [5, 40, 20, 2], n=200, form="dense")
    updates = course(rng, problem.n, batch, epochs=20)

    def train(seed):
        w = problem.initial(seed)
        problem.descend(w, *updates)
        return w

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(train, range(4))), [*map(train, range(4))])


@pytest.mark.parametrize("batch", [1, 4, 17])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_spreads_to_the_last_bias(rng, activation, batch):
    problem, w, _ = pair(rng, [3, 17, 5, 1], form="dense", activation=activation)
    w[0] = np.nan
    assert np.isnan(problem.unchecked_value(w))
    problem.descend(w, *course(rng, problem.n, batch))
    assert np.isnan(w[-1])


@slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are processors of x86")
@pytest.mark.parametrize("processor", ["haswell", "x86-64"])
def test_narrower_registers_give_the_same_iterates(processor, tmp_path):
    """AVX2, and the 16 bytes that SSE shares with NEON."""
    chosen = "(iterates_equal_pytorch and sparse) or skip_zeros or mostly_idle"
    environment = {**os.environ, "NUMBA_CPU_NAME": processor, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen]
    subprocess.run(command, env=environment, check=True)


@slow
def test_the_papers_network_reaches_a_global_minimum_on_diabetes():
    X, y = ((a - a.mean(axis=0)) / a.std(axis=0) for a in load_diabetes(return_X_y=True))
    network = MLP(X.astype(np.float32), y, hidden=(300, 100))
    run = rs.solve(network, order="reshuffle", schedule=0.005, epochs=2000)
    assert run.value < 1e-8
    np.testing.assert_allclose(network.predict(run.w, X), y, atol=1e-3)


@pytest.mark.parametrize("batch", [1, 17])
def test_too_long_a_step_is_reported_as_divergence(rng, batch):
    problem, _, _ = pair(rng, [3, 17, 5, 1], form="dense")
    with pytest.warns(rs.errors.DivergenceWarning):
        run = rs.solve(problem, schedule=1e6, batch_size=batch)
    assert run.status == "diverged"
    assert np.isfinite(run.w).all()


@slow
def test_large_batches_of_very_sparse_rows_equal_pytorch(rng):
    X = sparse.random_array((50, 2000), density=0.001, format="csr", random_state=rng)
    y = rng.normal(size=(50, 1))
    problem = MLP(X, y, hidden=(9,), l2=0.1, dtype="float64")
    w, updates = problem.initial(), course(rng, 50, batch=20)
    expected = Twin(problem, w, X, y, np.ones(50)).descend(*updates)
    problem.descend(w, *updates)
    np.testing.assert_allclose(w, expected, atol=1e-13)


@cases([33, 130])
@pytest.mark.parametrize("widths", [[5, 170, 131, 97, 2], [70, 128, 333, 40], [3, 200, 100, 1]])
def test_layers_that_are_mostly_idle_equal_pytorch(rng, form, tolerance, batch, widths):
    """With a fifth of the units live, all three products skip the zeros."""
    problem, w, twin = pair(rng, widths, n=2 * batch + 7, form=form)
    units = twin.X.numpy()
    for (W, b), (_, twin_b) in zip(problem.layer_views(w)[:-1], twin.layers, strict=False):
        b[:] = 1e-3 - np.quantile(units @ W, 0.8)  # so that no unit lies on the kink
        twin_b.data[:] = torch.tensor(b)
        units = np.maximum(units @ W + b, 0)
    assert problem.value(w) == pytest.approx(twin.value(np.arange(problem.n)).item(), rel=1e-5)
    plan = course(rng, problem.n, batch)
    problem.descend(w, *plan)
    np.testing.assert_allclose(w, twin.descend(*plan), atol=tolerance)


LOSSES_OF_A_MARGIN = {
    "tweedie:1.5": lambda z, y: 2 * (z / 2).exp() + 2 * y * (-z / 2).exp() - 4 * y.sqrt(),
    "quantile:0.8": lambda z, y: torch.maximum(0.8 * (y - z), 0.2 * (z - y)),
    "logistic": lambda z, y: torch.nn.functional.softplus((1 - 2 * y) * z),
}


@pytest.mark.parametrize(
    ("loss", "batch"),
    [
        ("tweedie:1.5", 17),
        *(pytest.param(loss, batch, marks=slow) for loss in LOSSES_OF_A_MARGIN for batch in (1, 9)),
    ],
)
def test_a_loss_of_the_margin_with_offsets_equals_pytorch(rng, loss, batch):
    X = rng.standard_normal((40, 3), np.float32)
    y, offset, weights = rng.integers(2, size=40), rng.normal(size=40), rng.uniform(0, 2, 40)
    problem = MLP(X, y, (7,), loss=loss, weights=weights, offset=offset)
    w = problem.initial()
    twin = Twin(problem, w, X, 1.0 * y, weights)

    def value(rows):
        z = twin.outputs(rows)[:, 0] + torch.tensor(offset[rows])
        return (twin.weights[rows] * LOSSES_OF_A_MARGIN[loss](z, twin.y[rows])).mean()

    twin.value = value
    assert problem.value(w) == pytest.approx(value(np.arange(40)).item(), rel=1e-5)
    plan = course(rng, 40, batch)
    follow(problem, rs.methods.SGD(), w, *plan)
    np.testing.assert_allclose(w, twin.descend(*plan), atol=2e-5)


def test_the_best_constant_is_a_rate_or_a_quantile(rng):
    y, years = rng.poisson(3, 101), rng.uniform(1, 9, 101)
    counts = MLP(np.ones((101, 1)), y, loss="poisson", offset=np.log(years), dtype="float32")
    assert np.exp(counts.best_constant) == pytest.approx(y.sum() / years.sum())
    median = MLP(np.ones((101, 1)), 1e9 * years, loss="quantile:0.5")
    assert median.best_constant == pytest.approx(1e9 * np.median(years))


def test_predictions_take_the_shape_and_labels_of_y(rng):
    X = rng.normal(size=(6, 3))
    for y in X[:, 0], X[:, :1], X[:, :2]:
        problem = MLP(X, y, hidden=())
        [(W, b)] = problem.unpack(problem.initial())
        expected = (X @ W + b).reshape(y.shape)
        np.testing.assert_allclose(problem.predict(problem.initial(), X), expected, atol=1e-6)
    problem = MLP(X, list("cacaca"), hidden=(), loss="multinomial", classes=list("cba"))
    w = problem.pack([(np.eye(3), np.zeros(3))])
    assert problem.predict(w, sparse.eye(3)).tolist() == ["a", "b", "c"]


def test_pack_undoes_unpack_and_the_start_is_pytorchs(rng):
    problem, w, _ = pair(rng, [100, 400, 300])
    layers = problem.unpack(w)
    assert [(W.shape, b.shape) for W, b in layers] == [((100, 400), (400,)), ((400, 300), (300,))]
    np.testing.assert_array_equal(problem.pack(layers), w)
    for layer, bound in zip(layers, [1 / 10, 1 / 20], strict=True):
        for part in layer:
            assert -bound <= part.min() < -0.9 * bound < 0.9 * bound < part.max() <= bound
    assert not np.array_equal(problem.initial(2), w)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_x_is_not_copied(precision):
    X = np.ones((4, 3), precision)
    assert np.shares_memory(MLP(X, np.ones(4))._blocks.whole.rows.values, X)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y": [1.0, 2.0]}, "y must"),
        ({"y": [1.0, np.nan, 2.0]}, "NaN"),
        ({"y": [1.0, np.nan, 2.0], "loss": "multinomial"}, "NaN"),
        ({"y": [1, 1, 1], "loss": "multinomial"}, "two"),
        ({"loss": "multinomial", "classes": [0, 1]}, "label 2"),
        ({"classes": [0, 1, 2]}, "multinomial"),
        ({"hidden": (4, 0)}, "hidden"),
        ({"hidden": (2.5,)}, "hidden"),
        ({"activation": "swish"}, "activation"),
        ({"loss": "hinge"}, "two classes"),
        ({"loss": "cubic"}, "loss"),
        ({"loss": "gamma"}, "positive"),
        ({"loss": "poisson", "y": np.eye(3)}, "y must"),
        ({"loss": "multinomial", "offset": [0, 0, 0]}, "offset"),
        ({"offset": [0, 0]}, "offset"),
        ({"l2": -1}, "l2"),
        ({"dtype": "float16"}, "dtype"),
        ({"weights": [1, -1, 1]}, "weights"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        MLP(**{"X": np.eye(3), "y": [0, 1, 2], **options})


def test_layers_and_rows_of_the_wrong_shape_are_refused():
    problem = MLP(np.eye(3), [0, 1, 2], hidden=(2,))
    with pytest.raises(ValueError, match="shapes"):
        problem.pack([(W.T, b) for W, b in problem.unpack(problem.initial())])
    with pytest.raises(ValueError, match="3 columns"):
        problem.predict(problem.initial(), np.eye(2))


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_small_and_large_tables_are_valued_alike(rng, monkeypatch, activation, loss):
    X = rng.normal(5, 3, (150, 6))
    network = rs.MLP(X, X[:, :3].argmax(axis=1), (64, 48), activation, loss).standardised[1]
    w = network.initial()
    by_numpy = network.loss_and_score(w)
    monkeypatch.setattr("reshuffle.problems.mlp._SMALL_PASS", 0)
    assert network.loss_and_score(w) == pytest.approx(by_numpy, rel=1e-5)
