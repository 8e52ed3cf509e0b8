"""Structured extraction: the extractor program, and reading rows from files."""
