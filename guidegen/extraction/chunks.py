"""Cutting a long text into overlapping chunks, each of which fits a number of tokens."""

from collections.abc import Awaitable, Callable

import regex

from guidegen.constraints import source_of
from guidegen.errors import ContextError
from guidegen.records.json_text import Span

OVERLAP = 1 / 8
"""The least share of a chunk's characters that the next chunk repeats."""

_FILL = 0.97  # Tokens are spread unevenly, so an estimate aims a little below the limit.
# Where to cut, best first: a paragraph, a line, a sentence or a word. Each finds its last match.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n\s*\n", r"\n", r"""[.!?]["')”]?\s|[。！？]""", r"\s")
]


async def chunks_of(
    text: str, max_tokens: int, count_tokens: Callable[[str], Awaitable[int]]
) -> list[Span]:
    """Return overlapping spans that cover `text`, each of at most `max_tokens` tokens.

    A chunk's size in characters is estimated from the last one counted, and is estimated again
    until the chunk fits.
    """
    chunks: list[Span] = []
    start, size = 0, 16 * max_tokens
    while True:
        end = len(text) if start + size >= len(text) else _best_cut(text, start + size, size // 4)
        tokens = await count_tokens(text[start:end])
        length = end - start
        size = max(min(int(length * _FILL * max_tokens / max(tokens, 1)), 16 * max_tokens), 1)
        if tokens > max_tokens and length == 1:
            raise ContextError(
                f"A chunk of {max_tokens} tokens cannot hold {text[start]!r}. Allow more."
            )
        if tokens > max_tokens:
            continue
        chunks.append((start, end))
        if end == len(text):
            return chunks
        overlap = int(length * OVERLAP)
        start = _best_cut(text, end - overlap, overlap)


def _best_cut(text: str, latest: int, window: int) -> int:
    """Return the best offset at which to cut: `latest`, or up to `window` characters before it."""
    for pattern in _BREAKS:
        if found := pattern.search(text, latest - window, latest):
            return found.end()
    ends = source_of(text).ends  # Text without spaces is cut where a quote may end.
    within = ends[slice(*ends.searchsorted([latest - window, latest], side="right"))]
    return int(within[-1]) if len(within) else latest
