# ruff: noqa: UP031
import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.byte_models import piece_model, piece_tokenizer
from tests.programs.tools.chat_templates import BARE, JOINED, LISTED, TAGGED
from tests.server.support import answering, client_of

QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]


def tool(name, description="", **properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


WEATHER = tool("get_weather", "Get the current weather in a city.", city={"type": "string"})
ROLL = tool("roll", sides={"type": "integer", "maximum": 6})
TOOLS = [WEATHER, ROLL]


def own(name, arguments):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


PARIS, DIE = ("get_weather", '{"city": "Paris"}'), ("roll", '{"sides": 6}')


def calls_of(choice):
    return [
        (call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()
    ]


@pytest.fixture
def chat(serve):
    """Each question is asked with a stream and without, which must agree."""

    def connect(model):
        completions = client_of(serve(model)).chat.completions

        def ask(messages=QUESTION, tools=TOOLS, **fields):
            fields |= {"model": "guidegen", "messages": messages, "tools": tools}
            ask.answer = completions.create(**fields)
            openai.types.chat.ChatCompletion.model_validate(ask.answer.to_dict())
            state = ChatCompletionStreamState()
            for event in completions.create(stream=True, **fields):
                state.handle_chunk(event)
            gist = lambda c: (c.message.content or None, calls_of(c), c.finish_reason)  # noqa: E731
            streamed = state.current_completion_snapshot.choices
            assert [*map(gist, streamed)] == [*map(gist, ask.answer.choices)]
            return ask.answer.choices[0]

        ask.completions = completions
        return ask

    return connect


def answered(choice, result):
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": result}
        for call in choice.message.tool_calls
    ]
    return [*QUESTION, choice.message, *results]


def test_a_round_of_tool_use_with_a_template_that_knows_no_tools(chat):
    seen = []
    ask = chat(answering(lambda prompt: "Sunny." if "21 C" in prompt else own(*PARIS), seen))
    first = ask([{"role": "system", "content": "Be brief."}, *QUESTION])
    assert (first.message.content, calls_of(first), first.finish_reason) == (
        None,
        [PARIS],
        "tool_calls",
    )
    assert (
        seen[0].startswith("<system>Be brief.\n\n") and json.dumps(WEATHER["function"]) in seen[0]
    )
    usage = ask.answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(seen[0]), len("".join(PARIS)))
    second = ask(answered(first, "21 C"))
    assert (second.message.content, calls_of(second), second.finish_reason) == (
        "Sunny.",
        [],
        "stop",
    )
    assert 'Paris?\n\nThe result of get_weather for {"city": "Paris"}: 21 C' in seen[-1]


@pytest.mark.parametrize(
    ("source", "wanted", "calls"),
    [
        (TAGGED, '<call>{"name": "%s", "arguments": %s}</call> <call>{"name": "%s", "arguments": %s}</call>' % (*PARIS, *DIE), [PARIS, DIE]),
        (LISTED, '[CALLS][{"name": "%s", "arguments": %s}, {"name": "%s", "arguments": %s}]' % (*PARIS, *DIE), [PARIS, DIE]),
        (JOINED, "[CALL]%s[ARGS]%s[CALL]%s[ARGS]%s" % (*PARIS, *DIE), [PARIS, DIE]),
        (BARE, '{"name": "%s", "arguments": %s}' % DIE, [DIE]),
    ],
    ids=["tagged", "listed", "joined", "bare"],
)  # fmt: skip
def test_a_template_that_knows_tools_sets_the_prompt_and_the_syntax(chat, source, wanted, calls):
    seen = []
    ask = chat(answering(lambda prompt: "Done." if "<tool>" in prompt else wanted, seen, source))
    first = ask()
    assert calls_of(first) == calls and len({call.id for call in first.message.tool_calls}) == len(
        calls
    )
    start = "<tools>get_weather,roll</tools><user>What is the weather in Paris?</user><assistant>"
    assert seen[0] == start
    assert ask(answered(first, "ok")).message.content == "Done."
    assert seen[-1].startswith(
        f"{start}{wanted}</assistant><tool>{calls[0][0]} call00000 ok</tool>"
    )


def test_a_call_may_start_with_a_control_token(chat):
    def choose(pieces):
        return "<call>" if "<call>" not in pieces else "</s>"

    ask = chat(piece_model(piece_tokenizer("<call>"), choose, chat_template=TAGGED))
    asked = [{"role": "user", "content": "This <call> is text."}]
    assert calls_of(ask(asked, [tool("now")])) == [("now", "{}")]


