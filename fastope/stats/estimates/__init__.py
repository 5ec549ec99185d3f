"""Estimates with their standard errors, and when a normal interval on them can be believed."""
