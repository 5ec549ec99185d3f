"""Benchmarks. Run each from the repository's root, as `python -m bench.NAME --help` describes."""
