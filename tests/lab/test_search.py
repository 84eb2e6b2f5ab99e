import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reshuffle.lab.step_search import FOR_NETWORKS, IN_LANES, ONE_BY_ONE, best_step

steps = st.floats(-4, 4).map(lambda power: 10**power)


@given(steps, st.sampled_from([(IN_LANES, 0.14), (ONE_BY_ONE, 0.33), (FOR_NETWORKS, 0.6)]))
def test_it_finds_the_bottom_of_a_valley_from_afar(best, search):
    rounds, octaves = search
    found = best_step(lambda tried, *_: abs(np.log(tried / best)), 1.0, 100, rounds)
    assert abs(math.log2(found / best)) < octaves


@given(steps, st.sampled_from([IN_LANES, ONE_BY_ONE]))
def test_it_stays_clear_of_divergence(brink, rounds):
    found = best_step(lambda tried, *_: np.where(tried < brink, -tried, np.inf), 1.0, 100, rounds)
    assert brink / 1.8 < found < brink / 1.03


def test_the_step_suits_the_real_length_and_not_that_of_the_short_trials():
    for rounds in IN_LANES, FOR_NETWORKS:
        found = best_step(lambda tried, epochs, _: abs(np.log(tried * epochs)), 1.0, 1000, rounds)
        assert abs(math.log2(found * 1000)) < 0.6


@given(steps)
def test_the_budget_does_not_depend_on_what_the_trials_show(best):
    def scores(tried, epochs, seeds):
        lengths.extend([epochs] * seeds)
        return abs(tried - best)

    lengths = []
    best_step(scores, 1.0, 160, IN_LANES)
    assert lengths == [40] * 2 + [160] * 5
