"""Where a log's files are, which of them count, and their bytes, whatever their format."""
