import re
from datetime import date
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency

from guidegen.extraction.form.dates import find_dates, find_datetimes, order_shown_by
from guidegen.extraction.form.numbers import find_numbers, mark_shown_by
from guidegen.extraction.form.ranges import range_pattern


def found(mentions, text):
    return [(text[slice(*mention.span)], *mention.readings) for mention in mentions]


@pytest.mark.parametrize(
    "written",
    [
        *["14/01/2018", "1/14/18", "14.1.2018", "14-01-18", "2018/1/14", "20180114", "14. 1. 2018"],
        *["14 Jan 2018", "14-JAN-18", "14JAN2018", "January 14th, 2018", "Jan. 14 '18"],
        *["14th of January,\n2018", "2018-Jan-14", "2018年1月14日"],
    ],
)
def test_a_date_is_found_however_it_is_written(written):
    text = f"No. 7 was paid on {written}. Total 9.50"
    assert found(find_dates(text, None), text) == [(written, "2018-01-14")]


@pytest.mark.parametrize("locale", ["de", "fr", "es", "it", "pt", "nl", "pl", "ru", "tr", "ko"])
def test_long_dates_of_other_languages_are_found(locale):
    for month in range(1, 13):
        [mention] = find_dates(format_date(date(2021, month, 9), "long", locale), None)
        assert mention.readings == (f"2021-{month:02}-09",)


@pytest.mark.parametrize(
    "text", ["31/02/2021", "10.1.12.30", "40-22-18", "3 out 10", "5 May 10:30", "May 2020"]
)
def test_what_is_no_whole_date_is_not_found(text):
    assert find_dates(text, None) == []


@pytest.mark.parametrize(
    ("order", "readings"),
    [
        (None, ("2005-04-03", "2005-03-04")),
        ("day-first", ("2005-04-03",)),
        ("month-first", ("2005-03-04",)),
        ("year-first", ("2003-04-05",)),
    ],
)
def test_the_order_settles_a_date(order, readings):
    assert find_dates("03/04/05", order)[0].readings == readings


def test_two_digit_years_do_not_depend_on_today():
    assert [m.readings for m in find_dates("1 May 68, 1 May 69", None)] == [
        ("2068-05-01",),
        ("1969-05-01",),
    ]


def test_a_text_shows_its_conventions_only_if_it_is_consistent():
    assert order_shown_by("03/04/2021 and 04/25/2021") == "month-first"
    assert order_shown_by("25/04/2021 and 04/25/2021") is None
    assert order_shown_by("25 April 2021 and 2021-04-25") is None
    assert mark_shown_by("1.234 and 2,50") == ","
    assert mark_shown_by("2.50 and 2,50") is None


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("14/01/2018 8:13:39 PM", "2018-01-14T20:13:39"),
        ("DATE: 14/01/2018  TIME: 10:42", "2018-01-14T10:42:00"),
        ("3pm on 14 January 2018", "2018-01-14T15:00:00"),
        ("14 janvier 2018 à 14h30", "2018-01-14T14:30:00"),
        ("2018-01-14T10:00:00-05:00", "2018-01-14T10:00:00-05:00"),
        ("14/01/2018 10:00-11:00", "2018-01-14T10:00:00"),
        ("14/01/2018 10:00 UTC", "2018-01-14T10:00:00+00:00"),
        ("14/01/2018", "2018-01-14T00:00:00"),
    ],
)
def test_a_date_takes_the_time_beside_it(text, reading):
    assert find_datetimes(text, None)[0].readings == (reading,)


@pytest.mark.parametrize("locale", ["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "pt_BR", "sv_SE"])
@pytest.mark.parametrize("amount", ["1234567.89", "0.50", "-1234.50"])
def test_amounts_of_many_locales_are_read(locale, amount):
    text = f"Total: {format_currency(Decimal(amount), 'EUR', locale=locale)}"
    assert find_numbers(text, None)[0].readings == (amount,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RM22.00", [("22.00", "22.00")]),
        ("1.234", [("1.234", "1.234", "1234")]),
        ("1.234 €", [("1.234", "1234", "1.234")]),
        ("$1,234", [("1,234", "1234")]),
        ("0.125", [("0.125", "0.125")]),
        ("($7.50)", [("($7.50)", "-7.50"), ("7.50", "7.50")]),
        ("5.00-", [("5.00-", "-5.00"), ("5.00", "5.00")]),
        ("$2.5m", [("2.5m", "2500000"), ("2.5", "2.5")]),
        ("5m", [("5", "5")]),
        ("10-12", [("10", "10"), ("12", "12")]),
        ("1,2,3", [("1", "1"), ("2", "2"), ("3", "3")]),
        ("2 450", [("2 450", "2450"), ("2", "2"), ("450", "450")]),
        ("A12 " + "9" * 5000, []),
    ],
)
def test_what_stands_around_a_number_is_read_with_it(text, expected):
    assert found(find_numbers(text, None), text) == expected


@pytest.mark.parametrize(("low", "high"), [(0, 5), (18, 1234), (-120, 7), (-300, -15), (95, 105)])
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_range_pattern_matches_the_numbers_in_its_range(low, high, is_whole):
    rules = {"exclusiveMinimum": low, "maximum": high}
    pattern = range_pattern(rules, lambda text: low < float(text) <= high, is_whole)
    numbers = range(-400, 1400) if is_whole else [n / 4 for n in range(-1600, 5600)]
    assert [n for n in numbers if re.match(pattern, str(n))] == [
        n for n in numbers if low < n <= high
    ]
