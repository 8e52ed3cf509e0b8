"""EAGLE draft heads: one small layer that guesses a model's next hidden states."""
