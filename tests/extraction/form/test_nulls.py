import json
import math

import pydantic
import pytest

import guidegen as gg
from guidegen.extraction.form import AnswerForm
from guidegen.records.outputs import Choice, Token


class Stop(pydantic.BaseModel):
    city: str | None
    hotel: str | None


class Trip(pydantic.BaseModel):
    who: str | None
    kind: str
    stops: list[Stop]
    note: str | None


TEXT = "A holiday in Oslo."
WRITTEN = {"kind": "holiday", "stops": [{"city": "Oslo"}, {}]}
STOPS = [{"city": "Oslo", "hotel": None}, {"city": None, "hotel": None}]
WHOLE = {"who": None, "kind": "holiday", "stops": STOPS, "note": None}


async def omitting(p, whitespace=None):
    form = AnswerForm(Trip, whitespace=whitespace, omit_nulls=True)
    await p.gen("value", schema=form.schema_for(TEXT), source=TEXT, whitespace=whitespace)


@pytest.mark.parametrize("scripted", [WRITTEN, WHOLE])
def test_nulls_are_put_back_in_the_schemas_order(scripted):
    stream = gg.scripted({"value": scripted}).stream(omitting)
    assert "".join(chunk.text for chunk in stream) == json.dumps(WHOLE)
    [answer] = gg.scripted({"value": scripted}).run(omitting).generations
    assert (answer.text, answer.value) == (json.dumps(WHOLE), Trip(**WHOLE))
    stops = [f"/stops/{n}/{key}" for n in (0, 1) for key in ("city", "hotel")]
    assert list(answer.fields) == ["/who", "/kind", *stops, "/note"]
    assert answer.fields["/stops/0/city"].span == (13, 17)


@pytest.mark.parametrize(
    ("whitespace", "layout"), [(2, {"indent": 2}), ("compact", {"separators": (",", ":")})]
)
def test_the_layout_is_kept(whitespace, layout):
    result = gg.scripted({"value": WRITTEN}).run(omitting, {"whitespace": whitespace})
    assert result.text == json.dumps(WHOLE, **layout)


def test_only_nullable_keys_become_optional():
    written = AnswerForm(Trip, omit_nulls=True).schema_for(TEXT).schema
    assert written["required"] == ["kind", "stops"]
    assert "required" not in written["$defs"]["Stop"]


def test_an_example_is_shown_without_its_nulls():
    assert AnswerForm(Trip, omit_nulls=True).written(TEXT, json.dumps(WHOLE)) == json.dumps(WRITTEN)


def test_a_null_has_the_probability_of_passing_over_its_key():
    pieces = [('{"', 1), ("kind", 0.5), ('": "holiday", "stops": []', 1), ("}", 0.25)]
    tokens = [Token(0, text, text.encode(), None, math.log(p)) for text, p in pieces]
    choice = Choice(0, "".join(text for text, _ in pieces), None, "complete", tokens=tokens)
    fields = AnswerForm(Trip, omit_nulls=True).schema_for(TEXT).read(choice).fields
    assert [fields[key].confidence for key in ("/who", "/note")] == pytest.approx([0.5, 0.25])


def test_a_schema_with_nothing_to_rewrite_is_used_as_it_is():
    assert AnswerForm(Trip).schema_for(TEXT) is Trip
    assert AnswerForm(list[str], omit_nulls=True).schema_for(TEXT) == list[str]
