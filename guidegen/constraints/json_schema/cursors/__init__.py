"""An incremental parser for JSON text that meets a schema.

A cursor is the parser's state at one position. It is immutable: reading a byte returns another
cursor, so a mask can try many bytes from one, and a rollback returns to an old one. There is no
stack. A cursor inside a value holds a slot, the place that the value will fill, and the slot holds
the cursor of the enclosing container. When the value ends, the slot returns the cursor after it.

cursor.py has these two interfaces. structure.py has the cursors for brackets, commas and keys, and
`start`, which returns the first cursor. The cursors inside a scalar are in literals.py, number.py
and string.py, which decodes characters with escapes.py. quotes.py wraps them all to hold quotes to
a source text. Cursors belong to one output, so what they learn from the solver is cached for all
outputs in plans.py. layout.py defines the white space.
"""
