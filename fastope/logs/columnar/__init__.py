"""Logs held as columns: Parquet and Arrow IPC."""
