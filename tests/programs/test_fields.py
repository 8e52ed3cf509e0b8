import json

import pytest

from tests.byte_models import END, scripted, wanting

pytestmark = pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")


def fields(text, schema=True, **arguments):
    return wanting(text, "A:").generate("A:", schema=schema, **arguments).fields


def test_confidence_is_the_probability_of_a_values_own_tokens_among_those_allowed():
    text = '{"a": "é", "b": true, "n": 12}'
    doubts = {'{"a": "': {0xC3: 0.9, "e": 0.1}, '"b": ': {"t": 0.3, "f": 0.2, "x": 0.5}, "12": {"}": 0.8, "3": 0.2}}  # fmt: skip

    def choose(so_far):
        at = len(so_far.encode(errors="surrogateescape")) - 2
        doubt = next((d for end, d in doubts.items() if so_far.endswith(end)), None)
        return doubt or [*text.encode(), END][at]

    kinds = {"a": {"type": "string"}, "b": {"type": "boolean"}, "n": {"type": "integer"}}
    generation = scripted(choose).generate("A:", schema={"type": "object", "properties": kinds})
    assert generation.text == text
    confidences = {pointer: field.confidence for pointer, field in generation.fields.items()}
    assert confidences == pytest.approx({"/a": 0.9, "/b": 0.6, "/n": 0.8})


def test_each_leaf_has_a_field_under_its_json_pointer():
    assert list(fields('{"a/b": [1, {"~": null}], "": {}, "c": []}')) == ["/a~1b/0", "/a~1b/1/~0", "/", "/c"]  # fmt: skip
    assert list(fields('"x"')) == [""]


def test_a_string_has_a_span_where_it_stands_verbatim_and_repeats_take_turns():
    value = {"first": "Bo", "all": ["Bo", "Al", "Bo", "Bo"], "part": "Bor", "case": "al"}
    found = fields(json.dumps(value), source="Boris, Bo, Al, Bo")
    spans = [field.span for field in found.values()]
    assert spans == [(7, 9), (7, 9), (11, 13), (15, 17), (7, 9), None, None]


def test_what_the_budget_cut_or_filled_in_is_marked():
    kinds = {"a": {"type": "integer"}, "b": {"type": "array"}, "c": {"type": "boolean"}}
    schema = {"type": "object", "properties": kinds, "required": ["a", "b", "c"]}
    found = fields('{"a": 1, "b": ["x", "' + "y" * 99, schema, max_tokens=45)
    filled = {pointer: field.filled for pointer, field in found.items()}
    assert filled == {"/a": False, "/b": True, "/b/0": False, "/b/1": True, "/c": True}
    assert (found["/a"].confidence, found["/c"].confidence) == (pytest.approx(1), 0)
