"""Boosted trees: LightGBM fits them, and plain arrays hold them."""
