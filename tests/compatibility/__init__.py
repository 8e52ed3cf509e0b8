"""Tests that hold this version to what each release did. record.py says how to record one."""
