"""Quotes: text that a model can only copy from a source."""
