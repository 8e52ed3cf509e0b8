import pytest
from jsonschema import Draft202012Validator

from guidegen.errors import GuidegenError, InputError
from guidegen.extraction.schemas import load_schema, schema_of_fields


@pytest.mark.parametrize(
    ("field", "right", "wrong"),
    [
        ("a", "x", 1),
        ("a:int", 1, 1.5),
        ("a:float", 1.5, None),
        ("a:bool?", None, "true"),
        ("a:int|None", None, "int"),
        ("a:date", "2024-02-29", "2025-02-29"),
        ("a:coffee shop|pub", "coffee shop", "cafe"),
        ("a:x|y?", None, "y?"),
        ("a:list[int]", [1], ["1"]),
        ("a:str?[]", [None, "x"], None),
    ],
)
def test_a_field_takes_values_of_its_type(field, right, wrong):
    checker = Draft202012Validator.FORMAT_CHECKER
    validator = Draft202012Validator(schema_of_fields([field]), format_checker=checker)
    assert validator.is_valid({"a": right})
    assert not validator.is_valid({"a": wrong})
    assert not validator.is_valid({})


def test_fields_keep_their_order_and_descriptions():
    assert list(schema_of_fields(["z:quote", "a::Opens at: 9"])["properties"].items()) == [
        ("z", {"type": "string", "x-quote": True}),
        ("a", {"type": "string", "description": "Opens at: 9"}),
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [(["a:strng"], 'Did you mean "string"'), (["a", "a:int"], "its own"), ([":int"], "its own")],
)
def test_a_wrong_field_is_named(fields, message):
    with pytest.raises(InputError, match=f"^--field {fields[-1]}: .*{message}"):
        schema_of_fields(fields)


def test_yaml_means_what_the_same_json_would(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "properties:\n"
        "  on: {enum: [yes, no, 12:30, 007, 2024-01-01, true, null, 1e3]}\n"
        "  default: {type: [string, null], maxLength: 3}\n"
    )
    assert load_schema(str(tmp_path / "s.yaml"))["properties"] == {
        "on": {"enum": ["yes", "no", "12:30", "007", "2024-01-01", True, None, 1000.0]},
        "default": {"type": ["string", "null"], "maxLength": 3},
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.yml", "a: 1\nb: [", "s.yml:2: This is not valid YAML"),
        ("s.yml", "just words", "A schema is an object"),
        ("s.json", '{\n"a": }', "s.json:2: "),
        ("s.py", "", "Name the class"),
    ],
)
def test_a_broken_schema_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(GuidegenError, match=message):
        load_schema(str(tmp_path / name))


@pytest.mark.parametrize("source", ["venue_types:Venue", "venue_types.py:Venue"])
def test_a_type_is_imported_from_the_current_folder(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "venue_types.py").write_text("class Venue:\n    name: str\n")
    assert load_schema(source).__annotations__ == {"name": str}
    with pytest.raises(InputError, match="has no attribute 'Venues'"):
        load_schema(source + "s")
