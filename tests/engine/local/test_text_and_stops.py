import re

import pytest

import guidegen as gg
from tests.byte_models import END, piece_model, piece_tokenizer, scripted, wanting


def streamed(lm, **arguments):
    """The generation and its chunks' texts, after checking that they agree with a plain run."""

    async def program(p):
        await p.gen("x", **arguments)

    with lm.stream(program) as stream:
        choices = [chunk.choices[0] for chunk in stream]
        generation = stream.result().generations[0]
    assert generation.choices == lm.run(program).generations[0].choices
    assert "".join(choice.text for choice in choices) == generation.text
    assert [token for choice in choices for token in choice.tokens] == generation.tokens
    assert "".join(token.text for token in generation.tokens) == generation.text
    assert [choice.finish_reason for choice in choices[:-1]] == [None] * (len(choices) - 1)
    assert choices[-1].finish_reason == generation.finish_reason
    assert choices[-1].stop_text == generation.stop_text
    return generation, [choice.text for choice in choices if choice.text]


def writing(*pieces):
    script = [*pieces, "</s>"]
    tokenizer = piece_tokenizer(*(piece for piece in pieces if len(piece) > 1 or piece == "\n"))
    return piece_model(tokenizer, lambda seen: script[len(seen) - 1])


def test_a_character_of_four_tokens_is_sent_whole():
    generation, texts = streamed(wanting("a🦊b"))
    assert texts == ["a", "🦊", "b"]
    assert generation.finish_reason == "endoftext"


def test_half_a_character_is_never_sent():
    generation, texts = streamed(wanting("a🦊b"), max_tokens=3)
    assert (texts, generation.finish_reason, len(generation.tokens)) == (["a"], "length", 3)


@pytest.mark.parametrize(
    ("wanted", "constraint", "value"),
    [
        ("süß", {"regex": "[a-zäöüß]+"}, "süß"),
        ('"晴"', {"schema": {"enum": ["晴", "km/h"]}}, "晴"),
        ('"km/h"', {"schema": {"enum": ["晴", "km/h"]}}, "km/h"),
    ],
)
def test_any_text_is_reachable_in_its_plain_spelling(wanted, constraint, value):
    generation, _ = streamed(wanting(wanted), **constraint)
    assert (generation.text, generation.value) == (wanted, value)


def test_a_stop_regex_holds_back_what_may_become_it():
    generation, texts = streamed(writing("ok", "\n", "EN", "D1", "more"), stop_regex=r"\nEND\d")
    assert (texts, generation.finish_reason, generation.stop_text) == (["ok"], "stop", "\nEND1")


def test_held_text_is_sent_when_the_model_ends():
    generation, texts = streamed(writing("ok", "\n", "EN"), stop_regex=r"\nEND\d")
    assert (texts, generation.finish_reason) == (["ok", "\nEN"], "endoftext")


def test_a_tokens_safe_start_is_sent_before_its_end_is_decided():
    assert streamed(writing("ok<", "b>"), stop="<end>")[1] == ["ok", "<b>"]


@pytest.mark.parametrize("stop", [[",", '"'], ['"', ","]])
def test_the_earliest_stop_wins_in_any_order(stop):
    generation, _ = streamed(writing("hi", 'x",'), stop=stop)
    assert (generation.text, generation.stop_text) == ("hix", '"')
    assert generation.tokens[-1].bytes == b"x"


def test_a_stop_that_is_a_split_character_leaves_none_of_its_tokens():
    generation, _ = streamed(wanting("a🦊b"), stop="🦊")
    assert [token.bytes for token in generation.tokens] == [b"a"]


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 6}])
def test_a_dollar_means_the_end_of_generation(limit):
    generation, _ = streamed(wanting("3.5 m."), stop_regex=r"\.$", **limit)
    assert (generation.text, generation.finish_reason) == ("3.5 m", "stop")


def test_stop_text_enters_neither_the_value_nor_the_next_prompt():
    seen = []
    lm = wanting("ab;c", seen=seen)
    result = lm.run("{{ gen('x', stop=';') }}-{{ gen('y', max_tokens=1) }}")
    assert (result["x"], seen[-1]) == ("ab", "ab-")


def test_stops_do_not_go_with_a_constraint():
    lm = wanting("a,b")
    with pytest.raises(gg.ConstraintError, match="stop"):
        lm.generate("", regex="a,b", stop=",")
    assert lm.run("{{ gen('x', regex='[a-z,]+') }}", stop=",")["x"] == "a,b"


def test_min_tokens_masks_the_end():
    lm = scripted(lambda _: {END: 0.9, "a": 0.1})
    assert lm.generate("").text == ""
    assert lm.generate("", min_tokens=3).text == "aaa"
    assert lm.generate("", min_tokens=3, regex="a{1,2}").finish_reason == "complete"


def test_the_text_after_a_call_ends_a_value_that_is_complete():
    lm = scripted(lambda text: {" ": 0.9, "0": 0.09, END: 0.01} if text else "7")
    assert lm.run("{{ gen('n', regex='[0-9]{1,4}') }} cats")["n"] == "7"
    assert lm.run("{{ gen('n', regex='[0-9]{2,4}') }} cats")["n"] == "70"
    assert lm.run("{{ gen('n', regex='[0-9]{1,4}') }}")["n"] == "7000"


def test_forced_text_takes_no_pass_of_its_own():
    lm = wanting("Dear b, yours truly")
    generation = lm.generate("", regex="Dear [ab], yours truly")
    assert generation.usage.forward_passes == 1
    assert [token.text for token in generation.tokens if token.origin == "sampled"] == ["b"]
    assert generation.tokens[0].logprob is None
    assert lm.generate("", regex=re.escape("all forced.")).usage.forward_passes == 0
