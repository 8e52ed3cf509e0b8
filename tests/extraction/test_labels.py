"""Labels as people have them become the values that the schema means."""

import datetime
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import numpy as np
import pydantic
import pytest

import guidegen as gg

SCHEMA = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["coffee shop", "card_arrival", "pub", None]},
        "open": {"type": ["boolean", "null"]},
        "seats": {"type": ["integer", "null"], "minimum": 0},
        "price": {"type": ["number", "null"]},
        "day": {"type": ["string", "null"], "format": "date"},
        "code": {"type": ["string", "null"]},
        "who": {"type": ["string", "null"], "x-quote": True},
        "tags": {"type": "array", "items": {"enum": ["Red", "blue"]}},
        "owner": {"type": "object", "properties": {"age": {"type": "integer"}}},
    },
    "required": ["kind", "open", "seats", "price", "day", "code", "who", "tags"],
}
TEXT = "Run by Ada\n   Lovelace and D 's Café."
BLANK = {"text": TEXT, "id": 7} | dict.fromkeys(SCHEMA["properties"], "")


def values(schema, examples):
    return [json.loads(e.answer) for e in gg.extractor(schema, examples=examples).task.examples]


@pytest.mark.parametrize(
    ("field", "cell", "value"),
    [
        ("kind", "Coffee  Shop", "coffee shop"),
        ("kind", "card arrival", "card_arrival"),
        ("kind", "N/A", None),
        ("kind", float("nan"), None),
        ("open", "Yes", True),
        ("open", "FALSE", False),
        ("open", 0, False),
        ("open", np.bool_(True), True),
        ("seats", "12", 12),
        ("seats", "12.0", 12),
        ("seats", np.int64(3), 3),
        ("price", "-1.50", -1.5),
        ("price", "12,50", 12.5),
        ("price", "$1,200", 1200),
        ("price", "-1.200,50 €", -1200.5),
        ("day", "2018-01-14", "2018-01-14"),
        ("day", "Sunday, 14 January 2018", "2018-01-14"),
        ("day", "1/14/2018 0:00", "2018-01-14"),
        ("day", datetime.datetime(2018, 1, 14), "2018-01-14"),
        ("code", "007", "007"),
        ("code", "null", "null"),
        ("code", "[1]", "[1]"),
        ("code", 90210.0, "90210"),
        ("who", "Ada Lovelace", "Ada\n   Lovelace"),
        ("who", "ada  lovelace", "Ada\n   Lovelace"),
        ("who", "D's Cafe\u0301", "D 's Café"),
        ("tags", '["red", "Blue"]', ["Red", "blue"]),
        ("tags", "['blue']", ["blue"]),
        ("owner", '{"age": "36"}', {"age": 36}),
    ],
)
def test_a_cell_is_typed_by_the_schema(field, cell, value):
    (found,) = values(SCHEMA, [BLANK | {"seats": 1, field: cell}])
    assert (found[field], type(found[field])) == (value, type(value))


def test_a_blank_is_null_or_no_items_or_left_out_and_a_wholly_blank_row_is_noted():
    with pytest.warns(UserWarning, match="every field blank.* example 1"):
        (found,) = values(SCHEMA, [BLANK])
    assert found == dict.fromkeys(SCHEMA["required"]) | {"tags": []}


@pytest.mark.parametrize(
    ("field", "cell", "message"),
    [
        ("kind", "pubs", r'In "kind": "pubs" is not one of .* Did you mean "pub"'),
        ("open", "maybe", r'In "open": .* Write yes or no'),
        ("seats", "-1", r'In "seats": -1 is less than'),
        ("seats", "1.5", r'In "seats": 1.5 is not of type'),
        ("seats", "1.000", r'In "seats": "1.000" may be (1 or 1000|1000 or 1)'),
        ("price", "1,200", r'In "price": "1,200" may be'),
        ("price", "5 or 6", r'In "price": .* Write a number'),
        ("price", float("inf"), r'In "price": Infinity'),
        ("price", "5%", r'In "price": .* Write a number'),
        ("day", "03/04/2021", r'In "day": .* may be 2021-04-03 or 2021-03-04'),
        ("day", "soon", r'In "day": .*soon'),
        ("who", "Ada Love", r'In "who": .* not a quote'),
        ("tags", "Red, blue", r'In "tags": .* a list as JSON'),
        ("tags", '["Red", "green"]', r'In "tags\[1\]": "green"'),
        ("owner", '{"age": 1.5}', r'In "owner.age"'),
    ],
)
def test_a_label_that_breaks_the_schema_names_its_row_and_field(field, cell, message):
    with pytest.raises(gg.InputError, match=f"example 2 does not fit the schema. {message}"):
        values(SCHEMA, [BLANK | {"seats": 1}, BLANK | {field: cell}])


