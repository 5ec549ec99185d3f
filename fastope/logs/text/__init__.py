"""Logs held as text: CSV, TSV, JSON Lines, and Vowpal Wabbit's formats."""
