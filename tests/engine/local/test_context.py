import pytest

import guidegen as gg
from tests.byte_models import CHAT, random_model, scripted

LETTERS = "abcdefghijklmnopqrstuvwxyz"


def test_a_prompt_near_the_context_is_cut_short_and_one_past_it_is_refused():
    lm = random_model(context=64)
    fitting = lm.generate("x" * 60)
    assert (len(fitting.tokens), fitting.finish_reason) == (4, "length")
    for length in (64, 70):
        with pytest.raises(gg.ContextError, match=f"has {length} tokens.* holds 64"):
            lm.generate("x" * length)
    with pytest.raises(gg.ContextError, match="needs 5 more"):
        lm.select("x" * 60, ["a", "bcdef"])
    assert lm.generate("x" * 60).text == fitting.text


@pytest.mark.parametrize(("overflow", "start"), [("slide", ""), ("sinks", "0123")])
def test_past_the_context_the_model_sees_the_start_and_the_latest(overflow, start):
    seen = []

    def next_letter(text):
        return LETTERS[(LETTERS.find(text[-1]) + 1) % 26]

    lm = scripted(next_letter, seen, context=32, overflow=overflow)
    prompt = "0123456789" * 5
    whole = prompt + lm.generate(prompt, max_tokens=320).text
    assert whole == prompt + (LETTERS * 13)[:320]
    for length, window in enumerate(seen, start=len(prompt)):
        assert 24 < len(window) <= 32
        assert window == start + whole[length - len(window) + len(start) : length]


@pytest.mark.parametrize("overflow", ["slide", "sinks"])
@pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")
def test_constraints_logprobs_and_closing_work_past_the_context(overflow):
    lm = scripted(lambda _: "a", context=16, overflow=overflow)
    generation = lm.generate("x" * 10, regex="b{40}a*c{30}", max_tokens=100, logprobs=1)
    assert generation.text == "b" * 40 + "a" * 30 + "c" * 30
    assert None not in [token.logprob for token in generation.tokens]
    assert lm.select("x" * 15, ["aaaaab", "aaaaaa", "b"]).value == "aaaaaa"


def conversation(count):
    """`count` turns, of which the last is the user's."""
    roles = ["user", "assistant"]
    texts = (f"Message {n} says {LETTERS[n % 9 :]}." for n in range(count))
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def test_a_chat_that_outgrows_the_context_keeps_its_cache():
    lm = random_model(context=512, overflow="sinks", chat_template=CHAT)
    for count in range(1, 30, 2):
        usage = lm.generate(conversation(count), max_tokens=2).usage
        assert min(usage.prompt_tokens, 384) - usage.cached_tokens < 130
    assert usage.prompt_tokens > 600


@pytest.mark.parametrize(("overflow", "most_computed"), [("sinks", 130), ("error", 400)])
def test_a_chat_whose_oldest_turn_the_caller_drops_keeps_its_cache(overflow, most_computed):
    lm = random_model(context=400, overflow=overflow, chat_template=CHAT)
    system = {"role": "system", "content": "Be brief."}
    for count in range(5, 14, 2):
        messages = [system, *conversation(count)[-5:]]
        generation = lm.generate(messages, max_tokens=2)
        assert (
            generation.text
            == random_model(chat_template=CHAT).generate(messages, max_tokens=2).text
        )
    computed = generation.usage.prompt_tokens - generation.usage.cached_tokens
    assert most_computed // 2 < computed <= most_computed


def test_a_prompt_that_only_lacks_a_part_of_another_gets_none_of_its_cache():
    lm, tail = random_model(context=128, overflow="sinks"), LETTERS * 3
    lm.generate("Notes: secret plan of somebody " + tail, max_tokens=2)
    assert lm.generate("Notes: secret " + tail, max_tokens=2).usage.cached_tokens == 14
