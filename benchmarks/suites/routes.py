"""The constants of `auto`.

Each number in `solver/auto/constants.py` has a witness: a problem that is solved once as usual, and
once with the number at a value that switches its rule off. Beside the name stands how many times
the CPU time that then takes, or "fails" if the fit no longer converges or ends at a higher F.
"""

import math
import time
import warnings
from functools import partial
from unittest import mock

from benchmarks.awkward import (
    awkward,
    ordinary,
    regression,
    spoiled,
    texts,
    too_wide_for_its_store,
    valley,
    with_constant_column,
)
from benchmarks.harness import Row
from reshuffle.solver.auto import constants

NEVER = 10**6
#: For each constant: the value that switches it off, and what makes its witness.
WITNESSES = {
    "The hand-over": {
        "CHEAP_HESSIAN": (0, awkward, 123),
        "ITERATIVE_STEP": (0, awkward, 463),
        "EPOCH": (1, awkward, 48),
        "STEPS_AT_A_KINK": (1, awkward, 497),
        "NEWTON_GAIN": (1, awkward, 48),
        "MOST_EPOCHS_OF_A_STAGE": (NEVER, awkward, 455),
    },
    "Proximal Newton and ridge": {
        "LIKELY_FALL": (1, ordinary, 106),
        "AFFORDABLE_HESSIAN": (0, ordinary, 56),
        "CHEAP_GRAM": (0, ordinary, 57),
        "AFFORDABLE_PRODUCTS": (0, partial(regression, l2=0.002), 500, 2000, "correlated"),
    },
    "SDCA": {
        "EASY_CONDITION": (0, texts, "squared", 1),
        "REVISITS": (math.inf, awkward, 5),
        "ROUND_VISITS": (1, awkward, 425),
        "FEW_ROWS": (0, ordinary, 119),
    },
    "L-BFGS": {
        "SPARSE_ROWS_EACH": (0, texts, "logistic", 1),
        "PAIRS": (1, awkward, 98),
        "FIRST_BUDGET": (0, ordinary, 26),
        "BARGAIN": (0, awkward, 342),
        "BUDGET_GROWTH": (0, awkward, 24),
        "DAMPING": (0, awkward, 52),
        "CRAWLING_STEPS": (NEVER, spoiled, 126),
        "WORTH_FLOAT32": (math.inf, ordinary, 26),
        "WORTH_A_BATCH": (math.inf, awkward, 267),
        "BATCH_GROWTH": (2, ordinary, 36),
        "BATCH_ROWS_EACH": (0, awkward, 194),
        "NEAR_ENOUGH": (0, awkward, 267),
        "MOST_BATCH_STEPS": (NEVER, awkward, 557),
    },
    "Newton's method": {
        "FLAT_SLOPE": (0, spoiled, 463),
        "LINE_TRIALS": (3, spoiled, 41),
        "SHORT_STEP": (0, spoiled, 0),
        "LEAST_DAMPING": (1e-300, spoiled, 65),
        "DAMPING_FACTOR": (1, spoiled, 658),
        "USEFUL_FALL": (0, spoiled, 573),
        "USEFUL_PARTIAL_FALL": (0.1, too_wide_for_its_store, 0),
        "IDLE_STEPS_TO_ESTIMATE": (NEVER, spoiled, 77),
        "IDLE_STEPS_TO_STOP": (100, spoiled, 421),
        "UNSOLVED_STEPS": (60, spoiled, 492),
        "HOPEFUL_FALL": (math.inf, awkward, 433),
        "STRAIGHT_FALL": (math.inf, spoiled, 64),
        "REFINEMENTS": (0, awkward, 267),
    },
    "Smoothing": {
        "SHORT_STEPS": (NEVER, spoiled, 224),
        "FIRST_SMOOTHING": (1e30, awkward, 347),
        "SHARPENING": (0.8, awkward, 11),
        "SHARPEN_AT": (0, awkward, 11),
        "HARMLESS_BIAS": (0, spoiled, 422),
        "LEAST_SMOOTHING": (0, spoiled, 277),
    },
    "Conjugate gradients": {
        "MOST_PRODUCTS": (10, awkward, 280),
        "LOOSE_SOLVE": (1e-6, awkward, 494),
        "EXACT_SOLVE": (1e-2, awkward, 446),
        "NEGLIGIBLE_BESIDE_L2": (0, awkward, 208),
        "NEGLIGIBLE_BESIDE_MEAN": (math.inf, with_constant_column, 0.01),
        "DIAGONAL_SHARE": (1, texts, "logistic", 0.01),
    },
    "Other sums": {
        "SUM_SVRG_EPOCHS": (NEVER, valley, 4),
        "LBFGS_PAIRS": (3, valley, 4),
        "LBFGS_LINE_TRIALS": (1, valley, 4),
        "WOLFE_DECREASE": (-math.inf, spoiled, 539),
        "WOLFE_CURVATURE": (math.inf, valley, 72),
        "LBFGS_QUIET_STEPS": (1, valley, 4),
    },
}
#: This bounds memory, and not time.
LIMITS = {"LBFGS_NUMBERS"}


def timed(fit):
    """The result and its least CPU time, from a few runs. The first may wait for the compiler."""
    times = []
    while len(times) < 2 or sum(times[1:]) < 0.1:
        start = time.process_time()
        result = fit()
        times.append(time.process_time() - start)
    return result, min(times)


def slowing(name, off, make, *arguments):
    """How many times as long the witness takes without the constant. Infinite if it fails."""
    fit = make(*arguments)
    usual, usual_time = timed(fit)
    with mock.patch.object(constants, name, off):
        other, other_time = timed(fit)
    is_lost = usual.status == "converged" and other.status != "converged"
    is_higher = not other.value <= usual.value + 1e-5 * abs(usual.value)
    return math.inf if is_lost or is_higher else other_time / usual_time


def shown(ratio):
    return "fails" if ratio == math.inf else f"{ratio:.1f}x"


def measure():
    warnings.simplefilter("ignore")
    names = {name for name in vars(constants) if name.isupper()}
    unmatched = names ^ LIMITS.union(*WITNESSES.values())
    assert not unmatched, f"constants and witnesses differ in {sorted(unmatched)}"
    for group, witnesses in WITNESSES.items():
        ratios = {name: slowing(name, *witness) for name, witness in witnesses.items()}
        each = ", ".join(f"`{name}` {shown(ratio)}" for name, ratio in ratios.items())
        yield Row(group, f"{len(ratios)} constants", each, f"least: {shown(min(ratios.values()))}")
