"""`generation.prompt` is the text that the model was given."""

import json

import guidegen as gg
from tests.byte_models import CHAT, piece_model, piece_tokenizer, replying
from tests.engine.test_thinking import ASK, OPENS, reasoner
from tests.remote.standin import StandIn, says

TWO_CALLS = (
    "{% user %}Où?{% enduser %}"
    "{% assistant %}{{ gen('a', max_tokens=2) }}, or {{ select('b', ['x', 'y']) }}{% endassistant %}"
)


def test_each_call_reports_its_own_prompt_with_the_chat_template_applied():
    first, second = replying("No", chat_template=CHAT).run(TWO_CALLS).generations
    assert first.prompt == "<user>Où?</user><assistant>"
    assert second.prompt == "<user>Où?</user><assistant>No, or "


def test_the_prompt_is_reported_before_healing_and_without_break_marks():
    seen = []
    lm = piece_model(piece_tokenizer(" red"), lambda _: " red", seen, draft=None)
    result = lm.run("{{ text }} is {{ gen(max_tokens=1, n=2) }}", {"text": "</s>"})
    assert result.generations[0].prompt == "</s> is "
    assert seen[0][-7:] == [*"</s> is"]


def test_the_prompt_is_reported_without_the_calls_own_thinking():
    generation = reasoner("<think>\nHm.</think>", OPENS).generate(ASK, regex="[0-9]+", think=50)
    assert generation.thinking == "Hm."
    assert generation.prompt == "<user>U</user><assistant><think>\n"


def test_a_servers_plain_prompt_is_reported_before_healing():
    with StandIn("vllm", [says(" red")]) as server, gg.load(server.url) as lm:
        assert lm.generate("It is ").prompt == "It is "
        assert server.bodies[0]["prompt"] == "It is"


def test_a_chat_that_the_server_renders_is_reported_as_the_json_of_its_messages():
    with StandIn("vllm", [says("No"), says(" x")]) as server, gg.load(server.url) as lm:
        first, second = lm.run(TWO_CALLS).generations
        assert json.loads(first.prompt) == server.bodies[0]["messages"]
    assert first.prompt == '[{"role": "user", "content": "Où?"}]'
    assert json.loads(second.prompt)[1:] == [{"role": "assistant", "content": "No, or "}]
