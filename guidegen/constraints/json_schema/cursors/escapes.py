"""Decodes one character of a JSON string from its UTF-8 bytes or its escape, whole or in part."""

import json
import re
from functools import lru_cache

from guidegen.constraints.code_points import (
    LAST_CHARACTER,
    Ranges,
    intersection,
    union,
    utf8_length,
    with_utf8_prefix,
)

BACKSLASH = 0x5C
PLAIN_RUN = re.compile(rb"[ !#-\[\]-\x7f]+")
"""ASCII characters that stand for themselves: no control codes, quotation mark or backslash."""
UNPRINTABLE: Ranges = ((0, 0x1F), (0x7F, LAST_CHARACTER))
ESCAPABLE = union([*UNPRINTABLE, (0x22, 0x22), (0x5C, 0x5C)])
"""The characters that may be escaped under a pattern.

Every other character then has one spelling, so it can be forced.
"""

_SHORT = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))
_HEX = b"0123456789abcdefABCDEF"
_UNICODE = re.compile(rb"\\u([0-9a-f]{0,3})|\\u([0-9a-f]{4})(?:\\(?:u([0-9a-f]{0,4}))?)?")


@lru_cache(maxsize=4096)
def read(spelling: bytes) -> tuple[Ranges, bool]:
    """Return the characters whose spelling can start with `spelling`, and whether it is whole."""
    if spelling[0] != BACKSLASH:
        return _read_utf8(spelling)
    if len(spelling) == 1:
        return ((0, 0xD7FF), (0xE000, LAST_CHARACTER)), False
    if len(spelling) == 2 and spelling[1] in _SHORT:
        return ((_SHORT[spelling[1]],) * 2,), True
    found = _UNICODE.fullmatch(spelling.lower()) if b"U" not in spelling else None
    if not found:
        return (), False
    first = _span(found[1] or found[2] or b"")
    high, low = intersection(first, ((0xD800, 0xDBFF),)), intersection(_span(found[3] or b""), _LOW)
    paired = [(_pair(a, c), _pair(b, d)) for a, b in high for c, d in low]
    single = intersection(first, ((0, 0xD7FF), (0xE000, 0xFFFF))) if len(spelling) <= 6 else ()
    return (*single, *paired), len(spelling) == 12 or (len(spelling) == 6 and not high)


def finish(spelling: bytes, character: int) -> bytes:
    """Return the bytes that complete `spelling` as `character`."""
    if spelling[0] != BACKSLASH:
        return chr(character).encode()[len(spelling) :]
    short = json.dumps(chr(character))[1:-1].encode()
    if len(spelling) == 1 and short.startswith(b"\\"):
        return short[1:]
    return (short if character > 0xFFFF else b"\\u%04x" % character)[len(spelling) :]


def next_bytes(spelling: bytes) -> bytes:
    """Return the bytes that may continue an unfinished spelling, and perhaps some that may not."""
    if spelling[0] != BACKSLASH:
        return bytes(range(0x80, 0xC0))
    return {1: bytes(_SHORT) + b"u", 6: b"\\", 7: b"u"}.get(len(spelling), _HEX)


_LOW: Ranges = ((0xDC00, 0xDFFF),)


def _span(digits: bytes) -> Ranges:
    """Return the range of the four-digit hexadecimal codes that start with `digits`."""
    return ((int(digits.ljust(4, b"0"), 16), int(digits.ljust(4, b"f"), 16)),)


def _pair(high: int, low: int) -> int:
    """Return the character that a UTF-16 surrogate pair stands for."""
    return 0x10000 + (high - 0xD800 << 10) + low - 0xDC00


def _read_utf8(spelling: bytes) -> tuple[Ranges, bool]:
    first = spelling[0]
    if first < 0x80:
        return ((first, first),) * (first >= 0x20), True
    return with_utf8_prefix(spelling), len(spelling) == utf8_length(first)
