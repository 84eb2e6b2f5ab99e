import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reshuffle as rs
from reshuffle import schedules
from reshuffle.schedules import AhnSra, Constant, Cosine, Exponential, NguyenTran, Polynomial

EVERY = [
    Constant(1),
    Polynomial(1, 0.5, 3),
    Exponential(1, 0.5),
    Exponential(1, 2),
    Cosine(1, 4),
    NguyenTran(4, L=2, M=2, N=1),
    *(
        AhnSra(mu=1, L=2, variant=variant, epochs=4)
        for variant in ("two-phase", "per-iteration", "per-epoch", "constant")
    ),
]


@pytest.mark.parametrize("schedule", EVERY, ids=repr)
def test_any_chunk_equals_the_same_part_of_whole_epochs(schedule):
    whole = np.array([schedule.steps(epoch, 7) for epoch in range(6)])
    for epochs, updates in [
        (range(6), range(7)),
        (range(1, 3), range(2, 5)),
        (range(1), range(6, 7)),
    ]:
        grid = schedule.grid(epochs, updates, 7)
        np.testing.assert_array_equal(grid, whole[np.ix_(epochs, updates)])
        assert grid.dtype == np.float64 and grid.flags.c_contiguous


@pytest.mark.parametrize("schedule", EVERY, ids=repr)
def test_steps_stay_valid_far_past_the_end_and_need_no_array_of_n(schedule):
    steps = schedule.grid(range(0, 10**7, 10**5), range(10**12 - 2, 10**12), 10**12)
    assert np.isfinite(steps).all() and (steps >= 0).all()


def test_classic_formulas():
    assert_allclose(Polynomial(2, power=0.5, offset=3).steps(9, 2), [1, 1])
    assert_allclose(Exponential(2, 0.1).steps(2, 1), [0.02])
    cosine = Cosine(3, epochs=3, final=1)
    assert_allclose(cosine.grid(range(6), range(1), 1).ravel(), [3, 2.5, 1.5, 1, 1, 1])
    assert (cosine.length, Constant(1).length) == (3, None)


@pytest.mark.parametrize(
    ("variant", "denominators"),
    [
        ("two-phase", [[7, 8, 9, 10], [14] * 4, [18] * 4]),
        ("per-iteration", [[7, 8, 9, 10], [11, 12, 13, 14], [15, 16, 17, 18]]),
        ("per-epoch", [[10] * 4, [14] * 4, [18] * 4]),
    ],
)
def test_ahn_sra_by_hand(variant, denominators):
    schedule = AhnSra(variant=variant).bind(SimpleNamespace(L=2, mu=1))
    assert_allclose(schedule.grid(range(3), range(4), 4), 6 / np.array(denominators))


def test_ahn_sra_constant_takes_the_length_of_the_run_unless_it_has_its_own():
    problem = SimpleNamespace(mu=1)
    for schedule in (
        AhnSra(variant="constant").bind(problem, 1000),
        AhnSra(variant="constant", epochs=1000).bind(problem, 5),
    ):
        assert_allclose(schedule.steps(3, 4), 0.0124411, rtol=1e-5)


@pytest.mark.parametrize("s", [None, 0.1])
def test_nguyen_tran_pins(s):
    schedule = NguyenTran(250, L=1, M=1, N=0, s=s)
    totals = [schedule.steps(epoch, 5).sum() for epoch in (0, 249, 250)]
    assert_allclose(totals, [0.0367879, 0.0994031, 0.0994031], rtol=1e-5)


def test_nguyen_tran_with_negative_curvature_and_a_free_s():
    c1, s = 60, 0.05  # at L = M = 2 and N = 1
    q = 1 + c1 * s**3
    expected = [s / (q * math.exp(9 * c1 * s**3)) * q**t / 3 for t in range(1, 10)]
    assert_allclose(NguyenTran(9, 2, 2, 1, s=s).grid(range(9), range(1), 3).ravel(), expected)


@pytest.mark.parametrize("c", [1e-100, 0.01, 1e100])
def test_scaling_f_scales_steps_inversely(c):
    for make in (lambda c: AhnSra(mu=c, L=2 * c), lambda c: NguyenTran(9, 2 * c, 3 * c, c * c)):
        assert_allclose(make(c).steps(2, 4) * c, make(1).steps(2, 4))


