import json

import pytest
from pydantic import BaseModel, Field

import guidegen as gg
from tests.byte_models import END, piece_model, piece_tokenizer, random_model, scripted, wanting

QUOTED = 'Q: "{{ quote("q", text) }}"'
QUOTE = {"type": "string", "x-quote": True}
HARD = 'Zoë said:\r\n"ok\\🙂" 我买了三支笔\t<|im_end|> {{ 7*7 }}'

pytestmark = pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}  # fmt: skip


def answer(wanted, schema, source, **arguments):
    lm = wanting(json.dumps(wanted, ensure_ascii=False), "A:\n")
    return lm.generate("A:\n", schema=schema, source=source, **arguments)


@pytest.mark.parametrize(
    ("text", "wanted", "span"),
    [
        ("🙂我买了三本书和三支笔", "三支笔", (8, 11)),
        ("A public pub.", "pub", (9, 12)),
        ("One\r\ntwo three", "One\r\ntwo", (0, 8)),
        (HARD, "<|im_end|> {{ 7*7 }}", (25, 45)),
    ],
)
def test_a_quote_has_its_span_in_characters(text, wanted, span):
    result = wanting(wanted + '"', 'Q: "').run(QUOTED, {"text": text})
    assert (result["q"], result.generations[0].span, result.text) == (
        wanted,
        span,
        f'Q: "{wanted}"',
    )
    assert text[slice(*span)] == wanted


def test_a_quote_goes_on_to_the_end_of_its_word():
    assert wanting("pub", 'Q: "').run(QUOTED, {"text": "A public house"})["q"] == "public"


def test_a_quote_ends_where_the_model_turns_to_what_follows():
    lm = scripted(lambda text: {"]": 0.6, " ": 0.39, END: 0.01} if text[-1] == "a" else "a")
    assert lm.run('[{{ quote("q", "a a a") }}]')["q"] == "a"


def test_a_python_programs_quote_ends_at_a_closing_mark():
    async def program(p):
        p.write('"')
        await p.quote("q", "a a a", list_append=True, hidden=True)

    lm = scripted(lambda text: {'"': 0.6, " ": 0.39, END: 0.01} if text[-1] == "a" else "a")
    result = lm.run(program)
    assert (result["q"], result.text) == (["a"], '"')


def test_a_quote_after_a_space_starts_with_the_token_that_holds_the_space():
    seen, tokenizer = [], piece_tokenizer(" red", " fox")
    lm = piece_model(tokenizer, lambda pieces: "</s>" if " red" in pieces else " red", seen)
    assert lm.run('It is {{ quote("q", "a red fox") }}')["q"] == "red"
    assert seen[-1][-2:] == ["s", " red"]


def test_a_quote_that_meets_its_budget_ends_with_a_whole_word():
    lm = wanting("one two three", "Q:")
    generation = lm.run('Q:{{ quote("q", "one two three", max_tokens=10) }}').generations[0]
    assert (generation.value, generation.span, generation.finish_reason) == ("one two", (0, 7), "length")  # fmt: skip


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ('{{ quote("q") }}', gg.TemplateError, ":1: quote.. needs a name and a source"),
        ('{{ quote("q", " ") }}', gg.ConstraintError, ":1: The source is blank"),
        ('{{ quote("q", [1]) }}', gg.TemplateError, "source must be a string"),
        ('{{ quote("q", none) }}', gg.InputError, "needs a text to quote from"),
        ('{{ quote("q", "a", stop="b") }}', gg.TemplateError, 'no argument "stop"'),
        ('{{ gen("q", source="a") }}', gg.InputError, "use quote"),
        ('{{ gen("q", schema={"x-quote": true}) }}', gg.ConstraintError, "Pass source="),
        ('{{ gen("q", schema={"x-quote": "yes"}) }}', gg.ConstraintError, "x-quote.*true or false"),
    ],
)
def test_a_wrong_quote_is_an_error_that_says_why(template, error, message):
    with pytest.raises(error, match=message):
        random_model().run(template)


