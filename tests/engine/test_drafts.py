"""Speculation changes how many passes an output takes, and nothing else."""

import itertools
import math
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import guidegen as gg
from guidegen.backends.function import function_backend
from guidegen.backends.options import LoadOptions
from guidegen.engine.drafting.drafter import Guess
from guidegen.engine.drafting.lookup import Lookup
from guidegen.engine.drafting.sizing import Shape
from guidegen.engine.drafting.small_model import SmallModel
from guidegen.engine.drafting.speculator import Speculator
from guidegen.engine.local import LocalEngine
from tests.scripted import END, piece_tokenizer, replying, scripted, wanting

FIXED = Shape(4, 3, 12, is_fixed=True)
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "kind": {"enum": ["ab", "abc", "ba", None]},
        "tags": {"type": "array", "items": {"enum": [1, 2, 12]}, "uniqueItems": True},
    },
    "required": ["name", "kind", "tags"],
    "additionalProperties": False,
}
PIECES = piece_tokenizer("ab", "abc", "ba", '",', '":', ' "', "null", "name", "],", "12", " a")


def habitual(size, favourites, blur=0.0):
    """Logits that follow the last two tokens, as a drafter can learn, and a little all the rest."""

    def next_logits(tokens):
        logits = np.full(size, -9.0)
        logits[favourites] = np.random.default_rng(tokens[-2:]).normal(0, 2, len(favourites))
        logits[favourites] += np.random.default_rng(tokens).normal(0, 0.3 + blur, len(favourites))
        return logits

    return next_logits


def piece_logits(blur=0.0):
    pieces = ["a", "b", "c", "ab", "abc", "ba", '",', '"', ",", "]", "1", "2", "▁a", "."]
    return habitual(len(PIECES), PIECES.convert_tokens_to_ids(pieces), blur)


def backend_of(next_logits, tokenizer="bytes", context=4096, **limits):
    backend = function_backend(next_logits, tokenizer, LoadOptions(context=context))
    backend.limits = replace(backend.limits, **limits)
    return backend


def drafted(backend, *drafters, shape=FIXED, overflow="error"):
    return gg.Model(LocalEngine(backend, overflow, Speculator(backend, drafters, shape)))


def watched(backend):
    """The feeds of each pass."""
    passes, forward = [], backend.forward
    backend.forward = lambda feeds: passes.append(feeds) or forward(feeds)
    return passes


class Guessing:
    """Guesses the same tokens everywhere."""

    is_slow = False

    def __init__(self, tokens):
        self.guesses = [
            Guess(token, 10 / rank, ("same",)) for rank, token in enumerate(tokens, start=1)
        ]

    def guess(self, nodes):
        return [self.guesses for _ in nodes]

    def forget(self, decoder):
        pass

    def close(self):
        pass


def drafters_for(kind, backend):
    if kind == "lookup":
        return [Lookup(backend.vocabulary)]
    if kind == "nonsense":
        return [Guessing(PIECES.convert_tokens_to_ids(["a", "</s>", '"', "ab", "<0xE6>", "]"]))]
    small = backend_of(piece_logits(blur=0.5), PIECES, pass_tokens=24, branches=3)
    return [SmallModel(small, "small", backend.vocabulary, 3), Lookup(backend.vocabulary)]


CALLS = [
    {"max_tokens": 30},
    {"max_tokens": 30, "stop": ["ca", "2."], "stop_regex": r"b{2}\W"},
    {"max_tokens": 25, "repetition_penalty": 1.3, "logprobs": 2},
    {"max_tokens": 20, "regex": r"(ab|ba|c)+ stop\.[12]{2}"},
    {"max_tokens": 20, "grammar": 'start: item ("," item)*\nitem: "a" | "[" start "]"'},
    {"schema": RECORD},
    {"schema": RECORD, "logprobs": 1, "n": 2},
    {"schema": RECORD, "max_tokens": 33},
]


