"""JSON Schema's `pattern` and `format` keywords, as automata over characters.

`syntax` parses a pattern, `nfa` runs one, `patterns` makes it an atom of a formula, and `automaton`
builds one DFA for a whole formula of patterns. `formats` has a pattern for each format.
"""