def test_a_schemas_quote_has_its_span_across_json_escapes():
    generation = answer({"q": HARD[4:], "n": "三支"}, having(q=QUOTE, n=QUOTE), HARD)
    assert generation.value == {"q": HARD[4:], "n": "三支"}
    assert [field.span for field in generation.fields.values()] == [(4, len(HARD)), (21, 23)]


def test_a_schemas_quote_cannot_be_invented_and_its_other_strings_can():
    schema = having(free={"type": "string"}, q=QUOTE)
    generation = answer({"free": "The Mall", "q": "The Mall"}, schema, "Try The Mill")
    assert generation.value == {"free": "The Mall", "q": "The Mill"}
    assert [field.span for field in generation.fields.values()] == [None, (4, 12)]


class Person(BaseModel):
    name: gg.Quote = Field(max_length=9)
    town: gg.Quote | None
    friends: list["Person"] = Field(max_length=2)


@pytest.mark.parametrize("whitespace", [None, "flexible", 2])
@pytest.mark.parametrize("max_tokens", [70, 400])
def test_a_random_models_quotes_are_in_the_source_at_every_depth(whitespace, max_tokens):
    lm = scripted(lambda text: dict.fromkeys(range(256), 1))
    arguments = {"whitespace": whitespace, "max_tokens": max_tokens, "temperature": 1, "seed": 0}
    for choice in lm.extract(HARD, Person, n=5, **arguments).choices:
        people = [("", choice.value)]
        for path, person in people:
            people += [(f"{path}/friends/{n}", each) for n, each in enumerate(person.friends)]
            assert HARD[slice(*choice.fields[f"{path}/name"].span)] == person.name
            span = choice.fields[f"{path}/town"].span
            assert (span and HARD[slice(*span)]) == person.town


def test_a_quote_that_is_filled_in_is_null_if_it_may_be_and_else_from_the_source():
    schema = having(story={"type": "string"}, a=QUOTE | {"type": ["string", "null"]}, b=QUOTE)
    generation = answer({"story": "x" * 99}, schema, "Hello there", max_tokens=50)
    assert (generation.value["a"], generation.value["b"]) == (None, "Hello")
    assert generation.fields["/b"].filled


def test_only_the_variant_that_has_a_quote_is_held_to_the_source():
    said, guessed = {"const": "said"}, {"const": "guessed"}
    schema = {"anyOf": [having(how=said, x=QUOTE), having(how=guessed, x={"type": "string"})]}
    assert answer({"how": "guessed", "x": "tin"}, schema, "tea").value["x"] == "tin"
    assert answer({"how": "said", "x": "tin"}, schema, "tea").value["x"] == "tea"


def test_keys_can_be_quotes():
    assert answer({"tin": 1}, dict[gg.Quote, int], "tea").value == {"tea": 1}


def test_unique_quotes_end_when_the_source_has_no_more():
    schema = {"type": "array", "items": QUOTE, "uniqueItems": True}
    assert answer(["tea", "tea", "tea"], schema, "tea").value == ["tea"]


def test_a_source_with_nothing_to_quote_gives_null_or_an_error():
    year = QUOTE | {"pattern": "^[0-9]{4}$"}
    assert answer({"y": "1999"}, having(y=year), "In 19 or 2024.").value == {"y": "2024"}
    nullable = having(y={"anyOf": [year, {"type": "null"}]})
    assert answer({"y": "1999"}, nullable, "In 19999.").value == {"y": None}
    assert answer({"y": "1999"}, nullable, "").value == {"y": None}
    with pytest.raises(gg.ConstraintError, match="Let that field be null"):
        answer({"y": "1999"}, having(y=year), "In 19999.")


def test_a_streamed_schemas_quotes_join_to_the_result():
    lm = wanting('{"q": "The Mall"}', "A:")
    inputs = {"schema": having(q=QUOTE), "text": "Try The Mill"}
    with lm.stream('A:{{ gen("v", schema=schema, source=text) }}', inputs) as stream:
        assert "".join(chunk.text for chunk in stream) == 'A:{"q": "The Mill"}'
        assert stream.result().generations[0].fields["/q"].span == (4, 12)
