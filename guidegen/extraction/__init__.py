"""Structured extraction: the program that reads a schema's value from a text."""
