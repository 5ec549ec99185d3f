"""Where each sum is kept. Saved summaries use these numbers, so they never change.

A sketch sorts rows into panels by the top bits of a float64 key. Panels are closed on the right.
A cell holds one channel's sums over one panel, in eight lanes: for most channels Σ g x^k, where g
is the channel's row weight and x in (0, 1] is the key's place in the panel.

Each row has a mass, which is its count c times its sampling weight s. A sum of terms weighs a
row by c s, and a sum for a variance by c s². The gain u is a row's distance from the worst end of
the range, the miss v its distance from the best, and e = r − q the reward model's error.
"""

LANES = 8
PANEL_BITS = 13
CHANNEL_BITS = 5
SLOT_SHIFT = PANEL_BITS + CHANNEL_BITS

# Bits of a key that are dropped to give its panel.
QUARTER_SHIFT = 50  # a quarter of an octave, with moments 0 to 7
OCTAVE_SHIFT = 52  # an octave, with moments 0 to 3; the panel's lowest bit is the sign
STEP_SHIFT = 46  # a 64th of an octave, with the sums that a threshold needs

# A family is four channels in a row, from which a term g·h(key) gets its mean and variance.
FIRST, SECOND, CROSS, PAIRED = range(4)  # Σ c s g, Σ c s² g², Σ c s² g, and one more

# Families on quarter panels.
PROPENSITY = 0  # key p, g = t u; paired: c t u², for the PAC-Bayes bound
WEIGHT = 4  # key w, g = u
GAIN = 8  # key w u, g = 1, so that SECOND would repeat CROSS
MODEL_PROPENSITY = 12  # key p, g = t e; paired: c s² m g
MODEL_WEIGHT = 16  # key w, g = e; paired: c s² m g
# One channel on quarter panels.
ACTIONS = 20  # key p_k, weight c t_k, over all actions
# Channels on octave panels, weighted by c.
MISS = 21  # key w v
LIFT_GAIN = 22  # key (w − 1) u
LIFT_MISS = 23  # key (w − 1) v
LOGGER_ROWS = 24  # for rows inside the range: key u or −v, whichever is smaller and defined
# Channels on step panels of w: four sums with h = 1, then the same with h = w.
STEPS = 26  # Σ c h, then FIRST, SECOND and CROSS for g = u
MODEL_STEPS = 27  # FIRST, SECOND, CROSS and PAIRED for g = e
# Channels whose panel is a bucket of clusters and whose lanes are sums of row terms.
BUCKETS = 28
BUCKET_BITS = 11
BUCKET_MASS, BUCKET_LOGGER, BUCKET_WEIGHT, BUCKET_IPS, BUCKET_LIFT = range(5)
BUCKET_MODEL, BUCKET_CORRECTION = 5, 6  # m and w e; the next two channels hold smoothed terms
# Rows with u = 0 are in no channel above but the model's, the actions' and the buckets.
ZERO_REWARD = 31  # key w on octave panels, weighted by c

# Smaller keys count as 0, except for p and w.
FLOOR = 2.0**-64
# A w up to TINY gets the key −log2(w) · TINY_OCTAVE, itself below TINY: w^0.01 is far from 0 even
# at 1e-160, and this fits all such weights into five octaves.
TINY, TINY_OCTAVE = 2.0**-48, 2.0**-49 / 1074
# Steps of w, from panel 1: all small weights; so many whole octaves, up to 1; so many octaves in
# 64ths; so many whole octaves again; and all large weights.
STEP_OCTAVES = 20, 16, 84
# Bounds use w (1 − ROUNDING), which stays below the true w if p and t were stored as float32.
ROUNDING = 2.0**-22

# A record is (Σf, x0, y0, Σf (x − x0), Σf (y − y0), Σf (x − x0)(y − y0)) for pivots x0 and y0
# near the means. A statistic has two: weighted for its mean, then for its variance.
RECORD_SIZE = 6
LOGGER, IPS, LIFT, MEAN_WEIGHT, SNIPS = range(0, 10, 2)
LIFT_WITH_WEIGHT = 10  # a single record, for a covariance
DM, DR, LIFT_DR, MEAN_ERROR = range(11, 19, 2)
MODEL_WITH_ERROR = 19
RECORDS = 20

# Tallies are plain sums, but for the last two, which are maxima.
EVENTS, OVERLAPPING, REWARDED, DOWNSAMPLED = range(4)
ABSOLUTE_LOGGER, ABSOLUTE_IPS, ABSOLUTE_LIFT = range(4, 7)
AT_ORIGIN, AT_BEST, FULL_EVENTS, UNSUPPORTED = range(7, 11)
SKIPPED, SKIPPED_GAIN = 11, 12  # Σ c and Σ c u over invalid rows, which are in no other sum
RANDOMISED, MAX_WEIGHT = 13, 14  # 1 if some propensity is under 1; the largest w
TALLIES = 15
