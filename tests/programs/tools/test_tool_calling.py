"""Tool calling as a library uses it, with no server."""

import copy

import pytest

import guidegen as gg
from guidegen.programs.tools.calling import ARGUMENTS_CAPTURE, NAME_CAPTURE, AnswerWithTools
from guidegen.programs.tools.offers import ToolOffer, define_tool
from guidegen.programs.tools.prompts import add_tools_to_chat
from guidegen.programs.tools.syntax import FALLBACK_SYNTAX, syntax_of
from guidegen.records.options.calls import SamplingOptions
from guidegen.records.options.declaration import declarations
from tests.byte_models import replying
from tests.programs.tools.chat_templates import TAGGED

ROLL = define_tool(
    "roll", "Roll a die.", {"properties": {"sides": {"enum": [6, 20]}}, "required": ["sides"]}
)
CALL = '<call>{"name": "roll", "arguments": {"sides": 20}}</call>'
HISTORY = [
    {"role": "user", "content": "Roll."},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": {"name": "roll", "arguments": '{"sides": 6}'}}]},
    {"role": "tool", "content": "4", "tool_call_id": "a"},
]  # fmt: skip


def calls_in(lm, offer, earlier_tokens=0, **options):
    """Run one answer, and return its names and arguments in order, and its finish reason."""
    syntax = syntax_of(lm.chat_template)
    messages, variables = add_tools_to_chat(HISTORY[:1], offer, syntax)
    answer = AnswerWithTools(offer, syntax, options)

    async def program(p):
        if earlier_tokens:
            with p.hidden(), p.user():
                await p.gen(regex="x" * earlier_tokens)
        p.chat(messages)
        with p.assistant():
            await answer.write(p)

    generations = lm.run(program, chat_arguments=variables).generations
    values = [g.value for g in generations if g.name in (NAME_CAPTURE, ARGUMENTS_CAPTURE)]
    return values, answer.ending.finish_reason


def test_a_program_can_write_an_answer_that_calls_a_tool():
    values, _ = calls_in(replying(CALL, chat_template=TAGGED), ToolOffer((ROLL,)))
    assert values == ["roll", {"sides": 20}]


def test_max_tokens_counts_only_the_answers_own_tokens():
    lm, offer = replying(CALL, chat_template=TAGGED), ToolOffer((ROLL,))
    assert calls_in(lm, offer, earlier_tokens=50, max_tokens=30)[0] == ["roll", {"sides": 20}]
    assert calls_in(lm, offer, max_tokens=10) == (["roll"], "length")
    with pytest.raises(gg.BudgetError, match="Raise max_tokens"):
        calls_in(lm, ToolOffer((ROLL,), must_call=True), max_tokens=len("roll"))


def test_the_arguments_get_every_sampling_option_and_the_name_only_those_of_select(monkeypatch):
    passed = {}

    def recording(method):
        def record(p, name=None, *more, **options):
            passed[name] = options.keys()
            return method(p, name, *more, **options)

        return record

    for name in ("gen", "select"):
        monkeypatch.setattr(gg.Transcript, name, recording(getattr(gg.Transcript, name)))
    sampling = {name: option.default for name, option in declarations(SamplingOptions).items()}
    calls_in(replying(CALL, chat_template=TAGGED), ToolOffer((ROLL,)), **sampling)
    assert passed[ARGUMENTS_CAPTURE] >= sampling.keys()
    assert passed[NAME_CAPTURE] == {"temperature"}


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: define_tool("f", parameters={"type": "string"}), gg.InputError, '"object"'),
        (lambda: define_tool("f", parameters={"required": 3}), gg.ConstraintError, "required"),
        (lambda: ToolOffer((ROLL, ROLL)), gg.InputError, 'Two tools are named "roll"'),
        (lambda: ToolOffer(()), gg.InputError, "empty"),
    ],
)
def test_wrong_tools_raise_the_librarys_errors(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_a_result_is_told_in_the_users_turn_and_the_given_messages_do_not_change():
    given = copy.deepcopy(HISTORY)
    text = 'Roll.\n\nThe result of roll for {"sides": 6}: 4\n\nWhat is the answer?'
    chat, variables = add_tools_to_chat(given, None, FALLBACK_SYNTAX)
    assert (chat, variables, given) == ([{"role": "user", "content": text}], {}, HISTORY)
