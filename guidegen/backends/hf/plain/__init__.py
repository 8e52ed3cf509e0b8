"""The fallback back end: one sequence at a time, through the model's own attention and cache."""
