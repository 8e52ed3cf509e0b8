import calendar
import itertools
import json
import re

import jsonschema_rs
import pytest

from guidegen.constraints.json_schema import JsonSchema
from guidegen.constraints.json_schema.strings.formats import FORMATS
from tests.constraints.json_schema.support import BYTES, matcher_for, random_walk, takes

SHORT_TEXTS = ["".join(text) for n in range(5) for text in itertools.product("abA1 ", repeat=n)]


def string(**keywords):
    return {"type": "string", **keywords}


@pytest.mark.parametrize(
    ("text", "is_taken"),
    [
        (rb'"a\"b"', True),
        (b'"a\tb"', False),
        (rb'"a\tb"', True),
        (rb'"\ud83e"', False),
        (rb'"\udd8a"', False),
        (rb'"\ud83e\udd8a\u00E9\/"', True),
        ('"🦊🦊🦊"'.encode(), True),
        ('"🦊🦊🦊a"'.encode(), False),
        (b'"\xed\xa0\x80"', False),
        (b'"\xc0\xaf"', False),
        (rb'"\x41"', False),
    ],
)
def test_a_length_counts_characters_and_only_valid_spellings_pass(text, is_taken):
    assert takes(string(maxLength=3), text) == is_taken


@pytest.mark.parametrize(
    "pattern",
    [
        "a+b",
        "^a|b$",
        r"^(?:\w\s?){2,3}$",
        r"^[^\d]*$",
        r"\ba\B",
        r"^(?=.*\d)(?!.*A).{2,}$",
        "^((?!ab).)*$",
        "(?<=ab)1",
        "^.*(?<!a1)$",
        "(?<!^a)b",
        r"^(\w)\1",
        r"^(\w+) \1$",
        r"^(?!(.)\1)",
        "(?i)^ab",
        "^(a|$)*b",
    ],
)
@pytest.mark.parametrize("is_negated", [False, True])
def test_a_pattern_accepts_the_strings_that_re_search_matches(pattern, is_negated):
    test = {"pattern": pattern}
    language = JsonSchema(string(**({"not": test} if is_negated else test)))
    for text in SHORT_TEXTS:
        matcher = language.matcher(BYTES)
        is_taken = matcher.consume(json.dumps(text).encode())
        assert is_taken == (bool(re.search(pattern, text)) != is_negated), text


def test_a_back_reference_is_closed_with_what_it_refers_to():
    matcher = matcher_for(string(pattern=r"^(\w+)-\1$"))
    assert matcher.consume(b'"Zebra9-Z')
    assert not matcher.consume(b"x")
    assert matcher.closing() == b'ebra9"'


def test_text_that_validators_disagree_on_is_never_written():
    assert takes(string(pattern=r"^\W$"), '"€"')
    assert not takes(string(pattern=r"^\W$"), '"é"')
    assert not takes(string(pattern=r"^\w$"), '"é"')
    assert takes(string(pattern=r"^\p{L}$"), '"é"')


def test_an_enum_string_is_accepted_plain_or_escaped():
    schema = {"enum": ["晴", "km/h"]}
    assert all(takes(schema, text) for text in ['"晴"', r'"\u6674"', '"km/h"'])


def test_a_date_is_on_the_calendar():
    language = JsonSchema(string(format="date"))
    for year, month, day in itertools.product([1900, 2000, 2024, 2025], range(14), range(27, 33)):
        is_real = 1 <= month <= 12 and day <= calendar.monthrange(year, month)[1]
        assert takes(language, f'"{year}-{month:02}-{day}"') == is_real


EXAMPLES = {
    "date-time": ("2025-01-31T23:59:59.5+05:30", "2025-01-31T24:00:00Z"),
    "duration": ("P1Y2MT3H", "P1H"),
    "email": ("first.last+tag@mail.example.org", "first..last@example.org"),
    "hostname": ("a-1.example.org", "-a.example.org"),
    "ipv4": ("192.168.0.255", "192.168.0.256"),
    "ipv6": ("2001:db8::ff00:42:8329", "1::2::3"),
    "uri": ("https://me@example.org:8080/a%20b?c=d#e", "example.org/a"),
    "uri-reference": ("../a?b", "a b"),
    "uri-template": ("/users/{id}{?page,size}", "/users/{id"),
    "uuid": ("123e4567-e89b-12d3-a456-426614174000", "123e4567e89b12d3a456426614174000"),
    "json-pointer": ("/a~1b/0", "a"),
    "regex": (r"^(a|[0-9_]{2,3})+\.$", "(a"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_known_format_is_enforced_in_every_draft(name):
    schema = string(format=name) | {"$schema": "http://json-schema.org/draft-04/schema#"}
    assert [takes(schema, json.dumps(text)) for text in EXAMPLES[name]] == [True, False]


@pytest.mark.parametrize("name", FORMATS)
def test_every_start_of_a_format_can_be_closed(name):
    validator = jsonschema_rs.validator_for(string(format=name), validate_formats=True)
    for seed in range(3):
        matcher = matcher_for(string(format=name))
        for text in random_walk(matcher, seed, 40):
            assert validator.is_valid(json.loads(text + matcher.closing())), text


def test_an_unknown_format_is_an_annotation():
    assert takes(string(format="colour"), '"anything"')
