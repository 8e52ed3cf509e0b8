"""Regexes and context-free grammars (Lark and GBNF) as constraints."""
