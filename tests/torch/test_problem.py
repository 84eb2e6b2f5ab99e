import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset

import reshuffle as rs
from reshuffle.torch import ModuleProblem, ShuffleLR, ShuffleSampler


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def flat(module):
    return parameters_to_vector(module.parameters()).detach().numpy()


@pytest.mark.parametrize("batch", [1, 4])
def test_solve_equals_a_pytorch_loop_with_the_sampler_and_scheduler(batch):
    module = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(9, 3)).double()
    X, y, loss = torch.randn(10, 2, 4).double(), torch.arange(10) % 3, nn.CrossEntropyLoss()
    schedule, start = rs.schedules.AhnSra(mu=1, L=20), flat(module)
    problem = ModuleProblem(module, loss, X, y)
    run = rs.solve(problem, schedule=schedule, epochs=3, batch_size=batch, seed=5)
    assert_array_equal(flat(module), start)

    loader = DataLoader(TensorDataset(X, y), batch, sampler=ShuffleSampler(10, seed=5))
    optimizer = torch.optim.SGD(module.parameters())
    scheduler = ShuffleLR(optimizer, schedule, len(loader))
    for _ in range(3):
        for x, target in loader:
            optimizer.zero_grad()
            (loss(module(x), target) * len(x) / batch).backward()  # as every row weighs the same
            optimizer.step()
            scheduler.step()
    assert_allclose(run.w, flat(module), atol=1e-13)
    assert run.value == pytest.approx(loss(module(X), y).item())


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_least_squares_by_hand_under_any_reduction_with_flat_targets(rng, reduction):
    X, y, w = rng.normal(size=(1100, 3)), rng.normal(size=1100), rng.normal(size=4)
    problem = ModuleProblem(nn.Linear(3, 1).double(), nn.MSELoss(reduction=reduction), X, y)
    rows = np.column_stack([X, np.ones(1100)])
    residual = rows @ w - y
    with torch.no_grad():
        assert problem.value(w) == pytest.approx(np.mean(residual**2))
        assert_allclose(problem.gradient(w), 2 * residual @ rows / 1100)
        assert_allclose(problem.gradient(w, 7), 2 * residual[7] * rows[7])


class Awkward(nn.Module):
    """Sparse gradients, recurrence, dropout, batch statistics, frozen and unused parameters."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3, sparse=True)
        self.recur = nn.GRU(3, 3, num_layers=2, dropout=0.5, batch_first=True)
        self.head = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2))
        self.head[0].requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, tokens):
        return self.head(self.recur(self.embed(tokens))[0][:, -1])


def test_an_awkward_module_is_a_fixed_function_and_unpacks(rng):
    module, loss = Awkward().double(), nn.CrossEntropyLoss()
    X, y = torch.randint(5, (6, 4)), torch.arange(6) % 2
    problem = ModuleProblem(module, loss, X, y)
    assert problem.dim == len(flat(module)) - 6 and module.training
    w, direction = rng.normal(size=(2, problem.dim))
    slope = (problem.value(w + 1e-6 * direction) - problem.value(w - 1e-6 * direction)) / 2e-6
    assert problem.gradient(w) @ direction == pytest.approx(slope, rel=1e-6)
    state, trained = problem.unpack(w), copy.deepcopy(module).eval()
    problem.value(2 * w)
    trained.load_state_dict(state)
    assert loss(trained(X), y).item() == pytest.approx(problem.value(w))


def test_threads_can_share_a_problem(rng):
    problem = ModuleProblem(nn.Linear(30, 2), nn.MSELoss(), *np.hsplit(rng.random((9, 32)), [30]))
    points = rng.normal(size=(200, problem.dim))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(problem.gradient, points)), [*map(problem.gradient, points)]
        )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"module": len}, "nn.Module"),
        ({"module": nn.Tanh()}, "no parameters"),
        ({"X": torch.ones(3, 2)}, "3 rows, but y has 4"),
        ({"X": torch.ones(0, 2)}, "no rows"),
        ({"X": torch.ones(4, 5)}, "fails"),
        ({"X": torch.full((4, 2), torch.nan)}, "X contains NaN"),
        ({"y": list("abab")}, "y must be"),
        ({"loss": lambda output, target: 1.0}, "fails"),
        ({"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))}, "mean or the sum"),
    ],
)
def test_bad_input(changes, cause):
    given = {"module": nn.Linear(2, 2), "loss": nn.CrossEntropyLoss()}
    given |= {"X": 9 * torch.randn(4, 2), "y": [0, 1, 0, 1]}
    with pytest.raises(ValueError, match=cause):
        ModuleProblem(**given | changes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(("classes", "weight"), [(2, 30.0), (2, 0.0), (10, 3.0), (300, 30.0)])
def test_one_rare_weighted_class_is_found_even_where_all_losses_are_equal(dtype, classes, weight):
    module = nn.Linear(4, classes).to(dtype)
    nn.init.zeros_(module.weight), nn.init.zeros_(module.bias)
    X, y = torch.randn(1000, 4), torch.arange(1000) % (classes - 1)
    y[503] = classes - 1
    weights = torch.ones(classes, dtype=dtype)
    weights[-1] = weight
    ModuleProblem(module, nn.CrossEntropyLoss(), X, y)
    ModuleProblem(module, nn.CrossEntropyLoss(weights, reduction="sum"), X, y)
    if dtype != torch.bfloat16 or classes == 2:  # its rounding hides the others
        with pytest.raises(ValueError, match="reduction='sum'"):
            ModuleProblem(module, lambda *pair: nn.functional.cross_entropy(*pair, weights), X, y)


@pytest.mark.parametrize("trained", [False, True])
def test_only_fresh_batch_normalisation_takes_its_statistics_from_the_data(trained):
    module = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    X = 1000 + 50 * torch.randn(3000, 2).sort(dim=0).values
    if trained:
        module(X[:10])
    before = copy.deepcopy(module.state_dict())
    problem = ModuleProblem(module, nn.MSELoss(), X, torch.zeros(3000))
    torch.testing.assert_close(module.state_dict(), before)
    state = problem.unpack(problem.initial())
    expected = [before["0.running_mean"], before["0.running_var"]]
    expected = expected if trained else [X.mean(dim=0), X.var(dim=0)]
    assert_allclose([state["0.running_mean"], state["0.running_var"]], expected, rtol=0.01)
    module.eval().load_state_dict(state)
    assert problem.value(problem.initial()) == pytest.approx(module(X).square().mean().item(), 1e-5)


def test_a_checkpoint_knows_the_options_of_the_loss(rng, tmp_path):
    module, X, y = nn.Linear(2, 1), rng.standard_normal((8, 2)), rng.standard_normal(8)
    options = {"schedule": 0.1, "epochs": 1, "checkpoint": tmp_path / "run"}
    rs.solve(ModuleProblem(module, nn.HuberLoss(delta=1.0), X, y), **options)
    with pytest.raises(ValueError, match="other settings"):
        rs.solve(ModuleProblem(module, nn.HuberLoss(delta=0.01), X, y), **options)


def test_a_flat_output_meets_a_column_of_targets(rng):
    module, X, y = nn.Linear(2, 1).double(), rng.standard_normal((8, 2)), rng.random((8, 1))
    problem = ModuleProblem(nn.Sequential(module, nn.Flatten(0)), nn.MSELoss(), X, y)
    w = problem.initial()
    assert problem.value(w) == pytest.approx(np.mean((X @ w[:2] + w[2] - y[:, 0]) ** 2))
