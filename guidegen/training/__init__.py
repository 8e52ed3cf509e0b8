"""Training: each package under this one trains one kind of weights."""
