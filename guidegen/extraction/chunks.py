"""Cutting a long text into overlapping chunks, each of which fits a number of tokens."""

from collections.abc import Awaitable, Callable

import regex

from guidegen.constraints import source_of
from guidegen.errors import ContextError
from guidegen.records.json_text import Span

OVERLAP = 1 / 8
"""Of a chunk's characters, at least."""

_AIM = 0.97  # Tokens are spread unevenly, so a guess aims a little short.
# Where to cut, best first: a paragraph, a line, a sentence or a word. The last one counts.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n\s*\n", r"\n", r"""[.!?]["')”]?\s|[。！？]""", r"\s")
]


async def chunks_of(text: str, most: int, count: Callable[[str], Awaitable[int]]) -> list[Span]:
    """Spans that cover `text`, of which `count` gives none more than `most` tokens."""
    chunks: list[Span] = []
    start, size = 0, 16 * most
    while True:
        end = len(text) if start + size >= len(text) else _cut(text, start + size, size // 4)
        tokens = await count(text[start:end])
        length = end - start
        size = max(min(int(length * _AIM * most / max(tokens, 1)), 16 * most), 1)
        if tokens > most and length == 1:
            raise ContextError(f"A chunk of {most} tokens cannot hold {text[start]!r}. Allow more.")
        if tokens > most:
            continue
        chunks.append((start, end))
        if end == len(text):
            return chunks
        overlap = int(length * OVERLAP)
        start = _cut(text, end - overlap, overlap)


def _cut(text: str, latest: int, reach: int) -> int:
    """The best place for a cut at `latest`, or up to `reach` characters before it."""
    for pattern in _BREAKS:
        if found := pattern.search(text, latest - reach, latest):
            return found.end()
    ends = source_of(text).ends  # Text without spaces is cut where a quote may end.
    within = ends[slice(*ends.searchsorted([latest - reach, latest], side="right"))]
    return int(within[-1]) if len(within) else latest
