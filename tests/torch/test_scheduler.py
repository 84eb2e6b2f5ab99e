import copy
import io
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.optim import lr_scheduler as lr

from reshuffle.schedules import AhnSra, Cosine, Exponential, NguyenTran, Polynomial, Schedule
from reshuffle.torch import ShuffleLR

AHN_SRA = AhnSra(mu=1, L=2)


def sgd(rates):
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in rates]
    return torch.optim.SGD(groups)


def make(schedule, steps_per_epoch=4, rates=(0.5, 0.05)):
    return ShuffleLR(sgd(rates), schedule, steps_per_epoch)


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


def chain(kind, optimizer):
    """A combination of schedulers, whose rates `EXPECTED` has."""
    decay = partial(ShuffleLR, optimizer, Polynomial(0.5), 2)
    warm_up = partial(lr.LinearLR, optimizer, 0.25, total_iters=3)
    if kind == "alone":
        return decay()
    if kind == "after":
        return lr.SequentialLR(optimizer, [warm_up(), decay()], [3])
    if kind == "before":
        return lr.SequentialLR(optimizer, [decay(), lr.ExponentialLR(optimizer, 0.5)], [3])
    return lr.ChainedScheduler([decay(), warm_up()] if kind == "first" else [warm_up(), decay()])


DECAY = 0.5 / (1 + np.arange(8) // 2)
RAMP = np.array([0.25, 0.5, 0.75, 1, 1, 1, 1, 1])
EXPECTED = {
    "alone": DECAY,
    "after": np.r_[0.8 * RAMP[:3], DECAY[:5]],
    "before": np.r_[DECAY[:3], 0.8 * 0.5 ** np.arange(5)],
    "first": RAMP * DECAY,
    "second": RAMP * DECAY,
}


@pytest.mark.parametrize("kind", EXPECTED)
@pytest.mark.parametrize("loading", ["optimizer first", "scheduler first", "scheduler made late"])
def test_combinations_resume_at_every_update_in_any_order_of_loading(kind, loading):
    for done in range(8):
        scheduler = chain(kind, sgd([0.8, 0.08]))
        head = run(scheduler, done)
        saved = copy.deepcopy([scheduler.optimizer.state_dict(), scheduler.state_dict()])
        tail = run(scheduler, 8 - done)
        assert_allclose([*head, *tail], np.outer(EXPECTED[kind], [1, 0.1]))

        optimizer = sgd([0.8, 0.08])
        if loading == "scheduler made late":
            optimizer.load_state_dict(saved[0])
        resumed = chain(kind, optimizer)
        if loading == "optimizer first":
            optimizer.load_state_dict(saved[0])
        resumed.load_state_dict(saved[1])
        if loading == "scheduler first":
            optimizer.load_state_dict(saved[0])
        assert run(resumed, 8 - done).tolist() == tail.tolist()


@pytest.mark.parametrize(("kind", "done"), [("alone", 3), ("after", 1), ("after", 4), ("first", 1)])
def test_an_added_group_keeps_its_ratio_also_over_a_resume(kind, done):
    scheduler, resumed = chain(kind, sgd([0.8])), chain(kind, sgd([0.8, 0.3]))
    run(scheduler, done)
    scheduler.optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 0.01})
    resumed.optimizer.load_state_dict(scheduler.optimizer.state_dict())
    resumed.load_state_dict(scheduler.state_dict())
    rates = EXPECTED[kind][done:]
    for going_on in (scheduler, resumed):
        assert_allclose(run(going_on, 8 - done), np.outer(rates, [1, 0.01 / rates[0]]))


def test_a_new_scheduler_on_a_used_optimizer_starts_from_its_schedule():
    optimizer = sgd([0.001])
    ShuffleLR(optimizer, 0.3, 2)
    assert run(ShuffleLR(optimizer, Cosine(0.1, 2), 1), 3).ravel() == pytest.approx([0.1, 0.05, 0])
    assert run(ShuffleLR(optimizer, 0.2, 2), 2).ravel().tolist() == [0.2, 0.2]


