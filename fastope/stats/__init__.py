"""Estimators, intervals and bounds: pure functions of a summary's sums."""
