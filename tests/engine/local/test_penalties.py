"""Penalties and biases reach the sampler, also under drafts and rollbacks."""

import math

import pytest

import guidegen as gg
from guidegen.backends.backend import Adjustment
from guidegen.engine.local.penalties import Penalties
from guidegen.records.options.calls import sampling_settings
from tests.byte_models import scripted
from tests.engine.drafting.support import PIECES, RECORD
from tests.engine.local.test_overlap import choices, model, numbers

SHARES = {"a": 0.5, "b": 0.3, "c": 0.2}  # Their logits are -0.69, -1.20 and -1.61.


def test_draft_tokens_are_counted_for_one_position_and_rolled_back_tokens_not_at_all():
    penalties = Penalties(sampling_settings(repetition_penalty=2), 257)
    for token in (5, 3, 5, 9):
        penalties.add(token)
    penalties.remove(9)
    penalties.remove(5)
    assert penalties.adjustment((7, 3)) == Adjustment([3, 5, 7], 2)
    assert penalties.adjustment() == Adjustment([3, 5], 2)


def test_a_call_without_penalties_counts_nothing(monkeypatch):
    monkeypatch.setattr(Penalties, "__init__", None)
    assert scripted(lambda _: "a").generate("", max_tokens=3, temperature=1).text == "aaa"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"frequency_penalty": 0.4}, "aababc"),
        ({"presence_penalty": 1}, "abcaaa"),
        ({"presence_penalty": 0.3, "frequency_penalty": 0.4}, "abacab"),
        ({"logit_bias": {97: -100}}, "bbbbbb"),
        ({"logit_bias": {"99": 1.5}, "frequency_penalty": 0.4}, "ccacab"),
        ({"logit_bias": {97: 100}, "regex": "[bc]{6}"}, "bbbbbb"),
        ({"logit_bias": {256: 100}}, ""),
    ],
)
def test_the_arithmetic_is_openais_and_counts_no_prompt(options, text):
    assert scripted(lambda _: SHARES).generate("aaa", max_tokens=6, **options).text == text


def test_logprobs_stay_the_models_own():
    [token] = scripted(lambda _: SHARES).generate("", max_tokens=1, logit_bias={99: 9}).tokens
    assert (token.text, token.logprob) == ("c", pytest.approx(math.log(0.2)))


def test_templates_and_runs_take_them():
    template = "{{ gen('x', logit_bias={97: -100}) }}{{ gen('y') }}"
    result = scripted(lambda _: SHARES).run(template, max_tokens=3, presence_penalty=1)
    assert dict(result) == {"x": "bcb", "y": "abc"}


@pytest.mark.parametrize(
    ("bias", "message"),
    [
        ({257: 1}, "ids end at 256"),
        ({-1: 1}, "token id"),
        ({"a": 1}, "token id"),
        ({1: 101}, "100"),
    ],
)
def test_a_wrong_bias_is_refused(bias, message):
    with pytest.raises(gg.InputError, match=message):
        scripted(lambda _: SHARES).generate("", logit_bias=bias)


@pytest.mark.parametrize("call", [{"max_tokens": 20}, {"schema": RECORD, "max_tokens": 38}])
@pytest.mark.parametrize("bias", [-100, 100])
def test_the_output_is_the_same_with_drafts_and_on_a_device(call, bias):
    call = call | {
        "frequency_penalty": 0.3,
        "logit_bias": {PIECES.convert_tokens_to_ids("b"): bias},
    }
    expected = choices(model(), call)
    for lm in (model(drafts=True), model([]), model([], drafts=True)):
        for ours, theirs in zip(choices(lm, call), expected, strict=True):
            assert numbers(ours) == pytest.approx(numbers(theirs), abs=1e-4)
