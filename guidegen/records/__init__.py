"""The data that moves between layers: options and calls go down, and results come back."""
