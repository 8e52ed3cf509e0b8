"""`Mention`: a date or a number as a text writes it."""

from typing import NamedTuple

from guidegen.records.json_text import Span


class Mention(NamedTuple):
    """A date or a number in a text, with what it can mean."""

    span: Span
    spellings: tuple[str, ...]
    """The ways to point at it, such as `1,200` and `$1,200`. The plainest is first."""
    readings: tuple[str, ...]
    """Its value, in ISO 8601 or as a JSON number. An ambiguous one has two, the likelier first."""
    misreadings: tuple[str, ...] = ()
    """What a careless reader takes it for: a date with day and month swapped, or 4 pm as 04:00."""
