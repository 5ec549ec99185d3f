"""Synthetic logs of any size, whose policies have exactly known values."""

from fastope.simulation.log import Simulation, simulate

__all__ = ["Simulation", "simulate"]
