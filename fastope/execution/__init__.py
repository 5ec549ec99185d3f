"""The fold over splits: on threads, executors and Spark, with checkpoints."""
