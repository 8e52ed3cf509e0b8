import json
from dataclasses import replace

import pytest

from guidegen.constraints.languages import prepare
from guidegen.extraction.merging import merge
from guidegen.programs.fields import located
from guidegen.records.calls import Constraint
from guidegen.records.outputs import Choice, Token

TEXT = "Al paid. Bo paid. Cy Day paid. Al left. Ed left."
CHUNKS = [(0, 20), (9, 48)]  # "Bo paid. Cy" is in both


def merged(*values, schema=True, confidences=(0.5, 0.9)):
    answers = []
    for value, (start, end), confidence in zip(values, CHUNKS, confidences, strict=True):
        text = json.dumps(value)
        choice = Choice(text=text, finish_reason="complete", tokens=[Token(0, text, b"", 0, 0)])
        choice = located(choice, Constraint("schema", schema, quoted=TEXT[start:end]))
        fields = {at: replace(field, confidence=confidence) for at, field in choice.fields.items()}
        answers.append((replace(choice, fields=fields), (start, end)))
    return merge(answers, prepare(Constraint("schema", schema, quoted=TEXT)))


def test_a_list_loses_the_overlaps_repeats_and_keeps_real_ones():
    choice = merged(["Al", "Bo", "Cy"], ["Bo", "Cy Day", "Al", "Ed"])
    assert choice.value == ["Al", "Bo", "Cy Day", "Al", "Ed"]
    assert [field.span[0] for field in choice.fields.values()] == [0, 9, 18, 31, 40]


def test_an_item_that_a_chunks_edge_cut_short_gives_way_to_the_whole_one():
    first = [{"who": "Bo", "paid": 5}, {"who": "Cy", "paid": None}]
    second = [{"who": "Bo", "paid": 7}, {"who": "Cy Day", "paid": 2}]
    assert merged(first, second).value == [first[0], second[1], second[0]]


def test_items_with_no_place_in_the_text_repeat_only_as_often_as_in_one_chunk():
    assert merged([1, 1, "tag"], ["tag", 1, 2]).value == [1, 1, "tag", 2]


def test_a_single_value_is_the_one_in_the_text_or_else_the_surest_and_never_a_blank():
    first = {"a": "Al", "b": 1, "c": False, "d": {"x": 1, "y": None}, "e": None}
    second = {"a": "Zed", "b": 2, "c": None, "d": {"x": None, "y": 2}, "e": None, "f": 3}
    choice = merged(first, second)
    assert choice.value == {"a": "Al", "b": 2, "c": False, "d": {"x": 1, "y": 2}, "e": None, "f": 3}
    assert [choice.fields[at].confidence for at in ("/b", "/c", "/e")] == [0.9, 0.5, 0.5]


@pytest.mark.parametrize(
    ("keywords", "value", "finish_reason"),
    [
        ({"uniqueItems": True}, ["Al", "Bo", "Ed"], "complete"),
        ({"maxItems": 2}, ["Bo", "Ed"], "length"),
        ({"minItems": 2, "maxItems": 2}, ["Al", "Ed"], "length"),
    ],
)
def test_a_merged_list_meets_its_schema_and_says_if_it_lost_items(keywords, value, finish_reason):
    first = ["Bo", "Al"] if "uniqueItems" not in keywords else ["Al", "Bo"]
    choice = merged({"x": first}, {"x": ["Al", "Ed"]}, schema={"properties": {"x": keywords}})
    assert (choice.value["x"], choice.finish_reason) == (value, finish_reason)


def test_a_tuple_comes_from_one_chunk():
    schema = {"prefixItems": [{"type": "string"}, {"type": "integer"}], "items": False}
    assert merged(["Al", 1], ["Ed", 2], schema=schema).value in (["Al", 1], ["Ed", 2])


def test_objects_of_different_variants_are_not_mixed():
    schema = {"anyOf": [{"required": [key], "maxProperties": 1} for key in "ab"]}
    assert merged({"a": 1}, {"b": 2}, schema=schema).value == {"b": 2}