@pytest.mark.parametrize("shape", [FIXED, Shape()], ids=["fixed", "measured"])
@pytest.mark.parametrize("kind", ["lookup", "nonsense", "small model"])
@pytest.mark.filterwarnings("ignore::guidegen.BudgetWarning")
def test_greedy_and_seeded_output_are_the_same_with_and_without_drafts(kind, shape):
    backend = backend_of(piece_logits(), PIECES)
    lm = drafted(backend, *drafters_for(kind, backend), shape=shape)
    plain = gg.from_function(piece_logits(), PIECES, draft=None)
    origins = Counter()
    for arguments, temperature in itertools.product(CALLS, (0, 0.8)):

        async def program(p, text, arguments=arguments, temperature=temperature):
            p.write(text)
            await p.gen("x", temperature=temperature, **arguments)

        rows = [{"text": text} for text in ("abc ab", "Say: a", "ba ba ")]
        for ours, theirs in zip(*(m.map(program, rows, seed=7) for m in (lm, plain)), strict=True):
            assert ours.generations[0].choices == theirs.generations[0].choices
            origins.update(token.origin for token in ours.generations[0].tokens)
    assert origins["drafted"] > 50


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
    lm = drafted(backend_of(next_logits), Guessing(b"cb"))
    samples = [
        choice
        for seed in range(30)
        for choice in lm.generate("", regex="[abc][ab][bc]", temperature=1, n=50, seed=seed).choices
    ]
    counts, total = Counter(choice.text for choice in samples), len(samples)
    chi_square = sum((counts[text] - p * total) ** 2 / (p * total) for text, p in exact.items())
    assert chi_square < 31.3  # 11 degrees of freedom, passed 999 times in 1,000
    assert sum(choice.tokens[0].origin == "drafted" for choice in samples) > total / 3


def test_text_copied_from_the_prompt_takes_few_passes():
    text = "The quick brown fox jumps over the lazy dog, twice."
    prompt = f"Copy this. {text}\nCopy: "
    generation = wanting(text, prompt).generate(prompt)
    assert generation.text == text
    assert generation.usage.tokens_per_pass > 3
    assert [token.origin for token in generation.tokens[-20:]].count("drafted") >= 17


def test_one_pass_settles_several_fields_once_a_program_has_written_them():
    lm = replying('{"name": "Bo", "kind": "abc", "tags": [12, 1]}')
    first, *_, last = (lm.generate(f"Row {row}.", schema=RECORD) for row in range(4))
    assert last.value == first.value == {"name": "Bo", "kind": "abc", "tags": [12, 1]}
    assert first.usage.forward_passes > 6
    assert last.usage.forward_passes <= 2
    assert [token.origin for token in last.tokens].count("sampled") <= 2


def test_a_constraints_few_alternatives_are_guessed_with_no_history():
    generation = wanting("yes or no").generate("", regex="(yes|no) or (yes|no)!?")
    assert generation.text == "yes or no"
    assert generation.usage.forward_passes < 3


def test_a_string_copied_from_the_request_is_guessed_from_its_start_to_its_end():
    schema = {"type": "object", "properties": {"who": {"type": "string"}, "n": {"enum": [1, 2]}}}
    lm = replying('{"who": "Jo Anne Li", "n": 2}')
    generation = lm.generate(
        "we met Jo Anne Li today\n", schema=schema | {"required": ["who", "n"]}
    )
    assert generation.value == {"who": "Jo Anne Li", "n": 2}
    assert "".join(t.text for t in generation.tokens if t.origin == "drafted").count("Anne") == 1
    assert generation.usage.forward_passes <= 6


def test_no_guess_breaks_the_constraint():
    backend = backend_of(habitual(257, [*b"abc"]))
    passes = watched(backend)
    drafted(backend, Guessing(b"xcba")).generate("", regex="[ab]{8}")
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


def test_drafts_can_be_turned_off_for_one_run_which_leaves_no_history():
    lm, program = replying("Some words."), gg.Program("Go: {{ gen('x') }}")
    passes = [lm.run(program, draft=draft).usage.forward_passes for draft in (False, True, True)]
    assert passes[:2] == [12, 12] and passes[2] < 6
    assert lm.run(program, draft=False).usage.forward_passes == 12


def test_guesses_that_keep_failing_stop_being_made():
    backend = backend_of(habitual(257, [*b"abc"]))
    passes = watched(backend)
    drafted(backend, Guessing(b"xyz"), shape=Shape()).generate("", max_tokens=60)
    assert passes[0][0].tree
    assert not any(feed.tree for feeds in passes[45:] for feed in feeds)


