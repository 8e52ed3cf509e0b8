"""Speculation changes how many passes an output takes, and nothing else."""

import itertools
import math
import warnings
import zlib
from collections import Counter

import numpy as np
import pydantic
import pytest

import guidegen as gg
from guidegen.engine.drafting.sizing import TreeShape
from tests.byte_models import replying
from tests.engine.drafting.support import (
    FIXED,
    PIECES,
    RECORD,
    ConstantDrafter,
    backend_of,
    drafted,
    drafters_for,
    habitual,
    piece_logits,
    watched,
)


class Picky(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=4)

    @pydantic.field_validator("name")
    @classmethod
    def refuse_most(cls, name):
        assert zlib.crc32(name.encode()) % 3 == 0
        return name


PENALTIES = {"presence_penalty": 0.4, "frequency_penalty": 0.3}
CALLS = {
    "free": {"max_tokens": 30, "min_tokens": 20},
    "stops": {"max_tokens": 30, "stop": ["ca", "2."], "stop_regex": r"b{2}\W"},
    "penalised": {"max_tokens": 25, "repetition_penalty": 1.3, "logprobs": 2},
    "biased": {"max_tokens": 25, "logit_bias": {PIECES.convert_tokens_to_ids("b"): 2}} | PENALTIES,
    "penalised schema": {"schema": RECORD, "max_tokens": 38} | PENALTIES,
    "regex": {"max_tokens": 20, "regex": r"(ab|ba|c)+ stop\.[12]{2}"},
    "characters": {"max_tokens": 24, "regex": "([ab][éè文]){3,}", "followed_by": "."},
    "grammar": {"max_tokens": 20, "grammar": 'start: item ("," item)*\nitem: "a" | "[" start "]"'},
    "schema": {"schema": RECORD, "logprobs": 1, "n": 2},
    "closed": {"schema": RECORD, "max_tokens": 33},
    "rejected": {"schema": Picky},
    "quoted": {"schema": {"type": "string", "x-quote": True}, "source": "ab a ab c, ba ab a b 12."},
}
ROWS = [{"text": "abc ab", "temperature": 0}, {"text": "ba ba ", "temperature": 0.8}]


def choices_of(lm, arguments):
    async def program(p, text, temperature):
        p.write(text)
        await p.gen("x", temperature=temperature, **arguments)

    return [c for result in lm.map(program, ROWS, seed=7) for c in result.generations[0].choices]


@pytest.fixture(scope="module")
def undrafted():
    with gg.from_function(piece_logits(), PIECES, draft=None) as lm, warnings.catch_warnings():
        warnings.simplefilter("ignore", gg.BudgetWarning)
        return {name: choices_of(lm, arguments) for name, arguments in CALLS.items()}


@pytest.mark.parametrize(
    ("kind", "shape", "limits"),
    [
        ("lookup", FIXED, {}),
        ("lookup", TreeShape(), {}),
        ("nonsense", FIXED, {}),
        ("small model", TreeShape(), {}),
        ("small model", FIXED, {"cache_tokens": 60, "pass_tokens": 12}),
    ],
    ids=["lookup", "lookup, measured", "nonsense", "small model, measured", "little memory"],
)
@pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")
def test_greedy_and_seeded_output_are_the_same_with_and_without_drafts(
    undrafted, kind, shape, limits
):
    backend = backend_of(piece_logits(), PIECES, **limits)
    with drafted(backend, *drafters_for(kind, backend), shape=shape) as lm:
        ours = {name: choices_of(lm, arguments) for name, arguments in CALLS.items()}
    assert ours == undrafted
    tokens = [token for choices in ours.values() for choice in choices for token in choice.tokens]
    assert sum(token.origin == "drafted" for token in tokens) > 30


