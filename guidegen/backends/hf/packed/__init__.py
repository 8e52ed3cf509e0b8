"""The batched back end: many sequences share each forward pass and one KV cache pool."""
