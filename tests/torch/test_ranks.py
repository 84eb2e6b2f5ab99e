"""Real processes that talk through gloo on loopback, all from one launch."""

import pytest
import torch


@pytest.fixture(scope="module")
def launched(run_script):
    return run_script("plain_ranks.py")


def test_the_example_killed_mid_epoch_resumes_to_the_same_weights(launched):
    folder, _ = launched
    unbroken, crashed, resumed, alone = (
        torch.load(folder / f"{name}.pt") for name in ("unbroken", "crashed", "resumed", "alone")
    )
    assert (crashed["sampler"]["epoch"], crashed["sampler"]["position"]) == (1, 9 * 8 * 2)
    assert not torch.equal(crashed["model"]["0.weight"], unbroken["model"]["0.weight"])
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)
    assert alone["sampler"] == unbroken["sampler"]
    assert alone["scheduler"]["last_epoch"] == 4 * 32


@pytest.mark.parametrize(
    ("scenario", "samples"),
    [
        ("made early", 48),
        ("mixture", 48),
        ("stream", 48),
        ("stream with workers", 48),
        ("peek, then set_epoch", 48),
        ("sends", 48),
        ("audit", 48),
        ("all stop early", 16),
    ],
)
def test_ranks_in_step_share_each_epoch(launched, scenario, samples):
    first, second = (rank[scenario] for rank in launched[1])
    assert first["errors"] == second["errors"] == []
    epochs = [tuple(a + b) for a, b in zip(first["epochs"], second["epochs"], strict=True)]
    assert len(set(epochs)) == 3
    assert all(len(epoch) == len(set(epoch)) == samples for epoch in epochs)


@pytest.mark.parametrize(
    "scenario",
    [
        "peek",
        "peek, no collectives",
        "peek, all stop early",
        "peek at a stream",
        "whole pass",
        "state",
    ],
)
def test_ranks_in_different_epochs_are_told_to_call_set_epoch(launched, scenario):
    errors = [error for rank in launched[1] for error in rank[scenario]["errors"]]
    assert errors and all("set_epoch" in error for error in errors)
