from itertools import islice

from guidegen.constraints import schema_fields


def test_fields_come_depth_first_with_their_descriptions_and_enum_values():
    person = {
        "description": "A\n  guest.",
        "properties": {"roles": {"items": {"enum": ["host", None]}}, "boss": {"$ref": "#/$defs/p"}},
    }
    schema = {
        "description": "A party.",
        "properties": {
            "people": {"items": {"$ref": "#/$defs/p"}},
            "size": {"enum": [1, 2]},
            "open": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        },
        "$defs": {"p": person},
    }
    assert list(schema_fields(schema)) == [
        ("", "A party.", [], False),
        ("people", "", [], False),
        ("people[].roles", "", ["host", None], False),
        ("people[].boss", "A guest.", [], False),
        ("size", "", [1, 2], False),
        ("open", "", [], True),
    ]


def test_the_first_fields_of_an_exponentially_large_schema_can_be_taken():
    levels = {
        str(n): {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "ab"}}
        for n in range(50)
    }
    fields = schema_fields({"$ref": "#/$defs/0", "$defs": levels | {"50": {}}})
    assert [field.path for field in islice(fields, 4)] == ["", "a", "a.a", "a.a.a"]
