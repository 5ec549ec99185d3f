"""Reward and propensity models that `evaluate` fits itself, each row predicted by other rows."""
