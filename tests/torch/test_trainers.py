"""Runs that die and resume under the real trainers. `scripts/trainers.py` draws their settings."""

import json
from itertools import chain

import pytest

TRAINERS = ["plain", "torchdata", "accelerate", "lightning", "transformers"]
#: For each trainer, modules and attributes that the samplers or the adapters might rely on.
RENAMES = {
    "plain": ["torch.utils.data.dataloader", "torch.utils.data.sampler"],
    "torchdata": [
        "torchdata.stateful_dataloader.stateful_dataloader",
        "torchdata.stateful_dataloader.stateful_dataloader:next_iter_state",
        "torchdata.stateful_dataloader.sampler",
    ],
    "accelerate": [
        "accelerate.data_loader",
        "accelerate.data_loader:iteration",
        "accelerate.data_loader:end_of_dataloader",
    ],
    "lightning": [
        "lightning.pytorch.loops.fit_loop",
        "lightning.pytorch.trainer.trainer",
        "lightning.pytorch.trainer.trainer:ckpt_path",
        "lightning.pytorch.loops.training_epoch_loop:batch_progress",
    ],
    "transformers": [
        "transformers.trainer",
        "accelerate.data_loader",
        "accelerate.data_loader:iteration",
    ],
}


def fault(ranks):
    """What is wrong with the runs of one draw, or None."""
    case = ranks[0]["case"]
    errors = [rank["error"] for rank in ranks if rank["error"]]
    if errors:
        return None if case["rename"] else errors[0]
    compared = list if case["first_batch_size"] == 4 else lambda log: list(chain(*log))
    if any(compared(rank["resumed"]) != compared(rank["unbroken"]) for rank in ranks):
        return "the resumed run differs from the unbroken one"
    whole_epochs = not (case["trainer"] == "lightning" and case["limit"] == "limit_train_batches")
    if whole_epochs and not case["drop_last"] and case["source"] != "mixture":
        steps = len(ranks[0]["unbroken"]) // 3
        epochs = [
            [i for rank in ranks for batch in rank["unbroken"][k : k + steps] for i in batch]
            for k in range(0, 3 * steps, steps)
        ]
        if any(not set(range(44)) <= set(epoch) for epoch in epochs) or epochs[0] == epochs[1]:
            return "an epoch misses samples, or repeats the one before"
    return None


def faults(run_script, plan):
    found = run_script("trainers.py", json.dumps(plan))[1]
    assert len(found) == len(plan)
    return [(ranks[0]["case"], wrong) for ranks in found if (wrong := fault(ranks))]


def test_a_run_resumes_exactly_under_each_trainer(run_script):
    fixed = {"ranks": 2, "workers": 0, "looks": "start epoch batch"}
    plan = [
        (seed, fixed | {"trainer": trainer, "adapter": adapter})
        for seed, trainer in enumerate(TRAINERS)
        for adapter in (True, False)
    ]
    longer = {"trainer": "lightning", "adapter": True, "source": "sampler", "first_batch_size": 8}
    plain = {"saves": "step", "limit": None, "drop_last": False, "second_loader": False}
    plan.append((0, fixed | longer | plain))
    plan.append((1, fixed | longer | plain | {"first_batch_size": 4, "saves": "stop"}))
    # The first death follows an epoch's last batch, after which Lightning miscounts its epochs.
    plan.append((1053, {"trainer": "lightning", "ranks": 1}))
    # The first rank alone reads the stream of the first run, which must not alarm the next.
    streamed = fixed | plain | {"trainer": "accelerate", "source": "stream", "dispatch": None}
    plan += [(seed, streamed | {"adapter": seed > 0}) for seed in range(3)]
    alone = {"trainer": "lightning", "adapter": False, "source": "stream", "workers": 1}
    plan.append((11, fixed | plain | alone | {"rank_0_alone_looks": True}))
    assert not faults(run_script, plan)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_runs_resume_exactly(run_script, first):
    assert not faults(run_script, [(seed, {}) for seed in range(first, first + 100)])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_after_a_rename_a_resume_is_exact_or_raises(run_script):
    fixed = {"ranks": 2, "workers": 1, "source": "sampler", "looks": "", "saves": "step"}
    plan = [
        (7, fixed | {"trainer": trainer, "adapter": adapter, "rename": rename})
        for trainer, renames in RENAMES.items()
        for rename in renames
        for adapter in (True, False)
    ]
    assert not faults(run_script, plan)