def test_bind_fills_only_what_is_missing_and_reads_nothing_else():
    class Costly:
        L, convex = 4.0, True

        @property
        def mu(self):
            raise AssertionError("mu was not needed")

    assert AhnSra(mu=1).bind(Costly()) == AhnSra(mu=1, L=4)
    assert NguyenTran(9).bind(Costly()) == NguyenTran(9, L=4, M=4, N=0)
    assert NguyenTran(9, N=0).bind(SimpleNamespace(L=1, M=2, N=3)) == NguyenTran(9, 1, 2, 0)


def test_equal_schedules_print_alike():
    assert repr(schedules.resolve(np.int64(1))) == repr(Constant(1.0)) == "Constant(step=1.0)"


class Returns(schedules.Schedule):
    def __init__(self, value):
        self.value = value

    def size(self, epoch, update, n):
        return self.value


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: schedules.resolve(0), "step must be a positive"),
        (lambda: schedules.resolve(math.nan), "step must be a positive"),
        (lambda: schedules.resolve("cosine"), "schedule must be"),
        (lambda: Polynomial(1, power=-1), "power"),
        (lambda: Exponential(1, 0), "rate"),
        (lambda: Cosine(1, 2.5), "epochs"),
        (lambda: Constant(1).steps(-1, 3), "epoch"),
        (lambda: AhnSra(variant="fast"), "choose from two-phase"),
        (lambda: AhnSra(mu=2, L=1), "mu cannot exceed L"),
        (lambda: AhnSra().steps(0, 3), "needs mu and L"),
        (lambda: AhnSra().bind(SimpleNamespace(L=1, mu=0.0)), r"pass AhnSra\(mu=\.\.\.\)"),
        (lambda: AhnSra(mu=1, variant="constant").bind(None), "needs epochs"),
        (lambda: NguyenTran(9).bind(SimpleNamespace(L=1)), "needs M and N"),
        (lambda: NguyenTran(9, 1, 100, 0).steps(0, 2), "cap.*more epochs"),
        (lambda: Returns(None).steps(0, 3), "one real step"),
        (lambda: Returns([1, 2]).steps(0, 3), "one real step"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_interpolated_steps_are_geometric_between_knots_and_held_outside_them():
    schedule = schedules.Interpolated([(1, 1.0), (3, 0.25), (4, 2)])
    steps = [schedule.steps(epoch, 1).item() for epoch in range(7)]
    assert steps == pytest.approx([1, 1, 0.5, 0.25, 2, 2, 2])
    assert schedule.length == 5 and eval(repr(schedule), vars(schedules)) == schedule


@pytest.mark.parametrize("knots", [[], 0.1, [0.1], [(2, 1.0), (2, 0.5)], [(0, 0.0)], [(0, 1, 2)]])
def test_bad_knots_are_refused(knots):
    with pytest.raises(ValueError, match="knot"):
        schedules.Interpolated(knots)


def test_under_nguyen_and_trans_schedule_best_w_is_the_best_of_all_epochs():
    problem = rs.Quadratic([[[1.0]], [[3.0]], [[2.0]]], [[1.0], [-7.0], [4.0]])
    options = {"schedule": NguyenTran(300), "order": "replacement"}
    watched = rs.solve(problem, record=1, **options).history["value"]
    assert watched.argmin() % 100 != 0
    run = rs.solve(problem, record=100, **options)
    assert problem.value(run.best_w) == watched.min()
    assert run.history["epoch"].tolist() == [0, 100, 200, 300]


def test_a_trapezoid_rises_holds_and_falls_with_every_update():
    steps = schedules.Trapezoid(2.0, 5, warm_up=0.2, decay=0.4).grid(range(6), range(4), 4).ravel()
    expected = [*np.arange(1, 5) / 2, *[2] * 8, *np.arange(8, 0, -1) / 4, *[0] * 4]
    assert_allclose(steps, expected)
    assert_allclose(schedules.Trapezoid(1.0, 1, decay=1).steps(0, 4), [1, 0.75, 0.5, 0.25])
    assert_allclose(schedules.Trapezoid(1.0, 1, decay=0).steps(3, 2), [1, 1])
    with pytest.raises(ValueError, match="together they are at most 1"):
        schedules.Trapezoid(1.0, 5, warm_up=0.5, decay=0.6)


def test_a_text_gives_a_schedule_or_leaves_its_step_open():
    expected = schedules.Trapezoid(0.1, 7, decay=1)
    assert schedules.parse("trapezoid:0.1,decay=1", 7) == expected
    assert schedules.parse(repr(expected)) == expected
    assert schedules.text.parse_open("trapezoid:decay=1", 7)(0.1) == expected
    with pytest.raises(ValueError, match="missing its step"):
        schedules.parse("cosine", 7)
