"""What a schema asks of a value, as formulas, and the search for values that meet them."""