def test_a_batch_that_fills_the_machine_gets_fewer_guesses_than_a_lone_call():
    def guesses_for_each(choices):
        backend = backend_of(habitual(257, [*b"abcdef"], blur=2))
        passes = watched(backend)
        lm = drafted(backend, Lookup(backend.vocabulary), shape=Shape())
        lm.generate("abcabd", max_tokens=80, n=choices, temperature=0.3, seed=0)
        return np.mean([len(feed.tree) for feeds in passes for feed in feeds])

    assert guesses_for_each(32) < 0.1 < 0.5 < guesses_for_each(1)


@pytest.mark.parametrize("branches", [0, 2])
def test_trees_keep_within_the_back_ends_limits(branches):
    backend = backend_of(habitual(257, [*b"abc"]), pass_tokens=10, branches=branches)
    passes = watched(backend)
    drafted(backend, Guessing(b"abc")).generate("ab", max_tokens=12, n=3, temperature=1, seed=0)
    assert max(sum(feed.size for feed in feeds) for feeds in passes) <= 10
    assert max(sum(len(f.tree.leaves[1:]) for f in feeds) for feeds in passes) == branches


def test_a_fixed_shape_is_filled_with_the_likeliest_paths():
    backend = backend_of(habitual(257, [*b"abc"]))
    passes = watched(backend)
    shape = Shape.of(LoadOptions(draft_depth=3, draft_width=2, draft_size=5))
    drafted(backend, Guessing(b"ab"), shape=shape).generate("", max_tokens=9)
    tree = passes[0][0].tree
    paths = [bytes(tree.tokens[step] for step in tree.path(node)) for node in range(len(tree))]
    assert paths == [b"a", b"aa", b"b", b"aaa", b"ab"]  # 0.63, 0.39, 0.31, 0.24 and 0.20


def test_every_cache_is_given_back():
    backend = backend_of(piece_logits(), PIECES, cache_tokens=0)
    small = backend_of(piece_logits(), PIECES, sequences=1)
    lm = drafted(backend, SmallModel(small, "small", backend.vocabulary, 3))
    assert lm.generate("abc", max_tokens=40).usage.forward_passes < 20
    assert backend.used_tokens == small.used_tokens == 0


def test_a_failing_drafter_fails_the_call_and_not_the_model():
    faults = [RuntimeError("no luck")]

    def flaky(tokens):
        if faults:
            raise faults.pop()
        return piece_logits()(tokens)

    backend = backend_of(piece_logits(), PIECES)
    lm = drafted(backend, SmallModel(backend_of(flaky, PIECES), "small", backend.vocabulary, 3))
    with pytest.raises(gg.ModelError, match="no luck"):
        lm.generate("abc", max_tokens=8)
    assert len(lm.generate("abc", max_tokens=8).tokens) == 8


def test_a_guess_that_is_too_complex_to_follow_harms_nothing(monkeypatch):
    from llguidance import LLParserLimits

    from guidegen.constraints import masks

    monkeypatch.setattr(masks, "_LIMITS", LLParserLimits(max_items_in_row=30))
    names = [f"r{n}" for n in range(100, 140)]
    rules = "".join(f'\n{name}: "{name}" | "(" {name} ")"' for name in names)
    grammar = f'start: "a" ("a" | "c")+ | "b" wide\nwide: {" | ".join(names)}{rules}'
    with pytest.raises(gg.ConstraintError, match="cannot follow"):
        wanting("br100", draft=None).generate("", grammar=grammar)
    lm = wanting("aaca", draft_size=8)
    assert lm.generate("", grammar=grammar).text == "aaca"


def test_a_drafter_with_another_vocabulary_is_refused_at_load():
    with pytest.raises(gg.ModelError, match=r'"distilgpt2" cannot draft.*token 0 is b.!.'):
        scripted(lambda text: END, draft="distilgpt2")


def test_a_drafter_that_does_not_exist_is_refused_with_the_choices(tmp_path):
    with pytest.raises(gg.ModelError, match='draft must be "lookup"'):
        scripted(lambda text: END, draft=tmp_path / "lokup")


def test_a_real_small_model_drafts_for_a_real_one():
    with gg.load(
        "gpt2", dtype="float32", draft="distilgpt2", draft_lookup=False, draft_size=6
    ) as lm:
        program = gg.Program("The capital of France is{{ gen('x', max_tokens=16) }}")
        with warnings.catch_warnings(action="error"):
            ours, plain = lm.run(program), lm.run(program, draft=False)
    assert ours["x"] == plain["x"]
    assert ours.usage.forward_passes <= 12 < plain.usage.forward_passes
