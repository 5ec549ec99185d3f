"""Policies, objectives, the optimiser and certificates."""
