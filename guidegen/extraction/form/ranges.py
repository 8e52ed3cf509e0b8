"""A regular expression for the plain decimal numbers that meet a schema's bounds."""

import math
from collections.abc import Callable, Iterator
from typing import Any

_LARGEST = 10**15 - 1


def range_pattern(rules: dict[str, Any], fits: Callable[[str], bool], is_whole: bool) -> str | None:
    """Return a pattern that only valid numbers match, or None if the rules allow no such pattern.

    It leaves out the fractions between a bound and the next whole number.
    """
    low = math.ceil(max(_bounds(rules, "minimum", "exclusiveMinimum"), default=-_LARGEST))
    high = math.floor(min(_bounds(rules, "maximum", "exclusiveMaximum"), default=_LARGEST))
    low, high = max(low, -_LARGEST), min(high, _LARGEST)
    if "multipleOf" in rules or low >= high:
        return None
    least, most = low + (not fits(str(low))), high - (not fits(str(high)))
    zeros, fraction = ("" if is_whole else r"(\.0{1,6})?"), r"\.0{0,6}[1-9][0-9]{0,9}"
    parts = [("", max(least, 0), most, zeros), ("-", max(-most, 1), -least, zeros)]
    if not is_whole:
        parts += [("", max(low, 0), high - 1, fraction), ("-", max(-high, 0), -low - 1, fraction)]
    options = [f"{sign}({'|'.join(_blocks(a, b))}){end}" for sign, a, b, end in parts if a <= b]
    return f"^({'|'.join(options)})$" if options else None


def _bounds(rules: dict[str, Any], *names: str) -> list[float]:
    """Return the values of these keywords. In draft 4, an exclusive one is only true or false."""
    return [rules[name] for name in names if not isinstance(rules.get(name, False), bool)]


def _blocks(low: int, high: int) -> Iterator[str]:
    """Yield patterns such as `1[2-9][0-9]{2}`, which together match `low` to `high`."""
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        size = 10**free
        head, digit = divmod(low // size, 10)
        count = min(10 - digit, (high - low + 1) // size)
        yield f"{head or ''}[{digit}-{digit + count - 1}]" + (f"[0-9]{{{free}}}" if free else "")
        low += count * size
