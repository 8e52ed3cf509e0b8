"""Places in JSON text. A cursor never changes: reading a byte gives another."""
