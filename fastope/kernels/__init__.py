"""Numba loops over arrays, and nothing else."""
