"""Estimators, intervals and bounds: pure functions of a summary's sums.

All work on a batch of segments, the last axis of an array. What a segment leaves undefined may come
out as NaN, so call them with NumPy's floating-point warnings off.
"""
