"""Sources, splits and formats: whatever the user holds, as Arrow batches."""
