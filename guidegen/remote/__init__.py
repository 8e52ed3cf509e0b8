"""Runs calls on somebody's server: the local engine's sibling."""
