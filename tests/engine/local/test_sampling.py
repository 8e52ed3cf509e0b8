import json
import math
from collections import Counter

import numpy as np
import pytest

import guidegen as gg
from tests.byte_models import random_model, scripted, wanting

SHARES = {"a": 0.5, "b": 0.3, "c": 0.15, "d": 0.05}


@pytest.mark.parametrize(
    ("arguments", "weights"),
    [
        ({"temperature": 1}, SHARES),
        ({"temperature": 0.5}, {letter: share**2 for letter, share in SHARES.items()}),
        ({"temperature": 1, "top_k": 3}, {"a": 0.5, "b": 0.3, "c": 0.15}),
        ({"temperature": 1, "top_p": 0.7}, {"a": 0.5, "b": 0.3}),
        ({"temperature": 1, "top_k": 2, "top_p": 0.6}, {"a": 1}),
        ({"temperature": 1, "top_p": 0}, {"a": 1}),
        ({"temperature": 1, "min_p": 0.2}, {"a": 0.5, "b": 0.3, "c": 0.15}),
        ({"temperature": 1, "regex": "[bd]{2000}"}, {"b": 0.3, "d": 0.05}),
        ({"temperature": 1e-30}, {"a": 1}),
    ],
)
def test_frequencies_follow_the_distribution(arguments, weights):
    counts = Counter(
        scripted(lambda _: SHARES).generate("", max_tokens=2000, seed=0, **arguments).text
    )
    assert set(counts) == set(weights)
    for letter, weight in weights.items():
        assert counts[letter] / 2000 == pytest.approx(weight / sum(weights.values()), abs=0.035)


def test_draws_are_right_across_a_large_vocabulary():
    from guidegen.backends.backend import SampleRequest
    from guidegen.backends.logits import HostLogits
    from guidegen.records.options.calls import sampling_settings
    from guidegen.text.vocabulary import Vocabulary

    tokens = [bytes([byte]) for byte in range(256)] + [b"x%d" % n for n in range(1000)]
    vocabulary = Vocabulary(tokens, lambda text: list(text.encode()), control=[], end=[1255])
    values = np.full(1256, -np.inf, dtype=np.float32)
    values[[3, 300, 301, 1250]] = np.log([0.1, 0.2, 0.3, 0.4])
    logits = HostLogits(lambda: values, vocabulary)
    draws = Counter(
        logits.sample(SampleRequest(None, sampling_settings(temperature=1.0), b"%d" % n)).token
        for n in range(3000)
    )
    shares = {token: count / 3000 for token, count in draws.items()}
    assert shares == pytest.approx({3: 0.1, 300: 0.2, 301: 0.3, 1250: 0.4}, abs=0.03)
    assert [token for token, _ in logits.top(3)] == [1250, 301, 300]
    assert len(logits.top(100)) == 4


def test_the_repetition_penalty_covers_only_this_calls_output():
    lm = scripted(lambda _: {"a": 0.5, "b": 0.3, "c": 0.2})
    assert lm.generate("aaa", max_tokens=4, repetition_penalty=3).text == "abca"


def test_logprobs_are_the_models_own_and_those_among_the_allowed():
    lm = scripted(lambda _: {"a": 0.5, "b": 0.3, "c": 0.2})
    generation = lm.generate("", regex="[bc]", logprobs=2, temperature=0.01)
    (token,) = generation.tokens
    assert (token.logprob, token.constrained_logprob) == pytest.approx(
        (math.log(0.3), math.log(0.6))
    )
    assert [(top.text, top.bytes) for top in token.top_logprobs] == [("a", b"a"), ("b", b"b")]
    assert token.top_logprobs[0].logprob == pytest.approx(math.log(0.5))


def test_forced_tokens_report_real_logprobs_when_asked():
    lm = scripted(lambda text: {"a": 0.25, "b": 0.75} if len(text) % 2 else {"a": 0.5, "b": 0.5})
    tokens = lm.generate("", regex="aa[ab]bb", logprobs=1).tokens
    assert [math.exp(token.logprob) for token in tokens] == pytest.approx(
        [0.5, 0.25, 0.5, 0.75, 0.5]
    )
    assert [token.origin for token in tokens] == ["forced"] * 2 + ["sampled"] + ["forced"] * 2
    assert all(len(token.top_logprobs) == 1 for token in tokens)


def test_impossible_tokens_still_give_a_valid_result_and_strict_json():
    logits = np.where(np.arange(257) == 97, 0, -np.inf)
    generation = gg.from_function(lambda _: logits).generate("", regex="[xy]z", logprobs=3)
    assert generation.text == "xz"
    logprobs = json.loads(json.dumps(generation.to_dict(), allow_nan=False))["choices"][0][
        "logprobs"
    ]
    assert [[top["text"] for top in tops] for tops in logprobs["top_logprobs"]] == [["a"], ["a"]]


@pytest.mark.parametrize("logits", [np.full(257, np.nan), np.zeros(10), np.zeros((1, 257)), None])
def test_bad_logits_are_a_model_error(logits):
    with pytest.raises(gg.ModelError):
        gg.from_function(lambda _: logits).generate("a")


def test_a_seed_repeats_and_no_seed_does_not():
    lm = random_model()

    def sample(**seed):
        return lm.generate("x", temperature=1, max_tokens=30, **seed).text

    first, _, second = sample(seed=0), sample(seed=1), sample(seed=0)
    assert first == second
    assert sample() != sample()


def test_each_call_of_a_seeded_run_has_its_own_sampling_key():
    template = "{{ gen('a', hidden=true) }}{{ gen('b', hidden=true) }}"
    result = random_model().run(template, seed=0, temperature=1, max_tokens=20)
    assert result["a"] != result["b"]


def test_choice_zero_is_the_run_alone_and_goes_on_in_the_transcript():
    lm, settings = random_model(), {"temperature": 1, "seed": 3, "max_tokens": 8}
    result = lm.run("x{{ gen('a', n=3, logprobs=2) }}", **settings)
    (generation,) = result.generations
    assert [choice.index for choice in generation.choices] == [0, 1, 2]
    assert len({choice.text for choice in generation.choices}) == 3
    assert result.text == "x" + result["a"] == "x" + lm.generate("x", **settings).text
    assert generation.usage.generated_tokens == 24
    assert all(len(t.top_logprobs) == 2 for choice in generation.choices for t in choice.tokens)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stop_regx": "a"}, 'no argument "stop_regx". Did you mean "stop_regex"'),
        ({"temperature": -1}, "temperature must be a number from 0 up, not -1"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"max_tokens": "5"}, "max_tokens must be a whole number"),
        ({"n": 0}, "n must be"),
        ({"top_p": 1.5}, "top_p must be"),
        ({"min_tokens": 5, "max_tokens": 2}, "min_tokens=5 is more than max_tokens=2"),
        ({"stop": [1]}, "stop must be a string or a list of strings"),
    ],
)
def test_bad_arguments_are_refused_before_any_model_work(arguments, message):
    seen = []
    with pytest.raises(gg.InputError, match=message):
        wanting("a", seen=seen).generate("", **arguments)
    assert not seen
