"""The engine turns calls into passes. Many calls share each pass, and one thread runs them."""
