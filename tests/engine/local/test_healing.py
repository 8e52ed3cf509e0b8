import pytest

import guidegen as gg
from tests.byte_models import piece_model, piece_tokenizer

TOKENIZER = piece_tokenizer("http", "://", "www", " red", " blue", "red", " a", " apple", " apples")


def following(after, seen=None):
    return piece_model(TOKENIZER, lambda pieces: after.get(pieces[-1], "</s>"), seen)


def test_a_token_may_span_the_end_of_the_prompt():
    lm = following({"http": "://", "://": "www", ":": "?"})
    healed = lm.generate("http:")
    assert healed.text == "//www"
    assert [(token.text, token.bytes) for token in healed.tokens] == [
        ("//", b"//"),
        ("www", b"www"),
    ]
    assert lm.generate("http:", token_healing=False).text == "?"


@pytest.mark.parametrize("constraint", [{}, {"regex": "red|blue"}])
def test_a_trailing_space_joins_the_next_word(constraint):
    seen = []
    lm = following({":": " blue", " ": "red"}, seen)
    assert lm.generate("x: ", **constraint).text == "blue"
    assert seen[0] == ["x", ":"]


@pytest.mark.parametrize(("prompt", "start"), [("x: ", ""), ("x:", " ")])
def test_a_bare_space_is_left_only_for_text_that_needs_one(prompt, start):
    lm = following({":": {" ": 0.9, " apple": 0.1}, " ": {"1": 0.9, "a": 0.1}})
    assert lm.generate(prompt, regex=start + "a(pple)?").text == start + "apple"
    assert lm.generate(prompt, regex=start + "(a|apple|1)").text == start + "1"


def test_a_token_that_only_spells_the_prompt_is_no_output():
    generation = following({"http": ":", ":": "www"}).generate("http:", max_tokens=1)
    assert [token.text for token in generation.tokens] == ["www"]


def test_healing_never_cuts_the_prompt_into_other_tokens():
    seen = []
    following({"x": {" a": 0.9, " apple": 0.1}}, seen).generate("x apple")
    assert seen[-1] == ["x", " apple"]


def test_several_tokens_heal_together():
    assert following({"x": " blue"}).generate("x bl").text == "ue"


def test_control_tokens_and_empty_prompts_are_not_healed():
    seen = []
    lm = following({"<s>": "www"}, seen)
    assert lm.generate(gg.Raw("x<s>"), max_tokens=1).text == "www"
    assert lm.generate("", max_tokens=1).text == "www"
    assert seen == [["x", "<s>"], ["<s>"]]


def test_forced_text_leaves_its_open_end_to_the_model():
    lm = following({"http": "://"})
    generation = lm.generate("x", regex="http:(//|x)")
    assert [(t.text, t.origin) for t in generation.tokens] == [
        ("http", "forced"),
        ("://", "sampled"),
    ]


def test_generated_ids_are_kept_for_the_next_call():
    seen = []
    lm = following({"x": "r", "r": "e", "e": "d"}, seen)
    lm.run("x{{ gen() }}!{{ gen() }}", token_healing=False)
    assert seen[-1] == ["x", "r", "e", "d", "!"]
