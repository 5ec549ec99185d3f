"""`where` and `derive`: SQL that DuckDB evaluates on each batch."""
