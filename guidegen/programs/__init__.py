"""Programs: templates and Python functions that write a transcript and make calls on it."""
