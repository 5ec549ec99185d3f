"""Running tasks side by side, with their results in order."""
