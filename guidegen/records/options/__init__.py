"""The options of calls, runs and loading. Each is declared once, as a key of a TypedDict.

A key's annotation holds its type and its `Option`, and the docstring under it says what it means.
An option applies wherever its TypedDict is inherited. Signatures take these TypedDicts with
`Unpack`, and argument checks, the server's request fields, a job's resume identity and the manual's
tables all read them through `declarations`. The command line's flags are written by hand in
cli/options.py, and take their defaults from here.
"""
