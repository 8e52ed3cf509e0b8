"""Batch jobs: reading rows from files, running them resumably, and writing the results."""
