"""Python types through the public API: the type comes back, and its rules steer the model."""

import dataclasses
import datetime
import decimal
import enum
import json
import uuid
from typing import Annotated, Literal, NotRequired, TypedDict

import numpy as np
import pydantic
import pytest

import guidegen as gg
from tests.byte_models import wanting

pytestmark = pytest.mark.filterwarnings("ignore::guidegen.errors.BudgetWarning")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 10


class Range(pydantic.BaseModel):
    top: float = float("inf")


@dataclasses.dataclass
class Point:
    x: float


class Tree(TypedDict):
    size: int
    branches: NotRequired[list["Tree"]]


class Folder(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=3)
    parent: "Folder | None"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Loose(pydantic.BaseModel, extra="allow"):
    name: str


class Reasoned(pydantic.BaseModel):
    why: str
    answer: int


class Assorted(pydantic.BaseModel):
    when: datetime.datetime
    key: pydantic.UUID4
    price: decimal.Decimal
    pair: tuple[int, Colour]
    counts: dict[int, bool]
    tags: set[Colour]


Pet = Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
KEY = uuid.UUID("92c16bb1-cd1c-4d04-a94c-7e91b93bdbf0")
LOCAL = datetime.datetime(2024, 2, 29, 14, 30)


def generate(schema, wanted, **arguments):
    with wanting(wanted) as lm:
        return lm.generate("", schema=schema, **{"max_tokens": 100} | arguments)


@pytest.mark.parametrize(
    ("schema", "wanted", "value"),
    [
        (float, "3.14", 3.14),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["a", 1], "1", 1),
        (Colour, '"blue"', Colour.BLUE),
        (datetime.date, '"2024-02-29"', datetime.date(2024, 2, 29)),
        (uuid.UUID, f'"{uuid.UUID(int=5)}"', uuid.UUID(int=5)),
        (pydantic.UUID4, '"92C16BB1-CD1C-4D04-A94C-7E91B93BDBF0"', KEY),
        (datetime.time, '"14:30"', datetime.time(14, 30)),
        (datetime.datetime, '"2024-02-29T14:30:00"', LOCAL),
        (datetime.datetime, '"2024-02-29 14:30Z"', LOCAL.replace(tzinfo=datetime.UTC)),
        (pydantic.NaiveDatetime, '"2024-02-29T14:30:00Z"', LOCAL),
        (datetime.timedelta, '"-PT1H5.5S"', datetime.timedelta(seconds=-3605.5)),
        (dict[Level, bool], '{"10": true}', {Level.HIGH: True}),
        (Range, "{}", Range()),
        (Point | None, '{"x": 1.5}', Point(1.5)),
        (list[Tree], '[{"size": 1, "branches": [{"size": 2}]}]', None),
        (dict[str, int], '{"b": 1, "a": 2}', {"b": 1, "a": 2}),
        (Pet, '{"kind": "dog"}', Dog()),
        (Loose, '{"name": "a", "more": 1}', Loose(name="a", more=1)),
    ],
)
def test_a_type_gives_back_its_instance(schema, wanted, value):
    assert generate(schema, wanted).value == (json.loads(wanted) if value is None else value)


def test_a_model_takes_no_extra_key_and_keeps_its_order():
    wanted = '{"why": "", "answer": 1, "z": 2}'
    assert list(json.loads(generate(Reasoned, wanted).text)) == ["why", "answer"]
    assert list(json.loads(generate(Reasoned, '{"answer": 1, "why": ""}').text)) == [
        "why",
        "answer",
    ]


def test_a_dict_never_repeats_a_key():
    text = generate(dict[str, int], '{"a": 1, "a": 2}').text
    assert text.startswith('{"a": 1, "a')
    assert text.count('"a"') == 1


def test_rules_hold_at_every_depth():
    wanted = '{"name": "a", "parent": {"name": "long", "parent": null}}'
    assert generate(Folder, wanted).value.parent.name == "lon"
    assert generate(Pet, '{"kind": "cat", "lives": 12}').value == Cat(lives=1)


def test_an_impossible_date_becomes_a_real_one():
    assert generate(datetime.date, '"2025-02-30"').value.strftime("%Y-%m") == "2025-02"


@pytest.mark.parametrize("schema", [Assorted, Pet, Tree])
def test_a_random_model_gives_an_instance(schema):
    rng = np.random.default_rng(0)
    with gg.from_function(lambda tokens: rng.normal(size=257)) as lm:
        for _ in range(3):
            result = lm.generate("", schema=schema, max_tokens=300)
            assert isinstance(result.value, Assorted | Cat | Dog | dict)
            assert len(result.tokens) <= 300


def test_a_class_without_a_schema_is_refused():
    with pytest.raises(gg.ConstraintError, match="has no JSON Schema"):
        generate(type("Plain", (), {}), "")


def test_an_aware_datetime_needs_its_zone():
    assert generate(pydantic.AwareDatetime, '"2024-02-29T14:30:00"').value.tzinfo is not None


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        (pydantic.condate(ge=datetime.date(2020, 1, 1)), '"2010-01-01"'),
        (dict[pydantic.PositiveInt, int], '{"0": 1, "2": 3}'),
    ],
)
def test_a_rule_that_only_pydantic_knows_holds_in_a_stream_too(schema, wanted):
    async def program(p):
        await p.gen("value", schema=schema, max_tokens=50)

    with wanting(wanted) as lm, lm.stream(program) as stream:
        assert stream.result()["value"] == lm.run(program)["value"]


def test_a_lone_number_is_the_last_partial_value():
    with wanting("125") as lm, lm.stream('{{ gen(schema={"type": "integer"}) }}') as stream:
        partials = [choice.partial for chunk in stream for choice in chunk.choices]
    assert partials[-1] == 125
    assert set(partials[:-1]) <= {None}


def test_a_decimal_keeps_every_digit():
    digits = "12345678901234567890.12"
    lm = wanting(f'[{digits}, "{digits}", {digits}]')
    value = lm.generate("", schema=tuple[decimal.Decimal, str, float]).value
    assert value == (decimal.Decimal(digits), digits, float(digits))


def test_a_field_with_an_alias_path_gets_what_was_written():
    class Nested(pydantic.BaseModel):
        size: int = pydantic.Field(0, validation_alias=pydantic.AliasPath("box", "size"))

    assert wanting('{"size": 7}').generate("", schema=Nested).value.size == 7
