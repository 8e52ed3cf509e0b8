import json

import pytest

import guidegen as gg
from guidegen.extraction.mistakes import intended_schema
from tests.byte_models import replying

NAME = {"name": {"type": "string"}}
PERSON = {"type": "object", "properties": NAME, "required": ["name"]}
FIX = json.dumps(PERSON)


def within(schema):
    return {"type": "object", "properties": {"a": {"type": "array", "items": schema}}}


@pytest.mark.parametrize(
    ("schema", "place", "advice"),
    [
        ({"name": "string"}, "#", FIX),
        ({"name": "str"}, "#", FIX),
        (NAME, "#", FIX),
        ({"name": "Ada"}, "#", FIX),
        ({"type": "object", **NAME}, "#", FIX),
        ({"title": "string", "description": "string"}, "#", '{"title": {"type": "string"}, "desc'),
        ({"name": "string", "type": "string"}, "#", '"required": ["name", "type"]'),
        ({"name": "Ada", "type": "person"}, "#", '"required": ["name", "type"]'),
        ({**NAME, "type": {"type": "string"}}, "#", '"required": ["name", "type"]'),
        ({**NAME, "schema": PERSON}, "#", '"required": ["name", "schema"]'),
        ({"total": 2.5, "items": [{"n": 1}]}, "#", '"total": {"type": "number"}'),
        (within(NAME), "#/properties/a/items", FIX),
        (
            {"properties": {"name": "string"}},
            "#/properties/name",
            'Write "name": {"type": "string"}.',
        ),
        ({"properties": {**NAME, "required": ["name"]}}, "#/properties/required", "Move"),
        ({"type": "object", "propertes": NAME}, "#/propertes", 'mean "properties"?'),
        ({"type": "object", "fields": NAME}, "#/fields", 'mean "properties"?'),
        (
            within({"properties": NAME, "requried": ["name"]}),
            "#/properties/a/items/requried",
            '"required"?',
        ),
        (within({"tpye": "string"}), "#/properties/a/items/tpye", 'mean "type"?'),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"Enum": [1]}}}, "#/$defs/a/Enum", 'mean "enum"?'),
        ({"$defs": {"a": PERSON}}, "#", '"$ref"'),
        (
            {"type": "json_schema", "json_schema": {"name": "p", "schema": PERSON}},
            "#/json_schema/schema",
            '["json_schema"]["schema"]',
        ),
        ({"name": "p", "strict": True, "schema": PERSON}, "#/schema", '["schema"]'),
        ({"name": "p", "input_schema": PERSON}, "#/input_schema", '["input_schema"]'),
        (
            {"type": "function", "function": {"name": "p", "parameters": PERSON}},
            "#/function/parameters",
            '["function"]["parameters"]',
        ),
        ({"type": "json_object"}, "#", "without a schema"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_fix(schema, place, advice):
    with pytest.raises(gg.ConstraintError) as caught:
        gg.extractor(schema)
    assert caught.value.place == place
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        True,
        {"type": "object"},
        {"description": "Anything that the text is about"},
        PERSON
        | {"version": 2, "links": [{"rel": "self"}], "requires": "a licence", "x-item": PERSON},
        PERSON | {"definitions": {"group": NAME}},
        within({"type": "string", "_ref": "a", "javaType": "string", "require": True}),
        {"type": "object", "properties": {"propertes": {}, "schema": PERSON, "required": True}},
        {"type": ["object", "null"], "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"allOf": [{"type": ["object", "null"]}, {"properties": NAME}]},
        {"type": "object", "not": {"properties": {"a": {"required": ["b"]}}}},
    ],
)
def test_a_deliberate_schema_is_left_as_it_is(schema):
    assert intended_schema(schema) == schema


def test_a_misspelt_limit_is_a_warning():
    with pytest.warns(UserWarning, match='#/minium has no effect. Did you mean "minimum"'):
        gg.extractor({"type": "integer", "minium": 3})


def test_keywords_imply_their_type_at_every_depth():
    person = {"properties": NAME}
    schema = {
        "properties": {
            "all": {"items": {"$ref": "#/$defs/p"}},
            "one": {"anyOf": [person, {"type": "null"}]},
        },
        "$defs": {"p": person},
    }
    typed = intended_schema(schema)
    assert (typed["type"], typed["properties"]["all"]["type"]) == ("object", "array")
    assert (
        typed["$defs"]["p"] == typed["properties"]["one"]["anyOf"][0] == person | {"type": "object"}
    )
    assert "type" not in schema


@pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")
def test_a_model_that_wants_a_bare_string_still_gives_an_object():
    schema = {"properties": {"age": {"type": "integer"}}, "required": ["age"]}
    assert list(replying('"Ada"').extract("Ada is 36.", schema, max_tokens=20).value) == ["age"]


@pytest.mark.parametrize("text", ["", " \n\t", "\u00a0\ufeff", None, float("nan")])
def test_no_text_gives_an_error_and_no_record(text):
    lm = gg.scripted({"value": {"name": "Ada"}})
    with pytest.raises(gg.InputError, match="text"):
        lm.extract(text, PERSON)
    rows = [{"text": text}, {"text": "Ada"}]
    failed, done = lm.map(gg.extractor(PERSON), rows, errors="return")
    assert isinstance(failed.error, gg.InputError)
    assert done["value"] == {"name": "Ada"}
