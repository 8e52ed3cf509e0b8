"""Finding the numbers in a text, with their signs, currencies and separators."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache

import regex

from guidegen.extraction.form.mentions import Mention
from guidegen.records.json_text import Span

_LONGEST = 40  # characters; a longer run of digits is no quantity
_SPACES = " \u00a0\u202f\u2009"
_DIGITS = regex.compile(
    rf"\d{{1,3}}(?:[{_SPACES}]\d{{3}}(?!\d))++(?:[.,]\d++)?(?![.,:/-]?\d)"
    r"|\d++(?:[.,'’]\d++)*+(?:[eE][-+]?\d\d?\b)?"
    r"|(?<![\w.])\.\d++"
)
_GROUPED = (
    rf"(?!0)\d{{1,3}}(?P<group>[.,'’{_SPACES}])(?:\d\d(?P=group))*\d{{3}}(?:(?P=group)\d{{3}})*"
)
_BY_MARK = {
    mark: regex.compile(
        rf"(?P<whole>\d*|(?!.*\{mark}.*\{mark})(?!\d+\{mark}){_GROUPED})"
        rf"(?:\{mark}(?P<fraction>\d+))?(?P<exponent>[eE].+)?"
    )
    for mark in ".,"
}
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|\b(?:RM|Rp\.?|Rs\.?|R|Fr\.|kr\.?|(?P<code>[A-Z]{3}))"
_MINUS = r"(?<![\p{L}\d−–-])[−–-]"
_BEFORE = regex.compile(
    rf"(?r)(?P<open>\()?(?P<minus>{_MINUS})?(?:(?P<currency>{_CURRENCY})[{_SPACES}]?)?"
    r"(?P<minus>(?<=\p{Sc}|CHF|EUR|USD|GBP)[−–-]|" + _MINUS + ")?"
)
_AFTER = regex.compile(
    r"(?: ?(?P<scale>(?i:thousand|million|billion|trillion|bn)|(?<=\d)[kKmM])\b)?"
    rf"(?P<unit>[{_SPACES}]?(?:\p{{Sc}}(?! ?\d)|%|(?:kr|zł|Kč|EUR|USD|GBP|CHF)\b))?"
    r"(?P<close>\))?(?P<minus>(?<=[.,]\d\d)-(?![\w-]))?"
)
_SCALES = {"thousand": 3, "k": 3, "million": 6, "m": 6, "billion": 9, "bn": 9, "trillion": 12}
_IN_A_WORD = regex.compile(r"(?<=\p{Latin})(?<!\b[xX]|\d[xX])")
# In an amount of these, a comma before three digits separates thousands.
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "USD", "GBP")


def find_numbers(text: str, mark: str | None) -> list[Mention]:
    """Return the numbers of a text. One such as 1.234 has two readings if `mark` is None.

    `mark` is the text's decimal mark. A signed or scaled number is also given without its sign or
    scale, since `Discount -5.00` can be a discount of 5.
    """
    return [mention for span, values in _runs(text) for mention in _read(text, span, values, mark)]


def mark_shown_by(text: str) -> str | None:
    """Return a text's decimal mark, if some numbers allow only it and none contradict it."""
    shown = {mark for _, values in _runs(text) if len(values) == 1 for mark in values}
    return shown.pop() if len(shown) == 1 else None


@lru_cache(maxsize=8)
def _runs(text: str) -> list[tuple[Span, dict[str, Decimal]]]:
    """Return each run of digits and separators that is a number, with its value by decimal mark."""
    runs = []
    for found in _DIGITS.finditer(text):
        digits = found[0]
        if values := _values(digits):
            runs.append((found.span(), values))
        # `2 450.00` may be two numbers, and `1,2,3` is three.
        if not values or (" " in digits and " 0" not in digits):
            parts = regex.finditer(
                r"[^ ]+" if " " in digits else r"[^,]+", text, pos=found.start(), endpos=found.end()
            )
            runs += [(part.span(), values) for part in parts if (values := _values(part[0]))]
    return runs


def _values(digits: str) -> dict[str, Decimal]:
    values = {}
    for mark, form in _BY_MARK.items():
        if len(digits) <= _LONGEST and (found := form.fullmatch(digits)):
            whole = "".join(filter(str.isdigit, found["whole"])) or "0"
            values[mark] = Decimal(f"{whole}.{found['fraction'] or ''}{found['exponent'] or ''}")
    return values


def _read(
    text: str, span: Span, by_mark: dict[str, Decimal], mark: str | None
) -> Iterator[Mention]:
    """Yield the mentions of one run of digits: with all that stands around it, and then bare."""
    start, end = span
    before, after = _BEFORE.match(text, max(start - 12, 0), start), _AFTER.match(text, end)
    assert before
    assert after
    currency = before["currency"] if not before["code"] or before["code"] in _codes() else None
    if not currency and _IN_A_WORD.match(text, start):
        return
    has_point = currency in _POINT_CURRENCIES
    mark = mark or ("." if has_point and "," in text[start:end] else None)
    values = [by_mark[mark]] if mark in by_mark else [*dict.fromkeys(by_mark.values())]
    if (currency and not has_point) or after["unit"] not in (None, "%", " %"):
        values.sort(reverse=True)  # Money seldom has three decimals.
    first = before.start("currency") if currency else start
    # Without a currency, the `m` of `5m` may be metres.
    scale = after["scale"] if currency or len(after["scale"] or "") > 1 else None
    last = after.end("scale") if scale else end
    scaled = [value.scaleb(_SCALES[scale.lower()]) for value in values] if scale else values
    ends = [last, after.end("unit")] if after["unit"] else [last]

    def mention(starts: list[int], ends: list[int], values: list[Decimal], *more: str) -> Mention:
        spellings = dict.fromkeys([*(text[a:b] for a in starts for b in ends), *more])
        return Mention((starts[0], ends[0]), (*spellings,), (*(f"{v:f}" for v in values),))

    negated = [value.copy_negate() if value else value for value in scaled]
    usual = (f"-{text[start:last]}", f"-{currency or ''}{text[start:last]}")
    # Brackets mean a loss in accounts, and nothing around a year or a telephone's area code.
    is_amount = currency or not text[start:end].isdigit()
    if before["minus"]:
        sign = before.start("minus")
        yield mention([sign, min(sign, first)], ends, negated, *usual)
    elif after["minus"]:
        yield mention([start, first], [after.end()], negated, *usual)
    elif before["open"] and after["close"] and is_amount:
        yield mention([before.start()], [after.end("close")], negated, *usual)
    # A model often drops the thousands separators, and keeps the text's decimal comma.
    ungrouped = [f"{scaled[0]:f}".replace(".", ",")] if [*by_mark] == [","] and not scale else []
    starts = [start] if "-" in text[first:start] else [start, first]
    yield mention(starts, ends, scaled, *ungrouped)
    if scale:
        yield mention([start], [end], values)


@cache
def _codes() -> set[str]:
    from babel.numbers import list_currencies

    return list_currencies()
