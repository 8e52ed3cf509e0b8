import pytest

from guidegen.constraints.json_schema import JsonSchema
from guidegen.errors import ConstraintError, InputError
from tests.constraints.json_schema.support import matcher_for, takes


def holding(member):
    return {"type": "object", "properties": {"a": member}, "required": ["a"]}


def nested(count, wrap):
    schema = {}
    for _ in range(count):
        schema = wrap(schema)
    return schema


def chain(count, wrap):
    links = {str(n): wrap({"$ref": f"#/$defs/{n + 1}"}) for n in range(count)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(count): {}}}


def twice(member):
    return {"type": "array", "prefixItems": [member, member], "minItems": 2}


BAD = {
    "misspelt type": (holding({"type": "strin"}), '#/properties/a/type: "type" is not valid'),
    "broken pattern": (holding({"pattern": "("}), '#/properties/a/pattern: "pattern" is not'),
    "missing definition": (
        {"items": {"$ref": "#/$defs/Adress"}, "$defs": {"Address": {}}},
        r'#/items/\$ref: .* Did you mean "Address"',
    ),
    "other document": ({"$ref": "other.json"}, "never fetched"),
    "draft 3": ({"$schema": "http://json-schema.org/draft-03/schema#"}, "Draft 3"),
    "not JSON": ({"minimum": float("nan")}, "#/minimum: nan"),
    "file name": ("schema.json", r"pathlib\.Path"),
    "not a type": ([1], "takes a dict"),
    "false": (holding(False), "#/properties/a: No value"),
    "empty range": (
        holding({"type": "integer", "title": "n", "minimum": 5, "maximum": 6, "multipleOf": 7}),
        '#/properties/a: No value .* "type", "minimum", "maximum", "multipleOf"',
    ),
    "too few to be unique": (
        {"type": "array", "items": {"type": "boolean"}, "minItems": 3, "uniqueItems": True},
        '"uniqueItems"',
    ),
    "equal alternatives": ({"oneOf": [{"type": "null"}, {"const": None}]}, '"oneOf"'),
    "no finite value": (holding({"$ref": "#"}), "#/properties/a: .* without end"),
    "left recursion": ({"anyOf": [{"$ref": "#"}, {}]}, r"#/anyOf/0/\$ref: .* back to itself"),
    "long chain": (chain(2000, lambda link: link), "chain of over 64"),
    "deep": (nested(20_000, holding), "nested over 220"),
    "doubling subschemas": (chain(25, lambda link: {"allOf": [link, link]}), "over 20,000"),
    "doubling value": (chain(40, twice), "No value of under"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_schema_is_refused_with_its_location_and_cause(name):
    schema, message = BAD[name]
    with pytest.raises(ConstraintError, match=message):
        JsonSchema(schema)


def test_a_file_is_read_and_its_faults_have_a_line(tmp_path):
    path = tmp_path / "schema.json"
    with pytest.raises(InputError, match="Cannot read"):
        JsonSchema(path)
    path.write_text('{\n"type": null,,}')
    with pytest.raises(ConstraintError, match=r"schema\.json:2"):
        JsonSchema(path)
    path.write_text('{"type": "null"}')
    assert takes(path, "null")


def test_a_keyword_that_its_draft_ignores_gets_a_warning():
    with pytest.warns(UserWarning, match="#/const can have no effect"):
        JsonSchema({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1})


def test_seventy_nested_objects_and_thirty_long_strings_are_within_the_limits():
    assert matcher_for(nested(70, holding)).closing() == b'{"a": ' * 70 + b"0" + b"}" * 70
    fields = {f"f{n}": {"type": "string", "maxLength": 300} for n in range(30)}
    assert takes({"properties": fields}, '{"f29": "' + "x" * 300 + '"}')


def test_finished_text_is_checked_apart_from_the_matcher():
    with pytest.raises(ConstraintError, match="#/properties/a/type"):
        JsonSchema(holding({"type": "null"})).value('{"a": 1}')


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"name": "weather", "parameters": holding({})}, 'pass its "parameters"'),
        ({"name": "string"}, "Any JSON value"),
        (holding({"max_length": 2}), '#/properties/a/max_length has no effect.*"maxLength"'),
        (holding({"type": "string", "nullable": True}), 'Add "null"'),
    ],
)
def test_an_annotation_that_was_meant_as_a_rule_gets_a_warning(schema, message):
    with pytest.warns(UserWarning, match=message):
        JsonSchema(schema)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("schema", [True, {}, {"title": "Any"}, {"properties": {"Type": {}}}])
def test_a_schema_that_is_open_on_purpose_gets_no_warning(schema):
    assert takes(schema, "1")
