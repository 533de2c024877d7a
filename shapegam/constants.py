"""Every number that was chosen and not derived, with its reason. Tolerances stay by their code."""

# Knots on n observations, as (factor, power): factor * n^power.
SMOOTH_KNOTS = 4.2, 0.3  # enough that the prior, and not the knots, limits a curve
MOST_KNOTS, KNOT_BUDGET = 300, 800  # for one curve and for all, as the cost is cubic in them
WIDE_GAP, GAP_PIECES = 1 / 16, 4  # of the range of x; four pieces leave 1/16 of a chord's error
EVEN_KNOT_SHARE = 0.25  # are spread over the range, so that thin tails get some
COARSE_KNOTS, COARSE_RANGE = (2.2, 0.2), (6, 16)  # to compare patterns: more knots cost power
TEST_BINS, TEST_BIN_RANGE = (2.5, 0.2), (3, 12)  # to test a term, for the same reason

# A smooth curve's prior, tuned on the "tune" problems of benchmarks/problems.py.
TREND_SIZE, FEATURE_SIZE = 2.0, 4.0  # prior variances, as multiples of the curve's own signal
ROUGHEST, SMOOTHEST = 3.0, 1e-3  # the range of the random function's, likewise
FEATURE_ODDS, EXPONENTIAL_ODDS = 0.5, 0.1  # of one more kink or step; of one more exponential
EXPONENTIAL_RATES = (-8, -5, -3, -1.5, 1.5, 3, 5, 8)  # over the range of x
SOFT_FEATURES = 24  # places for a rounded kink or step

# A cyclic curve's prior, chosen on the "tune" cycles of benchmarks/curve_options.py.
FIRST_HARMONIC = 1e2, 1e4  # its variance, as multiples of what a cubic spline's prior gives it
CYCLE_CORNERS, CORNER_POWER = (2, 5, 12, 30), 4  # harmonics; how fast the variance falls past one
FEW_HARMONICS = 1.3, 2.2, 3.7  # where a variance that falls like a normal curve is down to 1 / e
BUMP_WIDTHS = 0.03, 0.08  # sd, in periods: a rush hour and a season
COARSE_CYCLE = 4, 32  # sqrt(n) knots within these, while other terms' shapes are chosen

# The posterior.
DRAWS = 2_000  # so that chance moves the end of a 95% interval by about 3% of its half-width
# The `Breadth` of the models that are drawn, set on the "tune" problems of benchmarks/bands.py.
DRAWN_BREADTH = 4, 3.0, 0.05, 0.15
BEYOND_BEND = 2.0  # sd of a curve's bend beyond the data, over its bend as far inside them

# A joint term's posterior, set on the "tune" problems of benchmarks/joint.py.
JOINT_CENTRES, MOST_CENTRES = (7.0, 0.3), 200  # for each argument, as for knots; and in all
BOWL_DRIFT = 0.3  # the variance of a bowl's changes of curvature, over that of the bowl itself
LEAST_JOINT_BEND = 0.3  # the signal of the smallest random function
UNSEEN_KINKS = 0.3, 0.05  # a rough function's most signal, over that of folds and of a bowl
KINK_DOUBT = 6.0  # the log marginal likelihood that it may cost
LEAST_SEEN = 0.05  # the least signal, over the best seen one's, that scales a part of the prior
NODES_PER_CENTRE = 4  # so that folds cannot slip between the places where they are fitted
FOLD_POOL, MOST_FOLDS = 2_000, 200  # those tried, and those kept: a draw costs their square
FOLD_TRIALS, FOLD_ROUNDS = 40, 4  # draws that choose among them, and the passes of each
FOLD_VARIANTS = 6, 200  # generations of variants of the folds in use, and the size of each
FOLD_VARIATION = 0.02, 0.5  # how far a variant lies from its parent, in sds of the arguments
FOLD_SHARPENING = 0.75, 2.0  # and how much sharper it is
FOLD_ARGUMENTS, CORNER_SHARE = 0.8, 0.4  # the chance that a fold uses an argument; is a corner
FOLD_RIDGE = 0.2  # keeps a fold that few nodes see from turning without bound
HARMLESS_NARROWING = 1.2  # of the draws by projection; it costs no coverage
FOLD_STRETCH, MOST_STRETCH = 0.8, 2.5  # the power of any more that they are stretched by; its cap
FOLD_SHARPNESS = 2.0, 30.0  # per sd of the arguments: from nearly a bowl to nearly a kink

