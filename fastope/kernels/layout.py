"""How sketches are binned, and the order in which the fused kernels write their sums.

Saved summaries depend on all of it, so nothing here changes: a new sum gets a new accumulator.

A sketch sorts rows into bins by the top bits of a float64 key. Bins are closed on the right. A
cell holds one channel's sums over one bin, in eight lanes: for most channels the moments Σ g x^k,
where g is the channel's row weight and x in (0, 1] is the key's place in the bin.

A row has a count c and a sampling weight s. A sum of terms weighs it by c s, and a sum for a
variance by c s². The gain u is its distance from the worst end of the range, the miss v its
distance from the best, and e = r − q is the reward model's error.
"""

LANES = 8
# A cell's key is its slot, then its channel, then its bin.
BIN_BITS = 24
SLOT_SHIFT = BIN_BITS + 8

# Bits of a key that are dropped to give its bin.
QUARTER_SHIFT = 50  # a quarter of an octave, with moments 0 to 7
OCTAVE_SHIFT = 52  # an octave, with moments 0 to 3; the bin's lowest bit is the sign
STEP_SHIFT = 46  # a 64th of an octave, with the sums that a threshold needs
SKETCH_BINS = 2**13

MIN_PROPENSITY = 1e-100  # so that the squares of weights stay finite
# Smaller keys count as 0, except for p and w.
FLOOR = 2.0**-64
# A w up to TINY gets the key −log2(w) · TINY_OCTAVE, itself below TINY: w^0.01 is far from 0 even
# at 1e-160, and this fits all such weights into five octaves.
TINY, TINY_OCTAVE = 2.0**-48, 2.0**-49 / 1074
# Steps of w, from bin 1: all small weights; so many whole octaves, up to 1; so many octaves in
# 64ths; so many whole octaves again; and all large weights.
STEP_OCTAVES = 20, 16, 84
# Bounds use w (1 − ROUNDING), which stays below the true w if p and t were stored as float32.
ROUNDING = 2.0**-22

# A family is four channels of quarter octaves, from which a term g·h(key) gets its mean and
# variance: Σ c s g, Σ c s² g², Σ c s² g, and one that pairs g with something else.
FIRST, SECOND, CROSS, PAIRED = range(4)


def _family(key: str) -> tuple[str, ...]:
    return key, f"{key} squared", f"{key} crossed", f"{key} paired"


def _statistics(*names: str) -> tuple[str, ...]:
    return tuple(record for name in names for record in (name, f"{name} variance"))


REWARD_CHANNELS = (
    *_family("propensity"),  # key p, g = t u; paired: c t u², for the PAC-Bayes bound
    *_family("weight"),  # key w, g = u
    *_family("gain"),  # key w u, g = 1, so that the second would repeat the third
    "threshold",  # steps of w: Σ c h, then a family's first three for g = u; h = 1, then h = w
    # Octaves, weighted by c. Rows with u = 0 are in the last channel alone.
    "miss",  # key w v
    "lift gain",  # key (w − 1) u
    "lift miss",  # key (w − 1) v
    "logger",  # for rows inside the range: key u or −v, whichever is smaller and defined
    "zero reward",  # key w
)
MODEL_CHANNELS = (
    *_family("propensity"),  # key p, g = t e; paired: c s² m g
    *_family("weight"),  # key w, g = e; paired: c s² m g
    "threshold",  # steps of w: a family's four sums for g = e; h = 1, then h = w
)

ACTION_BITS = 12  # of the bucket in which an action is counted

# A record is (Σf, x0, y0, Σf (x − x0), Σf (y − y0), Σf (x − x0)(y − y0)) for pivots x0 and y0
# near the means. A statistic has two: weighted for its mean, then for its variance.
RECORD_SIZE = 6
REWARD_RECORDS = (*_statistics("logger", "ips", "lift", "weight", "snips"), "lift with weight")
MODEL_RECORDS = (*_statistics("dm", "dr", "lift_dr", "error"), "dm with error")
REWARD_TALLIES = (
    *("events", "overlapping", "rewarded", "downsampled"),
    *("absolute logger", "absolute ips", "absolute lift"),
    *("at origin", "at best"),
)
REWARD_MAXIMA = "randomised", "weight"  # 1 if some propensity is under 1; the largest w
