"""Quotes: output that a model can only copy from a source text.

`source` says where a quote may start and end, `occurrences` follows a quote through the source, and
`token_trie` turns that into token masks. `language` joins these into a `Language`.
"""
