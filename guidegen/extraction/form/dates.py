"""Finding the dates in a text, and the dates with a time of day."""

import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, datetime
from functools import cache, lru_cache
from typing import NamedTuple

import regex

from guidegen.extraction.form.mentions import Mention
from guidegen.records.json_text import Span
from guidegen.records.options.calls import DateOrder

_LANGUAGES = "en de fr es it pt nl sv da nb fi pl cs ro el ru uk tr id ms"
_FIRST_YEAR = 1969  # A year of two digits is in the hundred years from this one, as in POSIX.
_NEAREST_TIMES = 2

_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º|°)?"
_MONTH = r"(?P<name>\p{L}{3,12}+)\.?"
_YEAR = r"(?P<year>\d{4}|['’]?\d\d(?!:\d|\s?[ap]\.?m\b))"
_GAP = r"\s{1,3}"
_FORMS = [
    r"(?P<year>\d{4})(?P<mark>[-/.]) ?(?P<month>\d\d?)(?P=mark) ?(?P<day>\d\d?)",
    r"(?P<year>\d{4}) ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日일]",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<one>\d\d?)(?P<mark>[-/.])(?P<two>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
    r"(?P<one>\d\d?)(?P<mark> ?[-/.] )(?P<two>\d\d?)(?P=mark)(?P<year>\d{4})",
    rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    rf"{_DAY}(?:[-/.]|\.?{_GAP}(?:(?:day of|of|de){_GAP})?)?{_MONTH}"
    rf"(?:[-/]|,?{_GAP}(?:del?{_GAP})?|,)?{_YEAR}",
    rf"(?<!\p{{L}}){_MONTH}(?:[-/]|{_GAP}(?:the{_GAP})?)?{_DAY}(?:[-/,]|,?{_GAP}){_YEAR}",
]
# Each form is tried by itself, since the word that one takes for a month may be none.
_DATES = [
    regex.compile(rf"(?<!\d|\d[./])(?:{form})(?!\d|[./]\d)", regex.IGNORECASE) for form in _FORMS
]
_WEEKDAY = regex.compile(r"(?i)\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? $")
_HALF_DAY = r" ?[ap](?:\.m\.|m\b)"
_SECONDS = r":\d\d(?:\.\d{1,6})?"
_TIME = regex.compile(
    rf"(?<![\d:.+])(?P<clock>\d\d?(?:[:h]\d\d(?:{_SECONDS})?(?:{_HALF_DAY})?|{_HALF_DAY}))(?!\d)"
    # Without seconds before it, `-11:00` more likely ends a range of hours than names a zone.
    r"(?P<zone>Z\b| ?(?:UTC|GMT)\b(?![-+])| ?(?:\+|(?<=:\d\d:[\d.]+ ?)-)\d\d:?\d\d\b)?",
    regex.IGNORECASE,
)
_AFTERNOON = regex.compile(r"(?i)\d ?p\.?m\b")
_BETWEEN = regex.compile(r"(?i)[\s,@|–-]{0,4}(?:\p{L}{1,5}(?: las)?:?\s{0,3})?")


class _Date(NamedTuple):
    """A date in a text, with its value in each order in which it has one."""

    span: Span
    by_order: dict[DateOrder, date]
    shows_order: bool
    """Whether it is all digits with its year last, and so can be read in the wrong order."""


def find_dates(text: str, order: DateOrder | None) -> list[Mention]:
    """Return the dates of a text. One such as 03/04/2021 has two readings if `order` is None."""
    mentions = []
    for (start, end), by_order, _ in _dates(text):
        values = [by_order[each] for each in ("day-first", "month-first") if each in by_order]
        usual = [*dict.fromkeys(each.isoformat() for each in values or by_order.values())]
        readings = [by_order[order].isoformat()] if order and order in by_order else usual
        weekday = _WEEKDAY.search(text, max(start - 12, 0), start)
        spellings = [text[start:end], *([weekday[0] + text[start:end]] if weekday else [])]
        wrong = [each for each in usual if each not in readings]
        mentions.append(Mention((start, end), (*spellings,), (*readings,), (*wrong,)))
    return mentions