@pytest.mark.parametrize("kind", ["first", "after"])
@pytest.mark.parametrize("earlier", [0.3, Cosine(1, 1)])
def test_a_second_phase_warms_up_as_a_first_would(kind, earlier):
    optimizer = sgd([0.8, 0.08])
    run(ShuffleLR(optimizer, earlier, 2), 2)
    assert_allclose(run(chain(kind, optimizer), 8), np.outer(EXPECTED[kind], [1, 0.1]))


def test_a_warm_up_that_started_from_an_earlier_phases_rate_is_refused():
    optimizer = sgd([0.8])
    run(ShuffleLR(optimizer, 0.3, 2), 2)
    with pytest.raises(RuntimeError, match="before its warm-up"):
        run(chain("second", optimizer), 1)


@pytest.mark.parametrize("warm_up", [0, 2])
@pytest.mark.parametrize("optimizer_last", [False, True])
@pytest.mark.parametrize("done", [1, 5, 8, 10])
def test_a_longer_run_resumes_at_the_new_schedules_rate(warm_up, optimizer_last, done):
    def lasting(epochs):
        optimizer = sgd([0.1, 0.01])
        decay = ShuffleLR(optimizer, Cosine(0.1, epochs), 4)
        ramp = warm_up and lr.LinearLR(optimizer, total_iters=warm_up)
        return lr.SequentialLR(optimizer, [ramp, decay], [warm_up]) if warm_up else decay

    old, resumed = lasting(2), lasting(6)
    run(old, done)
    pairs = [(resumed.optimizer, old.optimizer), (resumed, old)]
    for new, saved in pairs[:: -1 if optimizer_last else 1]:
        new.load_state_dict(saved.state_dict())
    assert_allclose(run(resumed, 6), run(lasting(6), done + 6)[done:])


@pytest.mark.parametrize("kind", ["first", "second", "before"])
@pytest.mark.parametrize("optimizer_last", [False, True])
@pytest.mark.parametrize("done", [1, 2, 3, 4, 7])
def test_a_longer_chain_resumes_at_the_new_schedules_rate(kind, optimizer_last, done):
    def lasting(epochs):
        optimizer = sgd([0.1, 0.01])
        decay = partial(ShuffleLR, optimizer, Cosine(0.1, epochs), 3, per_update=True)
        ramp = partial(lr.LinearLR, optimizer, total_iters=7)
        if kind == "before":
            return lr.SequentialLR(optimizer, [decay(), ramp()], [3])
        return lr.ChainedScheduler([decay(), ramp()] if kind == "first" else [ramp(), decay()])

    resumed = lasting(3)
    run(resumed, done)
    for epochs in (4, 6):
        old, resumed = resumed, lasting(epochs)
        pairs = [(resumed.optimizer, old.optimizer), (resumed, old)]
        for new, saved in pairs[:: -1 if optimizer_last else 1]:
            new.load_state_dict(saved.state_dict())
    assert_allclose(run(resumed, 6), run(lasting(6), done + 6)[done:])


@pytest.mark.parametrize("kind", EXPECTED)
def test_the_state_has_the_same_keys_at_every_update(kind):
    scheduler = chain(kind, sgd([0.8]))
    keys = set()
    for _ in range(6):
        state = scheduler.state_dict()
        keys.add(tuple(tuple(part) for part in state.get("_schedulers", [state])))
        run(scheduler, 1)
    assert len(keys) == 1


@pytest.mark.parametrize(
    "combine",
    [
        lambda o, decay: lr.SequentialLR(o, [decay(o), lr.ConstantLR(o), decay(o)], [3, 6]),
        lambda o, decay: lr.ChainedScheduler([lr.ConstantLR(o), decay(o), lr.StepLR(o, 2)]),
        lambda o, decay: lr.ChainedScheduler([decay(o), decay(o)]),
    ],
)
def test_an_exponential_can_take_the_place_of_pytorchs(combine):
    ours = combine(sgd([0.5, 0.05]), lambda o: ShuffleLR(o, Exponential(0.5, 0.8), 1))
    theirs = combine(sgd([0.5, 0.05]), lambda o: lr.ExponentialLR(o, 0.8))
    assert_allclose(run(ours, 10), run(theirs, 10))


class FromZero(Schedule):
    def size(self, epoch, update, n):
        return update / n


