import math

from hypothesis import given
from hypothesis import strategies as st

from reshuffle.lab.step_search import best_step

steps = st.floats(-4, 4).map(lambda power: 10**power)


@given(steps, st.booleans())
def test_it_finds_the_bottom_of_a_valley_from_afar(best, fine):
    found = best_step(lambda step, epochs: abs(math.log(step / best)), 1.0, 100, fine)
    assert abs(math.log2(found / best)) < (0.33 if fine else 0.6)


@given(steps)
def test_it_stays_clear_of_divergence(brink):
    found = best_step(lambda step, epochs: -step if step < brink else math.inf, 1.0, 100, True)
    assert brink / 1.8 < found < brink / 1.1


def test_one_lucky_run_does_not_choose_an_unstable_step():
    tried = set()

    def trial(step, epochs):
        lucky = (step, epochs) not in tried and step < 8
        tried.add((step, epochs))
        return 1 / step if step < 2 or lucky else math.inf

    assert best_step(trial, 1.0, 100, False) < 2.1


def test_the_step_suits_the_real_length_and_not_that_of_the_short_trials():
    found = best_step(lambda step, epochs: abs(math.log(step * epochs)), 1.0, 1000, False)
    assert abs(math.log2(found * 1000)) < 0.6


@given(steps)
def test_the_budget_does_not_depend_on_what_the_trials_show(best):
    lengths = []
    best_step(lambda step, epochs: lengths.append(epochs) or abs(step - best), 1.0, 160, True)
    assert lengths == [10] * 8 + [40] * 4 + [160] * 8
