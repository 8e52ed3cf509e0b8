"""What one template from a request may use. Each limit is far above real use."""

from collections import Counter

from guidegen.errors import TemplateError

CPU_SECONDS = 5.0
"""Of the child's own work. It uses none while it waits for the model."""
MEMORY_BYTES = 256 * 2**20
"""Beyond what the child starts with."""
WALL_SECONDS = 30.0
"""Of all but waiting for the model. The server keeps this one, so it holds on every system."""

RUNNING = 32
"""Children that run a template at once. Further requests wait for a place."""
CHECKING = 4
"""Children that only compile. They have places of their own, so that no long run delays them."""

MESSAGE_BYTES = 4 * 2**20
TOKENS = 32_768
"""Generated in one run. No call starts after that."""
OPEN_BLOCKS = 32
LOOK_AHEAD = 1_000
"""Characters that decide whether a `geneach` goes on."""

EXAMPLES = 100
CHUNKS = 1_000
"""Of one text that is extracted from, reckoned at four characters a token."""

TOTALS = {
    "calls and turns of geneach": 1_000,
    "blocks": 5_000,
    "pieces of text": 50_000,
    "characters of text": 4_000_000,
    "characters of a role block's other keys": 500_000,
    "bytes of arguments and captures": 64_000_000,
}


class TotalsCounter:
    """What one run has used of the totals."""

    def __init__(self) -> None:
        self.used: Counter[str] = Counter()

    def add(self, what: str, count: int = 1) -> None:
        self.used[what] += count
        check(self.used[what], TOTALS[what], what)


def check(count: float, most: float, what: str) -> None:
    if count > most:
        raise exceeded(f"{most:,.0f} {what}")


def exceeded(limit: str) -> TemplateError:
    return TemplateError(
        f"The template needs more than {limit}, the limit on this server. "
        "Make it smaller, or run it with guidegen itself."
    )
