"""What do exact counts gain over drawing with replacement? `python weighted_epochs.py w8a.gz`.

Both samplers balance the two classes of a LIBSVM file, for a logistic regression trained by SGD.
Each gets the step that is best for it. A fifth of the rows, other ones for each seed, is held out.
"""

import argparse

import numpy as np
import torch
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import BatchSampler, WeightedRandomSampler

import reshuffle as rs
from reshuffle.torch import ShuffleLR, ShuffleSampler

EPOCHS = 5
BATCH = 256
L2 = 1e-3
STEPS = (2.0, 4.0, 8.0, 16.0)

SAMPLERS = {
    "ShuffleSampler": lambda weights, seed: ShuffleSampler(weights, seed=seed, weights=weights),
    "WeightedRandomSampler": lambda weights, seed: WeightedRandomSampler(
        weights, len(weights), generator=torch.Generator().manual_seed(seed)
    ),
}


def train(X, y, sampler, step):
    """The coefficients, followed by the intercept."""
    X = torch.from_numpy(X)
    y = torch.from_numpy(y).float()
    w = torch.zeros(X.shape[1], requires_grad=True)
    b = torch.zeros(1, requires_grad=True)
    batches = BatchSampler(sampler, BATCH, drop_last=False)
    optimizer = torch.optim.SGD([{"params": w, "weight_decay": L2}, {"params": b}])
    schedule = rs.schedules.Cosine(step, EPOCHS)
    scheduler = ShuffleLR(optimizer, schedule, len(batches), per_update=True)
    for _ in range(EPOCHS):
        for rows in map(torch.tensor, batches):
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(X[rows] @ w + b, y[rows]).backward()
            optimizer.step()
            scheduler.step()
    return torch.cat([w, b]).detach().double().numpy()


def scores(X, y, seed):
    """For each sampler and step: the balanced objective above its least value, and the test AUC."""
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=seed)
    weights = 1 / np.bincount(y)[y]
    problem = rs.Linear(X, y, "logistic", l2=L2, weights=weights)
    least = rs.solve(problem, tol=1e-9).value

    def score(sampler, step):
        w = train(X, y, sampler(weights, seed), step)
        return problem.value(w) - least, roc_auc_score(y_test, X_test @ w[:-1])

    return [[score(sampler, step) for step in STEPS] for sampler in SAMPLERS.values()]


def main(path, seeds):
    X, labels = load_svmlight_file(path, dtype=np.float32)
    y = (labels == labels.max()).astype(int)
    print(f"{len(y)} rows, {y.mean():.1%} of them positive; mean ± standard error of {seeds} seeds")
    found = np.array([scores(X.toarray(), y, seed) for seed in range(seeds)])
    means = found.mean(axis=0)
    errors = found.std(axis=0, ddof=1) / np.sqrt(seeds)
    for name, mean, error in zip(SAMPLERS, means, errors, strict=True):
        best = mean[:, 0].argmin()
        print(
            f"{name:22} step {STEPS[best]:<5} "
            f"above the optimum {mean[best, 0]:.2e} ± {error[best, 0]:.0e}   "
            f"held-out AUC {mean[best, 1]:.4f} ± {error[best, 1]:.4f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="a LIBSVM file with two classes")
    parser.add_argument("--seeds", type=int, default=8)
    main(**vars(parser.parse_args()))
