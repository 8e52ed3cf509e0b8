"""Patterns and formats as automata over characters."""
