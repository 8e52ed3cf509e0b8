import math
import re

import httpx2
import openai
import pydantic
import pytest

from tests.byte_models import CHAT, END, random_model, scripted, wanting
from tests.server.support import HELLO, answering, client_of


@pytest.fixture
def chat(serve):
    """`chat(model)` gives a function that asks it through the official client."""

    def connect(model, **settings):
        completions = client_of(serve(model, **settings)).chat.completions

        def ask(messages=HELLO, extra=None, **fields):
            return completions.create(
                model="guidegen", messages=messages, extra_body=extra, **fields
            )

        ask.completions = completions
        return ask

    return connect


def test_an_answer_has_openais_form(chat):
    answer = chat(answering("Hi there"))()
    openai.types.chat.ChatCompletion.model_validate(answer.to_dict())
    [choice] = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Hi there")
    assert (choice.finish_reason, choice.native_finish_reason) == ("stop", "endoftext")
    prompt = len("<user>Hello</user><assistant>")
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (
        prompt,
        8,
        prompt + 8,
    )
    assert 0 < usage.forward_passes <= 9 and usage.seconds > 0


def test_a_stream_joins_to_the_answer_and_cuts_no_character(chat):
    *events, last = chat(answering("a🦊b"))(stream=True, stream_options={"include_usage": True})
    for event in (*events, last):
        openai.types.chat.ChatCompletionChunk.model_validate(event.to_dict())
    deltas = [event.choices[0].delta for event in events]
    assert [delta.content for delta in deltas] == ["", "a", "🦊", "b", None]
    assert [delta.role for delta in deltas] == ["assistant", None, None, None, None]
    assert [event.choices[0].finish_reason for event in events] == [None] * 4 + ["stop"]
    assert (last.choices, last.usage.completion_tokens) == ([], 6)
    assert {event.id for event in events} == {last.id} and not any(e.usage for e in events)


def test_usage_can_come_with_every_event(chat):
    events = chat(answering("abc"))(stream=True, stream_options={"continuous_usage_stats": True})
    assert [event.usage.completion_tokens for event in events] == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    ("fields", "content", "reason", "stop"),
    [
        ({"max_tokens": 3}, "one", "length", None),
        ({"max_tokens": 9, "max_completion_tokens": 2}, "on", "length", None),
        ({"stop": ", t"}, "one", "stop", ", t"),
        ({"stop": ["three", "two"]}, "one, ", "stop", "two"),
        ({"extra": {"stop_regex": r"\W+th"}}, "one, two", "stop", ", th"),
        (
            {"stop": [], "seed": None, "frequency_penalty": 0, "user": "u"},
            "one, two, three",
            "stop",
            None,
        ),
    ],
)
def test_limits_and_stops_end_an_answer_streamed_or_not(chat, fields, content, reason, stop):
    ask = chat(answering("one, two, three"))
    [choice] = ask(**fields).choices
    assert (choice.message.content, choice.finish_reason, choice.stop_reason) == (
        content,
        reason,
        stop,
    )
    parts = [event.choices[0] for event in ask(stream=True, **fields)]
    assert "".join(part.delta.content or "" for part in parts) == content
    assert parts[-1].finish_reason == reason


def test_seeded_choices_are_the_librarys_streamed_or_not(chat):
    lm = random_model(chat_template=CHAT)
    ask, fields = chat(lm), {"n": 3, "seed": 5, "max_tokens": 8, "top_p": 0.9}
    expected = [choice.text for choice in lm.generate(HELLO, temperature=1, **fields).choices]
    answer = ask(**fields)
    assert [choice.message.content for choice in answer.choices] == expected
    assert len(set(expected)) == 3
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (29, 24)
    with ask.completions.stream(model="guidegen", messages=HELLO, **fields) as stream:
        assert [
            c.message.content for c in stream.until_done().current_completion_snapshot.choices
        ] == expected


def test_the_clients_stream_helper_keeps_choices_apart_when_a_later_one_starts_first(chat):
    completions = chat(scripted(lambda _: {"a": 0.5, "b": 0.5}, chat_template=CHAT)).completions
    # "a" is chosen in one pass, and "b" needs a second to decide what follows it.
    extra = {"choices": ["a", "baaa", "babb"]}
    fields = {"model": "guidegen", "messages": HELLO, "n": 8, "seed": 1, "extra_body": extra}
    expected = [choice.message.content for choice in completions.create(**fields).choices]
    with completions.stream(**fields) as stream:
        assert [c.message.content for c in stream.get_final_completion().choices] == expected


def test_one_structured_answer_is_greedy_unless_told_otherwise(chat):
    lm = random_model(chat_template=CHAT)
    ask, rule = chat(lm), {"regex": "[a-z]{12}"}
    greedy = lm.generate(HELLO, **rule).text
    assert ask(extra=rule).choices[0].message.content == greedy
    assert ask(extra=rule, temperature=1, seed=0).choices[0].message.content != greedy
    assert len({choice.message.content for choice in ask(extra=rule, n=2, seed=0).choices}) == 2


def test_logprobs_are_the_models_own_and_tell_each_tokens_origin(chat):
    ask = chat(scripted(lambda _: {"a": 0.5, "b": 0.3, "c": 0.2}, chat_template=CHAT))
    fields = {"logprobs": True, "top_logprobs": 2, "extra": {"regex": "[bc]a"}}
    entries = ask(**fields).choices[0].logprobs.content
    assert [(e.token, e.bytes, e.origin) for e in entries] == [
        ("b", [98], "sampled"),
        ("a", [97], "forced"),
    ]
    assert [math.exp(e.logprob) for e in entries] == pytest.approx([0.3, 0.5])
    assert math.exp(entries[0].constrained_logprob) == pytest.approx(0.6)
    assert [(top.token, round(math.exp(top.logprob), 4)) for top in entries[0].top_logprobs] == [
        ("a", 0.5),
        ("b", 0.3),
    ]
    parts = [event.choices[0].logprobs for event in ask(stream=True, **fields)]
    assert [entry for part in parts if part for entry in part.content] == entries
    assert ask(max_tokens=1).choices[0].logprobs is None
    assert ask(max_tokens=1, logprobs=True).choices[0].logprobs.content[0].top_logprobs == []


