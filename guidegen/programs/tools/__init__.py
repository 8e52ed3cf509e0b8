"""Tool calls: what is on offer, how the model is told of it, and how it makes its calls."""
