"""Policies: their probabilities, their draws and their files."""