def test_other_cells_or_the_date_order_settle_an_ambiguous_cell():
    doubtful = BLANK | {"day": "03/04/2021", "price": "1.234"}
    found, _ = values(SCHEMA, [doubtful, BLANK | {"day": "14/01/2018", "price": "0,5"}])
    assert (found["day"], found["price"]) == ("2021-04-03", 1234)
    (example,) = gg.extractor(SCHEMA, examples=[doubtful], date_order="month-first").task.examples
    assert '"price": 1.234, "day": "2021-03-04"' in example.answer


def test_a_sheets_amount_and_time_are_read_for_a_class():
    class Payment(pydantic.BaseModel):
        amount: Decimal | None
        at: datetime.datetime

    rows = [
        {"text": "x", "amount": "$1,200.50", "at": "2020-01-02 10:30:00"},
        {"text": "x", "amount": "1.200", "at": "2020-01-02"},
    ]
    assert values(Payment, rows) == [
        {"amount": 1200.5, "at": "2020-01-02T10:30:00"},
        {"amount": 1.2, "at": "2020-01-02T00:00:00"},
    ]
    assert values(Payment, [rows[1], rows[0] | {"amount": "2,5"}])[0]["amount"] == 1200


def test_several_wrong_labels_are_listed_together():
    with pytest.raises(gg.InputError, match=r"(?s)7 labelled rows.*example 5.*And 2 more"):
        values(SCHEMA, [BLANK | {"open": "maybe"}] * 7)


def test_a_misspelt_or_missing_column_is_never_taken_for_null():
    row = {name: cell for name, cell in BLANK.items() if name != "price"} | {"seats": 1}
    with pytest.raises(gg.InputError, match=r'no column for the field "price". Add it'):
        values(SCHEMA, [row])
    with pytest.raises(gg.InputError, match='Is "Prize" meant to be "price"'):
        values(SCHEMA, [row | {"Prize": 2}])
    with pytest.raises(gg.InputError, match=r'example 2 .* Is "prize" meant to be "price"'):
        values(SCHEMA, [row | {"price": 1}, row | {"prize": 2}])


def test_a_blank_in_a_field_that_cannot_be_null_is_refused():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    with pytest.raises(gg.InputError, match='In "a": It is blank'):
        values(schema, [{"text": "x", "a": " "}])


def test_a_field_may_be_called_value():
    schema = {"type": "object", "properties": {"value": {"type": "number"}}, "required": ["value"]}
    assert values(schema, [{"text": "x", "value": "3"}]) == [{"value": 3}]
    assert values(schema, [{"text": "x", "value": {"value": 3}}]) == [{"value": 3}]


def test_a_valid_label_is_kept_exactly_and_forms_may_be_mixed():
    schema = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "string"}}}
    rows = [("x", {"b": " y", "a": 1.0}), {"text": "x", "A": "2", "b": "z"}]
    answers = [example.answer for example in gg.extractor(schema, examples=rows).task.examples]
    assert answers == ['{"b": " y", "a": 1.0}', '{"a": 2, "b": "z"}']


class Line(pydantic.BaseModel):
    unit_price: Decimal = pydantic.Field(validation_alias="unitPrice", serialization_alias="cost")


class Bill(pydantic.BaseModel):
    due_date: datetime.date = pydantic.Field(alias="Due")
    lines: list[Line]

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.lines)


@dataclass
class Place:
    post_code: Annotated[str, pydantic.Field(alias="zip")]


def test_an_instance_of_the_class_is_a_label_whatever_its_aliases():
    bill = Bill(Due="2020-02-03", lines=[Line(unitPrice="2.5")])
    expected = {"Due": "2020-02-03", "lines": [{"unitPrice": 2.5}]}
    assert values(Bill, [("x", bill), ("x", bill.model_dump())]) == [expected] * 2
    assert values(Bill, [{"text": "x", **bill.model_dump()}]) == [expected]
    assert values(Place, [("x", Place("N1"))]) == [{"zip": "N1"}]


def test_guidegens_error_lines_are_reported_and_left_out():
    schema = {"type": "object", "properties": {"a": {"type": ["string", "null"]}}}
    rows = [
        {"text": "x", "row": 0, "value": {"a": "b"}, "error": None},
        {"text": "y", "row": 1, "value": None, "error": "It broke."},
    ]
    with pytest.warns(UserWarning, match="Left out 1 row .* example 2: It broke"):
        assert values(schema, rows) == [{"a": "b"}]


def test_a_data_frame_is_a_list_of_rows():
    pandas = pytest.importorskip("pandas")
    schema = {"type": "object", "properties": {"n": {"type": ["integer", "null"]}}}
    frame = pandas.DataFrame({"text": ["a", "b"], "n": [1, None]})
    assert values(schema, frame) == [{"n": 1}, {"n": None}]
