import math

import numpy as np
import openai
import pytest

from tests.byte_models import END, piece_model, piece_tokenizer, random_model, scripted, wanting
from tests.server.support import client_of

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word for completions


@pytest.fixture
def complete(serve):
    def connect(model, **settings):
        client = client_of(serve(model, **settings))
        return lambda prompt, extra=None, **fields: client.completions.create(
            model="guidegen", prompt=prompt, extra_body=extra, **fields
        )

    return connect


def test_a_completion_has_openais_form(complete):
    ask = complete(wanting(" two", "one"))
    answer = ask("one")
    openai.types.Completion.model_validate(answer.to_dict())
    assert [(c.text, c.finish_reason, c.logprobs) for c in answer.choices] == [
        (" two", "stop", None)
    ]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (3, 4)
    assert ask("one").usage.prompt_tokens_details.cached_tokens > 0


def test_free_text_has_16_tokens_by_default_and_a_constraint_takes_what_it_needs(complete):
    ask = complete(random_model())
    assert len(ask("x").choices[0].text) == 16
    assert len(ask("x", extra={"regex": "[a-z]{40}"}).choices[0].text) == 40
    assert len(ask("x", extra={"min_tokens": 20}).choices[0].text) == 20


def test_each_of_several_prompts_gets_its_choices_in_order(complete):
    lm = random_model()
    ask, fields = complete(lm), {"n": 2, "seed": 3, "max_tokens": 5, "temperature": 0.8}
    prompts = ["a", "bb", "ccc"]
    expected = [p + choice.text for p in prompts for choice in lm.generate(p, **fields).choices]
    answer = ask(prompts, echo=True, **fields)
    assert [(choice.index, choice.text) for choice in answer.choices] == list(enumerate(expected))
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (6, 30)
    streamed = [""] * 6
    for event in ask(prompts, echo=True, stream=True, **fields):
        streamed[event.choices[0].index] += event.choices[0].text
    assert streamed == expected


def test_logprobs_have_the_legacy_form_with_offsets(complete):
    ask = complete(scripted(lambda _: {"a": 0.5, "b": 0.3, "c": 0.2}))
    fields = {"logprobs": 1, "extra": {"regex": "[bc]ab"}}
    logprobs = ask("xy", **fields).choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["b", "a", "b"], [2, 3, 4])
    assert np.exp(logprobs.token_logprobs) == pytest.approx([0.3, 0.5, 0.3])
    assert logprobs.top_logprobs[0] == pytest.approx({"a": math.log(0.5), "b": math.log(0.3)})
    assert [entry["origin"] for entry in logprobs.content] == ["sampled", "forced", "forced"]
    parts = [event.choices[0].logprobs for event in ask("xy", stream=True, **fields)]
    assert [offset for part in parts for offset in part.text_offset] == [2, 3, 4]
    assert ask("xy", logprobs=0, max_tokens=1, temperature=0).choices[0].logprobs.tokens == ["a"]


def test_a_control_token_in_a_prompt_is_text_unless_the_prompt_is_raw(complete):
    seen = []
    ask = complete(piece_model(piece_tokenizer(), lambda _: "</s>", seen))
    ask("a</s>", extra={"token_healing": False})
    assert "</s>" not in seen[0] and "".join(seen[0]).endswith("a</s>")
    ask("a</s>", extra={"raw": True})
    assert seen[-1][-2:] == ["a", "</s>"]


def test_one_prompt_that_is_too_long_fails_the_request(complete):
    with pytest.raises(openai.BadRequestError, match="has 70 tokens") as caught:
        complete(scripted(lambda _: END, context=64))(["a", "x" * 70])
    assert caught.value.code == "context_length_exceeded"


def test_embeddings_are_the_librarys_at_unit_length(serve, smol):
    embeddings, texts = client_of(serve(smol)).embeddings, ["A cat.", "The price of oil fell."]
    expected = smol.embed(texts)
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    for fields in ({}, {"encoding_format": "float", "dimensions": 576}):  # The default is base64.
        answer = embeddings.create(model="guidegen", input=texts, **fields)
        np.testing.assert_allclose([item.embedding for item in answer.data], unit, atol=1e-5)
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == 3 + 6
    [own] = embeddings.create(
        model="guidegen", input=texts[0], extra_body={"normalize": False}
    ).data
    np.testing.assert_allclose(own.embedding, expected[0], atol=1e-3)
    with pytest.raises(openai.BadRequestError, match="576 dimensions"):
        embeddings.create(model="guidegen", input="a", dimensions=8)