def test_text_may_come_before_a_call_but_bare_json_counts_only_at_the_start(chat):
    choice = chat(answering("Let me see.\n" + own(*PARIS)))(logprobs=True)
    assert (choice.message.content, calls_of(choice)) == ("Let me see.", [PARIS])
    assert "".join(entry.token for entry in choice.logprobs.content) == "Let me see."
    text = 'Such as {"name": "roll"}, or <tool'
    assert chat(answering(text, chat_template=BARE))().message.content == text


def test_a_call_meets_its_schema_whatever_the_model_wants(chat):
    once = {"parallel_tool_calls": False}
    for arguments in ('{"sides": 60}', '{"sides": 6, "x": 1}'):
        assert calls_of(chat(answering(own("roll", arguments)))(**once)) == [DIE]
    misspelt = chat(answering(own("rol", '{"x": 1}')))(tools=[tool("wait"), tool("roll")], **once)
    assert calls_of(misspelt) == [("roll", "{}")]


def test_tool_choice_decides_whether_and_what_is_called(chat):
    tools = [tool("a"), tool("b", on={"const": True})]
    seen = []
    ask = chat(answering("No.", seen))
    assert (ask(tools=tools, tool_choice="none").message.content, seen[0][:6]) == ("No.", "<user>")
    assert (ask(tools=tools).message.content, calls_of(ask(tools=tools))) == ("No.", [])
    assert calls_of(ask(tools=tools, tool_choice="required")) == [("a", "{}")]
    named = {"type": "function", "function": {"name": "b"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    for choice in (named, allowed):
        assert calls_of(ask(tools=tools, tool_choice=choice)) == [("b", '{"on": true}')]


def test_parallel_calls_can_be_turned_off_and_each_choice_has_its_own(chat):
    seen = []
    ask = chat(answering(f"{own(*PARIS)}\n{own(*DIE)}", seen))
    assert calls_of(ask(parallel_tool_calls=False)) == [PARIS]
    ask(n=2, seed=1)
    assert [calls_of(choice) for choice in ask.answer.choices] == [[PARIS, DIE]] * 2
    assert ask.answer.usage.prompt_tokens == len(seen[0])


def test_a_format_or_a_stop_applies_to_text_and_not_to_calls(chat):
    json_object = {"response_format": {"type": "json_object"}}
    for fields in (json_object, {"stop": "Par"}):
        assert calls_of(chat(answering(own(*PARIS)))(**fields)) == [PARIS]
    assert chat(answering('{"a": 1} and so on'))(**json_object).message.content == '{"a": 1}'
    stopped = chat(answering("In Paris"))(stop="Par")
    assert (stopped.message.content, stopped.finish_reason) == ("In ", "stop")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_model_may_think_before_it_calls(chat, choice):
    ask = chat(answering("<think>Hm.</think>" + own(*PARIS)))
    called = ask(tool_choice=choice, extra_body={"think": 20})
    assert (called.message.reasoning_content, called.message.content, calls_of(called)) == (
        "Hm.",
        None,
        [PARIS],
    )


@pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")
def test_no_call_is_left_invalid_at_the_budget(chat):
    ask = chat(answering(own(*PARIS)))
    cut = ask(max_tokens=len("get_weather") + 14)
    assert (calls_of(cut), cut.finish_reason) == ([("get_weather", '{"city": "Pa"}')], "length")
    unbegun = ask(max_tokens=15)
    assert (calls_of(unbegun), unbegun.finish_reason) == ([], "length")
    with pytest.raises(openai.BadRequestError, match="Raise max_tokens"):
        ask(max_tokens=15, tool_choice="required")


class Place(pydantic.BaseModel):
    city: Literal["Oslo", "Paris"]


class Trip(pydantic.BaseModel):
    to: Place


def test_parse_gives_a_tools_arguments_as_a_pydantic_model_and_takes_them_back(chat):
    completions = chat(answering(own("Trip", '{"to": {"city": "Paris"}}'))).completions
    fields = {"model": "guidegen", "tools": [openai.pydantic_function_tool(Trip)]}
    [choice] = completions.parse(messages=QUESTION, **fields).choices
    assert choice.message.tool_calls[0].function.parsed_arguments == Trip(to=Place(city="Paris"))
    assert completions.parse(messages=answered(choice, "Booked."), **fields).choices


def test_a_real_model_that_knows_no_tools_calls_one_and_uses_its_result(chat, smol):
    ask = chat(smol)
    first = ask(tools=[WEATHER], max_tokens=30)
    assert calls_of(first) == [PARIS]
    second = ask(answered(first, '{"temperature": 21, "sky": "sunny"}'), [WEATHER], max_tokens=10)
    assert "sunny" in second.message.content
