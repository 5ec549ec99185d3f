"""From a summary's sums to typed results, by pure functions.

`analysis` is the way in. It takes the segments in batches, and like targets together. An *entry* is
one target in one segment, and every statistic is an array whose last axis is the entries.

    sums, bins            what a summary holds for some entries
    estimates/            estimates, standard errors and normal intervals
    bounds/, pac_bayes    guaranteed intervals
    checks, verdicts      whether the propensities can be believed, and whether a target wins
    target, ratios        all results of a metric, and of a ratio of two
    guardrails, launch    the decision over all metrics
    columns, results      from arrays to results, with the reason for each that is withheld

What an entry leaves undefined may come out as NaN, so NumPy's floating-point warnings must be off.
"""
