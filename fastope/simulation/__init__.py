"""Synthetic logs of any size, whose policies have exactly known values."""

from fastope.simulation.log import Simulation
from fastope.simulation.synthetic import simulate

__all__ = ["Simulation", "simulate"]
