"""Jinja templates as programs.

Jinja gathers a macro's text and looks names up before a body runs, so a call would see neither
the text before it nor earlier captures. The compiler here therefore writes each piece of output
to the transcript at once, and looks captures up where they are used.
"""