# Pools of event times in the curvature of a Cox model with curves or random effects.
POOLED_TIMES = 256

# Rows that are drawn evenly from a table in partitions; a table with no more is fitted in memory.
SAMPLE_ROWS = 100_000

# Ridges.
SEPARATION_SPREAD = 4.0  # prior sd of a line on separable data, in links per sd of its column
WIDEST_LEVELS = 50.0  # a random effect's sd in links, at which its levels count as separable
PRIOR_ROWS = 2.0  # of each class, on a thin level: z^2 / 2 at 95%, as in Agresti and Coull's rule
RARE_MISSING = 5  # fewer missing values are made up to so many with average rows
SPILT_INFORMATION = 0.02  # what thin levels' priors may add to other coefficients': 1% of an error
SELECTION_RIDGE = 1e-4  # times the null model's Fisher weight: keeps compared patterns finite
GRADIENT_RIDGE = 1e-2  # of a joint term whose rows are too few for a posterior

# Selection. These three chances, under pure noise, fix the cost of every shape.
ENTRY_RATE = 0.02  # that any term at all comes in
BEND_RATE, BEND_RATE_DECAY = 0.135, 1.65  # that a line is called bent: the less of a, b / sqrt(n)
FREE_RATE = 0.005  # that a curve which has a shape on the menu is said to lack it
PILOT_LENIENCE = 0.8  # terms that a pilot search has yet to find inflate its noise
HIDING_CORRELATION = 0.7  # above it, each of two terms explains over half of the other
MOST_ROW_GAIN = 4.0  # deviance / dispersion that one row may give an exact curve
MOST_LEVERAGE = 0.05  # as odds: each row of a straight line is outweighed by 20 others
WILDEST_SQUARE = 6.0  # a squared residual counts for at most so many of its own variances

# Checks of the model's own variance.
FALSE_ALARM = 0.01  # each check's chance of one
OVERDISPERSION_ALARM = 0.025  # the same for overdispersion, which misleads every test if missed
HARMLESS_RATIO = 1.1  # a variance that is off by less keeps a 5% test within 4% to 6%
HARMLESS_WIDTH = 1.02  # an interval that is too short by less still covers 94.5%
LEAST_DF = 3  # residual degrees of freedom; fewer cannot tell noise from a poor fit
LEAST_DF_FOR_LESS = 10  # on fewer, a variance near zero is a row that fits itself
AMPLE_DF = 20  # with so many, a check seldom misses serious overdispersion
FEW_ROWS, FEW_GROUPS = 6, 10  # so few cannot check the model, and are taken at its word
SELF_FITTED = 0.01  # a row or cluster that keeps less of its own noise cannot show it
MANY_CLUSTERS, ENOUGH_CLUSTER_DF = 50, 25  # from here the usual 5% test errs in under 7%

# The quantiles of residuals, for prediction intervals; by the "tune" tables of its benchmark.
SPREAD_KNOTS, MOST_SPREAD_KNOTS = 0.7, 16  # times n^(1/3), a histogram's rate; to keep files small
AMPLE_TAIL = 20  # rows beyond a quantile, if the table has them: its chance is then known to 22%
LEAST_TAIL = 4  # rows beyond a stored quantile; fewer say little of a tail, and much of a row

