"""Finishing within `max_tokens`, backtracking, and what may be streamed meanwhile."""

import itertools
import json
import math
import re
import threading

import pydantic
import pytest

import guidegen as gg
from guidegen.errors import BudgetWarning
from tests.byte_models import END, piece_model, piece_tokenizer, scripted, wanting

STORY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "year": {"type": "integer", "minimum": 1000}},
    "required": ["story", "year"],
}

pytestmark = pytest.mark.filterwarnings("ignore::guidegen.errors.BudgetWarning")


def always(character, **options):
    return scripted(lambda text: character, **options)


def streamed(lm, **arguments):
    @gg.program
    async def program(p):
        await p.gen("value", **arguments)

    with lm.stream(program) as stream:
        choices = [chunk.choices[0] for chunk in stream if chunk.name]
        return choices, stream.result().generations[0]


def test_a_string_that_never_ends_is_closed_with_a_warning():
    with pytest.warns(BudgetWarning):
        result = always("x").generate("", schema=STORY, max_tokens=32)
    assert result.value == {"story": "xxxxx", "year": 1000}
    assert result.finish_reason == "length"
    assert "".join(token.text for token in result.tokens if token.origin != "forced") == "xxxxx"


def test_the_context_is_a_budget_too():
    result = always("x", context=40).generate("12345678", schema=STORY)
    assert result.value == {"story": "xxxxx", "year": 1000}


def test_on_limit_error_raises_with_the_text_so_far():
    with pytest.raises(gg.BudgetError) as caught:
        always("x").generate("", schema=STORY, max_tokens=32, on_limit="error")
    assert caught.value.partial_text == '{"story": "' + "x" * 21


def test_a_budget_too_small_for_any_value_fails_before_the_model_runs():
    seen = []
    with pytest.raises(gg.BudgetError, match="takes 27 tokens"):
        always("x", seen=seen).generate("", schema=STORY, max_tokens=26)
    assert not seen


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("on_limit", ["close", "error"])
def test_an_answer_that_just_fits_is_not_changed(on_limit):
    text = '{"story": "once", "year": 1999}'
    choices, result = streamed(wanting(text), schema=STORY, max_tokens=len(text), on_limit=on_limit)
    assert "".join(choice.text for choice in choices) == result.text == text


@pytest.mark.parametrize("budget", range(27, 40, 3))
def test_text_that_is_taken_back_is_never_streamed(budget):
    lm = wanting('{"story": "' + "é🦊" * 20)
    choices, result = streamed(lm, schema=STORY, max_tokens=budget)
    assert "".join(choice.text for choice in choices) == result.text
    assert result.text == lm.generate("", schema=STORY, max_tokens=budget).text
    assert len(result.tokens) <= budget


@pytest.mark.parametrize("whitespace", [None, "flexible", 2])
@pytest.mark.parametrize("character", ["\n", "9"])
def test_a_model_that_repeats_itself_finishes_with_a_finite_number(character, whitespace):
    schema = {"type": "array", "items": {"type": "number"}, "minItems": 1, "maxItems": 1}
    lm = scripted(lambda text: {character: 0.9, "]": 0.05, "1": 0.04})
    result = lm.generate("", schema=schema, whitespace=whitespace)
    assert result.finish_reason == "complete"
    assert math.isfinite(result.value[0])


def test_every_keyword_holds_against_the_model():
    items = {"type": "integer", "minimum": 1, "maximum": 5}
    schema = {"type": "array", "items": items, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    assert wanting("[9, 9, 9]").generate("", schema=schema).value == [1, 2]


def test_a_regex_is_closed_in_the_same_way():
    assert always("a").generate("", regex=r"a+-\d\d", max_tokens=6).text == "aaa-00"


def test_partial_values_only_grow():
    fields = {"kind": {"enum": ["cat", "cow"]}, "name": {"minLength": 4}, "sizes": {}}
    value = {"kind": "cow", "name": 'é"1🦊', "sizes": [12, -3.5, True]}
    choices, _ = streamed(wanting(json.dumps(value)), schema={"properties": fields})
    partials = [choice.partial for choice in choices]
    assert all(is_start_of(a, b) for a, b in itertools.pairwise(partials))
    assert {"kind": "cow", "name": "é"} in partials
    assert partials[-1] == value


def is_start_of(part, whole):
    if isinstance(part, dict):
        return all(is_start_of(member, whole[key]) for key, member in part.items())
    if isinstance(part, list):
        return part == whole[: len(part)]
    return whole.startswith(part) if isinstance(part, str) else part in (None, whole)


# No mask can foresee that only "b" may be doubled, and that nothing follows a single "a".
TRAP = {"type": "string", "pattern": r"^([ab])\1(?<!a)$"}


def test_a_dead_end_is_backed_out_of_and_not_streamed():
    lm = scripted(lambda text: {"a": 0.9, "b": 0.1})
    for on_limit in ("close", "error"):
        choices, result = streamed(lm, schema=TRAP, on_limit=on_limit)
        assert "".join(choice.text for choice in choices) == result.text == '"bb"'


def test_a_matcher_that_rejects_nearly_every_token_is_got_past():
    pieces = ["".join(letters) for letters in itertools.product("abcdefghijkl", repeat=3)]
    shares = dict.fromkeys(pieces, 1 / len(pieces))

    def choose(written):
        return {1: "kid", 2: "-"}.get(len(written) - written.index('"'), shares)

    lm = piece_model(piece_tokenizer(*pieces), choose)
    schema = {"type": "string", "pattern": r"^([a-l]+)-\1$"}
    assert lm.generate("Go", schema=schema, token_healing=False).value == "kid-kid"


class Order(pydantic.BaseModel):
    item: str
    count: int
    note: str

    @pydantic.field_validator("count")
    @classmethod
    def in_pairs(cls, count):
        assert threading.current_thread().name != "guidegen-engine"
        if count % 2:
            raise ValueError("must be even")
        return count


def ordering(counts):
    def choose(text):
        if text.endswith('"count": '):
            return counts
        wanted = '{"item": "sock", "count": 0, "note": "ok"}'
        return wanted[len(text)] if len(text) < len(wanted) else END

    return scripted(choose)


def test_a_rejected_field_is_written_again_with_the_next_likeliest_value():
    choices, result = streamed(ordering({"3": 0.5, "5": 0.3, "8": 0.15, "2": 0.05}), schema=Order)
    assert result.value == Order(item="sock", count=8, note="ok")
    assert "".join(choice.text for choice in choices) == result.text
    assert result.finish_reason == "complete"


def test_a_validator_that_takes_nothing_ends_in_an_error():
    class Never(pydantic.BaseModel):
        count: int

        @pydantic.model_validator(mode="after")
        def refuse(self):
            raise ValueError("not today")

    with pytest.raises(gg.ConstraintError, match=re.escape("not today. No value passed in 25")):
        wanting('{"count": 1}').generate("", schema=Never)


def test_a_number_that_is_cut_short_gets_a_warning_too():
    with pytest.warns(BudgetWarning, match='"n" was cut short'):
        assert wanting("1234").generate("", name="n", schema=int, max_tokens=3).value == 123
