"""Answers the calls of programs. This level has what the local and remote engines share."""