def find_datetimes(text: str, order: DateOrder | None) -> list[Mention]:
    """Return each date of a text with the time beside it, or else with each of the nearest times.

    In a text without any time of day, a date stands for its midnight.
    """
    times = [(found, clocks) for found in _TIME.finditer(text) if (clocks := _clocks(found))]
    starts = [found.start() for found, _ in times]
    repeats = Counter(found[0] for found, _ in times)
    mentions = []
    for day in find_dates(text, order):
        start, end = day.span
        at = bisect_left(starts, end)
        after, before = times[at : at + _NEAREST_TIMES], times[max(at - _NEAREST_TIMES, 0) : at]
        beside = [
            (time, (min(start, time[0].start()), max(end, time[0].end())))
            for time in after[:1] + before[-1:]
            if _BETWEEN.fullmatch(text, min(end, time[0].end()), max(start, time[0].start()))
        ]
        for (found, clocks), span in beside[:1] or [(time, day.span) for time in after + before]:
            spellings = [text[slice(*span)]] if beside else []
            spellings += [f"{spelling} {found[0]}" for spelling in day.spellings]
            spellings += [found[0]] if beside and repeats[found[0]] == 1 else []
            mentions += [_at(day._replace(span=span, spellings=(*spellings,)), c) for c in clocks]
        if not times:
            mentions.append(_at(day, "00:00:00"))
    return mentions


def order_shown_by(text: str) -> DateOrder | None:
    """Return the order of a text's dates, if some can be read only in it and none contradict it."""
    either: set[DateOrder] = {"day-first", "month-first"}
    possible = [either & {*found.by_order} for found in _dates(text) if found.shows_order]
    shown = {order for orders in possible if len(orders) == 1 for order in orders}
    return shown.pop() if len(shown) == 1 else None


@lru_cache(maxsize=8)
def _dates(text: str) -> list[_Date]:
    """Return the dates of a text in order. Of two that overlap, the earlier is kept."""
    matches = (found for form in _DATES for found in form.finditer(text, overlapped=True))
    dates: list[_Date] = []
    for found in sorted(matches, key=lambda found: (found.start(), -found.end())):
        if (not dates or dates[-1].span[1] <= found.start()) and (values := dict(_values(found))):
            dates.append(_Date(found.span(), values, "one" in found.groupdict()))
    return dates


def _values(found: regex.Match[str]) -> Iterator[tuple[DateOrder, date]]:
    """Yield each order in which a match is a day of the calendar, with that day."""
    parts = found.groupdict()
    year = parts["year"].lstrip("'’")
    orders: dict[DateOrder, tuple[str, str | int, str]]
    if "one" in parts:
        one, two = parts["one"], parts["two"]
        orders = {"day-first": (year, two, one), "month-first": (year, one, two)}
        if len(one) == len(year) == 2:
            orders["year-first"] = (one, two, year)
    else:
        month = parts.get("month") or _month(parts["name"], len(year) == 2 and " " in found[0])
        orders = {"day-first": (year, month, parts["day"])}
    for order, (year, month, day) in orders.items():
        whole = int(year) if len(year) == 4 else _FIRST_YEAR + (int(year) - _FIRST_YEAR) % 100
        try:
            yield order, date(whole, int(month), int(day))
        except ValueError:
            continue


def _month(name: str, is_english_only: bool) -> int:
    """Return a month's number, or 0. In a phrase such as `3 out 10`, a foreign one is unlikely."""
    key = _folded(name)
    return _months("en").get(key) or (0 if is_english_only else _months(_LANGUAGES).get(key, 0))


@cache
def _months(languages: str) -> dict[str, int]:
    """Return the months by name and abbreviation, without those on which the languages differ."""
    from babel.dates import get_month_names

    numbers = defaultdict(set, sept={9})
    for language in languages.split():
        for width in ("wide", "abbreviated"):
            for context in ("format", "stand-alone"):
                for number, name in get_month_names(width, context, language).items():
                    numbers[_folded(name)].add(number)
    return {name: each.pop() for name, each in numbers.items() if len(each) == 1}


def _folded(name: str) -> str:
    """Return a name without its case, accents and full stop."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", name.casefold())))


def _clocks(found: regex.Match[str]) -> list[str]:
    """Return a time in ISO 8601, with its zone and then without. An impossible time gives none."""
    from dateutil import parser

    try:
        clock = found["clock"].lower().replace("h", ":") + (found["zone"] or "").upper()
        moment = parser.parse(clock, default=datetime(2000, 1, 1))
        both = [moment.isoformat(), moment.replace(tzinfo=None).isoformat()]
    except (ValueError, OverflowError):
        return []
    return [each.partition("T")[2] for each in dict.fromkeys(both)]


def _at(day: Mention, clock: str) -> Mention:
    readings = [f"{each}T{clock}" for each in day.readings]
    wrong = [f"{each}T{clock}" for each in day.misreadings]
    if _AFTERNOON.search(day.spellings[0]) and int(clock[:2]) > 12:
        wrong += [f"{each}T{int(clock[:2]) - 12:02}{clock[2:]}" for each in day.readings]
    return day._replace(readings=(*readings,), misreadings=(*wrong,))
