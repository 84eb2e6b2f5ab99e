import math

from hypothesis import given
from hypothesis import strategies as st

from reshuffle.lab._search import best_step

steps = st.floats(-4, 4).map(lambda power: 10**power)


@given(steps)
def test_it_finds_the_bottom_of_a_valley_from_afar(best):
    found = best_step(lambda step, epochs: abs(math.log(step / best)), 1.0, 100)
    assert abs(math.log2(found / best)) < 0.6


@given(steps)
def test_it_stays_clear_of_divergence(brink):
    found = best_step(lambda step, epochs: -step if step < brink else math.inf, 1.0, 100)
    assert brink / 3 < found < brink / 1.3


def test_the_step_suits_the_real_length_and_not_that_of_the_short_trials():
    found = best_step(lambda step, epochs: abs(math.log(step * epochs)), 1.0, 1000)
    assert abs(math.log2(found * 1000)) < 0.6


@given(steps)
def test_the_budget_does_not_depend_on_what_the_trials_show(best):
    lengths = []
    best_step(lambda step, epochs: lengths.append(epochs) or abs(step - best), 1.0, 160)
    assert lengths == [10] * 8 + [40] * 4 + [160] * 4
