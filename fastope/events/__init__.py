"""From Arrow batches to checked arrays of logged decisions."""
