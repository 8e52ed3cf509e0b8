import pytest

from guidegen.programs.tools.syntax import FALLBACK_SYNTAX, CallSyntax, learn_syntax, syntax_of
from guidegen.text.chat import ChatTemplate
from tests.byte_models import CHAT
from tests.programs.tools.chat_templates import BARE, JOINED, OBJECT, TAGGED, template


@pytest.mark.parametrize(
    ("source", "syntax"),
    [
        (TAGGED, CallSyntax('<call>{"name": "', '", "arguments": ', "}</call>", ' <call>{"name": "')),
        (JOINED, CallSyntax("[CALL]", "[ARGS]", "", "[CALL]", takes_json_text=True)),
        (BARE, CallSyntax('{"name": "', '", "arguments": ', "", None)),
    ],
    ids=["tagged", "joined", "bare"],
)  # fmt: skip
def test_the_syntax_is_the_text_that_the_template_puts_around_a_call(source, syntax):
    assert syntax_of(ChatTemplate(source)) == syntax


def test_a_model_whose_template_is_not_at_hand_gets_the_fallback_syntax():
    assert syntax_of(None) is FALLBACK_SYNTAX


@pytest.mark.parametrize(
    "source",
    [
        CHAT,
        template(
            "<f={{ f.name }}>{% for k, v in f.arguments.items() %}<p={{ k }}>{{ v }}{% endfor %}"
        ),
        template("<to>{{ f.name }}" + OBJECT),
        TAGGED.replace("{% if tools %}", "{% if false %}"),
    ],
    ids=["no tools", "not JSON", "the name twice", "no list"],
)
def test_a_template_whose_calls_cannot_be_followed_gets_the_fallback_syntax(source):
    assert learn_syntax(ChatTemplate(source)) is FALLBACK_SYNTAX
