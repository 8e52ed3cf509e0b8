"""The data that moves between layers: calls go down, and chunks and results come back."""
