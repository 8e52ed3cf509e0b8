import pytest

from tests.byte_models import CHAT, END, scripted

ASK = [{"role": "user", "content": "U"}]
OPENS = CHAT.replace("<assistant>{% endif %}", "<assistant><think>\n{% endif %}")
SWITCHES = CHAT + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"


def reasoner(turn, template, seen=None):
    """Wants its last turn to be `turn`. After any close of its thinking, it wants the answer."""

    def choose(text):
        written = text.rpartition("<assistant>")[2]
        if "</think>" in written:
            return ("\n\n42"[len(written.partition("</think>")[2]) :] or [END])[0]
        return (turn[len(written) :] or [END])[0]

    return scripted(choose, seen, chat_template=template)


@pytest.mark.parametrize(("template", "think"), [(OPENS, 50), (OPENS, None), (CHAT, 50)])
def test_the_constraint_applies_after_the_thinking(template, think):
    seen = []
    lm = reasoner("<think>\nSix sevens.</think>", template, seen)
    generation = lm.generate(ASK, regex="[0-9]+", think=think)
    assert (generation.thinking.strip(), generation.value) == ("Six sevens.", "42")
    assert seen[-1] == "<user>U</user><assistant><think>\nSix sevens.</think>\n\n42"


def test_a_model_that_does_not_think_just_answers():
    generation = reasoner("42", CHAT).generate(ASK, regex="[0-9]+", think=50)
    assert (generation.thinking, generation.value) == (None, "42")


def test_thinking_that_the_template_turns_off_stays_off():
    lm = reasoner("<think>Hm", SWITCHES)
    off = {"enable_thinking": False}
    generation = lm.generate(ASK, regex="[0-9]+", think=50, chat_arguments=off)
    assert (generation.thinking, generation.value) == (None, "42")


@pytest.mark.parametrize("budget", [0, 5])
def test_thinking_that_never_closes_ends_at_its_budget(budget):
    generation = reasoner("<think>\n" + "m" * 999, OPENS).generate(
        ASK, regex="[0-9]+", think=budget
    )
    assert (generation.thinking, generation.value) == ("m" * budget, "42")


def test_select_and_each_of_n_choices_can_think():
    lm = reasoner("<think>Hm.</think>", CHAT)
    assert lm.select(ASK, ["41", "42"], think=20).thinking == "Hm."
    choices = lm.generate(ASK, think=20, n=2).choices
    assert [(choice.thinking, choice.text) for choice in choices] == [("Hm.", "42")] * 2


def test_thinking_is_streamed_apart_and_left_out_of_later_turns():
    seen = []
    lm = reasoner("<think>Hm.</think>", CHAT, seen)
    template = (
        "{% user %}U{% enduser %}{% assistant %}{{ gen('a', think=20) }}!{{ gen() }}{% endassistant %}"
        "{% user %}V{% enduser %}{% assistant %}{{ gen(max_tokens=1) }}{% endassistant %}"
    )
    with lm.stream(template) as stream:
        choices = [chunk.choices[0] for chunk in stream if chunk.name == "a"]
        assert stream.result().text == "U42!V<"
    assert "".join(choice.thinking or "" for choice in choices) == "Hm."
    assert "".join(choice.text for choice in choices) == "42"
    assert seen[-2:] == [
        "<user>U</user><assistant><think>Hm.</think>\n\n42!",
        "<user>U</user><assistant>42!</assistant><user>V</user><assistant>",
    ]
