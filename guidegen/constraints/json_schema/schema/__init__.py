"""From a source to a checked document, and from its keywords to formulas."""
