"""These are the numbers by which `auto` chooses. None of them decides whether a gap is true.

Costs are in passes over the data. `python -m benchmarks routes` shows for each number a problem
that is worse off without it.
"""

# Costs

#: A Hessian that costs less is written out without a look at what iterations would do.
CHEAP_HESSIAN = 8
#: A step by conjugate gradients costs about this much.
ITERATIVE_STEP = 48
#: An epoch of SDCA costs about this much, since it reads the rows in random order.
EPOCH = 6
#: At a kink, Newton's method needs about this many steps to gain what it otherwise gains in one.
STEPS_AT_A_KINK = 12

# The hand-over

#: A stage goes on while its error shrinks by this factor in the time of one Newton step.
NEWTON_GAIN = 4
#: Steady but slow progress must leave Newton's method enough epochs to finish.
MOST_EPOCHS_OF_A_STAGE = 500

# Proximal Newton, and ridge in closed form

#: A loss such as Huber's counts as smooth if it would be so after F has fallen by this factor.
LIKELY_FALL = 3
#: The dearest Hessian that one proximal fit writes out.
AFFORDABLE_HESSIAN = 22
#: Ridge takes the closed form at this cost. If it is wide and not easy, also at the higher one.
CHEAP_GRAM = 10
AFFORDABLE_PRODUCTS = 100

# SDCA

#: It takes few epochs if a row's curvature is under this many times `n * l2`.
EASY_CONDITION = 10
#: After an epoch, rows that still move get up to this many times n visits.
REVISITS = 15
#: A round of them has about this many visits to short rows.
ROUND_VISITS = 4000
#: So few rows are revisited even if all of them move, since an epoch is then mostly overhead.
FEW_ROWS = 500

# L-BFGS

#: Sparse data that suit SDCA need this many rows for each column.
SPARSE_ROWS_EACH = 4
#: It keeps this many pairs.
PAIRS = 8
#: A first preconditioner may cost so many passes. A later one, this many times all passes so far.
FIRST_BUDGET = 5
#: All of the Hessian is bought at once if it costs at most so many passes.
BARGAIN = 2
BUDGET_GROWTH = 1.5
#: After an overshoot, a preconditioner is damped by this many relative decrements.
DAMPING = 10
#: The stage ends when so many steps have not halved the decrement.
CRAWLING_STEPS = 40
#: In nanoseconds: the least work that gains from float32, and the least pass that gains by a batch.
WORTH_FLOAT32 = 150_000
WORTH_A_BATCH = 250_000
#: A batch has this many times fewer rows than the next, and at least so many for each coefficient.
BATCH_GROWTH = 8
BATCH_ROWS_EACH = 5
#: Where Newton's method must finish: the relative decrement at which it takes over.
NEAR_ENOUGH = 1e-6
#: A fit that only gives another its start takes at most so many passes.
MOST_BATCH_STEPS = 15

# Newton's method

#: The line search ends where the slope is this share of the first, or after so many trials.
FLAT_SLOPE = 0.05
LINE_TRIALS = 40
#: A step cut below this share shows curvature missing. Damping starts here, and changes so fast.
SHORT_STEP = 1e-2
LEAST_DAMPING = 1e-6
DAMPING_FACTOR = 100
#: A step is idle unless F falls by this share of the allowed gap, or a measure of the error halves.
USEFUL_FALL = 0.1
#: Steps on a part of the coefficients close the gap only by many small falls.
USEFUL_PARTIAL_FALL = 1e-3
#: After so many idle steps in a row, an estimate may stand in for a gap; after more, the run ends.
IDLE_STEPS_TO_ESTIMATE = 3
IDLE_STEPS_TO_STOP = 6
#: The run also ends after so many steps in a row that are unsolved and lower F by under this share.
UNSOLVED_STEPS = 12
HOPEFUL_FALL = 1e-3
#: A step that lowers F by this many decrements counts as unsolved too.
STRAIGHT_FALL = 1.9
#: Rounds of iterative refinement that may go into an estimate.
REFINEMENTS = 3

# Smoothing

#: A loss that does not count as kinked is smoothed once so many steps have been cut very short.
SHORT_STEPS = 4
#: The first smoothing errs by at most this many times the known gap.
FIRST_SMOOTHING = 30
#: It shrinks by this factor whenever the decrement is under this share of its bias.
SHARPENING = 0.2
SHARPEN_AT = 0.1
#: It stops shrinking when its bias is this share of the allowed gap, or at this share of the first.
HARMLESS_BIAS = 1e-2
LEAST_SMOOTHING = 1e-15

# Conjugate gradients

#: A step ends unsolved after so many products with the Hessian.
MOST_PRODUCTS = 1000
#: The squared residual falls by these factors: usually, and on a quadratic.
LOOSE_SOLVE = 1e-2
EXACT_SOLVE = 1e-20
#: Sparse rows are skipped if they add less than these shares of `l2` and of the mean curvature.
NEGLIGIBLE_BESIDE_L2 = 0.01
NEGLIGIBLE_BESIDE_MEAN = 0.1
#: Most eigenvalues of a wide Hessian are `l2`, which the whole diagonal would spread out.
DIAGONAL_SHARE = 0.01

# Sums that `auto` cannot see into

SUM_SVRG_EPOCHS = 40
#: L-BFGS keeps this many pairs, unless they would hold more than so many numbers.
LBFGS_PAIRS = 100
LBFGS_NUMBERS = 2**24
LBFGS_LINE_TRIALS = 60
#: Nocedal and Wright's constants in the two Wolfe conditions.
WOLFE_DECREASE = 1e-4
WOLFE_CURVATURE = 0.9
#: F must stand still for this many of its steps.
LBFGS_QUIET_STEPS = 30
