import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from reshuffle.schedules import AhnSra, Cosine, NguyenTran, Schedule
from reshuffle.torch import ShuffleLR

AHN_SRA = AhnSra(mu=1, L=2)


def make(schedule, steps_per_epoch=4, rates=(0.5, 0.05)):
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in rates]
    return ShuffleLR(torch.optim.SGD(groups), schedule, steps_per_epoch)


def run(scheduler, updates):
    rates = []
    for _ in range(updates):
        rates.append([float(group["lr"]) for group in scheduler.optimizer.param_groups])
        scheduler.optimizer.step()
        scheduler.step()
    return np.array(rates)


@pytest.mark.parametrize("schedule", [AHN_SRA, Cosine(1, 2), NguyenTran(3, 1, 1, 0)], ids=repr)
def test_the_first_group_follows_the_schedule_and_others_keep_their_ratio(schedule):
    steps = np.concatenate([schedule.steps(epoch, 4) for epoch in range(3)])
    assert_allclose(run(make(schedule), 12), np.outer(steps, [1, 0.1]))


def test_a_number_is_a_schedule_whatever_rate_the_optimizer_had():
    assert run(make(0.25, rates=[0.0]), 2).tolist() == [[0.25], [0.25]]


@pytest.mark.parametrize("rate", [float, torch.tensor])
def test_resumes_from_weights_only_and_sets_the_rates(rate):
    scheduler, resumed = (make(AHN_SRA, rates=[rate(0.5), rate(0.25)]) for _ in range(2))
    run(scheduler, 2)
    file = io.BytesIO()
    torch.save(scheduler.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_allclose(resumed.get_last_lr(), scheduler.get_last_lr())
    assert_allclose(run(resumed, 7), run(scheduler, 7))


def test_resumes_at_the_same_point_of_an_epoch_of_another_length():
    scheduler, resumed = make(Cosine(1, 2), 4), make(Cosine(1, 2), 8)
    run(scheduler, 3)
    resumed.load_state_dict(scheduler.state_dict())
    assert_allclose(run(resumed, 3)[:, 0], [1, 1, 0.5])


class Negative(Schedule):
    def size(self, epoch, update, n):
        return -1.0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: make(AhnSra()), "needs mu and L"),
        (lambda: make(0.1, 0), "steps_per_epoch"),
        (lambda: make(0.1, rates=[0.0, 1.0]), "no ratio"),
        (lambda: make(Negative()), "zero or more"),
        (lambda: make(0.1).load_state_dict({}), "not the state"),
        (lambda: make(0.1).load_state_dict(make(0.1, rates=[1]).state_dict()), "groups"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
