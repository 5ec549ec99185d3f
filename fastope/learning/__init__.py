"""Learning a policy from a log, and certifying it."""