# Quantiles, set on the "tune" problems of benchmarks/quantiles.py.
BANDWIDTH = 1.2  # times the noise's sd near the level, and the cube root of edf / n
QUANTILE_REACH = 0.5  # normal scores on either side of a level, over which that sd is measured
LEAST_SPREAD = 0.1  # that sd over a typical residual; less is a heap of ties
SCALE_RANGE = 10.0  # the factor by which each of two passes may move a row's scale
LEVEL_RANGE = 3.0  # the same for what one level adds; a heap of ties would take it to infinity
SCALE_BAR = 4.0  # more chi-square for a change of scale, as a false one makes a tail's tests err
NARROWING_BAR = 4.0  # the chi-square at which a group is less spread than the rest; 1 if more
FAR_SIZE = 6.0  # typical residuals, beyond which one says no more about the scale
LEAST_RETAINED = 0.25  # 1 - leverage; with less, a straight line no longer tells a left-out fit
NO_RESIDUAL = 1e-4  # of the response's range; a fit that near every row passes through them
PILOT_TAIL = 0.05  # the first fit clips responses a whole range beyond these quantiles
SETTLED_QUANTILE = 0.5  # a round's squared move over the fit's variance; more rounds gain nothing
QUANTILE_ROUNDS, SETTLED_SCALE = 6, 0.1  # at most; the fall in log scale that earns another pilot
HARMLESS_ORDER = 0.005  # of the loss, or of the rows: what keeping shapes may add to keeping order
TETHER = 0.25  # the share of least squares in a round's loss, so a step is at most 4 times its own

# When the user is told.
WEAK_MARGIN = 4.0  # deviance / dispersion: odds of about 7 to 1
TWIN_CORRELATION = 0.98  # above it, the choice between two predictors is fragile
DRIFT_ALARM = 0.05  # the chance that some proportional hazard is said to change over time
SCARCE_DF = 4.5  # with less, an absent term may be merely undecided
STRONG_TREND = 3.5  # standard errors, against a given shape
MOST_DOMINANT, OUTLIER_RATE = 5, 1e-4  # rows that are named; the chance that honest noise has one
HEAP_SHARE = 0.05  # of the rows at one response: twice the error of a share on 400 rows
CODE_GAP, CODE_ROWS = 0.5, 3  # a value spelt like -999: its gap over the others' range; its rows
REMOTE_GAP, REMOTE_SHARE, MANY_VALUES = 3.0, 0.01, 20  # any other; the column's distinct values

# From so many columns and cells, a factor is faster as one non-zero a row than as dense columns.
SPARSE_COLUMNS, SPARSE_CELLS = 20, 200_000

# Surfaces, tuned on the "tune" problems of benchmarks/surfaces.py.
# Knots along each side: a factor of n^(1/4), and the least, as a small experiment can be precise.
GRID_KNOTS, PAIR_KNOTS, MOST_GRID_KNOTS = (2.1, 12), (1.4, 3), 24
EVEN_GRID_SHARE = 0.5  # of those are spread over the range, as a grid has few for its tails
MOST_STAND_IN_KNOTS = 8  # along each side, while other terms' shapes are chosen
TEST_GRID_RANGE = 3, 5  # likewise, in a test: more knots cost power
WAVE_LENGTHS = 0.6, 0.25, 0.08  # of a prior's random curves; kind 0 is a line, and the last a walk
PRODUCT_KINDS = (0, 0), (1, 1), (2, 2), (3, 3), (4, 4), (0, 2), (2, 0)  # of x's and z's curves
SLANTS, SLANT_KINDS = (25, 45, 65, 115, 135, 155), (2, 4)  # in degrees; the curves along them
SIZE_STEPS = 10  # towards the likeliest sizes of those kinds
INTRICATE_DF = 2.0  # the price of any kind but lines, the longest waves and their products
LEAST_KIND_DF, DOUBTED_KIND_DF = 0.05, 0.2  # that each keeps in the fit, and adds in the posterior
NEAR_ROWS = 0.1  # of the ranges; a plot leaves out what is further from every row
MOST_PAIRS = 8  # unless the user says otherwise; further ones seldom add to predictions
PAIR_RATE = 0.05  # the chance that any pair comes in, if none interacts
SCREENED_PAIRS = 16  # that get a full test in each round
