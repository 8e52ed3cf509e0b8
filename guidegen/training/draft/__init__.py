"""Training an EAGLE head on a model's own answers."""
