import enum
import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import guidegen as gg
from tests.byte_models import END, piece_model, piece_tokenizer, scripted, wanting


def test_a_space_in_the_prompt_or_in_the_options_is_the_same():
    tokenizer = piece_tokenizer("Colour", " red", " blue", "red", "blue")
    lm = piece_model(tokenizer, lambda p: {" red": 0.2, " blue": 0.6} if p[-1] == ":" else "red")
    spaced = lm.select("Colour: ", ["red", "blue"], probabilities=True)
    joined = lm.select("Colour:", [" red", " blue"], probabilities=True)
    assert (spaced.value, joined.value) == ("blue", " blue")
    assert spaced.probabilities == pytest.approx({"red": 0.25, "blue": 0.75})
    assert list(joined.probabilities.values()) == list(spaced.probabilities.values())


@pytest.mark.parametrize("wanted", ["1", "10", "100"])
def test_options_that_start_each_other_can_all_win(wanted):
    lm = wanting(wanted + " cats")
    for options in itertools.permutations(["1", "10", "100"]):
        assert lm.select("", options).value == wanted


def test_a_prefix_gets_the_mass_of_not_going_on():
    lm = scripted(lambda text: {"0": 0.4, "x": 0.6} if text else "1")
    shares = lm.select("", ["1", "10", "100"], probabilities=True).probabilities
    assert shares == pytest.approx({"1": 0.6, "10": 0.24, "100": 0.16})


def test_whole_options_are_scored():
    tokenizer = piece_tokenizer("car", "pet", "truck")
    after = {"<s>": {"car": 0.6, "truck": 0.3, "x": 0.1}, "car": {"pet": 0.001, "x": 0.999}}
    generation = piece_model(tokenizer, lambda p: after[p[-1]]).select("", ["carpet", "truck"])
    assert (generation.value, generation.finish_reason) == ("truck", "complete")
    assert generation.tokens[0].logprob == pytest.approx(math.log(0.3))


def chances(text):
    shares = np.random.default_rng([len(text), *text.encode()]).dirichlet([0.5] * 4) + 1e-6
    return dict(zip([*"abc", END], shares / shares.sum(), strict=True))


def exhaustive(options):
    def score(option):
        whole = math.prod(chances(option[:at])[option[at]] for at in range(len(option)))
        onward = {
            other[len(option)] for other in options if other.startswith(option) and other != option
        }
        return whole * (1 - sum(chances(option)[letter] for letter in onward))

    total = sum(map(score, options))
    return {option: score(option) / total for option in options}


@pytest.fixture(scope="module")
def lm():
    return scripted(chances)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.text("abc", max_size=5), min_size=1, max_size=12, unique=True))
def test_the_walk_agrees_with_scoring_every_option(lm, options):
    expected = exhaustive(options)
    assert lm.select("", options).value == max(expected, key=expected.get)
    scored = lm.select("", options, probabilities=True)
    assert scored.probabilities == pytest.approx(expected, abs=1e-4)
    assert sum(scored.probabilities.values()) == pytest.approx(1)


def test_a_temperature_samples_whole_options(lm):
    options = ["a", "ab", "b", "cc"]
    weights = {option: share**0.5 for option, share in exhaustive(options).items()}
    template = "{% for _ in range(600) %}{{ select('x', options, hidden=true, list_append=true) }}{% endfor %}"
    counts = Counter(lm.run(template, {"options": options}, temperature=2, seed=1)["x"])
    for option, weight in weights.items():
        assert counts[option] / 600 == pytest.approx(weight / sum(weights.values()), abs=0.06)


def test_ten_thousand_options_need_few_scored_and_can_all_be():
    options, seen = [f"item {number:04}" for number in range(10_000)], []
    lm = wanting("item 7391", seen=seen)
    assert lm.select("", options).value == "item 7391"
    assert seen == ["item ", "item 7", "item 73", "item 739"]
    scored = lm.select("", options, probabilities=True)
    assert len(scored.probabilities) == 10_000
    assert sum(scored.probabilities.values()) == pytest.approx(1)
    assert scored.usage.forward_passes < 100


def test_an_option_comes_back_as_it_was_given():
    colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
    assert wanting("blue").select("", colour).value is colour.BLUE
    assert wanting("20").select("", [1, 20]).value == 20


def test_one_option_needs_no_pass_unless_logprobs_are_asked_for():
    lm = scripted(lambda _: {"a": 0.5, "b": 0.5})
    assert lm.select("", ["ab"]).usage.forward_passes == 0
    tokens = lm.select("", ["ab"], logprobs=1).tokens
    assert [token.logprob for token in tokens] == pytest.approx([math.log(0.5)] * 2)
    assert [len(token.top_logprobs) for token in tokens] == [1, 1]


@pytest.mark.parametrize("options", [[], "ab", [None], 3])
def test_bad_options_are_refused(options):
    with pytest.raises(gg.ConstraintError, match="option"):
        wanting("").select("", options)


def test_options_may_be_longer_than_the_recursion_limit():
    options = ["a" * 1500 + ending for ending in "xy"]
    assert wanting(options[1]).select("", options).value == options[1]