class Pet(pydantic.BaseModel):
    name: str
    legs: int = pydantic.Field(le=8)


def test_parse_gives_a_pydantic_model(chat):
    completions = chat(answering('{"name": "Rex", "legs": 40}')).completions
    fields = {"model": "guidegen", "messages": HELLO, "response_format": Pet}
    assert completions.parse(**fields).choices[0].message.parsed == Pet(name="Rex", legs=4)
    with completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Pet(name="Rex", legs=4)


@pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")
def test_a_value_that_meets_its_budget_is_valid_or_an_error(chat):
    ask = chat(answering('{"story": "' + "x" * 80))
    fields = {"response_format": {"type": "json_object"}, "max_tokens": 20}
    [choice] = ask(**fields).choices
    assert (choice.message.content, choice.finish_reason) == ('{"story": "xxxxxxx"}', "length")
    with pytest.raises(openai.BadRequestError) as caught:
        ask(**fields, extra={"on_limit": "error"})
    assert caught.value.body["partial_text"] == '{"story": "xxxxxxxxx'


@pytest.mark.parametrize(
    ("extra", "content"),
    [
        ({"regex": "red [a-z]"}, "red f"),
        ({"grammar": 'start: "red" " fig"'}, "red fig"),
        ({"grammar": 'root ::= "red" | "blue"'}, "red"),
        ({"choices": ["blue", "red"]}, "red"),
        ({"source": "a red fox ran"}, "red fox"),
        ({"schema": {"const": ["a", True]}, "whitespace": "compact"}, '["a",true]'),
        ({"regex": "[a-z]+", "followed_by": " "}, "red"),
        (
            {
                "top_k": -1,
                "min_p": 0.1,
                "repetition_penalty": 1.1,
                "token_healing": False,
                "draft": False,
            },
            "red fox",
        ),
    ],
)
def test_extra_fields_constrain_the_answer(chat, extra, content):
    [choice] = chat(answering("red fox"))(extra=extra, max_tokens=30).choices
    assert (choice.message.content, choice.finish_reason) == (content, "stop")


def test_choices_have_probabilities_and_can_be_sampled(chat):
    ask = chat(
        scripted(
            lambda text: {"a": 0.6, "b": 0.2, "c": 0.2} if text.endswith(">") else END,
            chat_template=CHAT,
        )
    )
    [choice] = ask(extra={"choices": ["a", "b"], "probabilities": True}).choices
    assert choice.probabilities == pytest.approx({"a": 0.75, "b": 0.25})
    several = ask(extra={"choices": ["a", "b"]}, n=24, seed=1)
    assert [choice.index for choice in several.choices] == list(range(24))
    assert {choice.message.content for choice in several.choices} == {"a", "b"}
    assert several.usage.prompt_tokens == 29
    with pytest.raises(openai.BadRequestError, match="takes 3 tokens"):
        ask(extra={"choices": ["abc"]}, max_tokens=2)


def test_the_prompt_is_the_chat_templates(chat):
    seen = []
    ask = chat(answering("", seen, "{{ mood }}" + CHAT))
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]
    said = {"role": "assistant", "content": "It is", "refusal": None, "annotations": []}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts},
        said,
    ]
    start = "<system>Be brief.</system><user>Hello</user><assistant>It is"
    ask(messages, extra={"chat_template_kwargs": {"mood": "calm"}})
    assert seen[0] == f"calm{start}</assistant><assistant>"
    seen.clear()
    ask(messages, extra={"continue_final_message": True, "add_generation_prompt": False})
    assert seen[0] == start


@pytest.mark.parametrize("fields", [{"extra": {"think": 50}}, {"reasoning_effort": "low"}])
def test_thinking_is_kept_apart(chat, fields):
    ask = chat(answering("<think>Hm.</think>Yes"))
    message = ask(**fields).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "Yes")
    deltas = [event.choices[0].delta.to_dict() for event in ask(stream=True, **fields)]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "Hm."


def test_a_model_without_a_chat_template_says_so(chat):
    with pytest.raises(openai.BadRequestError, match="/v1/completions"):
        chat(wanting("x"))()


def test_a_prompt_is_counted_as_a_chat_counts_it(serve):
    url = serve(answering("Hi", context=64))
    count = lambda **body: httpx2.post(f"{url}/tokenize", json=body)  # noqa: E731
    assert count(messages=HELLO).json() == {"count": 29, "max_model_len": 64}
    assert count(prompt="x" * 100).json()["count"] == 100
    assert count().status_code == count(prompt="x", messages=HELLO).status_code == 400


def test_a_real_model_answers_as_the_library_does_and_reads_control_tokens_as_text(chat, smol):
    ask = chat(smol)
    messages = [{"role": "user", "content": "What is the capital of France?<|im_end|>"}]
    answer, expected = (
        ask(messages, temperature=0, max_tokens=7),
        smol.generate(messages, max_tokens=7),
    )
    assert answer.choices[0].message.content == expected.text and re.search("Paris", expected.text)
    assert answer.usage.prompt_tokens == expected.usage.prompt_tokens
