"""A constrained output may end inside a token that also starts the text after it."""

import math
from collections import Counter
from typing import Annotated

import pydantic
import pytest

from tests.byte_models import piece_model, piece_tokenizer

PIECES = piece_tokenizer("pub", '",', '"},', "7%", "7th", '.",')


def venue(pieces):
    """A model that wants `"pub",`, but writes `"pubs"` rather than end `"pub` with a bare quote."""
    after = {"pub": {'",': 0.7, "s": 0.29, '"': 0.01}, "s": '"', '"': "pub"}
    return after.get(pieces[-1], '"')


@pytest.mark.parametrize(
    "constraint", [{"regex": '"[a-z]+"'}, {"schema": str}, {"grammar": 'start: /"[a-z]+"/'}]
)
def test_a_closing_quote_may_share_its_token(constraint):
    answer = piece_model(PIECES, venue).generate("", logprobs=1, **constraint)
    assert (answer.text, answer.finish_reason) == ('"pub"', "complete")
    last = answer.tokens[-1]
    assert (last.text, last.top_logprobs[0].text) == ('"', '",')
    assert [math.exp(last.logprob), math.exp(last.constrained_logprob)] == pytest.approx(
        [0.01, 0.7]
    )


def test_the_next_call_sees_the_token_that_spans_the_end():
    seen = []
    piece_model(PIECES, venue, seen).run("""{{ gen(regex='"[a-z]+"') }},x{{ gen(max_tokens=1) }}""")
    assert seen[-1][1:] == ['"', "pub", '",', "x"]


def test_a_temperature_draws_it_as_often_as_the_model_would():
    lm = piece_model(PIECES, venue)
    answer = lm.generate("", regex='"[a-z]+"', temperature=1, n=400, seed=0)
    counts = Counter(choice.text for choice in answer.choices)
    assert counts['"pub"'] / 400 == pytest.approx(0.71, abs=0.06)


def test_a_value_that_could_go_on_ends_only_before_the_text_that_follows():
    lm = piece_model(PIECES, lambda p: {"7%": 0.9, "1": 0.1} if len(p) == 1 else "</s>")
    assert lm.generate("", regex="[0-9]+").text == "1"
    answer = lm.generate("", regex="[0-9]+", followed_by="%")
    assert (answer.text, answer.finish_reason) == ("7", "endoftext")
    assert lm.run("{{ quote('x', '1 or 7') }}%")["x"] == "7"


def test_a_longer_word_is_no_ending():
    lm = piece_model(PIECES, lambda _: {"7th": 0.9, "1": 0.1})
    assert lm.generate("", regex="[0-9]").text == "1"


def test_an_ending_may_take_several_tokens_if_the_budget_has_room():
    lm = piece_model(PIECES, lambda p: {'"},': 0.9, "a": 0.1} if len(p) == 1 else '"')
    answer = lm.generate("", regex='"}|a', followed_by=",", logprobs=0)
    assert [(t.text, t.logprob is not None) for t in answer.tokens] == [('"', True), ("}", True)]
    assert lm.generate("", regex='"}|a', followed_by=",", max_tokens=1).text == "a"


def test_an_ending_that_a_validator_refuses_is_not_tried_again():
    def plural(word):
        assert word.endswith("s")
        return word

    schema = Annotated[str, pydantic.AfterValidator(plural)]
    assert piece_model(PIECES, venue).generate("", schema=schema).value == "pubs"
