"""From columns of contexts and items to the numbers that a model scores."""
