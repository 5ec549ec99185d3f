"""Benchmarks. Run each from the repository's root, as `python -m bench.NAME --help` describes."""

import os

THREADS = 2
# Polars reads this once, on import.
os.environ.setdefault("POLARS_MAX_THREADS", str(THREADS))
