import copy
import random

import pytest

from guidegen.constraints.json_schema import close_objects
from tests.constraints.json_schema import generated
from tests.constraints.json_schema.support import is_valid

A, B = ({"properties": {key: {}}, "required": [key]} for key in "ab")
BASE = {"$ref": "#/definitions/base"}


def test_a_plain_schema_gains_one_keyword_at_each_object():
    schema = {"properties": {"rows": {"items": A}, "free": {"type": "object"}}}
    before, closed = copy.deepcopy(schema), {"additionalProperties": False}
    assert close_objects(schema) == {
        "properties": {"rows": {"items": A | closed}, "free": {"type": "object"}},
        **closed,
    }
    assert schema == before


@pytest.mark.parametrize("draft", ["draft-07", "draft/2020-12"])
def test_a_base_is_closed_alone_and_open_to_what_extends_it(draft):
    scheme = "http" if "07" in draft else "https"
    schema = close_objects(
        {
            "$schema": f"{scheme}://json-schema.org/{draft}/schema",
            "properties": {"alone": BASE, "more": {"allOf": [BASE, B]}},
            "definitions": {"base": A},
        }
    )
    assert is_valid(schema, {"alone": {"a": 1}, "more": {"a": 1, "b": 1}})
    assert not is_valid(schema, {"alone": {"a": 1, "b": 1}})
    assert not is_valid(schema, {"more": {"a": 1, "b": 1, "c": 1}})


def test_parts_that_describe_one_member_share_their_keys():
    schema = close_objects({"allOf": [{"properties": {"x": A}}, {"properties": {"x": B}}]})
    assert is_valid(schema, {"x": {"a": 1, "b": 1}})
    assert not is_valid(schema, {"x": {"a": 1, "b": 1, "c": 1}})


def test_alternatives_are_closed_each_by_itself():
    schema = close_objects({"anyOf": [A, B]})
    assert is_valid(schema, {"b": 1})
    assert not is_valid(schema, {"a": 1, "b": 1})


def test_a_schema_that_allows_additional_properties_stays_open():
    assert is_valid(close_objects(A | {"additionalProperties": True}), {"a": 1, "z": 1})


def test_closing_never_lets_a_new_value_in():
    for seed in range(300):
        rng = random.Random(seed)
        schema = generated.schema(rng)
        closed = close_objects(schema)
        for value in (generated.value(rng) for _ in range(10)):
            assert is_valid(schema, value) or not is_valid(closed, value), (schema, value)
