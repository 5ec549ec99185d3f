"""Vowpal Wabbit's logs."""
