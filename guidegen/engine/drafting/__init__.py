"""Speculation: a pass carries a tree of guesses, and the model's own draws walk down it."""
