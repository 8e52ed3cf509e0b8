"""Faster linear layers and thread settings for transformers models on a CPU."""
