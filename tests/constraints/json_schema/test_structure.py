import json

import pytest

from guidegen.constraints.json_schema import JsonSchema
from guidegen.errors import ConstraintError
from tests.constraints.json_schema.support import matcher_for, takes

VALUE = {"a": [1, {"b": None, "c": []}], "d": {}, "e": "x"}
WHY = {"properties": {"note": {}, "why": {}, "answer": {}}, "required": ["answer", "why"]}


@pytest.mark.parametrize(
    ("whitespace", "options"),
    [(None, {}), ("compact", {"separators": (",", ":")}), (0, {"indent": 0}), (2, {"indent": 2})],
)
def test_a_fixed_layout_accepts_one_spacing_and_the_flexible_one_accepts_all(whitespace, options):
    text = json.dumps(VALUE, **options)
    assert matcher_for({"const": VALUE}, whitespace).closing().decode() == text
    assert takes(True, text, whitespace)
    assert takes(True, text, "flexible")
    assert not takes(True, json.dumps(VALUE, indent=3), whitespace)


def test_flexible_white_space_is_bounded():
    assert takes(True, "[" + " " * 40 + "]", "flexible")
    assert not takes(True, "[" + " " * 41 + "]", "flexible")


@pytest.mark.parametrize("whitespace", ["compcat", -1, True, 2.0])
def test_an_unknown_layout_is_refused(whitespace):
    with pytest.raises(ConstraintError, match="whitespace must be"):
        JsonSchema(True, whitespace)


@pytest.mark.parametrize(
    ("keys", "is_taken"),
    [
        ("note why answer other", True),
        ("why answer note", True),
        ("answer why", False),
        ("other why answer", False),
    ],
)
def test_no_key_comes_before_a_required_key_declared_earlier(keys, is_taken):
    assert takes(WHY, json.dumps(dict.fromkeys(keys.split()))) == is_taken


def test_what_the_schema_fixes_is_forced():
    schema = {
        "type": "object",
        "properties": {"id": {"type": "string", "pattern": r"^INV-\d$"}, "kind": {"const": "a"}},
        "required": ["id", "kind"],
        "additionalProperties": False,
    }
    matcher = matcher_for(schema)
    assert matcher.forced() == b'{"id": "INV-'
    assert matcher.consume(b'{"id": "INV-7')
    assert matcher.forced() == b'", "kind": "a"}'


@pytest.mark.parametrize("again", ['"a"', r'"\u0061"'])
def test_a_key_never_repeats(again):
    assert not takes(True, f'{{"a": 1, {again}: 2}}')
    assert not takes({"properties": {"a": {}}}, f'{{"a": 1, {again}: 2}}')


def test_a_value_that_makes_a_later_member_impossible_is_refused_at_its_start():
    schema = {
        "properties": {"a": {"type": "boolean"}, "b": {"const": 1}},
        "required": ["a", "b"],
        "if": {"properties": {"a": {"const": True}}},
        "then": {"properties": {"b": {"const": 2}}},
    }
    matcher = matcher_for(schema)
    assert matcher.consume(b'{"a": ')
    assert matcher.forced().startswith(b"false")


def test_one_key_can_meet_several_required_patterns():
    needs = [{"not": {"patternProperties": {source: False}}} for source in ("^11", "777", "z$")]
    matcher = matcher_for({"type": "object", "allOf": needs, "maxProperties": 1})
    assert matcher.forced() == b'{"11'
    assert matcher.consume(b'{"11x')
    assert matcher.closing() == b'777z": 0}'


def test_nesting_stops_at_the_depth_limit_and_can_be_closed():
    matcher = matcher_for({"type": "array", "items": {"$ref": "#"}})
    depth = sum(matcher.consume(b"[") for _ in range(500))
    assert depth == 101
    assert matcher.closing() == b"]" * depth


def test_a_long_rollback_returns_to_the_same_place():
    text = json.dumps([{"k": "é" * n} for n in range(40)], ensure_ascii=False).encode()
    matcher = matcher_for({"items": {"required": ["k"]}})
    closings = [matcher.closing()]
    for byte in text:
        assert matcher.consume(bytes([byte]))
        closings.append(matcher.closing())
    for length in range(len(text) - 97, 0, -97):
        matcher.rollback(97)
        assert matcher.closing() == closings[length]


def draft(name, **keywords):
    return {"$schema": f"http://json-schema.org/{name}/schema#", **keywords}


TREE = {"$id": "tree", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}
LIST = {"$id": "list", "items": {"$dynamicRef": "#T"}, "$defs": {"T": {"$dynamicAnchor": "T"}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (draft("draft-04", minimum=1, exclusiveMinimum=True), 2, 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "null"}], "additionalItems": False}, [None], [None, None]),
        (draft("draft-06", dependencies={"a": ["b"]}), {"a": 1, "b": 1}, {"a": 1}),
        (
            draft("draft-04", items={"$ref": "#n"}, definitions={"n": {"id": "#n", "enum": [1]}}),
            [1],
            [2],
        ),
        ({"$ref": "#n", "$defs": {"n": {"$anchor": "n", "type": "null"}}}, None, 1),
        ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"type": "null"}}}, None, 1),
        (
            draft("draft/2019-09", maxItems=1)
            | {
                "$id": "https://example.org/top",
                "$recursiveAnchor": True,
                "$ref": "tree",
                "$defs": {"t": TREE},
            },
            [[[1]]],
            [[[1, 2]]],
        ),
        (
            {
                "$id": "https://example.org/top",
                "$ref": "list",
                "$defs": {"list": LIST, "T": {"$dynamicAnchor": "T", "type": "null"}},
            },
            [None],
            [1],
        ),
        ({"$ref": "http://json-schema.org/draft-07/schema#"}, {"minLength": 1}, {"minLength": -1}),
    ],
)
def test_each_draft_and_kind_of_reference_is_followed(schema, good, bad):
    assert takes(schema, json.dumps(good))
    assert not takes(schema, json.dumps(bad))