def test_a_factor_outlasts_a_step_of_zero():
    optimizer = sgd([1.0])
    both = [ShuffleLR(optimizer, FromZero(), 2), lr.MultiStepLR(optimizer, [1], 0.1)]
    assert_allclose(run(lr.ChainedScheduler(both), 4).ravel(), [0, 0.05, 0, 0.05])


@pytest.mark.parametrize(("epochs", "options"), [(1, {}), (3, {"per_update": True})])
def test_a_cosine_that_moves_with_every_update_is_pytorchs(epochs, options):
    ours = ShuffleLR(sgd([0.1]), Cosine(0.1, epochs), 10, **options)
    theirs = lr.CosineAnnealingLR(sgd([0.1]), 10 * epochs)
    assert_allclose(run(ours, 10 * epochs), run(theirs, 10 * epochs))


def test_another_length_of_epoch_is_no_factor_when_the_optimizer_is_loaded_last():
    scheduler, resumed = make(AHN_SRA, 4), make(AHN_SRA, 8)
    run(scheduler, 5)
    resumed.load_state_dict(scheduler.state_dict())
    resumed.optimizer.load_state_dict(scheduler.optimizer.state_dict())
    assert_allclose(run(resumed, 3)[1:, 0], AHN_SRA.steps(1, 8)[3:5])


@pytest.mark.parametrize("steps_per_epoch", [2, 6])
@pytest.mark.parametrize("optimizer_last", [False, True])
def test_another_length_of_epoch_leaves_a_chains_factor_as_it_was(steps_per_epoch, optimizer_last):
    def halved(steps):
        optimizer = sgd([1.0])
        decay = ShuffleLR(optimizer, Cosine(1, 3), steps, per_update=True)
        return lr.ChainedScheduler([decay, lr.ConstantLR(optimizer, 0.5, 100)])

    scheduler, resumed = halved(4), halved(steps_per_epoch)
    run(scheduler, 5)
    resumed.load_state_dict(scheduler.state_dict())
    if optimizer_last:
        resumed.optimizer.load_state_dict(scheduler.optimizer.state_dict())
    epochs = (5 * steps_per_epoch // 4 + np.arange(1, 4)) / steps_per_epoch
    assert_allclose(run(resumed, 4)[1:, 0], (1 + np.cos(np.pi * epochs / 3)) / 4)


@pytest.mark.parametrize("factor", [1, 0.5])
@pytest.mark.parametrize("optimizer_last", [False, True])
def test_saving_again_before_the_first_step_changes_nothing(factor, optimizer_last):
    def scaled(steps):
        optimizer = sgd([1.0])
        decay = ShuffleLR(optimizer, Cosine(1, 3), steps, per_update=True)
        return lr.ChainedScheduler([decay, lr.ConstantLR(optimizer, factor, 100)])

    scheduler = scaled(4)
    run(scheduler, 5)
    for resumed in (scaled(2), scaled(2)):
        resumed.load_state_dict(scheduler.state_dict())
        if optimizer_last:
            resumed.optimizer.load_state_dict(scheduler.optimizer.state_dict())
        scheduler = resumed
    epochs = np.array([1.5, 2, 2.5])
    assert_allclose(run(scheduler, 4)[1:, 0], factor * (1 + np.cos(np.pi * epochs / 3)) / 2)


def load_changed(**changes):
    make(0.1).load_state_dict(make(0.1).state_dict() | changes)


class Negative(Schedule):
    def size(self, epoch, update, n):
        return -1.0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: make(AhnSra()), "needs mu and L"),
        (lambda: ShuffleLR(sgd([1]), AHN_SRA, 2, per_update=True), "proof"),
        (lambda: make(0.1, 0), "steps_per_epoch"),
        (lambda: make(0.1, rates=[0.0, 1.0]), "no ratio"),
        (lambda: make(Negative()), "zero or more"),
        (lambda: make(0.1).load_state_dict({}), "not the state"),
        (lambda: make(0.1).load_state_dict(None), "not the state"),
        (lambda: load_changed(steps_per_epoch=0), "steps_per_epoch"),
        (lambda: make(0.1).load_state_dict(make(0.1, rates=[1]).state_dict()), "groups"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
