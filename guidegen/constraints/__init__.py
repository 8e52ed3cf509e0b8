"""Regexes, grammars and JSON Schemas as matchers. Nothing here knows a model."""
