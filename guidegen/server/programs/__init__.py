"""The routes that run a template and extract.

A template from a request is compiled and rendered in a child process (`child`, `proxy`), whose
steps the server repeats on its own model (`replay`). Children import this file, so it is empty.
"""