def test_a_draft_token_down_one_rule_leaves_no_trace_in_the_mask_of_another():
    grammar = 'start: "a" W "]" start? | "b" W ")" start? | "(" start "."\nW: /[ab]+/\n%ignore " "'
    draft, *wanted = PIECES.convert_tokens_to_ids(["ab", "<s>", "ba", ")", "</s>"])
    after = dict(itertools.pairwise(wanted))
    backend = backend_of(lambda tokens: np.eye(len(PIECES))[after[tokens[-1]]], PIECES)
    lm = drafted(backend, ConstantDrafter([draft]), shape=TreeShape(1, 1, 1, is_fixed=True))
    assert lm.generate("", grammar=grammar).text == "ba)"


@pytest.mark.parametrize("overflow", ["slide", "sinks"])
def test_output_past_the_context_is_the_same_with_drafts(overflow):
    backend = backend_of(piece_logits(), PIECES, context=24)
    passes = watched(backend)
    lm = drafted(backend, *drafters_for("small model", backend), overflow=overflow)
    plain = gg.from_function(piece_logits(), PIECES, 24, draft=None, overflow=overflow)
    ours, theirs = (m.generate("abc ab", max_tokens=90) for m in (lm, plain))
    assert ours.choices == theirs.choices
    assert ours.usage.forward_passes < 60
    assert max(max(feed.positions) for feeds in passes for feed in feeds) < 24


def test_sampled_frequencies_match_the_exact_distribution_under_a_constraint():
    shares = {
        "": {"a": 0.5, "b": 0.2, "c": 0.2, "x": 0.1},
        "a": {"a": 0.1, "b": 0.3, "c": 0.1, "x": 0.5},
        "b": {"a": 0.6, "b": 0.1, "c": 0.3},
        "c": {"a": 0.3, "b": 0.3, "c": 0.4},
    }
    allowed = ["abc", "ab", "bc"]
    exact = {}
    for letters in itertools.product(*allowed):
        steps = zip(["", *letters], letters, allowed, strict=False)
        exact["".join(letters)] = math.prod(
            shares[last][letter] / sum(shares[last][o] for o in options)
            for last, letter, options in steps
        )

    def next_logits(tokens):
        logits = np.full(257, -np.inf)
        for letter, share in shares[bytes(tokens[-1:]).decode()].items():
            logits[ord(letter)] = math.log(share)
        return logits

    # The drafter favours what the model does not, which a wrong acceptance rule would follow.
    lm = drafted(backend_of(next_logits), ConstantDrafter(b"cb"))
    samples = [
        choice
        for seed in range(20)
        for choice in lm.generate("", regex="[abc][ab][bc]", temperature=1, n=50, seed=seed).choices
    ]
    counts, total = Counter(choice.text for choice in samples), len(samples)
    chi_square = sum((counts[text] - p * total) ** 2 / (p * total) for text, p in exact.items())
    assert chi_square < 31.3  # 11 degrees of freedom, passed 999 times in 1,000
    assert sum(choice.tokens[0].origin == "drafted" for choice in samples) > total / 3


def test_no_draft_token_breaks_the_constraint():
    backend = backend_of(habitual(257, [*b"abc"]))
    passes = watched(backend)
    drafted(backend, ConstantDrafter(b"xcba")).generate("", regex="[ab]{8}")
    assert {token for feeds in passes for feed in feeds for token in feed.tree.tokens} == {*b"ab"}


@pytest.mark.parametrize(
    ("limit", "text", "reason"),
    [({"stop": "fox"}, "The quick brown ", "stop"), ({"max_tokens": 9}, "The quick", "length")],
)
def test_stops_and_limits_cut_inside_an_accepted_path(limit, text, reason):
    lm = replying("The quick brown fox jumps.")
    for _ in range(3):
        lm.generate("Go: ")

    async def program(p):
        p.write("Go: ")
        await p.gen(**limit)

    with lm.stream(program) as stream:
        streamed = "".join(chunk.choices[0].text for chunk in stream)
        generation = stream.result().generations[0]
    assert (generation.text, generation.finish_reason) == (text, reason)
    assert streamed == f"Go: {text}"
    assert generation.usage.forward_passes <= 2
